"""Attention that is spelt from matmuls and a softmax: which kernel it gets, and that it then gives
what the graph gives as it was written."""

import math
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oarlock as ol

BATCH, TIME, HEADS, SIZE = 3, 19, 4, 2
LOWEST = float(np.finfo("float32").min)
TRIL = np.tril(np.ones((TIME, TIME), bool))


def heads(x, count=HEADS):
    return ol.transpose(ol.reshape(x, [*x.shape[:2], count, SIZE]), [0, 2, 1, 3])


def apart(x):
    return [heads(x[..., i : i + HEADS * SIZE]) for i in (0, 3, 7)]


def split(x):
    return [heads(part) for part in ol.split(x, 3, axis=-1)]


def unbound(x):
    qkv = ol.transpose(ol.reshape(x, [*x.shape[:2], 3, HEADS, SIZE]), [2, 0, 3, 1, 4])
    return qkv[0] * 0.7, qkv[1], qkv[2]


def time_first(x):
    """As nn.MultiheadAttention does it."""
    n, t = x.shape[:2]
    qkv = ol.transpose(ol.reshape(ol.transpose(x, [1, 0, 2]), [t, n, 3, -1]), [2, 0, 1, 3])
    merged = (ol.transpose(ol.reshape(qkv[i], [t, n * HEADS, SIZE]), [1, 0, 2]) for i in range(3))
    return [ol.reshape(part, [n, HEADS, t, SIZE]) for part in merged]


def interleaved(x):
    """Each head has its query, key and value side by side."""
    per_head = ol.transpose(ol.reshape(x, [*x.shape[:2], HEADS, 3 * SIZE]), [0, 2, 1, 3])
    return ol.split(per_head, 3, axis=-1)


def repeated(x, axis=2):
    n, t = x.shape[:2]
    twice = (
        ol.broadcast_to(ol.expand_dims(heads(x[..., i : i + 4], 2), axis), [n, 2, 2, t, SIZE])
        for i in (8, 12)
    )
    return heads(x[..., :8]), *(ol.reshape(part, [n, HEADS, t, SIZE]) for part in twice)


def positions(s):
    keys = ol.arange(s.shape[-1], program=s.program)
    return keys[:, None], keys


def later(s, by=0):
    queries, keys = positions(s)
    return keys - queries > by


def padded(s):
    """Hides some keys from each sample, and all from the last."""
    return ol.expand_dims(s.program["hidden"], [1, 2])


def guarded(p):
    return ol.where(ol.not_equal(p, p), 0, p)


def model(operands=apart, scores=lambda s: s / 1.5, weights=lambda p: p, attend=None):
    program = ol.Program()
    program.input("hidden", ["batch", "time"], "bool")
    x = ol.linear(program.input("x", ["batch", "time", 5]), units=3 * HEADS * SIZE, name="qkv")
    q, k, v = operands(x)
    if attend:
        y = attend(q, k, v)
    else:
        p = ol.softmax(scores(q @ (0.9 * ol.transpose(k, [0, 1, 3, 2]))), -1, name="p")
        y = weights(p) @ v
    ol.SGD(0.1).minimize(ol.sum(ol.sin(ol.identity(y, name="y"))))
    return program


def check(program, kernel, fetches=("y", "qkv.weight@grad")):
    """`kernel` lists the attributes of interest that the gradient's kernel has, if there is one."""
    listing = program.inspect("optimized", sizes={"batch": BATCH, "time": TIME})
    found = re.search(r"attention_gradient_kernel\((.*)", listing)
    assert (found and set(re.findall("is_causal|packed|group_size", found[1]))) == kernel

    rng = np.random.default_rng(0)
    hidden = rng.random((BATCH, TIME)) < 0.4
    hidden[-1] = True
    feeds = {"x": 3 * rng.standard_normal((BATCH, TIME, 5)), "hidden": hidden}
    fused, written = (ol.Executor(program, threads=1, optimize=on) for on in (True, False))
    results = [[*each.infer(feeds, ["y"]), *each.step(feeds, fetches)] for each in (fused, written)]
    for actual, wanted in zip(*results, strict=True):
        assert_allclose(actual, wanted, rtol=0, atol=1e-5 * abs(wanted).max())


OPERANDS = {
    "apart": (apart, set()),
    "split": (split, {"packed"}),
    "unbound": (unbound, {"packed"}),
    "time first": (time_first, {"packed"}),
    "interleaved": (interleaved, {"packed"}),
    "in another order": (lambda x: split(x)[::-1], set()),
    "frozen keys": (lambda x: [(s := split(x))[0], ol.stop_gradient(s[1]), s[2]], set()),
    "scaled values": (lambda x: [*split(x)[:2], 2 * split(x)[2]], set()),
    "repeated heads": (repeated, {"group_size"}),
    "tiled heads": (lambda x: repeated(x, axis=1), set()),
}


@pytest.mark.parametrize("name", OPERANDS)
def test_heads_are_read_where_they_lie(name):
    operands, kernel = OPERANDS[name]
    check(model(operands), kernel)


@pytest.mark.parametrize("name", ["unbound", "repeated heads"])
def test_the_fused_op_finds_its_heads_too(name):
    def attend(q, k, v):
        return ol.scaled_dot_product_attention(q, k, v, ~padded(q), is_causal=True, dropout_p=0.3)

    operands, kernel = OPERANDS[name]
    check(model(operands, attend=attend), kernel | {"is_causal"})


CAUSAL, MASKED = {"is_causal"}, set()
SCORES = {
    "constant tril": (lambda s: ol.where(TRIL, s, -math.inf), CAUSAL),
    "added tril": (lambda s: np.where(TRIL, 0, LOWEST).astype("float32") + s, CAUSAL),
    "positions": (lambda s: ol.where(later(s), -1e20, s) / 3, CAUSAL),
    "causal and padded": (lambda s: ol.where(later(s) | padded(s), -math.inf, s), MASKED),
    "one key ahead": (lambda s: ol.where(later(s, 1), -math.inf, s), MASKED),
    "not itself": (lambda s: ol.where(later(s, -1), LOWEST, s), MASKED),
    "upper triangle": (lambda s: ol.where(TRIL.T, s, -math.inf), MASKED),
    "nearly tril": (lambda s: ol.where(TRIL & ~np.eye(TIME, k=-17, dtype=bool), s, -1e9), MASKED),
    "a small penalty": (lambda s: s - np.float32(2) * ~TRIL, MASKED),
    "finite fills": (lambda s: ol.where(padded(s), -1e9, ol.where(later(s), -2e9, s)), MASKED),
    "added lowest": (lambda s: s + LOWEST * ol.cast(padded(s), "float32"), MASKED),
    "a bias that is trained": (
        lambda s: ol.where(padded(s), -math.inf, s + s.program["qkv.bias"][:TIME]) * 2,
        MASKED,
    ),
    "a small fill": (lambda s: ol.where(later(s), -3, s), None),
    "a negated fill": (lambda s: -ol.where(later(s), -1e9, s), None),
    "a fill and a sum": (
        lambda s: ol.where(later(s), LOWEST, s) + LOWEST * ol.cast(padded(s), "float32"),
        None,
    ),
    "a soft cap": (ol.tanh, None),
}


@pytest.mark.parametrize("name", SCORES)
def test_masks(name):
    scores, kernel = SCORES[name]
    check(model(scores=scores), kernel)


WEIGHTS = {
    "guard": (guarded, set()),
    "dropout": (lambda p: ol.dropout(guarded(p), 0.3), set()),
    "dropout of keys": (lambda p: ol.dropout(p, 0.3, axis=[0, 3]), set()),
    "forced dropout": (lambda p: ol.dropout(p, 0.3, training=True), set()),
    "dropout that scales down": (lambda p: ol.dropout(p, 0.3, mode="downscale_in_infer"), None),
    "frozen": (ol.stop_gradient, None),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_what_follows_the_softmax(name):
    weights, kernel = WEIGHTS[name]
    program = model(scores=lambda s: ol.where(padded(s), -math.inf, s), weights=weights)
    check(program, kernel, ["y", "p", "qkv.weight@grad"])
