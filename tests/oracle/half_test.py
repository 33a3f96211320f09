"""Every op on a half type gives what it gives in float32, rounded once. So do its gradients."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oarlock as ol
from op_cases import all_cases

# These hold other ops, each of which rounds its own result.
CONTROL_FLOW = {"if", "while", "scan", "recompute"}
CASES = [
    case
    for case in all_cases()
    if case.type not in CONTROL_FLOW and any(a.dtype.kind == "f" for a in case.inputs)
]


@np.errstate(over="ignore")
def rounded(array):
    return np.asarray(array, np.float32).astype(np.float16)


def values_and_gradients(case, dtype):
    """Compute in `dtype`, from inputs and cotangents that float16 holds exactly."""
    program, rng = ol.Program(), np.random.default_rng(1)
    feeds, xs = {}, []
    for i, array in enumerate(case.inputs):
        is_floating = array.dtype.kind == "f"
        x = program.input(f"x{i}", array.shape, dtype if is_floating else array.dtype)
        feeds[x] = rounded(array) if is_floating else array
        if is_floating:
            xs.append(x.name)
    outputs = case.build(*feeds)
    outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    gradients = []
    for y in outputs:
        if "float" in y.dtype:
            gradients += ol.gradients(y, xs, rounded(rng.standard_normal(y.shape)))
    return ol.Executor(outputs[0].program, threads=1).step(feeds, outputs + gradients)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.type)
def test_an_op_and_its_gradients_round_once(case):
    narrow, wide = (values_and_gradients(case, dtype) for dtype in ("float16", "float32"))
    for result, expected in zip(narrow, wide, strict=True):
        assert_array_equal(rounded(result), rounded(expected))
