"""ONNX Runtime gives Oarlock's results for tiny, huge and boundary values, in every type."""

import functools
import itertools
import math

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import oarlock as ol
import op_cases

FLOATS = "float32", "float64", "float16", "bfloat16"
INTEGERS = "int64", "int32", "uint8"
inf, nan = math.inf, math.nan


def limits(dtype):
    return torch.finfo(getattr(torch, dtype))


def edges(dtype):
    """Return boundary values with both signs. None is subnormal, since a step flushes those."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        bounds = np.iinfo(dtype)
        sizes = 0, 1, 2, 3, 7, 31, 63, 128, 300, 2**24 + 1, 2**31, 2**53 + 1, bounds.max
        numbers = {bounds.min, *sizes, *(-size for size in sizes)}
        return np.array(sorted(n for n in numbers if bounds.min <= n <= bounds.max), dtype)
    bounds = limits(dtype)
    sizes = [0, 4 * bounds.tiny, 1e-30, 1e-8, 1e-4, 0.3, 0.5, 1 - bounds.eps, 1, 1.5, 2.5, 5, 20]
    sizes += [80, 255.5, 300, 800, 2**31, 2**63, 1e30, bounds.max, inf]
    numbers = torch.tensor([nan, *sizes, *(-float(size) for size in sizes)], dtype=torch.float64)
    return rounded(numbers.numpy(), dtype)


def rounded(array, dtype):
    """NumPy lacks bfloat16, so those numbers are held as float32."""
    tensor = torch.tensor(array).to(getattr(torch, dtype))
    return (tensor.float() if dtype == "bfloat16" else tensor).numpy()


class Exported:
    """A function built in Oarlock and exported. bfloat16 is fed and fetched as float32."""

    def __init__(self, path, build, arrays, dtype=None):
        program, values = ol.Program(), []
        for i, array in enumerate(arrays):
            shape = [f"n{n}" if axis == 0 and n > 1 else n for axis, n in enumerate(array.shape)]
            x = program.input(f"x{i}", shape, array.dtype)
            values.append(ol.cast(x, dtype) if dtype == "bfloat16" and x.dtype == "float32" else x)
        results = build(*values)
        results = list(results) if isinstance(results, list | tuple) else [results]
        program = results[0].program  # The case of an internal op makes its own.
        self.dtypes = [y.dtype for y in results]
        self.names = [(ol.cast(y, "float32") if y.dtype == "bfloat16" else y).name for y in results]
        self.executor = ol.Executor(program, threads=1)
        ol.onnx.export(self.executor, path, self.names)
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(path, options)

    def in_runtime(self, *arrays):
        needed = [each.name for each in self.session.get_inputs()]
        return self.session.run(self.names, {name: arrays[int(name[1:])] for name in needed})

    def in_oarlock(self, *arrays):
        return self.executor.infer({f"x{i}": array for i, array in enumerate(arrays)}, self.names)

    def assert_agrees(self, *arrays, compare):
        results = self.in_runtime(*arrays)
        for result, wanted, dtype in zip(
            results, self.in_oarlock(*arrays), self.dtypes, strict=True
        ):
            assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
            if dtype in FLOATS:
                compare(np.float64(result), np.float64(wanted), dtype)
            else:
                assert_array_equal(result, wanted)
        return results


@pytest.fixture
def export(tmp_path):
    return functools.partial(Exported, tmp_path / "model.onnx")


def equal(result, wanted, dtype):
    assert_array_equal(result, wanted)


def close_each(result, wanted, dtype):
    """Compare each element to within a few ulps, or one ulp for the half types."""
    bounds = limits(dtype)
    assert_allclose(result, wanted, bounds.eps * (1 if bounds.bits == 16 else 6), bounds.tiny)


def close_overall(result, wanted, dtype):
    """Compare relative to the largest element, because sums may cancel."""
    bounds = limits(dtype)
    tolerance = bounds.eps * (1 if bounds.bits == 16 else 100)
    largest = abs(wanted[np.isfinite(wanted)]).max(initial=0)
    assert_allclose(result, wanted, tolerance, tolerance * largest + bounds.tiny)


# ---- Elementwise ops ----------------------------------------------------------------------------

fn = torch.nn.functional
OF_FLOATS = {
    **{name: getattr(torch, name) for name in "ceil cos erf exp expm1 floor isfinite log".split()},
    **{name: getattr(torch, name) for name in "log1p reciprocal round rsqrt sigmoid".split()},
    **{name: getattr(torch, name) for name in "sin sqrt tanh".split()},
    **{name: getattr(fn, name) for name in "elu leaky_relu logsigmoid silu".split()},
    "softplus": lambda x: -fn.logsigmoid(-x),
}
OF_NUMBERS = "abs negative relu sign square".split()
OF_TWO = {
    **dict.fromkeys("add subtract multiply".split(), FLOATS + INTEGERS),
    **dict.fromkeys("divide power".split(), FLOATS),
    **dict.fromkeys("floor_divide remainder shift_right_logical".split(), INTEGERS),
    **dict.fromkeys("equal not_equal greater greater_equal".split(), (*FLOATS, *INTEGERS, "bool")),
    **dict.fromkeys("less less_equal maximum minimum".split(), (*FLOATS, *INTEGERS, "bool")),
}


def runnable(name, dtype):
    """ONNX Runtime lacks some float64 kernels."""
    return dtype != "float64" or not name.startswith(("avg_", "conv", "erf", "gelu", "upsample"))


@pytest.mark.parametrize(
    ("name", "dtype"), [(n, t) for n in OF_FLOATS for t in FLOATS if runnable(n, t)]
)
def test_a_function_also_agrees_with_pytorch(name, dtype, export):
    x = edges(dtype)
    (y,) = export(getattr(ol, name), [x], dtype).assert_agrees(x, compare=close_each)
    wanted = OF_FLOATS[name](torch.tensor(np.float64(x))).numpy()
    if name == "isfinite":
        assert_array_equal(y, wanted)
    else:
        close_each(np.float64(y), np.float64(rounded(wanted, dtype)), dtype)
        assert_array_equal(np.signbit(y[x == 0]), np.signbit(wanted[x == 0]))


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
@pytest.mark.parametrize("name", OF_NUMBERS)
def test_an_exact_function(name, dtype, export):
    x = edges(dtype)
    export(getattr(ol, name), [x], dtype).assert_agrees(x, compare=close_each)


@pytest.mark.parametrize(("name", "dtype"), [(n, t) for n, types in OF_TWO.items() for t in types])
def test_every_pair(name, dtype, export):
    pair = edges(dtype)[:, None], edges(dtype)
    export(getattr(ol, name), pair, dtype).assert_agrees(*pair, compare=close_each)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_division_by_a_constant(dtype, export):
    def build(x):
        divisors = [3, 0] if dtype == "uint8" else [3, 0, -1, -3]
        return [op(x, y) for op in (ol.floor_divide, ol.remainder) for y in divisors]

    export(build, [edges(dtype)]).assert_agrees(edges(dtype), compare=equal)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, "bool"])
def test_a_cast_to_each_type_and_back(dtype, export):
    def build(x):
        casts = [ol.cast(x, other) for other in (*FLOATS, *INTEGERS, "bool") if other != dtype]
        return casts + [ol.cast(y, dtype) for y in casts]

    x = edges(dtype)
    x = x[~((abs(x) > 0) & (abs(x) < 1e-37))] if dtype == "float64" else x
    export(build, [x], dtype).assert_agrees(x, compare=equal)


def test_a_cast_saturates(export):
    x = np.float32([300, -1, nan, 254.9])
    assert_array_equal(export(lambda x: ol.cast(x, "uint8"), [x]).in_runtime(x), [[255, 0, 0, 254]])


# ---- Every other op -----------------------------------------------------------------------------

ELEMENTWISE = {*OF_FLOATS, *OF_NUMBERS, *OF_TWO, "cast"}
RANDOM = "bernoulli", "random_bits"
# Whether infinities meet and give NaN depends on the algorithm, such as Winograd's.
MIX_INFINITIES = "conv2d", "gru", "lstm", "upsample"
SATURATE = "gru", "lstm", "recompute", "scan", "while"  # Huge inputs magnify any rounding.
OF_INTEGERS = """add_n argmax argmin broadcast_to check concat cumprod cumsum dynamic_slice
    dynamic_update_slice flip gather max min pad prod scatter scatter_add slice sum sum_to tile
    transpose tril unslice where""".split()


def of_each_op(dtypes, keep):
    """Make parameters for the cases in all types. The quick suite takes each op's last case.

    It also leaves out float16.
    """
    cases = [case for case in op_cases.all_cases() if keep(case)]
    last = {case.type: case for case in cases}
    return [
        pytest.param(
            case,
            dtype,
            id=f"{case.type}-{dtype}",
            marks=() if case is last[case.type] and dtype != "float16" else pytest.mark.full,
        )
        for case in cases
        for dtype in dtypes
        if runnable(case.type, dtype)
    ]


def takes_floats(case):
    is_left_out = case.type in ELEMENTWISE or case.type.startswith(("window_", *RANDOM))
    return not is_left_out and any(x.dtype.kind == "f" for x in case.inputs)


def edge_variants(case, x, dtype):
    """Yield `x`, then copies that are scaled to extremes or that hold NaN and infinities."""
    yield x
    if case.type != "while":  # The loop would not end on these values.
        yield x * limits(dtype).tiny ** 0.25
        yield np.zeros_like(x)
    if case.type not in SATURATE:
        yield x * limits(dtype).max ** 0.25
    for special in [nan] if case.type in MIX_INFINITIES else [nan, inf, -inf]:
        y = x.copy()
        y.flat[np.random.default_rng(0).integers(x.size, size=2) if x.size else []] = special
        yield y
        yield np.full_like(x, special)


@pytest.mark.parametrize(("case", "dtype"), of_each_op(FLOATS, takes_floats))
def test_an_op_of_floats(case, dtype, export):
    arrays = [rounded(x, dtype) if x.dtype.kind == "f" else x for x in case.inputs]
    model = export(case.build, arrays, dtype)
    first = next(i for i, x in enumerate(arrays) if x.dtype.kind == "f")
    for x in edge_variants(case, np.asarray(case.inputs[first]), dtype):
        arrays[first] = rounded(x, dtype)
        model.assert_agrees(*arrays, compare=close_overall)


@pytest.mark.parametrize(
    ("case", "dtype"), of_each_op(INTEGERS, lambda case: case.type in OF_INTEGERS)
)
def test_an_op_of_integers(case, dtype, export):
    rng = np.random.default_rng(0)
    arrays = [
        np.asarray(rng.choice(edges(dtype), x.shape)) if x.dtype.kind == "f" else x
        for x in case.inputs
    ]
    export(case.build, arrays).assert_agrees(*arrays, compare=equal)


# ---- Particular edges ---------------------------------------------------------------------------


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, "bool"])
def test_reductions_of_empty_tensors(dtype, export):
    names = ["max", "min"] + ["sum", "cumsum", "cumprod", "prod"] * (dtype != "bool")
    names += ["mean", "softmax", "logsumexp"] * (dtype in FLOATS)
    x = np.resize(edges(dtype), (2, 3))
    model = export(
        lambda x: [getattr(ol, n)(x, axis=a) for n in names for a in (0, -1)], [x], dtype
    )
    model.assert_agrees(x[:0], compare=equal)


def test_long_sums_are_accurate(export):
    def build(x):
        return [ol.sum(x, 0), ol.mean(x) * 1e6, ol.cumsum(x, 0)[-1], ol.sum_to(x, [2])]

    x = np.full((10**6, 2), 0.1, np.float32)
    for result in export(build, [x]).in_runtime(x):
        assert_allclose(result, 1e5, 1e-6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_half_type_is_rounded_once_for_a_whole_op(dtype, export):
    x, weight, bias = (
        rounded(np.float32(a), dtype) for a in ([[[256, 256]]], [[160, 160]], [-4e4])
    )
    (y,) = export(ol.linear, [x, weight, bias], dtype).in_runtime(x, weight, bias)
    assert y == rounded(81920 + np.float32(bias), dtype)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_literal_is_not_rounded_to_a_half_type(dtype, export):
    def build(x):
        return [x * 65536, x + 1e-3, ol.softmax(x + (1 - ol.sign(x)) * -1e9), ol.clip(x, max=1e9)]

    x = rounded(np.float32([0, 0.01]), dtype)
    results = export(build, [x], dtype).assert_agrees(x, compare=close_each)
    assert np.isfinite(results[0]).all()


def test_integer_attributes_are_exact(export):
    def build(x):
        return [
            ol.clip(x, max=n),
            ol.full_like(x, n),
            ol.pad(x, [1, 0], value=n),
            ol.scale(x, bias=n),
        ]

    n, x = 2**53 + 1, np.array([2**62, 0])
    results = export(build, [x]).in_runtime(x)
    assert [y.tolist() for y in results] == [[n, 0], [n, n], [n, *x], [2**62 + n, n]]


def test_narrow_integers_and_bools_add_up_in_int64(export):
    def build(x):
        return [ol.sum(x), ol.cumsum(x)[-1], ol.sum(x > 0), ol.prod(x[:9] + 1) - 212]

    x = np.ones(300, np.uint8)
    assert export(build, [x]).in_runtime(x) == [300] * 4


def test_a_zero_wins_over_a_product_that_overflows(export):
    x = np.float32([0, 1e20, 1e20])
    assert export(ol.prod, [x]).in_runtime(x) == [0]


def test_the_padding_row_of_an_embedding_is_read_as_stored(export):
    arrays = np.array([0, 1]), np.float32([[5], [7]])
    model = export(lambda ids, weight: ol.embedding(ids, weight, padding_idx=0), arrays)
    assert_array_equal(model.in_runtime(*arrays), [[[5], [7]]])


def test_equal_features_are_normalised_to_zero(export):
    def build(x):
        plain = ol.layer_norm(x[:, 0], elementwise_affine=False)
        return [plain, ol.group_norm(x, num_groups=1)]

    x = np.full((2, 1, 768), 1234.567, np.float32)
    results = export(build, [x]).in_runtime(x) + export(ol.layer_norm, [x]).in_runtime(x)
    assert not any(y.any() for y in results)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_negative_indices(dtype, export):
    def build(x, indices):
        taken = ol.gather(x, indices, axis=-1)
        return [taken, ol.scatter_add(x, indices, taken, axis=-1)]

    arrays = np.arange(6.0).reshape(2, 3), np.array([[-1, -3], [2, 0]], dtype)
    export(build, arrays).assert_agrees(*arrays, compare=equal)


def test_slices_that_start_or_end_outside(export):
    bounds = -(2**63) + 1, -9, -4, -3, -1, 0, 2, 3, 9, 2**62
    ranges = list(itertools.product(bounds, bounds, (-2, 1)))
    x = np.arange(3.0)
    model = export(lambda x: [ol.slice(x, a, b, 0, step) for a, b, step in ranges], [x])
    for result, each in zip(model.in_runtime(x), ranges, strict=True):
        assert_array_equal(result, x[slice(*each)], str(each))


def test_borders_that_are_wider_than_the_axis_or_crop_it(export):
    def build(x):
        modes, widths = ("reflect", "edge", "wrap"), ([2, 2], [7, 4], [-1, 3], [1, -1, 0, 1])
        return [ol.pad(x, width, mode) for mode in modes for width in widths]

    x = np.float32([[1, 2, 3], [4, 5, 6]])
    export(build, [x]).assert_agrees(x, compare=equal)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_upsampling_finds_the_same_sizes_and_pixels(mode, export):
    def build(x):
        scaled = [ol.upsample(x, factor, mode=mode) for factor in (0.7, 1.1, 1.15, 3, 7)]
        return scaled + [ol.upsample(x, size=size, mode=mode) for size in (1, 82, 141, 1000)]

    for length in 100, 640:
        x = np.arange(length, dtype=np.float32)[None, None]
        export(build, [x]).assert_agrees(x, compare=close_overall)


def test_a_window_of_nothing_but_padding_has_no_largest_element(export):
    x = np.float32([[[-5]]])
    model = export(lambda x: ol.max_pool1d(x, 2, padding=1, dilation=2), [x])
    assert_array_equal(model.in_runtime(x), [[[[-inf]]]])


@pytest.mark.parametrize(
    ("build", "good", "bad", "message"),
    [
        (lambda x: ol.embedding(x, num_embeddings=3, embedding_dim=2), [2], [-1], "id is outside"),
        (lambda x: ol.one_hot(x, 3), [0], [3], "id is outside"),
        (lambda x: ol.cross_entropy(np.float32([[1, 2]]), x), [-100], [2], "label is outside"),
        (lambda x: ol.while_loop(lambda i: i < 9, lambda i: i + 1, [x], 4), 5, 4, "more than 4"),
    ],
)
def test_what_fails_a_step_fails_the_run(build, good, bad, message, export):
    model = export(build, [np.array(good)])
    model.assert_agrees(np.array(good), compare=equal)
    with pytest.raises(ol.Error):
        model.in_oarlock(np.array(bad))
    with pytest.raises(InvalidArgument, match=message):
        model.in_runtime(np.array(bad))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_random_numbers_have_their_types_range_and_digits(dtype, export):
    low, width = {"float64": (1e9, 1e-3)}.get(dtype, (1, 1))
    model = export(lambda: ol.uniform([10**4], low=low, high=low + width, dtype=dtype), [])
    (drawn,) = model.in_runtime()
    assert low <= drawn.min() < drawn.max() <= low + width
    assert np.mean(np.float64(drawn) - low) == pytest.approx(width / 2, rel=0.05)


@pytest.mark.parametrize("name", ["elu", "expm1", "log1p", "sigmoid", "silu"])
def test_a_formula_that_is_loaded_again_has_the_ops_gradient(name, export, tmp_path):
    x = np.float32([-0.9, -1e-7, 0, 1e-30, 1e-8, 1e-4, 0.5, 3, 80] + [-200] * (name != "log1p"))
    (output,) = export(getattr(ol, name), [x]).names
    program, _ = ol.onnx.load(tmp_path / "model.onnx")
    fed = program["x0"]
    gradients = [ol.gradients(ol.sum(y), fed)[0] for y in (program[output], getattr(ol, name)(fed))]
    assert_allclose(*ol.Executor(program, threads=1).infer({fed: x}, gradients), 1e-5, 1e-7)
