"""Shapes and axes."""

from __future__ import annotations

import math
from typing import Any

import oarlock as ol
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.tensors import Dim, shape_of

MAX_SLICE_BOUND = 2**60  # Beyond either end of any axis.


def reshape_to(x: ol.Value, shape: list[Dim]) -> ol.Value:
    """Where -1 can stand for the one open size, no ops are needed to compute it."""
    before = [size for size in x.shape if isinstance(size, ol.Size)]
    after = [size for size in shape if isinstance(size, ol.Size)]
    if len(before) == len(after) == 1 and -1 not in shape and 0 not in shape:
        fixed = [math.prod(s for s in sizes if isinstance(s, int)) for sizes in (x.shape, shape)]
        if before == after and fixed[0] == fixed[1]:
            shape = [size if isinstance(size, int) else -1 for size in shape]
    return ol.reshape(x, shape)


def move_axis(x: ol.Value, source: int, target: int) -> ol.Value:
    order = list(range(x.ndim))
    order.insert(target % x.ndim, order.pop(source))
    return x if order == sorted(order) else ol.transpose(x, order)


def reshape_target(node: Node) -> list[Dim]:
    """The shape that a Reshape asks for, in which 0 may copy a size."""
    old, new = shape_of(node.tensor(0)), node.static_sizes(1)
    return [old[i] if size == 0 and not node["allowzero"] else size for i, size in enumerate(new)]


def slice_ranges(node: Node) -> list[tuple[Any, Any, int, int]]:
    """The start, end, axis and step of each of a Slice's ranges."""

    def near(bounds: list[Dim]) -> list[Dim]:
        return [
            max(-MAX_SLICE_BOUND, min(each, MAX_SLICE_BOUND)) if isinstance(each, int) else each
            for each in bounds
        ]

    starts, ends = near(node.static_sizes(1)), near(node.static_sizes(2))
    axes, steps = (
        node.static_numbers(3) or range(len(starts)),
        node.static_numbers(4) or [1] * len(starts),
    )
    return list(zip(starts, ends, axes, steps, strict=True))
