"""A program that was stored with its ops at version 1 computes what it did, in the same types."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oarlock as ol

STORED = Path(__file__).with_name("op_version_1")
FEEDS = {"ids": [0, 1], "n": [200, 100]}
# What the release that stored it gave. The padding row of its weight is not zeros.
RESULTS = {
    "words": np.float32([[0, 0], [0.63574535, -1.2245722]]),
    "shifted": np.uint8([244, 144]),
    "summed_to": np.int32([300]),
    "running": np.uint8([200, 44]),
    "products": np.uint8([200, 32]),
    "product": np.uint8(32),
    "looped": np.uint8(132),
}


@pytest.mark.parametrize(
    "load",
    [
        lambda: ol.load(STORED / "model.pbtxt"),
        lambda: ol.load_checkpoint(STORED / "checkpoint.safetensors"),
        lambda: pickle.loads(pickle.dumps(ol.load(STORED / "model.pbtxt"))),
    ],
    ids=["model", "checkpoint", "saved again"],
)
def test_a_stored_program_keeps_its_types_and_results(load):
    executor = ol.Executor(load())
    executor.load(STORED / "checkpoint.safetensors")
    for result, expected in zip(executor.infer(FEEDS, RESULTS), RESULTS.values(), strict=True):
        assert_array_equal(result, expected, strict=True)


def test_a_file_that_states_no_version_means_the_latest_ops(tmp_path):
    (tmp_path / "m.pbtxt").write_text("""
        input { name: "n" dtype: UINT8 shape: [-1] }
        op { type: "sum" input: "n" output: "total" }""")
    assert ol.Executor(ol.load(tmp_path / "m.pbtxt")).infer({"n": [200, 100]}, ["total"]) == [300]
