"""Feeds, fetches, state and generators."""

import copy
import json
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oarlock as ol

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def echo(dtype="float32", shape=(-1, 3)):
    """Return a function that feeds an array and fetches it back."""
    program = ol.Program()
    ol.identity(program.input("x", shape, dtype), name="y")
    executor = ol.Executor(program, threads=1)
    return lambda data: executor.infer({"x": data}, ["y"])[0]


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "vary",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        memoryview,
        read_only,
        misaligned,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(np.float64),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(np.int8),
        lambda x: x.astype(">f4"),
        np.ma.masked_invalid,
    ],
)
def test_a_feed_is_any_array_like(vary):
    assert_array_equal(echo()(vary(X)), X, strict=True)


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "float16", "int32", "int64", "uint8", "bool"]
)
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1,) * 8, (5,)])
def test_every_type_and_shape_passes_through(dtype, shape):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
    assert_array_equal(echo(dtype, shape)(array), array, strict=True)


def test_bfloat16_is_fed_and_fetched_as_floats():
    feed = echo("bfloat16", [2])
    assert_array_equal(feed([1.5, 257]), np.float32([1.5, 256]), strict=True)
    assert_array_equal(feed(np.uint16([3, 4])), np.float32([3, 4]), strict=True)


@pytest.mark.parametrize("prepare", [np.asarray, read_only, memoryview])
def test_a_matching_feed_is_not_copied(prepare):
    program = ol.Program()
    total = ol.sum(program.input("x", [-1]))
    executor, ones = ol.Executor(program), prepare(np.ones(1 << 20, np.float32))
    tracemalloc.start()
    try:
        assert executor.step({"x": ones}, [total]) == [1 << 20]
        assert tracemalloc.get_traced_memory()[1] < 1 << 18
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("dtype", "data", "cause"),
    [
        ("int64", X, "takes int64, but was given float32"),
        ("int32", [[0, 1, 2**31]], "cannot hold 2147483648"),
        ("uint8", [[0, 1, -1]], "cannot hold -1"),
        ("int64", np.uint64([[0, 1, 2**63]]), "cannot hold"),
        ("bool", [[0, 1, 2]], "cannot hold 2"),
        ("float32", X.T, r"\[3, 2\]"),
        ("float32", X[0], r"\[3\]"),
        ("float32", np.ones((1,) * 9), "9"),
        ("float32", [[1, 2, 3], [4]], "is not an array"),
        ("float32", [["1", "2", "3"]], "must hold real numbers"),
        ("float32", X * 1j, "must hold real numbers, not complex"),
        ("float32", None, "must hold real numbers, not NoneType"),
        ("float32", np.ma.masked_equal(X, 2), "masked"),
    ],
)
def test_a_feed_that_does_not_fit_is_an_error_that_names_the_input(dtype, data, cause):
    feed = echo(dtype)
    with pytest.raises(ol.DataError, match=cause) as caught:
        feed(data)
    assert '"x"' in str(caught.value)
    assert feed([[1, 0, 1]]).tolist() == [[1, 0, 1]]


def test_results_belong_to_the_caller():
    feed = echo()
    results = [feed(X[:rows] + i) for i, rows in enumerate([2, 2, 1, 2])]
    assert [(len(r), r[0, 0]) for r in results] == [(2, 0), (2, 1), (1, 2), (2, 3)]
    assert all(result.flags.owndata and result.flags.writeable for result in results)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda e, d: e.step({"x": d["x"], "lable": d["label"]}), '"lable".*label'),
        (lambda e, d: e.step({"x": d["x"]}), '"label"'),
        (lambda e, d: e.step(d, ["los"]), '"los".*loss'),
        (lambda e, d: e.step(d, [3]), "not int"),
        (lambda e, d: e.step(d, updates=["optimiser"]), '"optimiser".*optimizer'),
        (lambda e, d: e.step(list(d.values())), "must map names to arrays"),
        (lambda e, d: e.step({**d, "label": d["label"] + 1}), r"label 2 in row \d+"),
        (lambda e, d: e.state.update({"fc.bias": np.ones(16), "logits.bias": [1]}), r"\[2\]"),
        (lambda e, d: e.state.update({"fc.bias": np.ones(16), "fc.wieght": 1}), "fc.weight"),
        (lambda e, d: e.load(__file__), "executor_test.py"),
        (lambda e, d: e.generators[1], "replica"),
        (lambda e, d: setattr(e.generators[0], "seed", -1), "seed is -1"),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(classifier, data, state_bytes, call, cause):
    executor = ol.Executor(classifier)
    before = state_bytes(executor)
    with pytest.raises(ol.Error, match=cause):
        call(executor, data)
    assert state_bytes(executor) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"devices": ["tpu"]}, "tpu"),
        ({"devices": []}, "devices is empty"),
        ({"threads": 0}, "threads is 0"),
        ({"seed": 2**64}, "seed"),
        ({"seed": 1.5}, "seed must be an integer"),
    ],
)
def test_bad_options_are_refused(classifier, options, cause):
    with pytest.raises(ol.Error, match=cause):
        ol.Executor(classifier, **options)


def test_updates_selects_optimizers_and_update_ops():
    program = ol.Program()
    a, b = program.parameter("a", 1.0), program.parameter("b", 1.0)
    average = program.parameter("average", 0.0, trainable=False)
    first = ol.SGD(0.25).minimize(a * b, [a], name="first")
    ol.SGD(0.5).minimize(a * b, b, name="second")
    follow = ol.update(average, a)
    executor = ol.Executor(program)

    def after(updates):
        executor.step({}, updates=updates)
        return [executor.state[parameter].item() for parameter in (a, b, average)]

    assert after([]) == [1, 1, 0]
    assert after([first]) == [0.75, 1, 0]
    assert after(["second", follow]) == [0.75, 0.625, 0.75]
    assert after(None) == [0.59375, 0.25, 0.75]


def test_state_reads_copies_and_writes(classifier, data):
    executor = ol.Executor(classifier, state={"fc.bias": np.arange(16)})
    executor.state["fc.bias"][:] = 0
    assert executor.state[classifier["fc.bias"]].tolist() == list(range(16))
    executor.state["optimizer.learning_rate"] = 0
    executor.step(data)
    assert executor.state["fc.bias"].tolist() == list(range(16))
    assert executor.state.get("nothing") is None
    assert "fc.weight: float32[16, 4]" in repr(executor.state)


def test_training_continues_from_copied_state_or_a_checkpoint(
    classifier, data, tmp_path, state_bytes
):
    first = ol.Executor(classifier, seed=3)
    first.step(data)
    first.save(tmp_path / "state.safetensors")
    loaded, given = ol.Executor(classifier), ol.Executor(classifier, state=first.state)
    loaded.load(tmp_path / "state.safetensors")
    for executor in first, loaded, given:
        executor.step(data)
    assert state_bytes(first) == state_bytes(loaded) == state_bytes(given)
    with pytest.raises(TypeError, match="state=executor.state"):
        copy.deepcopy(first)


def test_generators_can_be_read_and_rewound():
    program = ol.Program()
    x = program.parameter("x", np.ones(64))
    masks = [ol.dropout(x), ol.dropout(x, generator="noise")]
    executor = ol.Executor(program, seed=2**64 - 1)
    default, named = executor.generators[0], executor.generators[0, "noise"]
    assert (default.seed, default.offset, default.inference_offset) == (2**64 - 1, 0, 2**63)
    first = executor.step({}, masks)
    named.offset = 0
    second = executor.step({}, masks)
    assert (default.offset, named.offset) == (2, 1)
    assert [np.array_equal(*pair) for pair in zip(first, second, strict=True)] == [False, True]
    assert len(executor.generators) == 1
    assert "offset=2" in repr(executor.generators)
    with pytest.raises(AttributeError):
        default.sead = 1


def test_an_executor_takes_the_program_as_it_was(classifier, data):
    executor = ol.Executor(classifier)
    late = ol.exp(classifier["loss"])
    with pytest.raises(ol.ArgumentError, match="exp_0"):
        executor.step(data, [late])
    assert repr(executor).startswith("<Executor of <Program 'classifier': 2 inputs, 6 ops")


def test_profile_lists_kernels(classifier, data):
    executor = ol.Executor(classifier, profile=True)
    executor.step(data)
    assert "matmul" in executor.profile()


def test_a_trace_counts_the_iterations_that_ran(tmp_path):
    program = ol.Program()
    count, x = program.input("count", []), program.input("x", [1000])
    _, y = ol.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, ol.sin(x)), [0.0, x], 10**6)
    executor = ol.Executor(program, profile=True)
    executor.step({"count": 50.0, "x": np.ones(1000, np.float32)}, [y])
    executor.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())
    loop, body = sorted(events, key=lambda event: -event["args"]["bytes"])[:2]
    assert loop["args"]["bytes"] == pytest.approx(50 * 2 * 4000, rel=0.02)
    assert loop["ts"] <= body["ts"]
    assert 0 < body["dur"] <= loop["dur"]


def test_a_trace_gives_a_matmuls_cost_and_escapes_its_name(tmp_path):
    program = ol.Program()
    x, y = program.input("x", [2, 3]), program.input("y", [3, 5])
    matmul = ol.matmul(x, y, name='"a' + "é" * 200)
    executor = ol.Executor(program, profile=True)
    executor.infer({"x": X, "y": np.ones((3, 5), np.float32)}, [matmul])
    executor.save_trace(tmp_path / "trace.json")
    (event,) = json.loads((tmp_path / "trace.json").read_text())
    assert event["name"].startswith('matmul [2, 5] with K = 3: "aé')
    assert event["args"]["bytes"] == 4 * (6 + 15 + 10)
    assert event["args"]["GFLOP/s"] * event["dur"] * 1e3 == pytest.approx(2 * 2 * 3 * 5)
