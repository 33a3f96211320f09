"""Control flow, compared with Python's own branches and loops."""

import numpy as np
import torch

import oarlock as ol
from op_cases import case, normal, positive, stored_case

stored_case("fence", lambda x: x, normal(5, 3))

for sign in 1, -1:
    case(
        "if",
        lambda x, w: x.sqrt() @ w if x.sum() > 0 else (x * x) @ w,
        sign * positive(5, 3),
        normal(3, 4),
        build=lambda x, w: ol.cond(ol.sum(x) > 0, lambda: ol.sqrt(x) @ w, lambda: (x * x) @ w),
    )


def grown(x, w):
    iterations = 0
    while x.sum() < 100:
        x, iterations = x * w + x.sin(), iterations + 1
    assert 1 < iterations < 8
    return x, torch.tensor(iterations)


case(
    "while",
    grown,
    positive(5, 3),
    np.array([1.5, 1.6, 1.7]),
    build=lambda x, w: ol.while_loop(
        lambda x, _: ol.sum(x) < 100, lambda x, i: (x * w + ol.sin(x), i + 1), [x, 0], 8
    ),
)


def scanned(h, xs, w):
    ys = []
    for x in reversed(xs):
        h = (h @ w + x).tanh()
        ys.insert(0, h * x)
    return h, torch.stack(ys)


def scan(h, xs, w):
    def step(h, x):
        h = ol.tanh(h @ w + x)
        return h, h * x

    return ol.scan(step, h, xs, reverse=True)


case("scan", scanned, normal(5, 3), normal(4, 5, 3), normal(3, 3) / 3, build=scan)
case(
    "recompute",
    lambda x, w: (x @ w).sin() @ w,
    normal(5, 3),
    normal(3, 3),
    build=lambda x, w: ol.recompute(lambda x: ol.sin(x @ w) @ w, x),
)
