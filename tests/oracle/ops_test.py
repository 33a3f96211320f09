"""Every op's values and gradients, against PyTorch."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol
import philox
from oarlock import _registry
from op_cases import all_cases

CASES = all_cases()

# An element may be off by this fraction of itself plus this fraction of the largest element. The
# second term allows for cancellation in sums.
TOLERANCES = {"float64": 1e-13, "float32": 2e-6}
# The public op types are listed on import, before any test registers an op of its own.
PUBLIC_TYPES = {schema.type for schema in _registry.describe()}
STORED_TYPES = {
    *("window_argmax", "window_dot", "window_outer", "window_sum"),
    *("unpacked_attention", "unpacked_attention_gradient"),
    *("packed_attention", "packed_attention_gradient", "fence", "scatter", "unslice", "vjp"),
}


def test_every_op_has_a_case():
    # `update` has a test of its own below, and the gradient of each control flow case is a `vjp`.
    tested_here = {"update", "vjp"}
    assert {case.type for case in CASES} | tested_here == PUBLIC_TYPES | STORED_TYPES


def test_the_oracles_philox_matches_a_random123_test_vector():
    answer = philox.philox(
        (0xA4093822, 0x299F31D0), (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344)
    )
    assert answer.tolist() == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def declare(program, name, array):
    """Declare an input with a dynamic first size, so that shape rules and VJPs see a symbol."""
    shape = [f"n{n}" if axis == 0 and n > 1 else n for axis, n in enumerate(array.shape)]
    return program.input(name, shape, array.dtype)


def in_torch(case, arrays, cotangents):
    """Return the outputs, then each floating input's gradient of sum(output * cotangent)."""
    tensors = [torch.tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays]
    outputs = as_list(case.expected(*tensors))
    for output, cotangent in zip(outputs, cotangents, strict=True):
        if output.requires_grad:
            output.backward(torch.tensor(cotangent).to(output.dtype), retain_graph=True)
    gradients = [torch.zeros_like(t) if t.grad is None else t.grad for t in tensors]
    gradients = [g for g in gradients if g.is_floating_point()]
    return [result.detach().numpy() for result in outputs + gradients]


def in_oarlock(case, arrays, optimize):
    """Return what `in_torch` does, computed by Oarlock, and the cotangents that were drawn."""
    program = ol.Program()
    feeds = {f"x{i}": array for i, array in enumerate(arrays)}
    outputs = as_list(case.build(*[declare(program, name, x) for name, x in feeds.items()]))
    program = outputs[0].program
    assert case.type in program.op_types()
    results = ol.Executor(program, optimize=optimize).step(feeds, outputs)

    rng = np.random.default_rng(1)
    cotangents = [np.asarray(rng.standard_normal(r.shape), np.float32) for r in results]
    xs = [x for x in program.inputs if "float" in x.dtype]
    terms = [
        ol.cast(ol.sum(y * cotangent), "float64")
        for y, cotangent in zip(outputs, cotangents, strict=True)
        if "float" in y.dtype
    ]
    gradients = ol.gradients(sum(terms, ol.constant(np.float64(0), program=program)), xs)
    return results + ol.Executor(program, optimize=optimize).step(feeds, gradients), cotangents


@pytest.mark.parametrize("optimize", [False, True], ids=["reference", "optimized"])
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.type)
def test_values_and_gradients(case, dtype, optimize):
    arrays = [np.asarray(a, dtype if a.dtype.kind == "f" else None) for a in case.inputs]
    results, cotangents = in_oarlock(case, arrays, optimize)
    for result, expected in zip(results, in_torch(case, arrays, cotangents), strict=True):
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            tolerance = TOLERANCES[dtype]
            assert_allclose(result, expected, tolerance, tolerance * abs(expected).max(initial=0))
        else:
            assert_array_equal(result, expected)


def test_update_keeps_a_moving_average():
    program, expected = ol.Program(), torch.zeros(37, dtype=torch.float64)
    average = program.parameter("average", expected, trainable=False)
    ol.update(average, average + 0.1 * (program.input("x", [37], "float64") - average))
    executor = ol.Executor(program)
    for x in torch.randn(5, 37, dtype=torch.float64, generator=torch.manual_seed(0)):
        executor.step({"x": x})
        expected.lerp_(x, 0.1)
    assert_allclose(executor.state[average], expected, 0, 1e-15)


@pytest.mark.parametrize(
    "vary",
    [
        lambda t: t,
        lambda t: t.T.contiguous().T,
        lambda t: t.double(),
        lambda t: t.bfloat16(),
        lambda t: t.long(),
        torch.nn.Parameter,
    ],
)
def test_a_pytorch_tensor_is_a_feed(vary):
    program, x = ol.Program(), torch.arange(6.0).reshape(2, 3)
    y = program.input("x", [-1, 3]) + vary(x)
    assert_array_equal(ol.Executor(program).infer({"x": vary(x)}, [y])[0], 2 * x.numpy())


def test_a_tensor_that_is_not_on_the_cpu_is_refused():
    program = ol.Program()
    y = -program.input("x", [3])
    with pytest.raises(ol.DataError, match='input "x".*meta'):
        ol.Executor(program).infer({"x": torch.ones(3, device="meta")}, [y])
