"""Sparse gradients, row updates and lazy embeddings: their results, and what their plans cost."""

import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol

ROWS, WIDTH, BATCH, LENGTH = 40_000, 16, 8, 6
TABLE_BYTES = ROWS * WIDTH * 4
TABLE = np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)


@pytest.fixture(autouse=True)
def verify_plans(monkeypatch):
    monkeypatch.setenv("OARLOCK_DEBUG", "1")


def model(loss_of, optimizer, dtype="float32", precision="float32"):
    program = ol.Program()
    ids = program.input("ids", ["batch", LENGTH], "int64")
    loss = loss_of(program.parameter("w", TABLE, dtype=dtype), ids)
    optimizer.minimize(ol.identity(loss, name="loss"))
    program.training = ol.Training(precision=precision)
    return program


def batches(count=3):
    """Each batch has repeats, and shares half of its range with the next."""
    rng = np.random.default_rng(1)
    return [{"ids": rng.integers(10 * i, 10 * i + 20, (BATCH, LENGTH))} for i in range(count)]


def trained(program, fetch=(), **options):
    executor = ol.Executor(program, threads=1, **options)
    for batch in batches():
        executor.step(batch, fetch)
    return dict(executor.state.items())


def assert_same_state(actual, expected, tolerance=2e-6):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_allclose(actual[name], expected[name], rtol=tolerance, atol=tolerance, err_msg=name)


def plan(program, **options):
    return program.inspect("plan", json=True, **{"batch_size": BATCH, **options})


def assert_touches_only_rows(program, **options):
    cost = plan(program, **options)
    assert cost["arena_bytes"] < TABLE_BYTES / 20  # Less than one column.
    assert cost["bytes_moved"] < TABLE_BYTES / 8  # Less than writing and reading one column.


def score(rows):
    return ol.mean(ol.sin(ol.cast(rows, "float32"))) * 100


def one_lookup(w, ids, **options):
    return score(ol.embedding(ids, w, **options))


def in_scan(w, ids, **options):
    def step(h, i):
        return ol.tanh(h + ol.cast(ol.embedding(i, w, **options), "float32")), None

    start = ol.broadcast_to(ol.cast(ids[:, :1], "float32") * 0, [ids.shape[0], WIDTH])
    return score(ol.scan(step, start, ids, axis=1)[0])


def in_nested_blocks(w, ids, **options):
    """Reads the first three columns of ids: the first in every iteration, and two in a branch."""

    def step(h, scanned):
        column, i = scanned
        h = h + one_lookup(w, ids[:, 0], **options) / 100
        return ol.cond(
            column < 3, lambda: ol.sin(h + one_lookup(w, i, **options) / 100), lambda: h
        ), None

    return ol.scan(step, 0.0, (ol.arange(LENGTH), ids.T))[0]


def in_while(w, ids, **options):
    """Reads the first three columns of ids."""

    def body(i, total):
        return i + 1, total + one_lookup(w, ids[:, i], **options)

    zero = ol.min(ids) * 0
    return ol.while_loop(lambda i, _: i < 3, body, [zero, ol.cast(zero, "float32")], LENGTH)[1]


def in_cond(w, ids, **options):
    """Reads the first three columns of ids."""
    return ol.cond(
        ol.min(ids) >= 0,
        lambda: one_lookup(w, ids[:, :3], **options),
        lambda: one_lookup(w, ids[:, 3:], **options),
    )


# ---- Row updates ----

LOSSES = {
    "one lookup": one_lookup,
    "padding": lambda w, ids: one_lookup(w, ids, padding_idx=12),
    "negative": lambda w, ids: score(w[ids - 15]) + score(w[ids + (ROWS - 40)]),
    "many lookups": lambda w, ids: sum(score(w[ids[:, i]]) for i in range(LENGTH)),
    "bag": lambda w, ids: score(ol.sum(ol.embedding(ids, w), axis=1)),
    "some columns": lambda w, ids: score(w[ids, 3:11:2]) + score(w[ids[:, 0], -1]),
    "fixed rows": lambda w, ids: score(w[ids] * w[12] + w[17:5:-2]),
    "scaled": lambda w, ids: one_lookup(ol.cast(w, "float64") * 0.5, ids),
    "scan": in_scan,
    "while": in_while,
    "cond": in_cond,
    "nested": in_nested_blocks,
}


@pytest.mark.parametrize("loss_of", LOSSES.values(), ids=LOSSES)
@pytest.mark.parametrize(
    "optimizer",
    [ol.SGD(0.5), ol.SGD(0.5, clip_norm=0.1, schedule=ol.Schedule("cosine", steps=5))],
    ids=["plain", "clipped"],
)
def test_sgd_writes_only_the_touched_rows(loss_of, optimizer):
    program = model(loss_of, optimizer)
    assert_touches_only_rows(program)
    expected = trained(program, optimize=False)
    assert_same_state(trained(program), expected)
    assert_same_state(trained(program, devices=["cpu"] * 2, micro_batches=2), expected)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_row_update_has_the_bits_of_the_dense_one(dtype):
    program = model(one_lookup, ol.SGD(0.5), dtype)
    assert_touches_only_rows(program)
    executor = ol.Executor(program, threads=1)
    for batch in batches():
        old = executor.state["w"].astype(np.float32)
        (gradient,) = executor.step(batch, ["w@grad"])
        rounded = ol.Executor(program, state={"w": old - gradient.astype(np.float32) * 0.5})
        assert_array_equal(executor.state["w"], rounded.state["w"])


@pytest.mark.parametrize("loss", ["some columns", "fixed rows"])
def test_slices_of_a_half_table_give_row_updates(loss):
    program = model(LOSSES[loss], ol.SGD(0.5), "bfloat16")
    assert_touches_only_rows(program)
    assert_same_state(trained(program), trained(program, optimize=False))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_mixed_precision_checks_and_skips_by_rows(precision, sparse):
    def loss_of(w, ids):
        return ol.mean(ol.linear(ol.embedding(ids, w, sparse=sparse), 1)) * 96

    program = model(loss_of, ol.SGD(0.01, clip_norm=5.0), precision=precision)
    assert_touches_only_rows(program)
    state = trained(program)
    assert_same_state(state, trained(program, optimize=False))
    assert (state["w"] != TABLE).any()
    assert precision != "float16" or 0 < state["optimizer.step"] < 3


def test_an_update_by_hand_that_clips_by_value_writes_only_the_touched_rows():
    program = ol.Program()
    w = program.parameter("w", TABLE)
    (gradient,) = ol.gradients(one_lookup(w, program.input("ids", ["batch", LENGTH], "int64")), [w])
    ol.update(w, w - ol.clip(gradient, -0.1, 0.1) / (1 + ol.max(abs(gradient))))
    program.output(program["ids"])
    assert_touches_only_rows(program)
    assert_same_state(trained(program), trained(program, optimize=False))


@pytest.mark.parametrize(
    "change",
    [
        lambda w, g: w - ol.clip(g, 0.1, 0.2),
        lambda w, g: w - ol.exp(g),
        lambda w, g: g - w,
        lambda w, g: ol.where(g == 0, w * 0.5, w),
        lambda w, g: ol.cast(ol.cast(w, "float16"), "float32") - g,
        lambda w, g: w - ol.min(abs(g) + 1) - ol.mean(g + 1),
    ],
)
def test_an_update_that_changes_other_rows_stays_dense(change):
    program = ol.Program()
    w = program.parameter("w", TABLE)
    (gradient,) = ol.gradients(one_lookup(w, program.input("ids", ["batch", LENGTH], "int64")), [w])
    ol.update(w, change(w, gradient))
    assert_same_state(trained(program), trained(program, optimize=False))


def test_a_small_table_is_updated_whole():
    waves = plan(model(one_lookup, ol.SGD(0.5)), batch_size=ROWS // LENGTH)["waves"]
    assert "last_occurrence" not in {kernel["kind"] for wave in waves for kernel in wave}


# ---- Exchanging rows ----


def bytes_sent(program, **options):
    waves = plan(program, devices=["cpu"] * 2, **options)["waves"]
    return sum(kernel.get("bucket_bytes", 0) for wave in waves for kernel in wave)


@pytest.mark.parametrize("micro_batches", [1, 2])
@pytest.mark.parametrize("loss", ["one lookup", "many lookups", "scan", "while", "cond"])
@pytest.mark.parametrize("optimizer", [ol.SGD(0.5), ol.Adam(1e-3)], ids=["sgd", "adam"])
def test_replicas_exchange_rows(loss, optimizer, micro_batches):
    program = model(LOSSES[loss], optimizer)
    assert bytes_sent(program, micro_batches=micro_batches) < 3 * BATCH * LENGTH * WIDTH * 4
    sharded = trained(program, devices=["cpu"] * 2, micro_batches=micro_batches)
    assert_same_state(sharded, trained(program))


def test_replicas_exchange_the_table_once_if_that_is_less():
    program = model(one_lookup, ol.Adam())
    assert bytes_sent(program, batch_size=ROWS) < 1.01 * TABLE_BYTES
    tied = model(lambda w, ids: score(ol.embedding(ids, w) @ w.T), ol.Adam())
    assert bytes_sent(tied, batch_size=1000) < 1.01 * TABLE_BYTES


# ---- Lazy embeddings ----

LAZY_OPTIMIZERS = {
    "momentum": ol.SGD(0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
    "rmsprop": ol.RMSprop(1e-3, momentum=0.5, weight_decay=0.1),
    "adam": ol.Adam(1e-3, weight_decay=0.1, clip_norm=0.5),
    "adamw": ol.AdamW(1e-3, weight_decay=0.1),
}


def changed_rows(executor, batch):
    """Return the rows that a step changes in the table, and check that its moments agree."""
    before = {name: x for name, x in executor.state.items() if x.shape == TABLE.shape}
    executor.step(batch)
    rows = {n: set(np.flatnonzero((executor.state[n] != x).any(1))) for n, x in before.items()}
    assert all(changed <= rows["w"] for changed in rows.values())
    return rows["w"]


@pytest.mark.parametrize(
    ("optimizer", "loss_of", "columns"),
    [
        *[(optimizer, one_lookup, LENGTH) for optimizer in LAZY_OPTIMIZERS],
        ("adamw", in_scan, LENGTH),
        ("momentum", in_while, 3),
        ("adam", in_cond, 3),
        ("adamw", in_nested_blocks, 3),
    ],
)
def test_a_lazy_step_changes_just_the_rows_that_it_reads(optimizer, loss_of, columns):
    program = model(lambda w, ids: loss_of(w, ids, sparse=True), LAZY_OPTIMIZERS[optimizer])
    assert_touches_only_rows(program)
    states = []
    for options in [{}, {"optimize": False}, {"devices": ["cpu"] * 2, "micro_batches": 2}]:
        executor = ol.Executor(program, threads=1, **options)
        for batch in batches(2):
            assert changed_rows(executor, batch) == set(batch["ids"][:, :columns].flat)
        states.append(dict(executor.state.items()))
        assert_same_state(states[-1], states[0])


@pytest.mark.parametrize("options", [{}, {"optimize": False}])
def test_a_row_with_a_zero_gradient_counts_as_read(options):
    program = model(lambda w, ids: one_lookup(w, ids, sparse=True) * 0, LAZY_OPTIMIZERS["adamw"])
    (batch,) = batches(1)
    assert changed_rows(ol.Executor(program, **options), batch) == set(batch["ids"].flat)


def with_gradient_penalty(w, ids, **options):
    rows = ol.embedding(ids, w, **options)
    return score(ol.gradients(score(rows), [rows])[0])


def recomputed(w, ids, **options):
    return ol.recompute(lambda ids: one_lookup(w, ids, **options), ids)


def through_a_cast(w, ids, **options):
    return one_lookup(ol.cast(w, "float64"), ids, **options)


@pytest.mark.parametrize("loss_of", [with_gradient_penalty, recomputed, through_a_cast])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_reads_are_found_however_the_gradient_comes_about(loss_of, dtype):
    program = model(lambda w, ids: loss_of(w, ids, sparse=True), ol.AdamW(0.1), dtype)
    executor = ol.Executor(program, threads=1)
    for batch in batches(2):
        assert changed_rows(executor, batch) == set(batch["ids"].flat)


def test_any_other_use_of_a_lazy_table_reads_all_its_rows():
    def tied(w, ids, sparse):
        return score(ol.embedding(ids[:1, :2], w, sparse=sparse) @ w.T)

    lazy, dense = (
        model(lambda w, ids, sparse=sparse: tied(w, ids, sparse), LAZY_OPTIMIZERS["momentum"])
        for sparse in [True, False]
    )
    assert_same_state(trained(lazy), trained(dense))


def test_a_lazy_weight_must_be_a_parameter():
    program = model(lambda w, ids: one_lookup(w * 2, ids, sparse=True), ol.Adam())
    with pytest.raises(ol.ProgramError, match=r'embedding.*must be a parameter.*computed from "w"'):
        ol.Executor(program)


@pytest.mark.parametrize("loss_of", [one_lookup, in_scan])
def test_laziness_survives_saving_decomposing_and_resuming(loss_of, tmp_path):
    program = model(lambda w, ids: loss_of(w, ids, sparse=True), LAZY_OPTIMIZERS["adamw"])
    first, *rest = batches()
    executor = ol.Executor(program, threads=1)
    executor.step(first)
    executor.save(tmp_path / "state.safetensors")
    resumed = ol.Executor(pickle.loads(pickle.dumps(program)), threads=1)
    resumed.load(tmp_path / "state.safetensors")
    for batch in rest:
        resumed.step(batch)
    expected = trained(program)
    assert_same_state(dict(resumed.state.items()), expected, tolerance=0)
    assert_same_state(trained(program.decompose()), expected)


# ---- Accumulation ----


def total_of(terms):
    return ol.sum(ol.stack([ol.sum(ol.sin(ol.cast(term, "float32"))) for term in terms]))


def scanned(row_of):
    def loss_of(h, order):
        return ol.sum(ol.scan(lambda _, i: (None, total_of([row_of(h, i)])), None, order)[1])

    return loss_of


def in_a_while_loop(h, order):
    def body(i, total):
        return i + 1, total + total_of([h[i]])

    last = ol.max(order)
    return ol.while_loop(lambda i, _: i <= last, body, [0, 0.0], h.shape[0])[1]


ROW_READERS = {
    "slices": lambda h, order: total_of(h[i] for i in range(h.shape[0])),
    "parts of rows": lambda h, order: total_of(h[i, :9:2] for i in range(h.shape[0])),
    "transposes": lambda h, order: total_of(h.T[:, i] for i in range(h.shape[0])),
    "gathers": lambda h, order: total_of(h[order[i]] for i in range(h.shape[0])),
    "scan": scanned(lambda h, i: h[i] * h[-1 - i]),
    "scan of parts": scanned(lambda h, i: h[i, :32]),
    "scan of a reshape": scanned(lambda h, i: ol.reshape(h, [-1, 2, 32])[i]),
    "dynamic_slice": scanned(lambda h, i: ol.dynamic_slice(h, i, 1)),
    "while": in_a_while_loop,
}


def row_gradient(loss_of, rows, dtype, derivatives):
    program = ol.Program()
    h, order = program.input("h", [rows, 64], dtype), program.input("order", [rows], "int64")
    (gradient,) = ol.gradients(loss_of(h, order), [h])
    if derivatives == 2:
        (gradient,) = ol.gradients(ol.sum(gradient * gradient), [h])
    program.output(ol.identity(gradient, name="gradient"))
    return program


@pytest.mark.parametrize("loss_of", ROW_READERS.values(), ids=ROW_READERS)
@pytest.mark.parametrize(("dtype", "derivatives"), [("float32", 1), ("float32", 2), ("float16", 1)])
def test_the_gradient_of_reading_each_row_is_linear(loss_of, dtype, derivatives):
    small, large = (row_gradient(loss_of, rows, dtype, derivatives) for rows in [50, 200])
    costs = [program.inspect("plan", json=True, inference=True) for program in [small, large]]
    for measure in ["arena_bytes", "bytes_moved", "kernels"]:
        assert costs[1][measure] <= 5 * costs[0][measure], measure

    feeds = {"h": TABLE[:200].reshape(50, 64), "order": np.random.default_rng(0).permutation(50)}
    actual, expected = (
        ol.Executor(small, threads=1, optimize=optimize).infer(feeds, ["gradient"])[0]
        for optimize in [True, False]
    )
    tolerance = 2e-3 if dtype == "float16" else 1e-5
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def test_joined_scatters_still_name_the_one_that_fails():
    program = ol.Program()
    rows = program.input("rows", [2, WIDTH])
    first, second = (
        ol.scatter_add(
            ol.broadcast_to(0.0, TABLE.shape),
            program.input(name, [2], "int64"),
            rows,
            name=f"at_{name}",
        )
        for name in "ij"
    )
    total = first + second
    with pytest.raises(ol.StepError, match=f'"at_j".*index {ROWS} in row 1 is outside an axis'):
        ol.Executor(program).infer({"rows": TABLE[:2], "i": [0, 1], "j": [2, ROWS]}, [total])


def test_the_manuals_code_runs(root):
    blocks = re.findall(r"```python\n(.*?)```", (root / "docs/embeddings.md").read_text(), re.S)
    assert blocks
    exec("\n".join(blocks), {})
