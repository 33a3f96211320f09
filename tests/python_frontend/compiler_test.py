"""Higher derivatives, random ops, decomposition and mixed precision, with their examples."""

import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import monte_carlo_dropout
import oarlock as ol
import physics_informed


def test_the_physics_informed_network_solves_its_equation():
    assert physics_informed.largest_error(physics_informed.train()) < 1e-2


def test_monte_carlo_dropout_fits_its_data_and_is_less_sure_beyond_them():
    executor, x = monte_carlo_dropout.train(), np.linspace(-3, 3, 31)
    mean, near = monte_carlo_dropout.predict(executor, x)
    _, far = monte_carlo_dropout.predict(executor, np.array([-12.0, 12.0]))
    assert abs(mean - np.sin(x)).mean() < 0.1
    assert 0.01 < 2 * near.mean() < far.mean()


@pytest.mark.parametrize("page", ["gradients", "mixed-precision", "randomness"])
def test_the_manuals_code_runs(root, page):
    blocks = re.findall(r"```python\n(.*?)```", (root / f"docs/{page}.md").read_text(), re.S)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize("types", [None, "dropout", ["dropout", "uniform", "normal"]])
def test_decomposing_and_sharding_keep_the_random_numbers(types):
    program = ol.Program()
    x, seed = program.input("x", ["batch", 9]), program.input("seed", [], "int64")
    values = [
        *ol.dropout(x, 0.3, seed=seed, return_mask=True),
        ol.dropout(x, axis=0, generator="rows"),
        x + ol.normal(x.shape),
        x * ol.uniform([x.shape[0], 1], -1, 1),
        x * ol.bernoulli(0.5, x.shape),
    ]
    names, feeds = [value.name for value in values], {"x": np.ones((7, 9)), "seed": 5}
    decomposed = pickle.loads(pickle.dumps(program.decompose(types)))
    assert "dropout" not in decomposed.op_types()
    expected = ol.Executor(program, seed=3).step(feeds, names)
    sharded = ol.Executor(decomposed, ["cpu"] * 2, seed=3, threads=1, micro_batches=2)
    for actual, wanted in zip(sharded.step(feeds, names), expected, strict=True):
        assert_array_equal(actual, wanted)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_is_saved_and_trains_nearly_as_float32_does(precision):
    program = ol.Program()
    x, y = program.input("x", ["batch", 8]), program.input("y", ["batch"], "int64")
    ol.Adam(0.01).minimize(ol.cross_entropy(ol.linear(ol.tanh(ol.linear(x, 32)), 3), y))
    xs = np.random.default_rng(0).standard_normal((256, 8))

    def last_loss(program):
        return ol.Executor(program).fit({"x": xs, "y": xs[:, :3].argmax(1)}, 10)[-1]["loss"]

    plain = last_loss(program)
    program.training = ol.Training(precision=precision)
    saved = pickle.loads(pickle.dumps(program))
    assert saved.training.precision == precision
    assert saved.for_inference().training.precision == "float32"
    assert plain != last_loss(saved) == pytest.approx(plain, rel=0.05)
    with pytest.raises(ol.ProgramError, match="precision must be float32, bfloat16 or float16"):
        program.training = ol.Training(precision="float64")


def test_a_derived_program_still_refuses_a_second_op_on_one_random_stream():
    program = ol.Program()
    ol.dropout(program.input("x", [3]), name="plumless")
    derived = program.decompose(["relu"])
    with pytest.raises(ol.ProgramError, match='same random numbers as "plumless"'):
        ol.dropout(derived["x"], name="buckeroo")


def test_a_step_that_writes_one_row_of_a_state_moves_only_that_row():
    program = ol.Program()
    row, place = program.input("row", [1, 64]), program.input("place", [], "int32")
    table = program.parameter("table", shape=[1_000_000, 64], init=0, trainable=False)
    ol.update(table, ol.dynamic_update_slice(table, row, place))
    plan = program.inspect("plan", json=True)
    assert plan["bytes_moved"] < 1024
    assert plan["arena_bytes"] <= 1024
