"""States that a loop writes: their results, their faults, and what their plans cost."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oarlock as ol

ROWS, STEPS, BATCH, WIDTH = 20_000, 40, 3, 4


@pytest.fixture(autouse=True)
def verify_plans(monkeypatch):
    monkeypatch.setenv("OARLOCK_DEBUG", "1")


def rollout(axis=0, stride=2, reverse=False):
    """Iteration t writes x + t at start + t * stride, over part of what the one before wrote."""
    program = ol.Program()
    x, start = program.input("x", ["batch", WIDTH]), program.input("start", [], "int64")
    shape = [WIDTH, ROWS] if axis else [ROWS, WIDTH]
    memory = program.parameter("memory", shape=shape, init=0, trainable=False)

    def step(memory, t):
        rows = x + ol.cast(t, "float32")
        place = start + t * stride if stride else start
        return ol.dynamic_update_slice(memory, rows.T if axis else rows, place, axis=axis), None

    written, _ = ol.scan(step, memory, ol.arange(STEPS), reverse=reverse)
    ol.update(memory, written)
    program.output(ol.gather(written, program.input("pick", [], "int64"), axis=axis, name="picked"))
    return program


X = np.arange(1, 1 + BATCH * WIDTH, dtype=np.float32).reshape(BATCH, WIDTH) * 100


@pytest.mark.parametrize("options", [{}, {"devices": ["cpu"] * 2, "micro_batches": 2}])
@pytest.mark.parametrize(
    ("axis", "stride", "reverse"), [(0, 2, False), (1, 2, False), (0, 0, False), (0, 2, True)]
)
def test_the_last_iteration_that_writes_a_row_wins(axis, stride, reverse, options):
    expected = np.zeros((ROWS, WIDTH), np.float32)
    for t in range(STEPS)[:: -1 if reverse else 1]:
        expected[5 + t * stride :][:BATCH] = X + t
    executor = ol.Executor(rollout(axis, stride, reverse), **options)
    (picked,) = executor.step({"x": X, "start": 5, "pick": 7}, ["picked"])
    assert_array_equal(picked, expected[7])
    assert_array_equal(executor.state["memory"], expected.T if axis else expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_scan_that_only_writes_a_state_does_not_copy_it(axis):
    plan = rollout(axis).inspect("plan", batch_size=BATCH, json=True)
    assert plan["bytes_moved"] < ROWS * WIDTH * 4 / 8


@pytest.mark.parametrize(
    ("start", "pick", "message"),
    [(ROWS - 10, 0, f"start {ROWS - 2} does not fit"), (0, ROWS, f"index {ROWS}")],
)
def test_a_fault_in_the_loop_or_after_it_changes_no_row(start, pick, message):
    executor = ol.Executor(rollout())
    with pytest.raises(ol.StepError, match=message):
        executor.step({"x": X, "start": start, "pick": pick}, ["picked"])
    assert not executor.state["memory"].any()
