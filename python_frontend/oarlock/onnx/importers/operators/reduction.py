"""Reductions, and running sums and products."""

from __future__ import annotations

from collections.abc import Callable

import oarlock as ol
from oarlock._arrays import is_floating
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.registry import importer
from oarlock.onnx.importers.tensors import cast

Reduction = Callable[[ol.Value, list[int], bool], ol.Value]

_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, axes, keep: ol.sum(abs(x), axes, keep),
    "ReduceL2": lambda x, axes, keep: _length(x, axes, keep),
    "ReduceLogSum": lambda x, axes, keep: ol.log(ol.sum(_floating(x), axes, keep)),
    "ReduceLogSumExp": lambda x, axes, keep: _log_sum_exp(x, axes, keep),
    "ReduceMax": ol.max,
    "ReduceMean": lambda x, axes, keep: _mean(x, axes, keep),
    "ReduceMin": ol.min,
    "ReduceProd": ol.prod,
    "ReduceSum": ol.sum,
    "ReduceSumSquare": lambda x, axes, keep: ol.sum(ol.square(x), axes, keep),
}


def _floating(x: ol.Value) -> ol.Value:
    return x if is_floating(x.dtype) else ol.cast(x, "float64")


def _length(x: ol.Value, axes: list[int], keepdims: bool) -> ol.Value:
    """Newton's method makes the root of integers exact. Their squares may wrap, but the amount by
    which a close root's square misses their sum does not."""
    length = norm(_floating(x), 2, axes, keepdims)
    if is_floating(x.dtype):
        return length
    length, total = cast(length, "int64"), ol.sum(ol.square(cast(x, "int64")), axes, keepdims)
    for _ in range(2):
        length += (total - length * length) // (2 * length + 1)
    return length


def _mean(x: ol.Value, axes: list[int], keepdims: bool) -> ol.Value:
    """Integers are divided before they are added, so that their sum cannot overflow."""
    if is_floating(x.dtype):
        return ol.mean(x, axes, keepdims)
    x, count = cast(x, "int64"), ol.size(x, axes)
    rest = ol.sum(x % count, axes, keepdims)
    return _toward_zero(ol.sum(x // count, axes, keepdims) + rest // count, rest % count != 0)


def _log_sum_exp(x: ol.Value, axes: list[int], keepdims: bool) -> ol.Value:
    """Of integers, only the small excess over the largest is computed in floating point."""
    if is_floating(x.dtype):
        return ol.logsumexp(x, axes, keepdims)
    x = cast(x, "int64")
    gaps = ol.max(x, axes, keepdims=True) - x  # One that overflows is negative.
    excess = ol.logsumexp(-_floating(ol.where(gaps < 0, 2**62, gaps)), axes, keepdims)
    return _toward_zero(
        ol.max(x, axes, keepdims) + cast(excess, "int64"), ol.floor(excess) != excess
    )


def _toward_zero(floor: ol.Value, has_fraction: ol.Value) -> ol.Value:
    return floor + ol.cast((floor < 0) & has_fraction, floor.dtype)


def root(total: ol.Value, p: float) -> ol.Value:
    """The p-th root, with a gradient of 0 rather than infinity at 0."""
    if p == 1:
        return total
    safe = ol.where(total == 0, 1, total)
    return ol.where(total == 0, 0, ol.sqrt(safe) if p == 2 else safe ** (1 / p))


def abs_power(x: ol.Value, p: float) -> ol.Value:
    return abs(x) if p == 1 else ol.square(x) if p == 2 else abs(x) ** p


def norm(x: ol.Value, p: float, axes: list[int], keepdims: bool) -> ol.Value:
    return root(ol.sum(abs_power(x, p), axes, keepdims), p)


@importer(*_REDUCTIONS, upcasts=True)
def reduce(node: Node) -> ol.Value:
    x = node.value(0)
    axes = node.axes(1) or ([] if node["noop_with_empty_axes"] else list(range(x.ndim)))
    return cast(_REDUCTIONS[node.op_type](x, axes, bool(node["keepdims"])), x.dtype)


@importer("ArgMax", "ArgMin")
def index_of_extreme(node: Node) -> ol.Value:
    x, axis, keep = node.value(0), node["axis"], bool(node["keepdims"])
    first = ol.argmax if node.op_type == "ArgMax" else ol.argmin
    if not node["select_last_index"]:
        return first(x, axis, keep)
    return ol.subtract(x.shape[axis] - 1, first(ol.flip(x, axis), axis, keep))


@importer("CumSum", "CumProd", upcasts=True)
def running(node: Node) -> ol.Value:
    x, (axis,), reverse = node.value(0), node.static_numbers(1), bool(node["reverse"])
    accumulate, neutral = (ol.cumsum, 0) if node.op_type == "CumSum" else (ol.cumprod, 1)
    if node["exclusive"]:  # Move the terms along by one place.
        later = x.ndim - 1 - node.normalize_axis(axis, x.ndim)
        x = ol.pad(x, [*([-1, 1] if reverse else [1, -1]), *[0, 0] * later], value=neutral)
    return cast(accumulate(x, axis, reverse), x.dtype)
