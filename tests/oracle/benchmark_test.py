"""A benchmark's model file and its PyTorch peer are one network."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import oarlock as ol
from torch_models import torch_batches, torch_model
from workloads import MODELS, NETWORKS


@pytest.mark.parametrize("name", ["gpt", "gpt-50"])
def test_a_gpt_has_its_peers_loss(name):
    network, program = NETWORKS[name], ol.load(MODELS / f"{name}.pbtxt")
    assert program.training.batch_size == network.batch_size
    executor, model = ol.Executor(program, threads=1), torch_model(network).eval()
    for ours, theirs in zip(program.parameters(), model.parameters(), strict=True):
        executor.state[ours] = theirs.detach().numpy()
    tokens, targets = torch_batches(network, "cpu")[0]
    feeds = {"tokens": tokens, "targets": np.reshape(targets.numpy(), tokens.shape)}
    expected = torch.nn.functional.cross_entropy(model(tokens), targets).item()
    assert_allclose(executor.infer(feeds, ["loss"])[0], expected, rtol=1e-5)
