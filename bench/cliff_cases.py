"""The cases of cliffs.py: models whose cost could follow their size rather than their work.

Each function builds one contender, and returns its step. Frameworks are imported late, so that a
process holds only its own.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import cycle
from typing import Any

import numpy as np

Step = Callable[[], Any]

BATCH, UNITS, CLASSES = 16, 64, 10
TABLE_ROWS, TABLE_BATCH = 1_000_000, 1024
rng = np.random.default_rng(0)


def normal(*shape: int) -> Any:
    return rng.standard_normal(shape, dtype=np.float32)


def stepper(program: Any, feeds: Iterator[dict[str, Any]], fetch: list[Any]) -> Step:
    import oarlock as ol

    executor = ol.Executor(program, threads=1)
    return lambda: executor.step(next(feeds), fetch)


def torch_stepper(loss_of: Callable[[], Any], optimizer: Any) -> Step:
    def step() -> None:
        optimizer.zero_grad(set_to_none=True)
        loss = loss_of()
        loss.backward()
        optimizer.step()
        loss.item()

    return step


# ---- Recurrent networks --------------------------------------------------------------------------

RANDOM_LENGTHS = tuple(int(n) for n in np.random.default_rng(1).permutation(np.arange(50, 200)))


def sequences(lengths: tuple[int, ...], batch: int) -> Iterator[dict[str, Any]]:
    x, label = normal(batch * max(lengths) * UNITS), rng.integers(CLASSES, size=batch)
    for length in cycle(lengths):
        yield {"x": x[: batch * length * UNITS].reshape(batch, length, UNITS), "label": label}


def lstm_program(layers: int, bidirectional: bool, can_fail: bool = False) -> Any:
    import oarlock as ol

    program = ol.Program()
    x = program.input("x", ["batch", "time", UNITS])
    if can_fail:
        gain = program.input("gain", [])
        x = x * ol.check(gain, gain > 0)
    for _ in range(layers):
        x, _, _ = ol.lstm(x, UNITS, batch_first=True, bidirectional=bidirectional)
    scores = ol.linear(ol.mean(x, axis=1), units=CLASSES)
    label = program.input("label", ["batch"], "int64")
    ol.Adam().minimize(ol.cross_entropy(scores, label, name="loss"))
    return program


def lstm(lengths: tuple[int, ...], layers: int, bidirectional: bool) -> Step:
    return stepper(lstm_program(layers, bidirectional), sequences(lengths, BATCH), ["loss"])


def torch_lstm(lengths: tuple[int, ...], layers: int, bidirectional: bool) -> Step:
    import torch

    body = torch.nn.LSTM(UNITS, UNITS, layers, batch_first=True, bidirectional=bidirectional)
    head = torch.nn.Linear(UNITS * (1 + bidirectional), CLASSES)
    batches = sequences(lengths, BATCH)

    def loss_of() -> Any:
        x, label = map(torch.from_numpy, next(batches).values())
        return torch.nn.functional.cross_entropy(head(body(x)[0].mean(1)), label)

    return torch_stepper(
        loss_of, torch.optim.Adam([*body.parameters(), *head.parameters()], fused=True)
    )


def new_length() -> Step:
    """Train at a new length near 2,000 each time, and return the seconds that planning took.

    Those would be lost in the noise of a whole step. So each length first gets a step that is
    planned in full and then fails in its first kernel.
    """
    import oarlock as ol

    executor = ol.Executor(lstm_program(2, True, can_fail=True), threads=1)
    batches = sequences(tuple(range(2000, 1000, -1)), BATCH)

    def step() -> float:
        feeds = next(batches)
        start = time.perf_counter()
        with suppress(ol.StepError):
            executor.step({**feeds, "gain": 0}, ["loss"])
        seconds = time.perf_counter() - start
        executor.step({**feeds, "gain": 1}, ["loss"])
        return seconds

    return step


# ---- Other loops ---------------------------------------------------------------------------------


def small_scan(length: int) -> Step:
    import oarlock as ol

    program = ol.Program()
    decay, xs = program.parameter("decay", np.float32(0.5)), program.input("xs", ["time"])
    last, _ = ol.scan(lambda h, x: (ol.tanh(decay * h + x), h), 0.0, xs)
    return stepper(program, cycle([{"xs": normal(length)}]), ol.gradients(last, [decay]))


def jax_small_scan(length: int) -> Step:
    import jax

    def last(decay: Any, xs: Any) -> Any:
        return jax.lax.scan(lambda h, x: (jax.numpy.tanh(decay * h + x), None), 0.0, xs)[0]

    gradient, xs = jax.jit(jax.grad(last)), jax.numpy.asarray(normal(length))
    return lambda: gradient(0.5, xs).item()


SOLVER_STEPS, SOLVER_BATCH, SOLVER_STATE = 1000, 32, 8


def runge_kutta(slope: Callable[[Any], Any], y: Any, dt: Any) -> Any:
    k1 = slope(y)
    k2 = slope(y + dt / 2 * k1)
    k3 = slope(y + dt / 2 * k2)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + dt * k3))


def solver_arrays() -> list[Any]:
    """The two weights of the slope's network, the first state, and the time steps."""
    weights = [normal(SOLVER_STATE, UNITS) / 3, normal(UNITS, SOLVER_STATE) / 8]
    return [*weights, normal(SOLVER_BATCH, SOLVER_STATE), np.full(SOLVER_STEPS, 1e-3, np.float32)]


def solver() -> Step:
    import oarlock as ol

    program = ol.Program()
    up, down, y, dts = (program.parameter(f"p{i}", a) for i, a in enumerate(solver_arrays()))
    y, _ = ol.scan(lambda y, dt: (runge_kutta(lambda y: ol.tanh(y @ up) @ down, y, dt), dt), y, dts)
    return stepper(program, cycle([{}]), ol.gradients(ol.sum(y * y), [up, down]))


def jax_solver() -> Step:
    import jax

    def loss(up: Any, down: Any, y: Any, dts: Any) -> Any:
        def slope(y: Any) -> Any:
            return jax.numpy.tanh(y @ up) @ down

        y, _ = jax.lax.scan(lambda y, dt: (runge_kutta(slope, y, dt), None), y, dts)
        return (y * y).sum()

    gradient, arrays = jax.jit(jax.grad(loss, (0, 1))), list(map(jax.device_put, solver_arrays()))
    return lambda: jax.block_until_ready(gradient(*arrays))


# ---- Rows ----------------------------------------------------------------------------------------


def ratings() -> Iterator[dict[str, Any]]:
    """Yield enough different batches that their rows do not stay in the caches."""
    users, items = rng.integers(TABLE_ROWS, size=(2, 1000, TABLE_BATCH))
    rating = normal(TABLE_BATCH)
    return cycle(
        {"user": u, "item": i, "rating": rating} for u, i in zip(users, items, strict=True)
    )


def tables(lazy_adam: bool) -> Step:
    import oarlock as ol

    program = ol.Program()
    options: dict[str, Any] = {"sparse": True} if lazy_adam else {}
    user, item = (
        ol.embedding(ids, num_embeddings=TABLE_ROWS, embedding_dim=UNITS, **options)
        for ids in [program.input(name, ["batch"], "int64") for name in ("user", "item")]
    )
    loss = ol.mse_loss(ol.sum(user * item, axis=1), program.input("rating", ["batch"]))
    (ol.Adam() if lazy_adam else ol.SGD(0.01)).minimize(loss)
    return stepper(program, ratings(), [loss])


def torch_tables(lazy_adam: bool) -> Step:
    import torch

    users, items = (torch.nn.Embedding(TABLE_ROWS, UNITS, sparse=True) for _ in range(2))
    weights, batches = [users.weight, items.weight], ratings()

    def loss_of() -> Any:
        user, item, rating = map(torch.from_numpy, next(batches).values())
        return torch.nn.functional.mse_loss((users(user) * items(item)).sum(1), rating)

    return torch_stepper(
        loss_of, torch.optim.SparseAdam(weights) if lazy_adam else torch.optim.SGD(weights, 0.01)
    )


def write_row() -> Step:
    import oarlock as ol

    program = ol.Program()
    state = program.parameter("state", shape=[TABLE_ROWS, UNITS], init=1, trainable=False)
    row, start = program.input("row", [1, UNITS]), program.input("start", [], "int64")
    ol.update(state, ol.dynamic_update_slice(state, row, start))
    starts, values = rng.integers(TABLE_ROWS, size=(10_000, 1)), normal(1, UNITS)
    return stepper(program, cycle({"row": values, "start": s.reshape(())} for s in starts), [])


def row_gradients(rows: int, spelling: str) -> Step:
    """The gradient of a recurrence that reads each row of a table once."""
    import oarlock as ol

    program = ol.Program()
    table, ids = (
        program.parameter("table", normal(rows, UNITS)),
        program.input("ids", [rows], "int64"),
    )
    h = program.parameter("h", normal(UNITS))
    if spelling == "python":
        for i in range(rows):
            h = ol.tanh(h + table[i])
    elif spelling == "scan":
        h, _ = ol.scan(lambda h, i: (ol.tanh(h + table[i]), i), h, ids)
    else:
        h, _ = ol.scan(lambda h, i: (ol.tanh(h + ol.embedding(i, table)), i), h, ids)
    return stepper(program, cycle([{"ids": np.arange(rows)}]), ol.gradients(ol.sum(h), [table]))


# ---- Attention and shapes ------------------------------------------------------------------------

HEADS, QUERIES = 8, 4096


def attention(keys: int) -> Step:
    import oarlock as ol

    program = ol.Program()
    sizes = {"q": QUERIES, "k": keys, "v": keys}
    feeds = {name: normal(1, HEADS, size, UNITS) for name, size in sizes.items()}
    q, k, v = (program.input(name, array.shape) for name, array in feeds.items())
    y = ol.scaled_dot_product_attention(q, k, v)
    return stepper(program, cycle([feeds]), ol.gradients(ol.sum(y * y), [q, k, v]))


def torch_attention(keys: int) -> Step:
    import torch

    qkv = [torch.randn(1, HEADS, n, UNITS, requires_grad=True) for n in (QUERIES, keys, keys)]
    attend = torch.nn.functional.scaled_dot_product_attention
    return lambda: torch.autograd.grad(attend(*qkv).square().sum(), qkv)


def shapes(distinct: int) -> Step:
    """A small MLP that cycles through batch sizes. Their mean is the same for any count."""
    import oarlock as ol

    program = ol.Program()
    x = program.input("x", ["batch", UNITS])
    y = ol.linear(ol.relu(ol.linear(x, units=UNITS)), units=UNITS)
    ol.Adam().minimize(ol.mse_loss(y, x, name="loss"))
    sizes = range(128 - distinct // 2, 128 - distinct // 2 + distinct)
    return stepper(program, cycle([{"x": normal(size, UNITS)} for size in sizes]), ["loss"])
