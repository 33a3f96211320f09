"""A benchmark's model file, PyTorch module and JAX function are the same network."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import oarlock as ol
from jax_models import training_workload
from torch_models import torch_batches, torch_model, torch_optimizer
from workloads import GPU_NETWORKS, MODELS, Sgd


def with_peers_weights(name, model):
    program = ol.load(MODELS / f"{name}.pbtxt")
    assert program.training.batch_size == GPU_NETWORKS[name].batch_size
    program.training = replace(program.training, precision="float32")
    executor = ol.Executor(program)
    for ours, theirs in zip(program.parameters(), model.parameters(), strict=True):
        executor.state[ours] = theirs.detach().numpy()
    return program, executor


@pytest.mark.parametrize("name", ["gpt", "gpt-50", "gru", "gpt2", "resnet18"])
def test_a_model_has_its_pytorch_peers_loss(name):
    network = replace(GPU_NETWORKS[name], batch_size=1)
    model = torch_model(network).eval()
    program, executor = with_peers_weights(name, model)
    feeds = dict(zip([value.name for value in program.inputs], network.batches()[0], strict=True))
    x, y = torch_batches(network, "cpu")[0]
    with torch.no_grad():
        expected = torch.nn.functional.cross_entropy(model(x), y).item()
    assert_allclose(executor.infer(feeds, ["loss"])[0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("gpt2", {"context": 6, "width": 8, "heads": 2, "layers": 2, "classes": 11}),
        ("resnet18", {"image_size": 32, "widths": (4, 8), "classes": 11}),
    ],
)
def test_the_peers_of_a_large_network_train_alike(name, sizes):
    network = replace(GPU_NETWORKS[name], batch_size=4, **sizes)
    update, (count, weights, *moments), batches = training_workload(network)
    model, rule = torch_model(network), network.optimizer
    ours, theirs = jax.tree.leaves(weights), list(model.parameters())
    # A GPT starts with two embedding tables, which the peers list in opposite orders. Its other
    # weights, and a ResNet's, need transposing from JAX's layout to PyTorch's.
    tables = 0 if isinstance(rule, Sgd) else 2
    ours[:tables] = ours[:tables][::-1]
    for i, (source, target) in enumerate(zip(ours, theirs, strict=True)):
        if i < tables:
            axes = 0, 1
        elif source.ndim == 4:
            axes = 3, 2, 0, 1
        else:
            axes = None
        target.data.copy_(torch.from_numpy(np.transpose(source, axes)))

    state = count, weights, *moments
    optimizer = torch_optimizer(rule, model)
    update = jax.jit(update)
    for batch, (x, y) in zip(batches[:4], torch_batches(network, "cpu"), strict=False):
        state, loss = update(jax.random.PRNGKey(0), state, *batch)
        optimizer.zero_grad()
        expected = torch.nn.functional.cross_entropy(model(x), y)
        expected.backward()
        if rule.clip_norm:
            torch.nn.utils.clip_grad_norm_(model.parameters(), rule.clip_norm)
        optimizer.step()
        assert_allclose(loss, expected.item(), rtol=1e-4)
