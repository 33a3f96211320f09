"""Reductions, and running sums and products."""

from __future__ import annotations

from collections.abc import Callable

import oarlock as ol
from oarlock._arrays import is_floating
from oarlock.onnx._node import Node, rule
from oarlock.onnx._tensors import cast, widened

Reduction = Callable[[ol.Value, list[int], bool], ol.Value]

_EXACT: dict[str, Reduction] = {
    "ReduceL1": lambda x, axes, keep: ol.sum(abs(x), axes, keep),
    "ReduceMax": ol.max,
    "ReduceMin": ol.min,
    "ReduceProd": ol.prod,
    "ReduceSum": ol.sum,
    "ReduceSumSquare": lambda x, axes, keep: ol.sum(ol.square(x), axes, keep),
}
_FLOATING: dict[str, Reduction] = {
    "ReduceL2": lambda x, axes, keep: norm(x, 2, axes, keep),
    "ReduceLogSum": lambda x, axes, keep: ol.log(ol.sum(x, axes, keep)),
    "ReduceLogSumExp": ol.logsumexp,
    "ReduceMean": ol.mean,
}


def root(total: ol.Value, p: float) -> ol.Value:
    """The p-th root, with a gradient of 0 rather than infinity at 0."""
    if p == 1:
        return total
    safe = ol.where(total == 0, 1, total)
    return ol.where(total == 0, 0, ol.sqrt(safe) if p == 2 else safe ** (1 / p))


def magnitude_to(x: ol.Value, p: float) -> ol.Value:
    return abs(x) if p == 1 else ol.square(x) if p == 2 else abs(x) ** p


def norm(x: ol.Value, p: float, axes: list[int], keepdims: bool) -> ol.Value:
    return root(ol.sum(magnitude_to(x, p), axes, keepdims), p)


@rule(*_EXACT, *_FLOATING)
def reduce(node: Node) -> ol.Value:
    x = node.value(0)
    axes = node.axes(1) or ([] if node["noop_with_empty_axes"] else list(range(x.ndim)))
    wide = widened(x) if node.type in _EXACT or is_floating(x.dtype) else ol.cast(x, "float64")
    return cast((_EXACT | _FLOATING)[node.type](wide, axes, bool(node["keepdims"])), x.dtype)


@rule("ArgMax", "ArgMin")
def index_of_extreme(node: Node) -> ol.Value:
    x, axis, keep = node.value(0), node["axis"], bool(node["keepdims"])
    first = ol.argmax if node.type == "ArgMax" else ol.argmin
    if not node["select_last_index"]:
        return first(x, axis, keep)
    return ol.subtract(x.shape[axis] - 1, first(ol.flip(x, axis), axis, keep))


@rule("CumSum", "CumProd")
def running(node: Node) -> ol.Value:
    x, (axis,), reverse = node.value(0), node.numbers(1), bool(node["reverse"])
    accumulate, neutral = (ol.cumsum, 0) if node.type == "CumSum" else (ol.cumprod, 1)
    if node["exclusive"]:  # Move the terms along by one place.
        later = x.ndim - 1 - node.axis(axis, x.ndim)
        x = ol.pad(x, [*([-1, 1] if reverse else [1, -1]), *[0, 0] * later], value=neutral)
    return accumulate(x, axis, reverse)
