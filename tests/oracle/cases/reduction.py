"""Reductions."""

import torch

from op_cases import case, integers, normal, small_integers

REDUCTIONS = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}
for name, reduce in REDUCTIONS.items():
    for axis, keepdims in [(None, False), (0, False), (-1, True), (1, False), ((0, 2), True)]:
        dims = (0, 1, 2) if axis is None else axis
        expected = lambda x, f=reduce, d=dims, k=keepdims: f(x, d, k)  # noqa: E731
        for x in normal(4, 5, 37), small_integers(4, 5, 3):
            case(name, expected, x, axis=axis, keepdims=keepdims)
case("sum", lambda x: x.sum(0), integers(-9, 9, 5, 37), axis=0)
case("sum", lambda x: x.sum(0), normal(0, 3), axis=0)
case("sum_to", lambda x: x.sum_to_size(5, 1), normal(4, 5, 37), shape=[5, 1])
for axis in None, 0, -1:
    case("argmax", lambda x, axis=axis: x.argmax(axis), small_integers(4, 5, 37), axis=axis)
for name in "softmax", "log_softmax":
    case(name, lambda x, f=name: getattr(torch, f)(x, -1), 5 * normal(5, 37))
    case(name, lambda x, f=name: getattr(torch, f)(x, 1), normal(3, 4, 5) + 200, axis=1)
case("argmin", lambda x: x.argmin(1), small_integers(4, 5, 37), axis=1)
case("var", lambda x: x.var((0, 2)), normal(4, 5, 37), axis=(0, 2), ddof=1)
case("std", lambda x: x.std(-1, correction=0, keepdim=True), normal(5, 37), axis=-1, keepdims=True)
case("logsumexp", lambda x: x.logsumexp(1), 9 * normal(4, 37, 3), axis=1)
case("cumsum", lambda x: x.cumsum(0), normal(37, 3), axis=0)
case("cumsum", lambda x: x.flatten().cumsum(0), integers(-9, 9, 1, 3, 4))
case("cumprod", lambda x: x.flip(1).cumprod(1).flip(1), small_integers(5, 7), axis=1, reverse=True)
case("prod", lambda x: x.prod(1), small_integers(9, 3, 2), axis=1)
