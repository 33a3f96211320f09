"""Stored-only ops: Python cannot build them, but programs that hold them keep working.

These op types are the private forms of kernels. Oarlock 0.1.0 let users call them, and wrote the
fixtures with the script that lies beside them. In "called" a user has called each op by name. In
"backward" they come from decomposition and from a saved backward graph.
"""

import ast
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol
from oarlock import _walk

FIXTURES = Path(__file__).parent.parent / "cli/format_1/stored_ops"
PROGRAMS = "called", "backward"
STORED_TYPES = {
    "fence",
    "packed_attention",
    "packed_attention_gradient",
    "unslice",
    "vjp",
    "window_argmax",
    "window_dot",
    "window_outer",
    "window_sum",
}


def read_arrays(name):
    """The program's feeds, and all the arrays that were saved with them."""
    with np.load(FIXTURES / f"{name}.npz") as file:
        arrays = dict(file)
    feeds = {key.removeprefix("feed/"): x for key, x in arrays.items() if key.startswith("feed/")}
    return feeds, arrays


def assert_gives_the_released_results(program, name, optimize):
    """Take two training steps from the checkpoint. The second shows the update of the first."""
    feeds, arrays = read_arrays(name)
    executor = ol.Executor(program, optimize=optimize, threads=1)
    executor.load(FIXTURES / f"{name}.safetensors")
    kernels = "optimized" if optimize else "reference"
    for step in 1, 2:
        results = executor.step(feeds, program.outputs)
        actual = np.concatenate([result.ravel() for result in results], dtype=np.float32)
        expected = arrays[f"{kernels}/{step}"]
        if optimize:  # The fast kernels add their terms in another order than the release's did.
            assert_allclose(actual, expected, rtol=np.finfo(np.float32).eps, atol=1e-6, strict=True)
        else:
            assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("optimize", [False, True], ids=["reference", "optimized"])
@pytest.mark.parametrize("suffix", [".pbtxt", ".pb", ".safetensors"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_stored_program_gives_the_released_results(name, suffix, optimize):
    load = ol.load_checkpoint if suffix == ".safetensors" else ol.load
    program = load(FIXTURES / f"{name}{suffix}")
    assert set(program.op_types()) >= STORED_TYPES
    assert_gives_the_released_results(program, name, optimize)


@pytest.mark.parametrize("optimize", [False, True], ids=["reference", "optimized"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_stored_program_can_be_saved_and_loaded_again(name, optimize, tmp_path):
    program = ol.load(FIXTURES / f"{name}.pbtxt")
    for file_name in "again.pbtxt", "again.pb":
        program.save(tmp_path / file_name)
        program = ol.load(tmp_path / file_name)
        assert_gives_the_released_results(program, name, optimize)
    assert_gives_the_released_results(pickle.loads(pickle.dumps(program)), name, optimize)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_stored_program_can_be_walked_and_inspected(name):
    program = ol.load(FIXTURES / f"{name}.pb")
    ops = list(_walk.ancestry(program.outputs))
    assert {op.type for op in ops} >= STORED_TYPES
    assert all(op["kernel_size"] for op in ops if op.type == "window_argmax")
    assert set(re.findall(r"\w+", program.inspect())) >= STORED_TYPES
    for stage in "summary", "backward", "optimized", "plan":
        assert program.inspect(stage)
    waves = program.inspect("plan", json=True)["waves"]
    kinds = {kernel["kind"] for wave in waves for kernel in wave}
    assert kinds >= {"attention", "attention_gradient", "convolution", "pooling"}


@pytest.mark.parametrize("op_type", sorted(STORED_TYPES))
def test_python_does_not_offer_a_stored_op(op_type):
    for module in ol, ol.ops:
        assert not hasattr(module, op_type)
        assert op_type not in dir(module)
    stubs = ast.parse(Path(ol.__file__).with_name("ops.pyi").read_text())
    assert op_type not in {node.name for node in stubs.body if isinstance(node, ast.FunctionDef)}
