"""Operators, indexing and dynamic sizes mean what they do in NumPy."""

import itertools
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol

X = np.arange(1, 61, dtype=np.float32).reshape(3, 4, 5)
ARITHMETIC = ["add", "sub", "mul", "truediv", "pow", "lt", "le", "gt", "ge", "eq", "ne"]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *[(name, "float64") for name in ARITHMETIC],
        *[(name, "int32") for name in ("floordiv", "mod", "mul")],
        *[(name, "bool") for name in ("and_", "or_")],
    ],
)
def test_binary_operators_take_values_arrays_and_numbers_on_either_side(compute, name, dtype):
    apply, a, b = getattr(operator, name), np.array([1, 2, 7], dtype), np.array([3, 2, 4], dtype)
    if dtype == "bool":
        a[0] = b[0] = b[1] = False
    number = b[0].item()
    pairs = lambda x, y: [(x, y), (x, b), (a, y), (x, number), (number, y), (a[2], y)]  # noqa: E731
    results = compute(lambda x, y: [apply(*pair) for pair in pairs(x, y)], a, b)
    for result, pair in zip(results, pairs(a, b), strict=True):
        assert_allclose(result, apply(*pair), rtol=1e-14)
        assert result.dtype == apply(a, b).dtype


@pytest.mark.parametrize(
    "function",
    [
        lambda x: -x,
        lambda x: +x,
        lambda x: abs(x - 30),
        lambda x: ~(x > 7),
        lambda x: x.T,
        lambda x: x @ x[0].T,
        lambda x: X[0].T @ x,
        lambda x: sum([x, x]),
    ],
)
def test_other_operators(compute, function):
    assert_array_equal(compute(function, X), function(X), strict=True)


def test_a_literal_keeps_all_its_digits(compute):
    assert compute(lambda x: x + (2**62 + 1), np.array(1)) == 2**62 + 2
    assert compute(lambda x: x + 0.1, np.array(0.0)) == 0.1
    assert compute(lambda x: x * 2**70, np.array(1.0)) == 2.0**70


@pytest.mark.parametrize("shape", [X.shape, ("a", "b", "c")])
def test_indexing(shape):
    items = [1, -1, slice(None), slice(1, None), slice(None, -1), slice(None, None, -2)]
    items += [slice(7, 2), None, ..., [2, 0], np.array([[0, -1]])]
    indices = [(), *items, np.int64(2), [], slice(-9, 9, 2), slice(2, 0, -1)]
    indices += [
        index
        for length in (2, 3)
        for index in itertools.product(items, repeat=length)
        if sum(np.ndim(item) > 0 for item in index) < 2 and sum(item is ... for item in index) < 2
    ]
    program = ol.Program()
    x = program.input("x", shape)
    values = [x[index] for index in indices]
    results = ol.Executor(program, threads=1, optimize=False).infer({x: X}, values)
    for index, result in zip(indices, results, strict=True):
        assert_array_equal(result, X[index], strict=True, err_msg=str(index))


def test_indexing_by_a_value(compute):
    rows = np.array([3, 3, 0])
    assert_array_equal(compute(lambda x, i: x[:, i, 1], X, rows), X[:, rows, 1])


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ((0, 0, 0, 0), "too many indices"),
        ((..., ...), r"only one \.\.\."),
        (([0], [0]), "only one index can be an array"),
        (0.5, "must be an integer, not float64"),
        (True, "for a mask, use where"),
        ("a", "must hold real numbers"),
        (slice(0.5, None), "must be an integer"),
        (slice(None, None, 0), "a step must not be 0"),
    ],
)
def test_a_bad_index_is_refused(index, cause):
    with pytest.raises(ol.ProgramError, match=cause):
        ol.Program().input("x", X.shape)[index]


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.reshape(x, (x.shape[0], -1)),
        lambda m, x: m.reshape(x, (x.shape[0] * x.shape[1], x.shape[2])),
        lambda m, x: m.reshape(x, [2 * x.shape[0] // 3, -1]),
        lambda m, x: m.reshape(x[:, 0, 0], [x.shape[0]]),
        lambda m, x: m.broadcast_to(x[0, 0, 0], x.shape),
        lambda m, x: m.arange(x.shape[0]),
        lambda m, x: m.arange(1, x.shape[0] + 2),
        lambda m, x: x[: x.shape[0] - 1, 1:],
        lambda m, x: x[x.shape[0] :: -1, : -x.shape[0]],
        lambda m, x: x[x.shape[0] - 1],
        lambda m, x: x / x.shape[0],
        lambda m, x: x.shape[0] * x,
        lambda m, x: x.shape[0] * x[0, 0, 0],
    ],
)
def test_a_dynamic_size_serves_as_an_integer(compute, function):
    assert_array_equal(compute(lambda x: function(ol, x), X), function(np, X))


def test_dynamic_sizes_keep_their_names_and_reading_them_builds_nothing():
    program = ol.Program()
    x = program.input("x", [-1, "time", 6])
    assert x.shape == ("batch", "time", 6)
    assert repr(x.shape[0] * 2) == "(batch * 2)"
    assert program.op_types() == []
    assert ol.reshape(x, [*x.shape[:2], 2, 3]).shape == ("batch", "time", 2, 3)
    assert program.input("y", x.shape).shape == x.shape


def test_a_value_describes_itself():
    program = ol.Program()
    x = program.input("x", [None, 28], np.uint8)
    assert repr(x) == "<Value 'x': uint8[batch, 28]>"
    assert (x.name, x.ndim, x.program) == ("x", 2, program)
    assert x.dtype == "uint8"
    assert x.dtype == np.uint8
    assert x.dtype != np.dtype("int32")
    assert np.zeros(1, x.dtype).dtype == np.uint8
    assert program["x"] is x
    assert (x == None) is False  # noqa: E711


def test_a_value_has_no_truth_value_and_is_not_iterable():
    x = ol.Program().input("x", [-1])
    with pytest.raises(ol.ProgramError, match="neither true nor false"):
        bool(x > 0)
    with pytest.raises(TypeError, match="not iterable"):
        list(x)
