"""Operators that move elements about."""

from __future__ import annotations

import itertools
import math

import oarlock as ol
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.registry import rule
from oarlock.onnx.importers.shapes import FAR, ranges, reshape_to, reshaped
from oarlock.onnx.importers.tensors import Extent


@rule("Reshape")
def reshape(node: Node) -> ol.Value:
    return reshape_to(node.value(0), reshaped(node))


@rule("Flatten")
def flatten(node: Node) -> ol.Value:
    x, axis = node.value(0), node["axis"]
    if axis == 1 and x.ndim:
        return ol.flatten(x)
    if abs(axis) > x.ndim:
        node.axis(axis, x.ndim)
    return ol.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@rule("Squeeze")
def squeeze(node: Node) -> ol.Value:
    x = node.value(0)
    return ol.squeeze(x, node.axes(1) or [i for i, size in enumerate(x.shape) if size == 1])


@rule("Unsqueeze")
def unsqueeze(node: Node) -> ol.Value:
    return ol.expand_dims(node.value(0), node.axes(1))


@rule("Transpose")
def transpose(node: Node) -> ol.Value:
    return ol.transpose(node.value(0), node["perm"])


@rule("Expand")
def expand(node: Node) -> ol.Value:
    """The shape broadcasts with the input's, so that a 1 in it keeps a size."""
    x, asked = node.value(0), node.sizes(1)
    pairs = itertools.zip_longest(reversed(x.shape), reversed(asked), fillvalue=1)
    return ol.broadcast_to(x, [own if size == 1 else size for own, size in pairs][::-1])


@rule("Tile")
def tile(node: Node) -> ol.Value:
    return ol.tile(node.value(0), node.sizes(1))


@rule("Concat")
def concat(node: Node) -> ol.Value:
    return ol.concat(node.values(), node["axis"])


def parts_of(node: Node, x: ol.Value, axis: int, lengths: list[Extent]) -> list[ol.Value]:
    size = x.shape[axis]
    if isinstance(size, int) and isinstance(sum(lengths), int) and sum(lengths) != size:
        node.fail(f"parts of {lengths} do not make up an axis of size {size}")
    return _cut(node, x, axis, list(itertools.accumulate(lengths[:-1]))) if lengths else []


def _cut(node: Node, x: ol.Value, axis: int, cuts: list[Extent]) -> list[ol.Value]:
    if not cuts:
        return [x]
    if all(isinstance(cut, int) for cut in cuts):
        return ol.split(x, axis=axis, indices=node.fixed(cuts))
    return [ol.slice(x, [a], [b], axis) for a, b in zip([0, *cuts], [*cuts, FAR], strict=True)]


@rule("Split")
def split(node: Node) -> list[ol.Value]:
    x, count = node.value(0), len(node.proto.output)
    axis = node.axis(node["axis"], x.ndim)
    if lengths := node["split"] or (node.sizes(1) if node.has(1) else []):
        return parts_of(node, x, axis, lengths)
    each = (x.shape[axis] + count - 1) // count  # The last part may be shorter.
    return _cut(node, x, axis, list(itertools.accumulate([each] * (count - 1))))


@rule("Slice")
def slice_(node: Node) -> ol.Value:
    starts, ends, axes, steps = zip(*ranges(node), strict=True)
    return ol.slice(node.value(0), starts, ends, axes, None if set(steps) == {1} else steps)


@rule("Pad")
def pad(node: Node) -> ol.Value:
    x, amounts, fill = node.value(0), node.numbers(1), node.setting(2)
    axes = [node.axis(axis, x.ndim) for axis in node.numbers(3) or range(x.ndim)]
    if len(amounts) != 2 * len(axes):
        node.fail(f"{len(axes)} axes take {2 * len(axes)} pads, not {len(amounts)}")
    pairs = {axis: (amounts[i], amounts[len(axes) + i]) for i, axis in enumerate(axes)}
    first = min((axis for axis, pair in pairs.items() if any(pair)), default=x.ndim - 1)
    widths = [amount for axis in range(first, x.ndim) for amount in pairs.get(axis, (0, 0))]
    if node["mode"] != "constant":
        return ol.pad(x, widths, node["mode"])

    def padded(x: ol.Value, number: float) -> ol.Value:
        if min(widths) < 0 < max(widths):  # What is cut off may reach into what is added.
            x = ol.pad(x, [max(width, 0) for width in widths], value=number)
            return ol.pad(x, [min(width, 0) for width in widths])
        return ol.pad(x, widths, value=number)

    if not isinstance(fill, ol.Value | ol.Size):
        return padded(x, 0 if fill is None else fill)
    return ol.where(padded(ol.broadcast_to(node.constant(True), x.shape), 0), padded(x, 0), fill)


@rule("Trilu")
def triangle(node: Node) -> ol.Value:
    x, k = node.value(0), node.setting(1)
    rows, columns = x.shape[-2:]
    above = node.positions(columns) - node.positions(rows, 0, 2)
    k = 0 if k is None else k
    return ol.where(above >= k if node["upper"] else above <= k, x, node.constant(0, x.dtype))


@rule("DepthToSpace")
def depth_to_space(node: Node) -> ol.Value:
    x, block = node.value(0), node["blocksize"]
    n, c, h, w = x.shape
    c //= block * block
    depth, order = node.choice(
        "mode",
        {
            "DCR": ([block, block, c], [0, 3, 4, 1, 5, 2]),
            "CRD": ([c, block, block], [0, 1, 4, 2, 5, 3]),
        },
    )
    moved = ol.transpose(reshape_to(x, [n, *depth, h, w]), order)
    return reshape_to(moved, [n, c, h * block, w * block])


@rule("SpaceToDepth")
def space_to_depth(node: Node) -> ol.Value:
    x, block = node.value(0), node["blocksize"]
    n, c, h, w = x.shape
    h, w = h // block, w // block
    order = [0, 1, 3, 5, 2, 4] if node["mode"] == "CRD" else [0, 3, 5, 1, 2, 4]
    moved = ol.transpose(reshape_to(x, [n, c, h, block, w, block]), order)
    return reshape_to(moved, [n, c * block * block, h, w])
