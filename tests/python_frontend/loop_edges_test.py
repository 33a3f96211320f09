"""Values that loops compute in vain, updates in branches, and loops that only count."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oarlock as ol

either_way = pytest.mark.parametrize("optimize", [True, False])


def unrolled_scan(body, carry, xs, reverse):
    positions = range(xs.shape[0])
    ys = {}
    for i in reversed(positions) if reverse else positions:
        carry, ys[i] = body(carry, xs[i])
    return carry, ol.stack([ys[i] for i in positions])


def two_derivatives(y, xs):
    first = ol.gradients(y, xs)
    return [*first, *ol.gradients(sum(ol.sum(each * each) for each in first), xs)]


def assert_halves_agree(results):
    half = len(results) // 2
    for actual, expected in zip(results[:half], results[half:], strict=True):
        assert_allclose(actual, expected, rtol=1e-11, equal_nan=False)


def plan_of(program, *outputs):
    program.output(*outputs)
    return program.inspect("plan", json=True)


@either_way
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("delay", [1, 2])
def test_a_nan_in_a_final_carry_that_nothing_reads_reaches_no_gradient(optimize, reverse, delay):
    program = ol.Program()
    x, w = program.input("x", [5, 2], "float64"), program.parameter("w", np.eye(2) + 0.3)

    def body(line, row):
        return [*line[1:], ol.tanh((line[-1] + row) @ w)], ol.sin(line[0] * w[1])

    fetches = []
    for scan in ol.scan, unrolled_scan:
        _, ys = scan(body, [w[0]] * delay, x, reverse=reverse)
        fetches += two_derivatives(ol.sum(ys), [x, w])
    rows = np.linspace(-1, 1, 10).reshape(5, 2)
    rows[-delay:] = np.nan
    executor = ol.Executor(program, optimize=optimize)
    assert_halves_agree(executor.step({x: rows[::-1] if reverse else rows}, fetches))


def test_a_nan_in_an_inner_scans_unread_carry_reaches_no_gradient():
    program = ol.Program()
    x, w = program.input("x", [3, 4], "float64"), program.parameter("w", np.float64(0.7))

    def loss(scan):
        def outer(start, row):
            _, ys = scan(lambda h, item: (ol.tanh(h * item + w), ol.sin(h)), start, row, False)
            return ol.mean(ys), start

        return scan(outer, w, x, False)[0]

    def scan(body, carry, xs, reverse):
        return ol.scan(body, carry, xs, reverse=reverse)

    fetches = [*two_derivatives(loss(scan), [x, w]), *two_derivatives(loss(unrolled_scan), [x, w])]
    rows = np.linspace(-1, 1, 12).reshape(3, 4)
    rows[:, -1] = np.nan
    assert_halves_agree(ol.Executor(program).step({x: rows}, fetches))


@either_way
@pytest.mark.parametrize("limit", [4, 50, 10**8])
@pytest.mark.parametrize("delay", [1, 2])
def test_a_nan_in_a_whiles_unread_carry_reaches_no_gradient(optimize, limit, delay):
    program = ol.Program()
    w, n = program.parameter("w", np.float64([0.3, 0.7])), program.input("n", [], "int64")

    def body(i, total, _, *line):
        room = ol.cast(n - i - delay, "float64") - 0.5  # Negative once it can reach no result.
        newest = ol.sqrt(room * ol.exp(line[-1] * w))
        return i + 1, total + ol.sin(line[0]), line[0] * total, *line[1:], newest

    def derivatives(values):
        return two_derivatives(ol.sum(values[1] * values[2]), [w])

    values = [ol.cast(n * 0, "int64"), w, w * w, *[ol.cos(w)] * delay]
    looped = derivatives(ol.while_loop(lambda i, *_: i < n, body, values, limit))
    unrolled = []
    for _ in range(5):
        unrolled.append(derivatives(values))
        values = body(*values)
    executor = ol.Executor(program, optimize=optimize)
    for count, expected in enumerate(unrolled):
        assert_halves_agree(executor.step({n: count}, [*looped, *expected]))


def test_the_gradient_of_a_peeled_inner_scan_repeats_its_draws():
    program = ol.Program()
    x = program.input("x", [3, 4])

    def outer(unused, row):
        _, ys = ol.scan(lambda h, item: (ol.tanh(h * item), h + item * ol.uniform([])), 0.0, row)
        return unused, (ys, ol.gradients(ol.sum(ys), row)[0])

    _, fetches = ol.scan(outer, 0.0, x)
    draws, slopes = ol.Executor(program).step({x: np.ones((3, 4))}, fetches)
    assert len(np.unique(draws)) == 12
    assert slopes.tolist() == draws.tolist()


def test_a_while_that_ends_at_a_norm_of_zero_has_a_gradient(compute):
    """Conjugate gradients solve this system exactly, so the last direction is 0 / 0."""

    def solve(b):
        def body(x, residual, direction, _):
            step = ol.sum(residual * direction) / ol.sum(direction * 2 * direction)
            x, residual = x + step * direction, residual - step * 2 * direction
            norm = ol.sqrt(ol.sum(residual * residual))
            return x, residual, residual / norm, norm

        x, *_ = ol.while_loop(lambda *values: values[3] > 0, body, [b * 0, b, b, ol.sum(b)], 10)
        return ol.gradients(ol.sum(x), b)[0]

    assert_allclose(compute(solve, np.float32([1, 2])), [0.5, 0.5], rtol=1e-6)


@pytest.mark.parametrize("length", [1, 2, 3, 7])
@pytest.mark.parametrize("reverse", [False, True])
def test_carries_that_take_turns_have_second_derivatives(length, reverse):
    program = ol.Program()
    x, w = program.input("x", [length], "float64"), program.parameter("w", np.float64(0.7))

    def body(pair, row):
        return (ol.sin(pair[1] * row), ol.tanh(pair[0] * w)), row

    fetches = []
    for scan in ol.scan, unrolled_scan:
        (y, _), _ = scan(body, (w, w + 1), x, reverse=reverse)
        dx, dw = ol.gradients(y, [x, w])
        fetches += [dx, dw, *ol.gradients(ol.sum(dx * dx) + dw, [x, w])]
    assert_halves_agree(ol.Executor(program).step({x: np.linspace(1, 2, length)}, fetches))


def test_a_nan_in_an_overwritten_carry_reaches_no_gradient(compute):
    def last_root(x):
        y, _ = ol.scan(lambda _, row: (ol.sqrt(row), None), 0.0, x)
        return ol.gradients(y, x)[0]

    assert compute(last_root, np.float32([0, -1, 4])).tolist() == [0, 0, 0.25]


@pytest.mark.parametrize("debug_nans", [False, True])
def test_a_branchs_unused_result_reaches_no_gradient(debug_nans):
    program = ol.Program()
    x = program.input("x", [])
    a, b = x + 3, x * 2
    y, _ = ol.cond(x < 1, lambda: (a * b, ol.sqrt(b)), lambda: (a, b))
    gradient = ol.gradients(y, x)
    assert ol.Executor(program, debug_nans=debug_nans).step({x: 0}, gradient) == [6]


@either_way
def test_a_branch_that_only_updates_an_average_does_so(optimize):
    program = ol.Program()
    x, average = program.input("x", []), program.parameter("a", np.float32(1), trainable=False)

    def observe():
        ol.update(average, x, momentum=0.5)
        return x

    y = ol.cond(x > 0, observe, lambda: x * 2) + ol.cond(x > 4, observe, lambda: x)
    executor = ol.Executor(program, optimize=optimize)
    for number, expected in (-1, 1), (3, 2), (6, 5):
        executor.step({x: number}, [y])
        assert executor.state["a"] == expected


def test_an_input_that_only_an_unused_result_reads_needs_no_feed():
    program = ol.Program()
    x, label = program.input("x", ["time"]), program.input("label", [])
    total, errors = ol.scan(lambda total, row: (total + row, total - label), 0.0, x)
    executor = ol.Executor(program)
    assert executor.infer({x: [1, 2, 3]}, [total]) == [6]
    with pytest.raises(ol.ArgumentError, match='input "label" must be fed'):
        executor.infer({x: [1, 2, 3]}, [errors])


@pytest.mark.parametrize(
    ("start", "holds", "advance"),
    [
        (0, lambda i: i < 5, lambda i: i + 2),
        (0, lambda i: i <= 4, lambda i: 2 + i),
        (7, lambda i: i > 0, lambda i: i - 3),
        (1, lambda i: i >= -2, lambda i: i + -1),
        (0, lambda i: i < 0, lambda i: i - 1),
        (1, lambda i: i < 5, lambda i: 6 - i),
    ],
)
def test_a_counting_while_runs_as_pythons_does(start, holds, advance, compute):
    def count(x):
        return ol.while_loop(lambda i, _: holds(i), lambda i, x: (advance(i), x + 1), [start, x], 4)

    i, iterations = start, 0
    while holds(i):
        i, iterations = advance(i), iterations + 1
    assert compute(count, np.zeros((), "float32")) == [i, iterations]


@pytest.mark.parametrize("stride", [1, 0, -1])
def test_a_counting_while_keeps_its_limit(stride, compute):
    def count(x):
        return ol.while_loop(lambda i, _: i < 5, lambda i, x: (i + stride, x + 1), [0, x], 4)

    with pytest.raises(ol.StepError, match="max_iterations 4 is reached"):
        compute(count, np.zeros((), "float32"))


def test_a_counting_whiles_gradient_has_room_for_its_count_and_not_its_limit():
    program = ol.Program()
    x = program.input("x", [1000])
    _, y = ol.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, ol.sin(y)), [0, x], 1000)
    assert plan_of(program, *ol.gradients(ol.sum(y), x))["arena_bytes"] < 50_000


def test_a_whiles_gradient_stores_no_copies_of_a_buffer_whose_rows_it_writes():
    program = ol.Program()
    x, n = program.input("x", [1, 64]), program.input("n", [], "int64")

    def body(i, rows):
        row = ol.tanh(ol.dynamic_slice(rows, i // 2, 1))
        return i + 1, ol.dynamic_update_slice(rows, row, i)

    _, rows = ol.while_loop(lambda i, _: i < n, body, [1, ol.broadcast_to(x, [4096, 64])], 4096)
    gradient = ol.gradients(ol.sum(rows * rows), x)
    assert plan_of(program, *gradient)["arena_bytes"] < 6 * 4096 * 64 * 4


def test_inference_advances_no_generator_for_a_draw_that_nothing_reads():
    program = ol.Program()
    x = program.input("x", [3])
    total, noise = ol.scan(lambda total, row: (total + row, ol.uniform([])), 0.0, x)
    executor = ol.Executor(program)
    for fetch, draws in (total, 0), (noise, 1):
        executor.infer({x: [1, 2, 3]}, [fetch])
        assert executor.generators[0].inference_offset == 2**63 + draws


def else_ifs(program, length):
    x, case = program.input("x", []), program.input("case", [], "int64")

    def chain(y, depth):
        if depth == length:
            return y
        return ol.cond(ol.equal(case, depth), lambda: y, lambda: chain(y * x, depth + 1))

    return ol.gradients(chain(x, 0), x)


def test_a_long_chain_of_else_ifs_has_a_gradient():
    program = ol.Program()
    gradient = else_ifs(program, 60)
    executor = ol.Executor(program)
    for depth in range(61):
        assert executor.step({"x": 2, "case": depth}, gradient) == [(depth + 1) * 2**depth]


def test_too_deep_a_nest_is_refused():
    program = ol.Program()
    gradient = else_ifs(program, 70)
    with pytest.raises(ol.ProgramError, match="too many branches or loops lie within each other"):
        ol.Executor(program).step({"x": 2, "case": 0}, gradient)
