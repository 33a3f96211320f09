"""Control flow from Python, including programs that are saved, decomposed or made for inference."""

import ctypes
import re
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol
from oarlock import _walk

X = np.random.default_rng(0).standard_normal((4, 3, 2), np.float32)


@pytest.fixture
def docs(root):
    text = (root / "docs/control-flow.md").read_text()
    return lambda language: re.findall(rf"```{language}\n(.*?)```", text, re.S)


@pytest.fixture
def parse(tmp_path):
    def parse(text):
        (tmp_path / "model.pbtxt").write_text(text)
        return ol.load(tmp_path / "model.pbtxt")

    return parse


def test_the_docs_python_runs(docs):
    exec("\n".join(docs("python")), {})


def test_the_docs_c_runs(docs, load_c):
    example = load_c(f"""#include "include/oarlock.h"
{docs("c")[0]}
void build(oar_program *program, oar_value *series) {{
  oar_builder *b = oar_program_builder(program);
  oar_output(b, running_totals(b, series));
}}""")
    program = ol.Program()
    series = program.input("series", ["time"])
    example.build(ctypes.c_void_p(program._handle), ctypes.c_void_p(series._handle))
    (totals,) = ol.Executor(program).infer({"series": [1, 2, 3]}, program.outputs)
    assert totals.tolist() == [1, 3, 6]


def test_the_docs_scan_is_a_recurrent_network(docs, parse):
    executor = ol.Executor(parse(docs("protobuf")[0]))
    h, xs = np.ones((2, 8)), np.random.default_rng(0).standard_normal((2, 3, 8))
    last, ys = executor.infer({"first": h, "sequence": xs, "log_gain": np.log(2)}, ["last", "ys"])
    weight, bias = (executor.state[f"rnn.body.fc.{part}"] for part in ("weight", "bias"))
    for t in range(3):
        h = np.tanh(h @ weight.T + bias + xs[:, t])
        assert_allclose(ys[:, t], 2 * h, atol=1e-5)
    assert_allclose(last, h, atol=1e-5)


def nested():
    program = ol.Program()
    x = program.input("x", ["batch", "time", 2])

    def step(h, row):
        def wide():
            return ol.reshape(ol.dropout(ol.linear(h, 2, name="fc"), 0.25), [x.shape[0], 2])

        h = ol.cond(ol.sum(row) > 0, wide, lambda: ol.linear(row, 2, name="fc", reuse=True))
        h, _ = ol.while_loop(lambda h, i: i < 2, lambda h, i: (ol.tanh(h + row), i + 1), [h, 0], 2)
        return h, ol.recompute(lambda h: ol.sin(ol.dropout(h)), h)

    _, ys = ol.scan(step, ol.sum(x, 1), x, axis=1, name="loop")
    loss = ol.sum(ys * ys, name="loss")
    (gradient,) = ol.gradients(loss, x)
    ol.gradients(ol.sum(gradient * gradient), "fc.weight")
    ol.SGD(0.1).minimize(loss)
    return program


def train(program):
    executor = ol.Executor(program, seed=3)
    return [executor.step({"x": X}, ["loss", "x@grad", "fc.weight@grad"]) for _ in range(2)][-1]


def test_a_saved_program_has_the_same_masks_and_gradients(tmp_path):
    program = nested()
    expected = train(program)
    assert all(result.any() for result in expected)
    for name in "a.pb", "b.pbtxt", "c.pbtxt", "d.pbtxt":
        program.save(tmp_path / name)
        program = ol.load(tmp_path / name)
        for actual, wanted in zip(train(program), expected, strict=True):
            assert_array_equal(actual, wanted)
    assert (tmp_path / "c.pbtxt").read_text() == (tmp_path / "d.pbtxt").read_text()


BLOCKS = {
    "if": ["then_branch", "else_branch"],
    "while": ["condition", "body"],
    "scan": ["body"],
    "vjp": ["body"],
}


def op_types_under(values):
    """Return the types of the ops that the values depend on, including those inside blocks."""

    def inputs_and_block_results(op):
        blocks = [op.block(name) for name in BLOCKS.get(op.type, [])]
        return _walk.operands(op) + [value for _, results in blocks for value in results]

    return {op.type for op in _walk.ancestry(values, inputs_and_block_results)}


def test_for_inference_and_decompose_rewrite_blocks_too():
    program = nested()
    assert {"dropout", "linear"} <= op_types_under([program["loss"]])
    inference, decomposed = program.for_inference(), program.decompose()
    assert not {"dropout", "draw"} & op_types_under(inference[name] for name in inference)
    assert not {"dropout", "linear"} & op_types_under([decomposed["loss"]])
    (expected,) = ol.Executor(program).infer({"x": X}, ["loss"])
    assert ol.Executor(inference).step({"x": X}, ["loss"]) == [expected]
    for actual, wanted in zip(train(decomposed), train(program), strict=True):
        assert_allclose(actual, wanted, 1e-4, 1e-5)


def test_a_batch_norm_in_a_loop_survives_decomposing_and_saving(tmp_path):
    program = ol.Program()
    x = program.input("x", ["batch", 3, 2])
    _, ys = ol.scan(lambda _, row: (None, ol.batch_norm(row, name="norm")), None, x, axis=1)
    ol.gradients(ol.sum(ol.sin(ys)), x)
    program.decompose().save(tmp_path / "model.pbtxt")
    expected = sum(0.1 * 0.9 ** (2 - t) * X[:, t].mean(0) for t in range(3))
    for each in program, ol.load(tmp_path / "model.pbtxt"):
        executor = ol.Executor(each)
        executor.step({"x": X}, [ys, "x@grad"])
        assert_allclose(executor.state["norm.running_mean"], expected, 1e-5)


def test_results_keep_their_nesting_and_literals_become_constants(compute):
    Pair = namedtuple("Pair", "low high")

    def build(x):
        def step(carry, item):
            bounds = Pair(ol.minimum(carry.low, item["x"]), ol.maximum(carry.high, item["x"]))
            return bounds, None

        bounds, nothing = ol.scan(step, Pair(np.float32(9), -9.0), {"x": x})
        assert nothing is None
        chosen = ol.cond(bounds.low < 0, lambda: {"y": bounds.high}, lambda: {"y": 7})
        return [*bounds, chosen["y"]]

    assert compute(build, np.float32([3, 1, 2])) == [1, 3, 7]


def test_a_carried_float_takes_the_type_of_the_other_operands(compute):
    total = compute(lambda x: ol.scan(lambda s, x: (s + x, None), 0.1, x)[0], np.float64([0.2]))
    assert total == 0.1 + 0.2


def test_a_scan_of_a_million_iterations_has_a_gradient():
    program = ol.Program()
    x, w = program.input("x", ["time"], "float64"), program.parameter("w", np.float64(2))
    total, _ = ol.scan(lambda s, x: (s + w * x, None), 0.0, x)
    (gradient,) = ol.gradients(total, w)
    results = ol.Executor(program).step({x: np.ones(10**6)}, [total, gradient])
    assert results == [2e6, 1e6]


def test_a_loop_that_can_never_end_fails_at_once():
    program = ol.Program()
    (endless,) = ol.while_loop(lambda _: True, lambda x: x, [program.input("x", [])], 10**15)
    with pytest.raises(ol.StepError, match="max_iterations 10+ is reached"):
        ol.Executor(program).infer({"x": 1}, [endless])


@pytest.mark.parametrize("limit", [100, 10**6, 10**12, 2**63 - 1])
def test_a_whiles_gradient_takes_little_memory_whatever_its_limit(limit):
    program = ol.Program()
    x, n = program.input("x", [1000], "float64"), program.input("n", [], "int64")
    y, _ = ol.while_loop(lambda _, i: i < n, lambda y, i: (y * x, i + 1), [x, 0], limit)
    (gradient,) = ol.gradients(ol.sum(y), x)
    program.output(gradient)
    assert program.inspect("plan", json=True)["arena_bytes"] < 500e6
    for count in 0, 1, 100:
        (actual,) = ol.Executor(program).step({x: np.full(1000, 1.01), n: count}, [gradient])
        np.testing.assert_allclose(actual, (count + 1) * 1.01**count, rtol=1e-12)


def test_a_gradient_can_be_taken_within_a_loop(compute):
    def descend(x):
        def body(x, i):
            return x - 0.25 * ol.gradients(ol.sum(x * x), x)[0], i + 1

        y, _ = ol.while_loop(lambda _, i: i < 3, body, [x, 0], 3)
        return [y, *ol.gradients(y, x)]

    assert compute(descend, np.float32([8])) == [1, 0.125]


def test_a_branch_for_training_needs_no_feed_in_inference():
    program = ol.Program()
    x, noise = program.input("x", [-1]), program.input("noise", [-1])
    y = ol.cond(ol.is_training(), lambda: x + noise, lambda: x)
    executor = ol.Executor(program)
    assert executor.infer({"x": [1]}, [y]) == [1]
    with pytest.raises(ol.ArgumentError, match='input "noise" must be fed'):
        executor.step({"x": [1]}, [y])


def test_a_scan_over_an_input_that_is_not_fed_says_so():
    program = ol.Program()
    total, _ = ol.scan(lambda s, x: (s + x, None), 0.0, program.input("x", ["time"]))
    with pytest.raises(ol.ArgumentError, match='input "x" must be fed'):
        ol.Executor(program).step({}, [total])


def leak(x):
    inner = []
    ol.cond(True, lambda: inner.append(x + x) or x, lambda: x)
    return inner[0] + x


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ol.cond(x > 0, lambda: x, lambda: x), r"a bool scalar, not bool\[batch, 2\]"),
        (lambda x: ol.cond(True, lambda: x, lambda: (x, x)), "the branches return 1 and 2 values"),
        (lambda x: ol.cond(True, lambda: None, lambda: None), "the branches return nothing"),
        (lambda x: ol.cond(True, lambda: x, lambda: x[:, 0]), r"float32\[batch\] in the other"),
        (lambda x: ol.while_loop(lambda x: True, ol.sum, [x], 2), "carried value 0 starts as"),
        (lambda x: ol.while_loop(ol.sum, ol.sin, [x], 2), r"a bool scalar, not float32\[\]"),
        (lambda x: ol.while_loop(lambda x: True, lambda x: (x, x), [x], 2), "carries 1 value,"),
        (lambda x: ol.while_loop(lambda x: True, ol.sin, [x], -1), "max_iterations is negative"),
        (lambda x: ol.scan(lambda c, y: y, x, x), r"must return \(carry, y\)"),
        (lambda x: ol.scan(lambda c, y: (c, y), x, [x, x[:, :1]], axis=1), "differ in length"),
        (lambda x: ol.scan(lambda c, y: (c, y), x, x, axis=2), "there is no axis 2"),
        (lambda x: ol.scan(lambda c, y: (c, 1.0), x, x, axis=1), "cannot be stacked along axis 1"),
        (lambda x: ol.cond(True, lambda: x @ x.T @ np.ones((2, 3, 4, 5)) + x, None), "broadcast"),
        (leak, "a value within a block, which must return it"),
        (lambda x: ol.gru(x, 4), r"x must be \[time, batch, features\], not \[batch, 2\]"),
        (lambda x: ol.lstm(x[:, None], 4), "time comes first unless batch_first is set"),
        (lambda x: ol.gru(x[None]), 'set attribute "hidden_size"'),
        (lambda x: ol.gru(x[None], x, hidden_size=2), r"h0 must have shape \[1, batch, 2\]"),
        (lambda x: ol.gru(x[None], ol.cast(x[None], "float64"), hidden_size=2), "h0 is float64"),
        (lambda x: ol.recompute(lambda: x), "needs a value among the arguments"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ol.Error, match=message):
        build(ol.Program().input("x", ["batch", 2]))


def test_a_block_cannot_hold_an_update_or_an_optimizer():
    program = ol.Program()
    w = program.parameter("w", 1.0)
    with pytest.raises(ol.ProgramError, match="a block cannot hold update"):
        ol.cond(True, lambda: ol.update(w, w) and w, lambda: w)
    with pytest.raises(ol.ProgramError, match="a block cannot hold an optimizer"):
        ol.cond(True, lambda: ol.SGD().minimize(w * w) and w, lambda: w)


def test_an_exception_in_a_block_comes_through_and_leaves_nothing_behind():
    program = ol.Program()
    x = program.input("x", [3, 2])

    def layer():
        return ol.dropout(ol.linear(x, 2, name="fc"), name="drop")

    with pytest.raises(ZeroDivisionError):
        ol.cond(True, layer, lambda: 1 // 0)
    assert not program.parameters()
    ol.cond(True, layer, lambda: x)
    assert [parameter.name for parameter in program.parameters()] == ["fc.weight", "fc.bias"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('s: "step"', 's: "stepp"', 'scan "rnn": no function is named "stepp".*"step"'),
        ('s: "step"', "i: 1", 'attribute "body" takes the name of a function'),
        ('"sequence"]', '"sequence", "gain"]', "passes 3 values to function"),
        ('input: "log_gain"', 'input: "ys"', "depends on itself"),
        ('attr { name: "units" i: 8 }', "", 'attribute "units" must be set'),
        ('"units" i: 8', '"units" i: 9', r':11: add "rnn.body.sum"'),
        ('type: "tanh"', 'type: "scan" attr { name: "body" s: "step" }', "calls itself"),
        ('type: "tanh"', 'type: "tanh" recompute: true', "only a function call can be recomputed"),
    ],
)
def test_mistakes_in_a_file_are_named(docs, parse, old, new, message):
    with pytest.raises(ol.ProgramError, match=message):
        parse(docs("protobuf")[0].replace(old, new))


def test_recomputing_a_deep_chain_more_than_halves_its_memory(docs, parse):
    marked = docs("protobuf")[1]
    programs = parse(marked), parse(marked.replace("recompute: true", ""))
    small, large = (p.inspect("plan", json=True)["arena_bytes"] for p in programs)
    assert small < large / 2
    x = np.random.default_rng(0).standard_normal((8, 64))
    fetch = ["loss", "blocks.3.d", "blocks.0.up.weight@grad", "blocks.15.down.bias@grad"]
    for actual, expected in zip(
        *(ol.Executor(p).step({"x": x}, fetch) for p in programs), strict=True
    ):
        assert_allclose(actual, expected, 0, 1e-5 * abs(expected).max())


def test_the_gru_example_starts_to_learn_fashion_mnist(root):
    executor = ol.Executor(ol.load(root / "examples/fashion_gru.pbtxt"))
    history = executor.fit(steps=100, batch_size=32, data_dir="/usr/share/datasets/fashion-mnist")
    assert history[-1]["split"] == "eval"
    assert history[-1]["accuracy"] > 0.5
