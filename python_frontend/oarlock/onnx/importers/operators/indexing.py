"""Importers for operators that read or write at indices computed at run time.

Oarlock's `gather` and `scatter_add` index a single axis. An operator that indexes several axes is
imported by flattening those axes into one, and computing row-major indices into it.
"""

from __future__ import annotations

import math

import numpy as np

import oarlock as ol
from oarlock._arrays import is_floating
from oarlock._walk import Op, operands
from oarlock.onnx.importers import pytorch_metadata
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.registry import Results, importer
from oarlock.onnx.importers.shapes import move_axis
from oarlock.onnx.importers.tensors import Dim, cast

_MAX_ROUNDS = 2**24  # Of `_scatter_max`. Each round rules out at least one update of each element.


def dtype_limit(dtype: str, *, highest: bool) -> float:
    """Return the highest or the lowest value of a dtype. For floating types, that is infinite."""
    if is_floating(dtype):
        return math.inf if highest else -math.inf
    if dtype == "bool":
        return highest
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min


def _checked_indices(indices: ol.Value, size: Dim) -> ol.Value:
    """Make negative indices count from the end, and fail the step if one is out of range.

    The check has to come before flattening, or a bad index would just reach a neighbouring row.
    """
    indices = cast(indices, "int64")
    valid = (indices >= -size) & (indices < size)
    complaint = "is outside an axis of size {limit}"
    indices = ol.check(indices, valid, subject="index", complaint=complaint, limit=size)
    return ol.where(indices < 0, indices + size, indices)


def _flatten_indexed(x: ol.Value, coordinates: list[ol.Value]) -> tuple[ol.Value, ol.Value]:
    """Flatten the leading axes of `x`, one for each coordinate, and return it with flat indices."""
    rank = len(coordinates)
    flat_indices = coordinates[0]
    for size, coordinate in zip(x.shape[1:], coordinates[1:], strict=False):
        flat_indices = flat_indices * size + coordinate
    return ol.flatten(x, 0, rank - 1), flat_indices


def _is_repeated_along(value: ol.Value, axis: int) -> bool:
    """Whether a value is known to be the same all along an axis, which counts from the end."""
    op = Op.of(value)
    if -axis > value.ndim or value.shape[axis] == 1:
        return True
    is_copy = op.type in ("broadcast_to", "tile", "identity", "cast")
    return is_copy and _is_repeated_along(operands(op)[0], axis)


def _element_coordinates(node: Node, x: ol.Value, indices: ol.Value, axis: int) -> list[ol.Value]:
    """Return coordinates for GatherElements: `indices` on `axis`, and positions on the others.

    Indices are often expanded to select whole rows. The axes of such rows get no coordinates.
    """
    if indices.ndim != x.ndim:
        node.fail(f"the indices have rank {indices.ndim}, but the data has rank {x.ndim}")
    axis = node.normalize_axis(axis, x.ndim)
    rank = x.ndim
    while (
        rank > axis + 1
        and indices.shape[rank - 1] == x.shape[rank - 1] != 0
        and _is_repeated_along(indices, rank - 1 - x.ndim)
    ):
        rank -= 1
    if rank < x.ndim:
        indices = indices[(..., *[0] * (x.ndim - rank))]
    if rank == 1:
        return [indices]  # The gather or the scatter checks them.
    return [
        _checked_indices(indices, x.shape[i]) if i == axis else node.iota(size, i, rank)
        for i, size in enumerate(indices.shape)
    ]


def _tuple_coordinates(node: Node, x: ol.Value, indices: ol.Value, batch: int) -> list[ol.Value]:
    """Return coordinates for GatherND: positions on the first `batch` axes, then the indices.

    The last axis of `indices` holds one coordinate for each further axis that is indexed.
    """
    (count,) = node.require_static(indices.shape[-1:])
    if count == 1 and batch == 0:
        return [indices[..., 0]]  # The gather or the scatter checks them.
    shared = [node.iota(indices.shape[i], i, indices.ndim - 1) for i in range(batch)]
    return shared + [_checked_indices(indices[..., i], x.shape[batch + i]) for i in range(count)]


def _take_along_axis(node: Node, x: ol.Value, indices: ol.Value, axis: int) -> ol.Value:
    return ol.gather(*_flatten_indexed(x, _element_coordinates(node, x, indices, axis)))


@importer("Gather")
def gather(node: Node) -> ol.Value:
    x, indices = node.value(0), node.tensor(1)
    axis = node.normalize_axis(node["axis"], x.ndim)
    if isinstance(indices, np.ndarray) and not indices.ndim:  # A slice needs no copy.
        return x[(*[slice(None)] * axis, indices.item())]
    padding, sparse = pytorch_metadata.embedding_options(node.proto)
    sparse = sparse and Op.of(x).type == "state"  # Only a parameter can be lazy.
    if padding is not None or sparse:
        return ol.embedding(node.value(1), x, padding_idx=padding, sparse=sparse)
    return ol.gather(x, node.value(1), axis)


@importer("GatherElements")
def gather_elements(node: Node) -> ol.Value:
    return _take_along_axis(node, node.value(0), node.value(1), node["axis"])


@importer("GatherND")
def gather_nd(node: Node) -> ol.Value:
    x, indices = node.values()
    batch = node["batch_dims"] or 0
    if indices.shape[-1] == 0:  # An index of no coordinates selects everything.
        spread = ol.expand_dims(x, range(batch, indices.ndim - 1))
        return ol.broadcast_to(spread, [*indices.shape[:-1], *x.shape[batch:]])
    return ol.gather(*_flatten_indexed(x, _tuple_coordinates(node, x, indices, batch)))


def _scatter_rows(node: Node, x: ol.Value, indices: ol.Value, updates: ol.Value) -> ol.Value:
    """Combine `updates`, of shape [*indices.shape, ...], with the rows of `x` at `indices`."""
    reduction = node["reduction"] or "none"
    if reduction == "add":
        return ol.scatter_add(x, indices, updates)
    if reduction == "mean":
        return _scatter_mean(x, indices, updates)
    count = math.prod(indices.shape)
    indices = ol.reshape(indices, [count])
    updates = ol.reshape(updates, [count, *x.shape[1:]])
    if reduction == "none":
        return _scatter_replace(node, x, indices, updates, count)
    if reduction == "max" and x.dtype == "float32":
        return _scatter_max(x, indices, updates)
    if reduction == "min" and x.dtype == "float32":
        return -_scatter_max(-x, indices, -updates)
    return _scatter_reduce(node, x, _checked_indices(indices, x.shape[0]), updates)


def _scatter_mean(x: ol.Value, indices: ol.Value, updates: ol.Value) -> ol.Value:
    """Average each row with its updates."""
    wide = x if is_floating(x.dtype) else cast(x, "int64")
    updates = cast(updates, wide.dtype)
    total = ol.scatter_add(wide, indices, updates)
    counts = ol.scatter_add(ol.full_like(wide, 1), indices, ol.full_like(updates, 1))
    return cast(total / counts if is_floating(x.dtype) else total // counts, x.dtype)


def _scatter_replace(
    node: Node, x: ol.Value, indices: ol.Value, updates: ol.Value, count: Dim
) -> ol.Value:
    """Replace rows of `x` by the `count` updates, and fail the step if an index repeats.

    Scattering the updates' numbers, counted from 1, tells each row which update it gets, or 0 for
    none. A gather then takes each row from either `x` or `updates`.
    """
    zeros = ol.broadcast_to(node.constant(0, "int64"), x.shape[:1])
    numbers = node.iota(count) + 1
    is_unique = ol.gather(ol.scatter_add(zeros, indices, numbers), indices) == numbers
    indices = ol.check(indices, is_unique, subject="place", complaint="is written twice")
    row_updates = ol.scatter_add(zeros, indices, numbers)
    sources = ol.where(row_updates > 0, row_updates - 1 + x.shape[0], node.iota(x.shape[0]))
    return ol.gather(ol.concat([x, updates]), sources)


def _scatter_max(x: ol.Value, indices: ol.Value, updates: ol.Value) -> ol.Value:
    """Scatter by maximum in float32, with sums alone.

    Each round raises a bound to the mean of the updates that exceed it, which typically rules out
    half of them. The mean of equal terms is exact in float64, so the bound ends at the maximum. The
    result is the mean of the terms that equal it, which shares the gradient among them.
    """

    def total(start: ol.Value, terms: ol.Value) -> ol.Value:
        return ol.scatter_add(cast(start, "float64"), indices, cast(terms, "float64"))

    def raise_bound(_: ol.Value, bound: ol.Value) -> list[ol.Value]:
        theirs = ol.gather(bound, indices)
        exceeds = ~(fixed <= theirs) & (theirs == theirs)  # NaN exceeds everything but NaN.
        zeros = ol.full_like(bound, 0)
        count = total(zeros, exceeds)
        mean = cast(total(zeros, ol.where(exceeds, fixed, 0)) / count, x.dtype)
        return [ol.sum(count) > 0, ol.where(count > 0, mean, bound)]

    fixed = ol.stop_gradient(updates)
    start = [True, ol.stop_gradient(x)]
    _, largest = ol.while_loop(lambda rose, _: rose, raise_bound, start, _MAX_ROUNDS)
    x_wins, update_wins = x == largest, updates == ol.gather(largest, indices)
    winners = total(ol.where(x_wins, x, 0), ol.where(update_wins, updates, 0))
    return cast(winners / total(x_wins, update_wins), x.dtype)


def _scatter_reduce(node: Node, x: ol.Value, indices: ol.Value, updates: ol.Value) -> ol.Value:
    """Scatter by product, maximum or minimum, through a dense [rows, updates] mask."""
    reduce, neutral = node.choose(
        "reduction",
        {
            "mul": (ol.prod, 1),
            "max": (ol.max, dtype_limit(x.dtype, highest=False)),
            "min": (ol.min, dtype_limit(x.dtype, highest=True)),
        },
    )
    hits = node.iota(x.shape[0], 0, 2) == indices
    terms = ol.where(ol.expand_dims(hits, range(2, x.ndim + 1)), updates, neutral)
    return cast(reduce(ol.concat([x[:, None], terms], 1), 1), x.dtype)


@importer("ScatterElements", upcasts=True)
def scatter_elements(node: Node) -> ol.Value:
    x, indices, updates = node.values()
    rows, flat_indices = _flatten_indexed(x, _element_coordinates(node, x, indices, node["axis"]))
    return ol.reshape(_scatter_rows(node, rows, flat_indices, updates), x.shape)


@importer("ScatterND", upcasts=True)
def scatter_nd(node: Node) -> ol.Value:
    x, indices, updates = node.values()
    if indices.shape[-1] == 0:
        rows, flat_indices = x[None], ol.broadcast_to(node.constant(0, "int64"), indices.shape[:-1])
    else:
        rows, flat_indices = _flatten_indexed(x, _tuple_coordinates(node, x, indices, 0))
    return ol.reshape(_scatter_rows(node, rows, flat_indices, updates), x.shape)


@importer("OneHot")
def one_hot(node: Node) -> ol.Value:
    indices, (depth,) = cast(node.value(0), "int64"), node.static_sizes(1)
    depth = depth if isinstance(depth, ol.Size) else int(depth)
    off_and_on = node.non_trainable_value(2)
    hot = ol.where(indices < 0, indices + depth, indices)[..., None] == node.iota(depth)
    return move_axis(
        ol.where(hot, off_and_on[1], off_and_on[0]), -1, node.normalize_axis(node["axis"], hot.ndim)
    )


@importer("ReverseSequence")
def reverse_sequence(node: Node) -> ol.Value:
    x, lengths = node.values()
    time, batch = node["time_axis"], node["batch_axis"]
    times = node.iota(x.shape[time], time, 2)
    lengths = ol.expand_dims(lengths, time)
    coordinates = [node.iota(x.shape[batch], batch, 2)]
    sources = ol.where(times < lengths, lengths - 1 - times, times)
    coordinates.insert(time, _checked_indices(sources, x.shape[time]))
    return ol.gather(*_flatten_indexed(x, coordinates))


@importer("TopK")
def top_k(node: Node) -> Results:
    """Select the best remaining element, k times. Ties keep their order, and NaN is largest."""
    x, (k,) = node.value(0), node.static_numbers(1)
    axis, largest = node.normalize_axis(node["axis"], x.ndim), bool(node["largest"])
    if not 0 < k <= node.require_static([x.shape[axis]])[0]:
        node.fail(f"k is {k}, but must be from 1 to the axis's size, {x.shape[axis]}")
    positions = node.iota(x.shape[axis], axis, x.ndim)
    worst = dtype_limit(x.dtype, highest=not largest)
    reduce = ol.max if largest else ol.min
    is_remaining = node.constant(True)
    picks = []
    for _ in range(k):
        is_candidate = is_remaining if largest else is_remaining & (x == x)
        best = reduce(ol.where(is_candidate, x, worst), axis, keepdims=True)
        # The best number has priority 2, and the others 0. NaN comes before or after the best.
        is_nan = x != x
        nan_priority = node.constant(3 if largest else 1)
        priority = ol.where(is_nan, nan_priority, 2 * ol.cast(x == best, "int64"))
        picks.append(ol.argmax(ol.where(is_remaining, priority, 0), axis, keepdims=True))
        is_remaining = is_remaining & (positions != picks[-1])
    indices = ol.concat(picks, axis)
    return _take_along_axis(node, x, indices, axis), indices
