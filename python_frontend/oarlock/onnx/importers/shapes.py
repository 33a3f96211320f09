"""Helpers for shapes and axes, shared by several importers and by shape folding."""

from __future__ import annotations

import math
from typing import Any

import oarlock as ol
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.tensors import Dim, shape_of

MAX_SLICE_BOUND = 2**60  # A bound that lies past the end of any axis.


def reshape_to(x: ol.Value, shape: list[Dim]) -> ol.Value:
    """Reshape `x`, writing a dynamic size as -1 where possible, so that no op computes it."""
    old_dynamic = [size for size in x.shape if isinstance(size, ol.Size)]
    new_dynamic = [size for size in shape if isinstance(size, ol.Size)]
    keeps_one_dynamic_size = len(old_dynamic) == 1 and old_dynamic == new_dynamic
    if keeps_one_dynamic_size and -1 not in shape and 0 not in shape:
        old_count = math.prod(size for size in x.shape if isinstance(size, int))
        new_count = math.prod(size for size in shape if isinstance(size, int))
        if old_count == new_count:
            shape = [size if isinstance(size, int) else -1 for size in shape]
    return ol.reshape(x, shape)


def move_axis(x: ol.Value, source: int, target: int) -> ol.Value:
    """Move an axis to another position, as `numpy.moveaxis` does."""
    order = list(range(x.ndim))
    order.insert(target % x.ndim, order.pop(source))
    return x if order == sorted(order) else ol.transpose(x, order)


def reshape_target(node: Node) -> list[Dim]:
    """Return the shape that a Reshape asks for. Unless `allowzero` is set, 0 keeps the old size."""
    old, new = shape_of(node.tensor(0)), node.static_sizes(1)
    return [old[i] if size == 0 and not node["allowzero"] else size for i, size in enumerate(new)]


def slice_ranges(node: Node) -> list[tuple[Any, Any, int, int]]:
    """Return the start, end, axis and step for each axis that a Slice cuts."""

    def clamped(bound: Dim) -> Dim:
        if not isinstance(bound, int):
            return bound
        return max(-MAX_SLICE_BOUND, min(bound, MAX_SLICE_BOUND))

    starts = [clamped(bound) for bound in node.static_sizes(1)]
    ends = [clamped(bound) for bound in node.static_sizes(2)]
    axes = node.static_numbers(3) or range(len(starts))
    steps = node.static_numbers(4) or [1] * len(starts)
    return list(zip(starts, ends, axes, steps, strict=True))
