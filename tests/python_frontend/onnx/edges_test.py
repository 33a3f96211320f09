"""Operators that are imported as several ops, at tiny, huge and boundary values of each type.

The expected value and gradient are PyTorch's in float64, rounded to the type under test. PyTorch's
result in that type is accepted too. Where the expected value is not finite, so is ONNX Runtime's.
"""

import itertools
import math

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as runtime
from torch.nn import functional as fn

import oarlock as ol

FLOATING = ["float32", "float64", "float16", "bfloat16"]
NARROW = ["float32", "float16", "bfloat16"]  # With cancellation, float64 can only check these.
ULPS = {"float32": 8, "float64": 32, "float16": 1, "bfloat16": 1}
NAN, INF = math.nan, math.inf

QUIET = onnxruntime.SessionOptions()
QUIET.log_severity_level, QUIET.intra_op_num_threads = 4, 1


def model_of(op_type, inputs, constants=(), opset=22, **attributes):
    """Make a model of one node. Inputs whose positions are in `constants` are initializers."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    fed, stored = [], []
    for i, (name, x) in enumerate(zip(names, inputs, strict=True)):
        if i in constants:
            stored.append(numpy_helper.from_array(x, name))
        elif name:
            code = helper.np_dtype_to_tensor_dtype(x.dtype)
            fed.append(helper.make_tensor_value_info(name, code, x.shape))
    node = helper.make_node(op_type, names, ["y"], **attributes)
    graph = helper.make_graph(
        [node], "edges", fed, [helper.make_empty_tensor_value_info("y")], stored
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
    return model, {each.name: inputs[int(each.name[1:])] for each in fed}


def by_onnx_runtime(model, feeds):
    """Return ONNX Runtime's result, or None if it lacks the type or the opset."""
    if any(x.dtype.name == "bfloat16" for x in feeds.values()):
        return None
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), QUIET)
    except (runtime.NotImplemented, runtime.InvalidGraph, runtime.Fail):
        return None
    return session.run(None, feeds)[0]


def by_oarlock(model, feeds, seed=None):
    """Return the result's dtype, and the result. With a cotangent `seed`, add the gradients."""
    program, state = ol.onnx.load(model)
    fetches = [program["y"]]
    if seed is not None:
        floating = [name for name, x in feeds.items() if x.dtype.name in FLOATING]
        fetches += ol.gradients(program["y"], floating, seed)
    return program["y"].dtype, ol.Executor(program, state=state, threads=1).infer(feeds, fetches)


def seed_for(shape):
    """Make a cotangent of powers of two, which no type rounds. They differ, to avoid cancelling."""
    return np.resize([1, 0.5, 0.25], shape)


def by_pytorch(function, inputs, dtype):
    xs = [
        torch.tensor(x.astype("float64"), dtype=getattr(torch, dtype), requires_grad=True)
        if x.dtype.name in FLOATING
        else torch.tensor(x)
        for x in inputs
    ]
    y = function(*xs)
    seed = torch.tensor(seed_for(y.shape), dtype=y.dtype)
    gradients = torch.autograd.grad(y, [x for x in xs if x.requires_grad], seed)
    return [each.detach().double().numpy() for each in (y, *gradients)]


def is_near(actual, expected, dtype, scale):
    """Whether `actual` is within a few ulps of `expected`, or of `scale` if that is larger."""
    limits = ml_dtypes.finfo(dtype)
    # Subnormals are flushed to 0, except float16's, which are normal once upcast to float32.
    floor = float(limits.smallest_subnormal if dtype == "float16" else 128 * limits.tiny)
    actual, rounded = actual.astype("float64"), expected.astype(dtype).astype("float64")
    unit = float(limits.eps) * np.maximum(abs(expected), scale) + floor
    is_same = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
    return is_same | (np.isfinite(rounded) & (abs(actual - expected) <= ULPS[dtype] * unit))


def check(op_type, function, inputs, scale=0, constants=(), signs=False, **attributes):
    """Compare a node's value and gradients with those of the PyTorch `function`.

    For a formula that cancels in PyTorch's own kernel too, `scale` is the size of its terms.
    """
    dtype = inputs[0].dtype.name
    model, feeds = model_of(op_type, inputs, constants, **attributes)
    with np.errstate(all="ignore"):
        exact = by_pytorch(function, list(feeds.values()), "float64")
        result_type, results = by_oarlock(model, feeds, seed_for(exact[0].shape))
        assert result_type == dtype
        for index, (actual, expected) in enumerate(zip(results, exact, strict=True)):
            assert actual.shape == expected.shape
            is_right = is_near(actual, expected, dtype, scale)
            if index:  # Ignore a gradient where the function or its derivative is undefined.
                is_right |= np.isnan(expected)
                is_right |= ~np.isfinite(exact[0]) if exact[0].shape == expected.shape else False
            if not is_right.all():
                native = by_pytorch(function, list(feeds.values()), dtype)[index]
                is_right |= is_near(actual, native, dtype, 0)
            if not index and (peer := by_onnx_runtime(model, feeds)) is not None:
                if dtype == "float32":  # Runtimes differ at the edges, but agree on most values.
                    assert np.isclose(peer, expected, 0.01, 0.01, equal_nan=True).mean() > 0.5
                is_right |= ~np.isfinite(expected) & is_near(actual, peer, dtype, 0)
            if not is_right.all():
                at = tuple(np.argwhere(~is_right)[:4].T)
                places = [x[at].tolist() for x in feeds.values() if x.shape == actual.shape]
                what = f"gradient {index}" if index else "value"
                found, wanted = actual[at].tolist(), expected[at].tolist()
                pytest.fail(f"{what} at {places or at} is {found}, not {wanted}")
        if signs:
            is_zero = (exact[0] == 0) & (results[0] == 0)
            assert_array_equal(np.signbit(results[0][is_zero]), np.signbit(exact[0][is_zero]))


def edges(dtype):
    limits = ml_dtypes.finfo(dtype)
    eps, top, tiny = float(limits.eps), float(limits.max), float(limits.tiny)
    sizes = [0, tiny / eps, tiny**0.5 / 4, 1e-8, 1e-4, 0.01, 0.3, 0.5]
    sizes += [1 - eps / 2, 1, 1 + eps, 1.5, math.pi / 2, 2, 3 - 2 * eps, 3, math.pi, 6, 10, 19, 21]
    sizes += [math.log(top) - 0.5, 1e3, 1e4, 9e8, 2e9, top**0.5 / 2, INF]
    if dtype != "float64":  # In float64, PyTorch's own formulas overflow on these.
        sizes += [math.log(top) + 0.28, math.log(top) + 1, top**0.5 * 2, top / 3, top]
    if dtype == "float16":
        sizes += [float(limits.smallest_subnormal)]
    sizes = [size for size in sizes if size <= top or size == INF]
    return np.array([*sizes, *(-float(size) for size in sizes), NAN]).astype(dtype)


def f32(number):
    """Round a number as a float attribute does."""
    return float(np.float32(number))


ODD = ["Tan", "Asin", "Atan", "Sinh", "Asinh", "Atanh"]
UNARY = {
    **{name: (getattr(torch, name.lower()), {"signs": True}) for name in ODD},
    **{name: (getattr(torch, name.lower()), {}) for name in ("Acos", "Cosh", "Acosh")},
    "Celu": (lambda x: fn.celu(x, 0.25), {"alpha": 0.25, "opset": 18}),
    "Elu": (lambda x: fn.elu(x, 0.25), {"alpha": 0.25}),
    "Gelu": (fn.gelu, {"scale": 1}),
    "HardSigmoid": (lambda x: fn.hardtanh(x / 2 + 0.5, 0, 1), {"alpha": 0.5, "scale": 1}),
    "HardSwish": (fn.hardswish, {}),
    "LeakyRelu": (lambda x: fn.leaky_relu(x, 0.25), {"alpha": 0.25}),
    "Mish": (fn.mish, {}),
    "Selu": (lambda x: f32(1.0507) * fn.elu(x, f32(1.6733)), {"alpha": 1.6733, "gamma": 1.0507}),
    "Shrink": (lambda x: fn.softshrink(x.where(x == x, 0), 0.5), {"bias": 0.5, "opset": 18}),
    "Softsign": (fn.softsign, {"scale": 0.01}),
    "Swish": (lambda x: x * torch.sigmoid(x / 2), {"alpha": 0.5, "opset": 24}),
    "ThresholdedRelu": (lambda x: torch.where(x > 1, x, 0), {}),
}


@pytest.mark.parametrize("dtype", FLOATING)
@pytest.mark.parametrize("op_type", UNARY)
def test_a_function_of_one_input(op_type, dtype):
    function, options = UNARY[op_type]
    check(op_type, function, [edges(dtype)], **options)


@pytest.mark.parametrize(
    ("op_type", "x", "derivative"),
    [
        ("Sinh", -710.4, math.cosh(710.4)),
        ("Cosh", -710.4, -math.sinh(710.4)),
        ("Asinh", -1.7e308, 0),
        ("Asinh", -1e300, 1e-300),
        ("Acosh", 1.7e308, 0),
        ("Acosh", 1e300, 1e-300),
    ],
)
def test_values_near_the_largest_float64(op_type, x, derivative):
    _, results = by_oarlock(*model_of(op_type, [np.array(x)]), seed=1)
    assert_allclose(results, [getattr(math, op_type.lower())(x), derivative], 1e-15, 1e-307)


def remainder(x, y):
    """Give `torch.remainder`'s values. Its own gradient rounds the quotient differently."""
    rest = torch.fmod(x, y)
    return torch.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def pairs(dtype):
    return [each.ravel() for each in np.meshgrid(edges(dtype), edges(dtype))]


@pytest.mark.parametrize("dtype", FLOATING)
@pytest.mark.parametrize(
    ("op_type", "function", "options"),
    [
        ("Mod", torch.fmod, {"fmod": 1, "signs": True}),
        ("Mod", remainder, {"opset": 28}),
        ("Pow", torch.pow, {}),
        ("PRelu", lambda x, slope: fn.prelu(x[None], slope)[0], {}),
        ("Mean", lambda x, y: (x + y) / 2, {}),
        ("Max", torch.maximum, {}),
        ("Min", torch.minimum, {}),
    ],
)
def test_a_function_of_two_inputs(op_type, function, options, dtype):
    check(op_type, function, pairs(dtype), **options)


@pytest.mark.parametrize("dtype", FLOATING)
@pytest.mark.parametrize("exponent", [-1, 0, 0.5, 2, 3])
def test_a_fixed_power(exponent, dtype):
    inputs = [edges(dtype), np.array(exponent, dtype)]
    check("Pow", lambda x: x ** torch.tensor(exponent, dtype=x.dtype), inputs, constants=[1])


@pytest.mark.parametrize("dtype", FLOATING)
@pytest.mark.parametrize(("low", "high"), [(0, None), (None, 1), (-1, 6), (3, 1)])
def test_clip_gives_an_element_on_a_bound_no_gradient(low, high, dtype):
    bounds = [None if each is None else np.array(each, dtype) for each in (low, high)]
    constants = [index for index, each in enumerate(bounds, 1) if each is not None]
    check("Clip", lambda x: x.clamp(low, high), [edges(dtype), *bounds], constants=constants)


def rows(dtype):
    """Rows on which a half type overflows, underflows or cancels, unless it is widened."""
    table = [[6e4, 6e4, -6e4, 5e4], [300, -400, 500, 1], [1e-4, 2e-4, -1e-4, 3e-4], [0, 0, 0, 0]]
    table += [[2048, 1, 1, 1], [1000, 1001, 1002, 1004], [0, -20, -30, -1e4], [0.5, 0, 3, -2]]
    return np.array(table).astype(dtype)


ALONG_ROWS = {
    "ReduceL1": lambda x: x.abs().sum(1),
    "ReduceL2": lambda x: torch.linalg.vector_norm(x, dim=1),
    "ReduceLogSum": lambda x: x.sum(1).log(),
    "ReduceLogSumExp": lambda x: x.logsumexp(1),
    "ReduceMax": lambda x: x.amax(1),
    "ReduceMean": lambda x: x.mean(1),
    "ReduceProd": lambda x: x.prod(1),
    "ReduceSum": lambda x: x.sum(1),
    "ReduceSumSquare": lambda x: x.square().sum(1),
}


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("op_type", ALONG_ROWS)
def test_a_reduction(op_type, dtype):
    check(op_type, ALONG_ROWS[op_type], [rows(dtype), np.array([1])], constants=[1], keepdims=0)


def standardized(x):
    return (x - x.mean(-1, keepdim=True)) / (x.std(-1, correction=0, keepdim=True) + 1e-9)


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


# An operator, its shapes, PyTorch's function, and options. Each input is cut from `rows`.
LAYERS = [
    ("Softmax", [(8, 4)], lambda x: x.softmax(-1), {"scale": 0.01}),
    ("LogSoftmax", [(8, 4)], lambda x: x.log_softmax(-1), {"scale": 1}),
    ("LogCumSumExp", [(4, 8)], lambda x: x.logcumsumexp(0), {"opset": 29, "scale": 1}),
    ("CumSum", [(8, 4), np.array(1)], lambda x: x.cumsum(1), {}),
    ("Sum", [(8, 4)] * 3, lambda x, y, z: x + y + z, {}),
    ("LpNormalization", [(3, 4)], lambda x: fn.normalize(x, eps=0), {"scale": 1}),
    ("MeanVarianceNormalization", [(8, 4)], standardized, {"axes": [1], "scale": 1}),
    (
        "LRN",
        [(8, 4, 1, 1)],
        lambda x: fn.local_response_norm(x, 3, 0.5),
        {"size": 3, "alpha": 0.5, "scale": 1},
    ),
    ("LpPool", [(1, 3, 4)], lambda x: fn.lp_pool1d(x, 2, 2), {"kernel_shape": [2], "strides": [2]}),
    ("GlobalLpPool", [(1, 3, 4)], lambda x: fn.lp_pool1d(x, 2, 4), {}),
    (
        "AveragePool",
        [(1, 4, 2, 2, 2)],
        lambda x: fn.avg_pool3d(x.double(), 2),
        {"kernel_shape": [2] * 3},
    ),
    (
        "Einsum",
        [(8, 4), (8, 4), (8,)],
        lambda x, y, z: (x * y).sum(1) * z,
        {"equation": "ij,ij,i->i"},
    ),
    (
        "Gemm",
        [(8, 4), (4, 2), (2,)],
        lambda a, b, c: a @ b / 2**20 + c,
        {"alpha": 2.0**-20, "scale": 1e-6},
    ),
    ("Conv", [(1, 1, 4, 1, 8), (1, 1, 3, 1, 1)], fn.conv3d, {}),
    ("RotaryEmbedding", [(1, 1, 8, 4), (1, 8, 2), (1, 8, 2)], rotated, {"opset": 23}),
]


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize(
    ("op_type", "shapes", "function", "options"), LAYERS, ids=[each[0] for each in LAYERS]
)
def test_a_half_type_is_rounded_once(op_type, shapes, function, options, dtype):
    constants = [index for index, each in enumerate(shapes) if isinstance(each, np.ndarray)]
    inputs = [
        shape if index in constants else np.resize(np.roll(rows(dtype), -7 * index), shape)
        for index, shape in enumerate(shapes)
    ]
    check(op_type, function, inputs, constants=constants, **options)


@pytest.mark.parametrize("dtype", FLOATING)
def test_cross_entropy_of_distant_scores(dtype):
    inputs = [rows(dtype), np.array([2, 1, 0, 3, 0, 2, 0, 1])]
    check("SoftmaxCrossEntropyLoss", fn.cross_entropy, inputs, scale=1)


def test_attention_whose_scores_overflow_a_half_type():
    query, value = np.full((1, 1, 2, 4), 300, "float16"), rows("float16")[None, None, 1:3]
    check("Attention", fn.scaled_dot_product_attention, [query, query, value], scale=1e3, opset=23)


@pytest.mark.parametrize("softcap", [0.0, 5.0])
def test_attention_gets_the_fused_kernel_unless_it_has_a_soft_cap(softcap):
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(s, "float32") for s in [(2, 20, 32), (2, 33, 16), (2, 33, 6)]]
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    model, feeds = model_of("Attention", inputs, opset=23, softcap=softcap, **heads)
    program, state = ol.onnx.load(model)
    waves = program.inspect("plan", json=True, inference=True)["waves"]
    assert any(k["kind"] == "attention" for wave in waves for k in wave) == (not softcap)
    (actual,) = ol.Executor(program, state=state).infer(feeds, ["y"])
    assert_allclose(actual, by_onnx_runtime(model, feeds), atol=1e-5)


@pytest.mark.parametrize("statistics", [(), (3, 4)])
def test_a_half_batch_norm_keeps_its_wider_weights(statistics):
    numbers = [np.float32([each]) for each in (1e5, -1e5, 0, 1)]
    model, feeds = model_of(
        "BatchNormalization", [np.float16([[1], [1.5]]), *numbers], statistics, epsilon=0.0
    )
    dtype, (y,) = by_oarlock(model, feeds)
    assert (dtype, y.tolist()) == ("float16", [[0], [49984]])


def test_top_k_takes_nan_for_the_largest():
    x = np.float32([[1, NAN, -INF, INF, 0], [NAN, NAN, INF, 2, NAN]])
    for largest in 0, 1:
        model, feeds = model_of("TopK", [x, np.array([4])], [1], largest=largest)
        expected = torch.tensor(x).topk(4, largest=bool(largest)).values
        assert_array_equal(by_oarlock(model, feeds)[1][0], expected)


def test_scatter_shares_the_gradient_among_equal_maxima():
    inputs = [np.float32([1, 5]), np.array([0, 0, 1]), np.float32([1, 1, 7])]
    check(
        "ScatterElements",
        lambda x, i, u: x.scatter_reduce(0, i, u, "amax"),
        inputs,
        reduction="max",
    )


@pytest.mark.parametrize("reduction", ["max", "min"])
def test_scatter_finds_the_extremes_of_many_updates(reduction):
    rng = np.random.default_rng(0)
    x, indices = np.float32(rng.normal(size=(7, 3))), rng.integers(6, size=(200, 3))
    updates = np.float32(rng.normal(size=(200, 3)) * 10.0 ** rng.integers(-30, 38, (200, 3)))
    updates[:3], updates[100:] = [[INF], [-INF], [3e38]], updates[:100]
    inputs = [x, indices, updates]

    def function(x, i, u):
        return x.scatter_reduce(0, i, u, f"a{reduction}")

    check("ScatterElements", function, inputs, reduction=reduction)
    updates[5, 0] = x[2, 1] = NAN
    (y,) = by_oarlock(*model_of("ScatterElements", inputs, reduction=reduction))[1]
    assert_array_equal(y, function(*map(torch.tensor, inputs)))


# ---- Integers -----------------------------------------------------------------------------------


def integers(dtype):
    limits = np.iinfo(dtype)
    numbers = [0, 1, 2, 3, 7, 39, 200, 2**24 + 1, 2**53 + 1, limits.max - 1, limits.max]
    numbers = {*numbers, *(-each for each in numbers), limits.min}
    return sorted(each for each in numbers if limits.min <= each <= limits.max)


def quotient(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def power(x, y):
    return pow(x, y, 2**64) if y >= 0 else x ** (y % 2) if abs(x) == 1 else 0


def wrapped(numbers, dtype):
    return np.array(np.array(numbers, object) % 2**64, object).astype("uint64").astype(dtype)


def check_integers(op_type, inputs, expected, constants=(), **attributes):
    """Check a node with its inputs fed, and again with all of them constant, which folds it."""
    dtype = inputs[0].dtype.name
    for known in constants, [index for index, x in enumerate(inputs) if x is not None]:
        result_type, (y,) = by_oarlock(*model_of(op_type, inputs, known, **attributes))
        assert result_type == dtype
        assert_array_equal(y, wrapped(expected, dtype), strict=True)


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8"])
@pytest.mark.parametrize(
    ("op_type", "function", "attributes"),
    [
        ("Add", lambda x, y: x + y, {}),
        ("Sub", lambda x, y: x - y, {}),
        ("Mul", lambda x, y: x * y, {}),
        ("Div", quotient, {}),
        ("Mod", lambda x, y: x % y, {}),
        ("Mod", lambda x, y: x - y * quotient(x, y), {"fmod": 1}),
        ("Pow", power, {}),
        ("PRelu", lambda x, y: x if x > 0 else x * y, {}),
        ("Max", max, {}),
        ("Min", min, {}),
    ],
)
def test_integer_arithmetic_is_exact(op_type, function, attributes, dtype):
    cases = [(x, y) for x, y in itertools.product(integers(dtype), repeat=2) if y]
    inputs = [np.array(each, dtype) for each in zip(*cases, strict=True)]
    check_integers(op_type, inputs, [function(x, y) for x, y in cases], **attributes)


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8"])
@pytest.mark.parametrize(
    ("op_type", "function"),
    [
        ("ReduceSum", sum),
        ("ReduceProd", math.prod),
        ("ReduceL1", lambda row: sum(map(abs, row))),
        ("ReduceSumSquare", lambda row: sum(x * x for x in row)),
        ("ReduceMean", lambda row: quotient(sum(row), len(row))),
        ("ReduceMax", max),
    ],
)
def test_a_reduction_of_integers_is_exact_and_keeps_their_type(op_type, function, dtype):
    table = [[x, y, x] for x, y in itertools.product(integers(dtype), repeat=2)]
    inputs = [np.array(table, dtype), np.array([1])]
    check_integers(op_type, inputs, list(map(function, table)), [1], keepdims=0)


@pytest.mark.parametrize("x", [2**62 + 1, -(2**62) - 1, -(2**63)])
def test_a_lone_integer_is_not_limited_as_a_size_is(x):
    check_integers("Div", [np.array(x), np.array(-3)], quotient(x, -3))
    check_integers("Pow", [np.array(x), np.array(2)], x * x)
    check_integers("Neg", [np.array(x)], -x)
    check_integers("Sum", [np.array(x), np.array(2)], x + 2)


BIG = 2**53 + 1


@pytest.mark.parametrize(
    ("op_type", "inputs", "expected", "attributes"),
    [
        ("Clip", [[0, BIG + 4], BIG, BIG + 2], [BIG, BIG + 2], {}),
        ("Clip", [[0, BIG + 4], None, BIG], [0, BIG], {}),
        ("Pad", [[1], [1, 0], BIG], [BIG, 1], {}),
        ("CumSum", [[BIG, 2, 2], 0], [0, BIG, BIG + 2], {"exclusive": 1}),
        ("Pow", [[3, -3], 39], [3**39, -(3**39)], {}),
        ("Pow", [[3, BIG], np.float32([39, 1])], [3**39, BIG], {}),
        ("Pow", [[9, 10], np.float32(0.5)], [3, 3], {}),
        (
            "Shrink",
            [[BIG, -BIG, 1, 2, -2]],
            [BIG - 1, 1 - BIG, 0, 1, -1],
            {"lambd": 1.5, "bias": 0.5},
        ),
        (
            "ReduceLogSumExp",
            [[[BIG, BIG, BIG], [-BIG, -BIG, -(2**63)]], [1]],
            [[BIG + 1], [1 - BIG]],
            {},
        ),
        ("Gemm", [[[BIG]], [[1]], [[1]]], [[2 * BIG + 3]], {"alpha": 2.0, "beta": 3.0}),
        ("ReduceL2", [[[3 * BIG, 4 * BIG], [-BIG, 1], [0, 0]], [1]], [[5 * BIG], [BIG], [0]], {}),
        ("MatMul", [[[BIG, 1]], [1, 2]], [BIG + 2], {}),
        ("Einsum", [[[BIG, 1], [1, 2]]], BIG + 2, {"equation": "ii->"}),
        ("ScatterElements", [[BIG, 0], [0], [BIG + 2]], [BIG + 2, 0], {"reduction": "max"}),
        ("TopK", [[BIG - 1, BIG, 0], [1]], [BIG], {}),
        ("OneHot", [[1], 2, [-BIG, BIG]], [[-BIG, BIG]], {}),
        ("Trilu", [[[BIG, BIG], [BIG, BIG]]], [[BIG, BIG], [0, BIG]], {}),
    ],
)
def test_no_integer_passes_through_a_double(op_type, inputs, expected, attributes):
    arrays = [None if x is None else np.asarray(x) for x in inputs]
    constants = [index for index, x in enumerate(arrays) if index and x is not None]
    check_integers(op_type, arrays, expected, constants, **attributes)


@pytest.mark.parametrize(
    "bounds",
    [
        np.array([BIG, BIG + 5, 2]),
        np.array([2**63 - 3, 2**63 - 1, 1]),
        np.array([2 - 2**63, -(2**63), -1]),
        np.array([-(2**63), 2**63 - 1, 2**62]),
        np.int32([2**31 - 1, -(2**31), -(2**30)]),
    ],
)
def test_a_range_of_integers_is_exact(bounds):
    check_integers("Range", list(map(np.array, bounds)), range(*bounds.tolist()), [0, 1, 2])


def test_a_range_of_floats_has_onnx_runtimes_length():
    for start, stop, step in itertools.product([0, 0.1, -1], [0.3, 0.7, 1, 1.3], [0.1, 0.05, 0.3]):
        model, _ = model_of(
            "Range", [np.array(x, "float32") for x in (start, stop, step)], [0, 1, 2]
        )
        assert_allclose(by_oarlock(model, {})[1][0], by_onnx_runtime(model, {}), atol=1e-5)


@pytest.mark.parametrize(("op_type", "count"), [("CumSum", 1), ("MatMul", 2), ("Einsum", 1)])
def test_a_sum_of_int32_stays_int32(op_type, count):
    x = np.full((1, 2), 2**30 + 1, "int32")
    inputs, expected, attributes = {
        "CumSum": ([x, np.array(1)], [[2**30 + 1, 2**31 + 2]], {}),
        "MatMul": ([x, np.ones((2, 1), "int32")], [[2**31 + 2]], {}),
        "Einsum": ([x], [2**31 + 2], {"equation": "ij->i"}),
    }[op_type]
    check_integers(op_type, inputs, expected, range(count, len(inputs)), **attributes)
