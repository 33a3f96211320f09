"""Lazy embeddings against PyTorch's SparseAdam, and row updates against its sparse SGD."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import oarlock as ol

# A large eps shows where the bias correction stands, in which SparseAdam differs from Adam.
ADAM = {"betas": (0.8, 0.9), "eps": 0.01}


@pytest.mark.parametrize("rows", [30, 3000], ids=["masked table", "listed rows"])
@pytest.mark.parametrize(
    ("optimizer", "sparse", "peer_of"),
    [
        (ol.Adam(0.1, **ADAM), True, lambda weights: torch.optim.SparseAdam(weights, 0.1, **ADAM)),
        (ol.SGD(0.1), False, lambda weights: torch.optim.SGD(weights, 0.1)),
    ],
    ids=["adam", "sgd"],
)
def test_training_an_embedding(rows, optimizer, sparse, peer_of):
    rng = np.random.default_rng(0)
    table = rng.standard_normal((rows, 4))
    program = ol.Program()
    ids = program.input("ids", ["batch"], "int64")
    scale = program.input("scale", ["batch", 1], "float64")
    found = ol.embedding(ids, program.parameter("w", table), padding_idx=3, sparse=sparse)
    optimizer.minimize(ol.sum(ol.sin(found) * scale))
    executor = ol.Executor(program, threads=1)

    weight = torch.tensor(table, requires_grad=True)
    peer = peer_of([weight])
    for _ in range(12):
        # A scale of 0 reads a row and gives it no gradient.
        feeds = {"ids": rng.integers(0, 20, 10), "scale": rng.integers(0, 3, (10, 1)) * 1.0}
        executor.step(feeds)
        peer.zero_grad()
        found = torch.nn.functional.embedding(torch.tensor(feeds["ids"]), weight, 3, sparse=True)
        (found.sin() * torch.tensor(feeds["scale"])).sum().backward()
        peer.step()

    assert_allclose(executor.state["w"], weight.detach(), rtol=1e-11, atol=1e-13)
    for name in ["exp_avg", "exp_avg_sq"] if sparse else []:
        moment = executor.state[f"optimizer.w.{name}"]
        assert_allclose(moment, peer.state[weight][name], rtol=1e-11, atol=1e-13)


def test_a_sparse_embedding_goes_through_onnx(tmp_path):
    program = ol.Program()
    ids = program.input("ids", ["batch"], "int64")
    program.output(ol.embedding(ids, num_embeddings=9, embedding_dim=4, sparse=True, name="table"))
    executor = ol.Executor(program)
    ol.onnx.export(executor, tmp_path / "model.onnx")
    imported, state = ol.onnx.load(tmp_path / "model.onnx")
    (found,) = ol.Executor(imported, state=state).infer({"ids": [8, 0, 8]}, imported.outputs)
    assert_allclose(found, executor.state["table.weight"][[8, 0, 8]], rtol=0)
