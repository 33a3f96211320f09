"""Fused attention: what it stores and copies, and that all ways to run it agree."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol

sdpa = ol.scaled_dot_product_attention


def split_heads(x, heads):
    return ol.transpose(ol.reshape(x, [*x.shape[:2], heads, x.shape[2] // heads]), [0, 2, 1, 3])


def cross_attention(x, key_heads=4, dtype="float32", **settings):
    """Attend from all positions of `x` to all but the first."""
    q = split_heads(ol.linear(x, units=32, name="q"), 4)
    k = split_heads(ol.linear(x[:, 1:], units=8 * key_heads, name="k"), key_heads)
    v = split_heads(ol.linear(x[:, 1:], units=4 * key_heads, name="v"), key_heads)
    y = sdpa(*(ol.cast(each, dtype) for each in (q, k, v)), name="attention", **settings)
    return ol.cast(y, "float32")


def padding_mask(x):
    return ol.expand_dims(x[:, 1:, 0] > -1, [1, 2])


def broadcast_mask(x):
    return ol.broadcast_to(padding_mask(x), [x.shape[0], 4, x.shape[1], x.shape[1] - 1])


def in_a_loop(x):
    def body(h, _):
        heads = split_heads(h, 2)
        y = sdpa(heads, heads[:, :, 1:], heads[:, :, 1:], dropout_p=0.25, name="attention")
        return ol.reshape(ol.transpose(y, [0, 2, 1, 3]), h.shape), None

    return ol.scan(body, ol.linear(x, units=8, name="q"), ol.arange(20, program=x.program))[0]


MODELS = {
    "unequal lengths": cross_attention,
    "dropout": lambda x: cross_attention(x, is_causal=True, dropout_p=0.25),
    "grouped heads": lambda x: cross_attention(x, 2, enable_gqa=True, dropout_p=0.25),
    "one key head": lambda x: cross_attention(x, 1, dropout_p=0.25),
    "padding mask": lambda x: cross_attention(x, attn_mask=padding_mask(x)),
    "broadcast mask": lambda x: cross_attention(x, attn_mask=broadcast_mask(x)),
    "half type": lambda x: cross_attention(x, dtype="bfloat16", dropout_p=0.25),
    "self-attention": lambda x: ol.self_attention(
        ol.linear(x, units=8, name="q"), None, x[..., 0] > 1, num_heads=2, dropout=0.25
    ),
    "loop": in_a_loop,
}


def trained(model, length, precision="float32"):
    program = ol.Program()
    y = MODELS[model](program.input("x", ["batch", length, 8]))
    loss = ol.mean(ol.sin(y), name="loss")
    ol.SGD(0.1).minimize(loss)
    program.training = ol.Training(batch_size=4, precision=precision)
    return program, y


def kernels(plan):
    return [kernel["kind"] for wave in plan["waves"] for kernel in wave]


def assert_memory_is_linear(model, precision="float32", **options):
    short, long = (
        trained(model, length, precision)[0].inspect("plan", json=True, **options)["arena_bytes"]
        for length in (2048, 8192)
    )
    assert long <= 4.1 * short


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("model", MODELS)
def test_memory_is_linear_in_the_length(model, device):
    assert_memory_is_linear(model, devices=device)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_memory_is_linear_in_mixed_precision(device):
    assert_memory_is_linear("grouped heads", "bfloat16", devices=device)


@pytest.mark.parametrize("model", ["grouped heads", "self-attention", "loop"])
def test_memory_is_linear_in_each_micro_batch(model):
    assert_memory_is_linear(model, micro_batches=4)


def test_one_kernel_gives_all_three_gradients():
    kinds = kernels(trained("grouped heads", 64)[0].inspect("plan", json=True))
    assert (kinds.count("attention"), kinds.count("attention_gradient")) == (1, 1)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_step_of_decoding_reads_the_cache_where_it_lies(dtype):
    program = ol.Program()
    kv = program.input("cache", [2, 3, 4096, 2, 16], dtype)  # Time comes before the heads.
    k, v = (ol.transpose(kv[i, :, :4000], [0, 2, 1, 3]) for i in range(2))
    q, seen = (
        program.input("q", [3, 8, 1, 16], dtype),
        program.input("seen", [3, 1, 1, 4000], "bool"),
    )
    program.output(sdpa(q, k, v, seen, enable_gqa=True))
    plan = program.inspect("plan", json=True, inference=True)
    assert "attention" in kernels(plan)
    assert plan["arena_bytes"] <= 2 * (3 * 8 * 16 * 4)  # The queries and the result, in float32.


def test_two_masks_are_not_expanded_to_their_sum():
    program = ol.Program()
    x, padding = program.input("x", [8, 512, 2]), program.input("padding", [8, 512], "bool")
    hidden = program.input("hidden", [512, 512], "bool")
    program.output(ol.self_attention(x, hidden, padding, num_heads=1))
    assert program.inspect("plan", json=True, inference=True)["arena_bytes"] < 512 * 512


def two_steps(model, precision="float32", **options):
    program, y = trained(model, 38, precision)
    executor = ol.Executor(program, threads=1, **options)
    feeds = {"x": np.random.default_rng(0).standard_normal((5, 38, 8))}
    steps = [executor.step(feeds, [y, "q.weight@grad"]) for _ in range(2)]
    return [result for step in steps for result in step]


@cache
def reference_steps(model):
    return two_steps(model, optimize=False)


@pytest.mark.parametrize(
    "options", [{}, {"micro_batches": 5}, {"devices": ["cpu", "cpu"]}], ids=str
)
@pytest.mark.parametrize("model", sorted(MODELS.keys() - {"half type"}))
def test_the_kernels_agree_with_the_reference(model, options):
    expected = reference_steps(model)
    for actual, wanted in zip(two_steps(model, **options), expected, strict=True):
        assert_allclose(actual, wanted, rtol=0, atol=1e-5 * abs(wanted).max())


@pytest.mark.parametrize("hidden", [False, -np.inf, -1e9, np.finfo("float32").min, -5])
@pytest.mark.parametrize("is_causal", [False, True])
def test_masks_that_the_kernel_may_leave_out(hidden, is_causal):
    """Each sample has another mask, over two blocks of queries."""
    key, query = np.arange(83), np.arange(70)[:, None]
    earlier, everywhere = key <= query, query >= 0
    masks = [key >= 0, key < 66, key < 1, key < 0, key >= 3, key != 50, earlier, key <= query + 1]
    masks += [earlier & (key < 20), earlier & (key < 67), earlier & (key > 2), key <= query + 13]
    masks += [earlier ^ ((query == 30) & (key == 82)), (key < 40) & (query != 65)]
    mask = np.stack([each & everywhere for each in masks])
    if hidden is not False:
        mask = np.where(mask, 0, hidden).astype("float32")

    rng = np.random.default_rng(0)
    program = ol.Program()
    q, k, v = (
        program.parameter(name, rng.standard_normal((len(masks), length, 3), "float32"))
        for name, length in zip("qkv", (70, 83, 83), strict=True)
    )
    given = program.input("mask", mask.shape, mask.dtype.name)
    y = sdpa(q, k, v, given, is_causal=is_causal, dropout_p=0.25)
    ol.append_backward(ol.sum(ol.sin(y)))
    fused, expected = (
        ol.Executor(program, threads=1, optimize=on).step(
            {"mask": mask}, [y, "q@grad", "k@grad", "v@grad"]
        )
        for on in (True, False)
    )
    for actual, wanted in zip(fused, expected, strict=True):
        assert_allclose(actual, wanted, rtol=0, atol=1e-5 * abs(wanted).max())


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("samples", ["queries", "keys", "heads"])
def test_the_batch_may_be_on_any_axis(samples, is_causal):
    rng = np.random.default_rng(0)
    program = ol.Program()
    w = program.parameter("w", rng.standard_normal((11, 4), "float32"))
    x = program.input("x", ["batch", 4])
    heads = x[:, None] * w
    operands = {"queries": (x, w, w), "keys": (w, x, x), "heads": (heads, w, heads)}[samples]
    y = sdpa(*operands, is_causal=is_causal, dropout_p=0.25)
    ol.append_backward(ol.sum(ol.sin(y)))
    feeds = {"x": rng.standard_normal((41, 4))}
    whole, split = (
        ol.Executor(program, threads=1, **options).step(feeds, [y, "w@grad"])
        for options in ({"optimize": False}, {"devices": ["cpu", "cpu"], "micro_batches": 2})
    )
    for actual, wanted in zip(split, whole, strict=True):
        assert_allclose(actual, wanted, rtol=0, atol=1e-5 * abs(wanted).max())


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_mixed_precision_rounds_what_separate_matmuls_would(precision):
    """Rounding may fall the other way for a few elements, so this compares the mean errors."""
    expected = two_steps("grouped heads", precision, optimize=False)[:2]
    fused, exact = two_steps("grouped heads", precision), two_steps("grouped heads")
    for wanted, actual, unrounded in zip(expected, fused, exact, strict=False):
        assert abs(actual - wanted).mean() < 0.05 * abs(unrounded - wanted).mean()


@pytest.mark.parametrize("keys", [64, 67])
def test_the_kernel_draws_the_mask_of_a_dropout_op(keys):
    def kept(build):
        program = ol.Program()
        y = build(program.input("x", [2, 3, 35, keys]))
        return ol.Executor(program, seed=7).step({"x": np.ones((2, 3, 35, keys))}, [y])[0] != 0

    def attend(x):
        identity = np.eye(keys, dtype="float32")
        return sdpa(x, identity, identity, dropout_p=0.4, name="a")

    assert_array_equal(kept(attend), kept(lambda x: ol.dropout(x, 0.4, name="a")))


@pytest.mark.parametrize(
    ("shapes", "enable_gqa", "message"),
    [
        ([(4, 5, 3), (2, 6, 3), (2, 6, 3)], False, "fewer key heads need enable_gqa"),
        ([(4, 5, 3), (3, 6, 3), (3, 6, 3)], True, "as enable_gqa requires"),
        ([(4, 5, 3), (2, 6, 3), (4, 6, 3)], True, "as enable_gqa requires"),
        ([(5, 3), (6, 3), (6, 3)], True, "as enable_gqa requires"),
        ([(5, 3), (6, 2), (6, 3)], False, r"are not \[..., L, E\]"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(shapes, enable_gqa, message):
    program = ol.Program()
    q, k, v = (program.input(name, shape) for name, shape in zip("qkv", shapes, strict=True))
    with pytest.raises(ol.ProgramError, match=message):
        sdpa(q, k, v, enable_gqa=enable_gqa)
