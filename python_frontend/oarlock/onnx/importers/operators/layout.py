"""Importers for operators that rearrange elements: reshaping, slicing, joining and padding."""

from __future__ import annotations

import itertools
import math

import oarlock as ol
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.registry import importer
from oarlock.onnx.importers.shapes import MAX_SLICE_BOUND, reshape_target, reshape_to, slice_ranges
from oarlock.onnx.importers.tensors import Dim


@importer("Reshape")
def reshape(node: Node) -> ol.Value:
    return reshape_to(node.value(0), reshape_target(node))


@importer("Flatten")
def flatten(node: Node) -> ol.Value:
    x, axis = node.value(0), node["axis"]
    if axis == 1 and x.ndim:
        return ol.flatten(x)
    if abs(axis) > x.ndim:
        node.normalize_axis(axis, x.ndim)  # This refuses the axis.
    return ol.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@importer("Squeeze")
def squeeze(node: Node) -> ol.Value:
    x = node.value(0)
    return ol.squeeze(x, node.axes(1) or [i for i, size in enumerate(x.shape) if size == 1])


@importer("Unsqueeze")
def unsqueeze(node: Node) -> ol.Value:
    return ol.expand_dims(node.value(0), node.axes(1))


@importer("Transpose")
def transpose(node: Node) -> ol.Value:
    return ol.transpose(node.value(0), node["perm"])


@importer("Expand")
def expand(node: Node) -> ol.Value:
    """The requested shape broadcasts against the input's, so a 1 in it keeps the input's size."""
    x, asked = node.value(0), node.static_sizes(1)
    pairs = itertools.zip_longest(reversed(x.shape), reversed(asked), fillvalue=1)
    return ol.broadcast_to(x, [own if size == 1 else size for own, size in pairs][::-1])


@importer("Tile")
def tile(node: Node) -> ol.Value:
    return ol.tile(node.value(0), node.static_sizes(1))


@importer("Concat")
def concat(node: Node) -> ol.Value:
    return ol.concat(node.values(), node["axis"])


def split_by_lengths(node: Node, x: ol.Value, axis: int, lengths: list[Dim]) -> list[ol.Value]:
    """Split `x` along an axis into parts of the given lengths."""
    size = x.shape[axis]
    if isinstance(size, int) and isinstance(sum(lengths), int) and sum(lengths) != size:
        node.fail(f"parts of {lengths} do not make up an axis of size {size}")
    if not lengths:
        return []
    return _split_at(node, x, axis, list(itertools.accumulate(lengths[:-1])))


def _split_at(node: Node, x: ol.Value, axis: int, cuts: list[Dim]) -> list[ol.Value]:
    """Split `x` along an axis at the given indices, which may be dynamic."""
    if not cuts:
        return [x]
    if all(isinstance(cut, int) for cut in cuts):
        return ol.split(x, axis=axis, indices=node.require_static(cuts))
    bounds = itertools.pairwise([0, *cuts, MAX_SLICE_BOUND])
    return [ol.slice(x, [start], [end], axis) for start, end in bounds]


@importer("Split")
def split(node: Node) -> list[ol.Value]:
    x, count = node.value(0), len(node.proto.output)
    axis = node.normalize_axis(node["axis"], x.ndim)
    if lengths := node["split"] or (node.static_sizes(1) if node.has_input(1) else []):
        return split_by_lengths(node, x, axis, lengths)
    length = (x.shape[axis] + count - 1) // count  # The last part may be shorter.
    return _split_at(node, x, axis, list(itertools.accumulate([length] * (count - 1))))


@importer("Slice")
def slice_(node: Node) -> ol.Value:
    starts, ends, axes, steps = zip(*slice_ranges(node), strict=True)
    return ol.slice(node.value(0), starts, ends, axes, None if set(steps) == {1} else steps)


@importer("Pad")
def pad(node: Node) -> ol.Value:
    x, amounts, fill = node.value(0), node.static_numbers(1), node.scalar_input(2)
    axes = [node.normalize_axis(axis, x.ndim) for axis in node.static_numbers(3) or range(x.ndim)]
    if len(amounts) != 2 * len(axes):
        node.fail(f"{len(axes)} axes take {2 * len(axes)} pads, not {len(amounts)}")
    pairs = {axis: (amounts[i], amounts[len(axes) + i]) for i, axis in enumerate(axes)}
    # `ol.pad` takes widths for the last axes, so start at the first axis that is padded.
    first = min((axis for axis, pair in pairs.items() if any(pair)), default=x.ndim - 1)
    widths = [amount for axis in range(first, x.ndim) for amount in pairs.get(axis, (0, 0))]
    if node["mode"] != "constant":
        return ol.pad(x, widths, node["mode"])

    def padded(x: ol.Value, number: float) -> ol.Value:
        if min(widths) < 0 < max(widths):  # Pad before cropping, as the crop may reach the padding.
            x = ol.pad(x, [max(width, 0) for width in widths], value=number)
            return ol.pad(x, [min(width, 0) for width in widths])
        return ol.pad(x, widths, value=number)

    if not isinstance(fill, ol.Value | ol.Size):
        return padded(x, 0 if fill is None else fill)
    # The fill is computed at run time, so a padded mask selects between it and `x`.
    is_inside = padded(ol.broadcast_to(node.constant(True), x.shape), 0)
    return ol.where(is_inside, padded(x, 0), fill)


@importer("Trilu")
def triangle(node: Node) -> ol.Value:
    x, k = node.value(0), node.scalar_input(1)
    rows, columns = x.shape[-2:]
    diagonal = node.iota(columns) - node.iota(rows, 0, 2)
    k = 0 if k is None else k
    is_kept = diagonal >= k if node["upper"] else diagonal <= k
    return ol.where(is_kept, x, node.constant(0, x.dtype))


@importer("DepthToSpace")
def depth_to_space(node: Node) -> ol.Value:
    x, block = node.value(0), node["blocksize"]
    n, c, h, w = x.shape
    c //= block * block
    depth, order = node.choose(
        "mode",
        {
            "DCR": ([block, block, c], [0, 3, 4, 1, 5, 2]),
            "CRD": ([c, block, block], [0, 1, 4, 2, 5, 3]),
        },
    )
    moved = ol.transpose(reshape_to(x, [n, *depth, h, w]), order)
    return reshape_to(moved, [n, c, h * block, w * block])


@importer("SpaceToDepth")
def space_to_depth(node: Node) -> ol.Value:
    x, block = node.value(0), node["blocksize"]
    n, c, h, w = x.shape
    h, w = h // block, w // block
    order = [0, 1, 3, 5, 2, 4] if node["mode"] == "CRD" else [0, 3, 5, 1, 2, 4]
    moved = ol.transpose(reshape_to(x, [n, c, h, block, w, block]), order)
    return reshape_to(moved, [n, c * block * block, h, w])
