"""Numbers that must not lose precision: literals, large integers and large constants."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol

BIG = 2**53 + 1  # The first integer that no double holds.


def half(*elements):
    return np.array(elements, np.float16)


def run(program, feeds, names):
    return ol.Executor(program, threads=1).step(feeds, names)


def copies_of(program):
    """Return the program, a pickled copy, and a pickled copy of its decomposition."""
    decomposed = program.decompose()
    return [program, pickle.loads(pickle.dumps(program)), pickle.loads(pickle.dumps(decomposed))]


# ---- Literals beside half types -----------------------------------------------------------------


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: x * 65536, half(0, 0.01), half(0, 655.5)),
        (lambda x: np.float32(65536) * x, half(0, 0.01), half(0, 655.5)),
        (lambda x: x * [65536, 1e5], half(0, 0.25), half(0, 25000)),
        (lambda x: x / 1e5, half(40000), half(0.4)),
        (lambda x: x * 1e-8, half(40000), half(4e-4)),
        (lambda x: 70000 - x, half(60000), half(10000)),
        (lambda x: x - 2049, half(2048), half(-1)),
        (lambda x: ol.add_n([x, 70000, x]), half(-30000), half(10000)),
        (lambda x: ol.softmax((1 - x) * -1e9), half(1, 0, 1), half(0.5, 0, 0.5)),
        (lambda x: ol.where(x > 0, x, -2049) == -2049, half(0, 1), [True, False]),
        (lambda x: x >= [0.1, 0.2], half(0.1, 0.2), [True, True]),
        (lambda x: x[:2] @ np.full((2, 1), 1e5), half(0.01, 0.01), half(2000)),
        (lambda x: ol.equal(x, 0.1), half(0.1, 0.2), [True, False]),
        (lambda x: x < 0.1, half(0.1, 0.09), [False, True]),
        (lambda x: x >= 1e-9, half(0, 1), [False, True]),
        (lambda x: x > 1e5, half(np.inf, 1), [True, False]),
        (lambda x: ol.where(x > 0, x, 0.1), half(1, -1), half(1, 0.1)),
        (lambda x: ol.concat([x, [0.1]]), half(1), half(1, 0.1)),
        (lambda x: x / x.shape[0], np.full(70000, 35000, np.float16), np.full(70000, 0.5, "f2")),
        (lambda x: ol.gradients(x * 65536, [x], half(0, 0.25))[0], half(1, 1), half(0, 16384)),
        (lambda x: ol.gradients(ol.clip(x, max=2049), [x])[0], half(2048, 2050), half(1, 0)),
    ],
)
def test_a_literal_is_not_rounded_to_a_half_type_first(function, x, expected):
    program = ol.Program()
    y = function(program.input("x", ["batch"], "float16"))
    for copy in copies_of(program):
        assert_array_equal(run(copy, {"x": x}, [y.name])[0], expected, strict=True)


def test_a_model_files_scalar_mixes_with_a_half_type_but_a_tensor_does_not(tmp_path):
    def load(value):
        (tmp_path / "m.pbtxt").write_text(f"""
            input {{ name: "x" dtype: FLOAT16 shape: [2] }}
            op {{ type: "constant" output: "c" attr {{ name: "value" {value} }} }}
            op {{ type: "multiply" input: ["x", "c"] output: "y" }}""")
        return ol.load(tmp_path / "m.pbtxt")

    (y,) = run(load("f: 65536"), {"x": [0, 0.01]}, ["y"])
    assert_array_equal(y, half(0, 655.5), strict=True)
    with pytest.raises(ol.ProgramError, match='multiply "y": float16 and float32 do not mix'):
        load("floats: [1, 2]")


def test_a_half_weight_that_a_scan_shares_has_its_gradient_rounded_once(compute):
    def gradient(xs, w):
        _, ys = ol.scan(lambda carry, x: (carry, x * w), w, xs)
        return ol.gradients(ys, [w])[0]

    assert compute(gradient, half(*[1] * 8, 2048), np.array(1, np.float16)) == 2056


def test_replicas_do_not_round_their_partial_half_sums():
    program = ol.Program()
    x = program.input("x", ["batch"], "float16")
    sums = [ol.sum(x * 200), x @ ol.full_like(x, 200)]
    executor = ol.Executor(program, devices="cpu,cpu")
    assert executor.step({"x": [200, 200, -200, -192]}, sums) == [1600, 1600]


def test_half_running_statistics_survive_a_batch_variance_that_overflows():
    program = ol.Program()
    y = ol.batch_norm(program.input("x", [2, 1], "float16"), name="norm")
    executor = ol.Executor(program)
    executor.step({"x": [[-300], [300]]}, [y])
    assert executor.state["norm.running_var"] == np.float16(0.9 + 18000)


def test_group_norm_widens_beside_float32_parameters(compute):
    x = half([-300, 300])
    y = compute(lambda x, w: ol.group_norm(x, w, w, num_groups=1), x, np.ones(2, np.float32))
    assert_array_equal(y, half([0, 2]), strict=True)


# ---- Large integers -----------------------------------------------------------------------------


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: ol.clip(x, min=BIG), [BIG, BIG + 2]),
        (lambda x: ol.clip(x, max=np.int64(BIG)), [1, BIG]),
        (lambda x: ol.clip(x, max=ol.constant(BIG)), [1, BIG]),
        (lambda x: ol.full_like(x, 2**63 - 1), [2**63 - 1] * 2),
        (lambda x: ol.pad(x, [1, 0], value=-BIG), [-BIG, 1, BIG + 2]),
        (lambda x: ol.scale(x[:1], factor=BIG, bias=BIG), [2 * BIG]),
        (lambda x: x - BIG, [1 - BIG, 2]),
        (lambda x: ol.where(x == BIG + 2, BIG, 0), [0, BIG]),
        (lambda x: ol.sum(x, keepdims=True), [BIG + 3]),
        (lambda x: ol.arange(BIG, BIG + 2) + 0 * x, [BIG, BIG + 1]),
        (lambda x: ol.arange(2**62 + 1, 2**62 + 3) + 0 * x, [2**62 + 1, 2**62 + 2]),
        (lambda x: ol.arange(2**63 - 1, -(2**63), -(2**63)) + 0 * x, [2**63 - 1, -1]),
        (lambda x: ol.constant(BIG) * 3 // 3 + 0 * x, [BIG, BIG]),
        (lambda x: x.program.parameter("p", shape=[2], dtype="int64", init=BIG), [BIG, BIG]),
    ],
)
def test_no_integer_passes_through_a_double(function, expected, tmp_path):
    program = ol.Program()
    y = function(program.input("x", [2], "int64"))
    program.save(tmp_path / "m.pbtxt")
    for copy in [*copies_of(program), ol.load(tmp_path / "m.pbtxt")]:
        assert run(copy, {"x": [1, BIG + 2]}, [y.name])[0].tolist() == expected


def test_a_model_files_initializer_refuses_an_integer_that_it_would_round(tmp_path):
    (tmp_path / "m.pbtxt").write_text(
        f'parameter {{ name: "p" dtype: INT64 initializer {{ type: CONSTANT value: {BIG} }} }}'
    )
    with pytest.raises(ol.ProgramError, match=r'parameter "p": .* write value \{ ints'):
        ol.load(tmp_path / "m.pbtxt")


def test_a_step_error_marks_a_rounded_index_as_approximate(compute):
    with pytest.raises(ol.StepError, match="index about 9007199254740992 in row 0"):
        compute(ol.gather, np.ones(2), np.array([BIG]))


# ---- Large constants ----------------------------------------------------------------------------

NORMS = {
    "layer_norm": ol.layer_norm,
    "group_norm": lambda x: ol.group_norm(x, num_groups=2),
    "batch_norm": ol.batch_norm,
    "var": lambda x: ol.var(x, axis=(0, 2)),
    "std": ol.std,
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", NORMS)
def test_a_large_constant_has_zero_variance(name, dtype):
    program = ol.Program()
    y = NORMS[name](program.input("x", ["batch", 6, 768], dtype))
    for optimize in False, True:
        executor = ol.Executor(program, optimize=optimize, threads=1)
        for number in 1234.567, -98765.4321, 1.2345678e15, 1e37:
            assert not executor.step({"x": np.full((7, 6, 768), number)}, [y])[0].any()


def test_a_small_variance_around_a_large_mean_is_accurate(compute):
    x = (1e4 + 0.01 * np.random.default_rng(0).standard_normal((3, 768))).astype(np.float32)
    centred = x - x.mean(1, np.float64, keepdims=True)
    assert_allclose(compute(lambda x: ol.var(x, 1), x), centred.var(1), 1e-6)
    expected = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5)
    assert_allclose(compute(ol.layer_norm, x), expected, 0, 1e-6)


def test_replicas_do_not_round_their_partial_half_scatters():
    program = ol.Program()
    x = program.input("x", ["batch"], "float16")
    total = ol.scatter_add(np.float16([0]), ol.cast(x * 0, "int64"), x)
    executor = ol.Executor(program, devices="cpu,cpu")
    assert executor.step({"x": [60000, 60000, -60000, -59000]}, total) == [992]


@pytest.mark.filterwarnings("error")
def test_a_frozen_batch_norm_without_weights_stays_frozen_when_decomposed():
    program = ol.Program()
    y = ol.batch_norm(program.input("x", ["batch", 1]), affine=False, name="norm")
    frozen = ol.ParameterGroup("norm.*", frozen=True)
    ol.SGD(groups=[frozen]).minimize(ol.mean(ol.linear(y, units=1)))
    for executor in map(ol.Executor, [program, program.decompose()]):
        assert executor.step({"x": [[4], [6]]}, "norm")[0].mean() == pytest.approx(5, rel=1e-4)
        assert executor.state["norm.running_mean"] == 0


@pytest.mark.parametrize("load", [ol.Executor.load, ol.Executor.load_weights])
def test_a_padding_row_that_was_never_read_loads_as_zeros(load, tmp_path):
    def executor(**options):
        program = ol.Program()
        table = program.parameter("table", np.ones((3, 1), np.float32))
        ids = program.input("ids", ["batch"], "int64")
        ol.embedding(ids, table, padding_idx=-1, name="rows", **options)
        return ol.Executor(program)

    for zero_padding in True, False:
        executor(zero_padding=zero_padding).save(tmp_path / "weights")
        load(later := executor(), tmp_path / "weights")
        assert later.infer({"ids": [1, 2]}, "rows")[0].tolist() == [[1], [0 if zero_padding else 1]]


def test_a_constant_initializer_keeps_a_large_integer():
    program = ol.Program()
    start = ol.Initializer("constant", value=2**53 + 1)
    program.parameter("count", shape=[], dtype="int64", init=start)
    assert ol.Executor(program).state["count"].item() == 2**53 + 1
