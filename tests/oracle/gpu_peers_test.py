"""Every peer of the GPU benchmark trains every kind of network, here on the CPU and small."""

from dataclasses import replace
from math import isfinite
from unittest.mock import create_autospec

import numpy as np
import pytest
import torch

import jax_models
from gpu_peers import GPU_PEERS, PRECISIONS, Task
from workloads import GPU_NETWORKS

pytestmark = pytest.mark.filterwarnings("ignore:::torch")

SMALLER = {
    "mlp": {"sizes": (8, 8, 10)},
    "cnn": {"image_size": 8, "channels": (1, 4), "units": 8},
    "gpt": {"context": 4, "width": 8, "heads": 2, "layers": 1},
    "gru": {"sequence_length": 3, "features": 4, "hidden": 8},
    "gpt2": {"context": 4, "width": 8, "heads": 2, "layers": 1, "classes": 11},
    "resnet18": {"image_size": 16, "widths": (4, 8), "classes": 11},
}


def small(name):
    return replace(GPU_NETWORKS[name], batch_size=4, **SMALLER[name])


@pytest.fixture(autouse=True)
def graph(monkeypatch):
    """Mock CUDA's streams and graphs. The mocks check arguments, and a capture runs its step."""
    stream = create_autospec(torch.cuda.Stream, instance=True)
    graph = create_autospec(torch.cuda.CUDAGraph, instance=True)
    for name, result in {"Stream": stream, "current_stream": stream, "CUDAGraph": graph}.items():
        monkeypatch.setattr(
            torch.cuda, name, create_autospec(getattr(torch.cuda, name), return_value=result)
        )
    for name in "stream", "graph":
        monkeypatch.setattr(torch.cuda, name, create_autospec(getattr(torch.cuda, name)))
    threads = torch.get_num_threads()
    yield graph
    torch.set_num_threads(threads)
    torch.set_float32_matmul_precision("highest")
    torch.compiler.reset()


@pytest.fixture
def without_code_generation(monkeypatch):
    """Let torch.compile trace the forward and backward passes, but skip its slow C++ build."""
    real = torch.compile

    def traced(f, mode, fullgraph):
        assert mode is None or mode in torch._inductor.list_mode_options()
        return real(f, backend="aot_eager", fullgraph=fullgraph)

    monkeypatch.setattr(torch, "compile", traced)


def assert_steps(peer, name, precision, graph):
    step, version = GPU_PEERS[peer](Task(small(name), precision, "cpu"))
    losses = [step() for _ in range(3)]
    assert version[0].isdigit()
    assert all(map(isfinite, losses))
    if peer.endswith("graph"):
        assert graph.replay.call_count == 3
    else:
        assert len(set(losses)) == 3


@pytest.mark.parametrize("name", SMALLER)
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("peer", GPU_PEERS)
def test_a_peer_takes_steps(peer, precision, name, graph, without_code_generation):
    assert_steps(peer, name, precision, graph)


@pytest.mark.full
@pytest.mark.parametrize("name", SMALLER)
@pytest.mark.parametrize("peer", ["torch-compile-graph", "torch-compile"])
def test_a_peer_takes_steps_with_generated_code(peer, name, graph):
    assert_steps(peer, name, "bfloat16", graph)


@pytest.mark.parametrize("peer", ["torch-compile", "jax"])
def test_bfloat16_rounds_the_loss_a_little(peer, without_code_generation, monkeypatch):

    def first_loss(precision):
        monkeypatch.setattr(jax_models, "rng", np.random.default_rng(0))
        return GPU_PEERS[peer](Task(small("gpt2"), precision, "cpu"))[0]()

    exact, rounded = first_loss("float32"), first_loss("bfloat16")
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=0.02)
