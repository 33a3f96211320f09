"""Importers for reductions, and for cumulative sums and products.

Integer results are exact, even beyond 2^53, where float64 would round them.
"""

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
    "ReduceL2": lambda x, axes, keep: _l2_norm(x, axes, keep),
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
    """Cast integers to float64, and leave floating types alone."""
    return x if is_floating(x.dtype) else ol.cast(x, "float64")


def _l2_norm(x: ol.Value, axes: list[int], keepdims: bool) -> ol.Value:
    """Compute the L2 norm. For integers, two steps of Newton's method make the float64 root exact.

    The squares may wrap around, but the difference between their sum and the square of a close root
    is small, and so is still right.
    """
    length = norm(_floating(x), 2, axes, keepdims)
    if is_floating(x.dtype):
        return length
    length = cast(length, "int64")
    total = ol.sum(ol.square(cast(x, "int64")), axes, keepdims)
    for _ in range(2):
        length += (total - length * length) // (2 * length + 1)
    return length


def _mean(x: ol.Value, axes: list[int], keepdims: bool) -> ol.Value:
    """Compute the mean. Integers are divided before they are added, so the sum cannot overflow."""
    if is_floating(x.dtype):
        return ol.mean(x, axes, keepdims)
    x, count = cast(x, "int64"), ol.size(x, axes)
    remainder = ol.sum(x % count, axes, keepdims)
    return _toward_zero(
        ol.sum(x // count, axes, keepdims) + remainder // count, remainder % count != 0
    )


def _log_sum_exp(x: ol.Value, axes: list[int], keepdims: bool) -> ol.Value:
    """Compute log-sum-exp. For integers, only the excess over the maximum is floating-point."""
    if is_floating(x.dtype):
        return ol.logsumexp(x, axes, keepdims)
    x = cast(x, "int64")
    gaps = ol.max(x, axes, keepdims=True) - x  # A gap that overflows comes out negative.
    excess = ol.logsumexp(-_floating(ol.where(gaps < 0, 2**62, gaps)), axes, keepdims)
    return _toward_zero(
        ol.max(x, axes, keepdims) + cast(excess, "int64"), ol.floor(excess) != excess
    )


def _toward_zero(floor: ol.Value, has_fraction: ol.Value) -> ol.Value:
    """Turn the floor of a number into its truncation, given whether the number has a fraction."""
    return floor + ol.cast((floor < 0) & has_fraction, floor.dtype)


def root(total: ol.Value, p: float) -> ol.Value:
    """Compute the p-th root, with a gradient of 0 rather than infinity at 0."""
    if p == 1:
        return total
    safe = ol.where(total == 0, 1, total)
    return ol.where(total == 0, 0, ol.sqrt(safe) if p == 2 else safe ** (1 / p))


def abs_power(x: ol.Value, p: float) -> ol.Value:
    """Compute |x|^p."""
    if p == 1:
        return abs(x)
    if p == 2:
        return ol.square(x)
    return abs(x) ** p


def norm(x: ol.Value, p: float, axes: list[int], keepdims: bool) -> ol.Value:
    """Compute the Lp norm along `axes`."""
    return root(ol.sum(abs_power(x, p), axes, keepdims), p)


@importer(*_REDUCTIONS, upcasts=True)
def reduce(node: Node) -> ol.Value:
    x = node.value(0)
    axes = node.axes(1) or ([] if node["noop_with_empty_axes"] else list(range(x.ndim)))
    return cast(_REDUCTIONS[node.op_type](x, axes, bool(node["keepdims"])), x.dtype)


@importer("ArgMax", "ArgMin")
def arg_extremum(node: Node) -> ol.Value:
    x, axis, keep = node.value(0), node["axis"], bool(node["keepdims"])
    first = ol.argmax if node.op_type == "ArgMax" else ol.argmin
    if not node["select_last_index"]:
        return first(x, axis, keep)
    return ol.subtract(x.shape[axis] - 1, first(ol.flip(x, axis), axis, keep))


@importer("CumSum", "CumProd", upcasts=True)
def cumulative(node: Node) -> ol.Value:
    x, (axis,), reverse = node.value(0), node.static_numbers(1), bool(node["reverse"])
    accumulate, neutral = (ol.cumsum, 0) if node.op_type == "CumSum" else (ol.cumprod, 1)
    if node["exclusive"]:  # Shift the terms by one, so that each result leaves out its own.
        later = x.ndim - 1 - node.normalize_axis(axis, x.ndim)
        shift = [-1, 1] if reverse else [1, -1]
        x = ol.pad(x, [*shift, *[0, 0] * later], value=neutral)
    return cast(accumulate(x, axis, reverse), x.dtype)
