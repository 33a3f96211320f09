"""Operators that read and write at indices that are data."""

from __future__ import annotations

import math

import numpy as np

import oarlock as ol
from oarlock._arrays import is_floating
from oarlock.onnx.importers import pytorch_metadata
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.registry import Results, importer
from oarlock.onnx.importers.shapes import move_axis
from oarlock.onnx.importers.tensors import Dim, cast


def dtype_limit(dtype: str, *, highest: bool) -> float:
    """The number that no element of a type exceeds, or that none is below."""
    if is_floating(dtype):
        return math.inf if highest else -math.inf
    if dtype == "bool":
        return highest
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min


def _checked_indices(indices: ol.Value, size: Dim) -> ol.Value:
    """Indices counted from the start. One out of range must not reach a neighbouring row."""
    indices = cast(indices, "int64")
    valid = (indices >= -size) & (indices < size)
    complaint = "is outside an axis of size {limit}"
    indices = ol.check(indices, valid, subject="index", complaint=complaint, limit=size)
    return ol.where(indices < 0, indices + size, indices)


def _flatten_indexed(x: ol.Value, coordinates: list[ol.Value]) -> tuple[ol.Value, ol.Value]:
    """`x` with the axes that the coordinates index made one, and their places along that."""
    rank, flat_indices = len(coordinates), coordinates[0]
    for size, coordinate in zip(x.shape[1:], coordinates[1:], strict=False):
        flat_indices = flat_indices * size + coordinate
    return ol.flatten(x, 0, rank - 1), flat_indices


def _element_coordinates(node: Node, x: ol.Value, indices: ol.Value, axis: int) -> list[ol.Value]:
    if indices.ndim != x.ndim:
        node.fail(f"the indices have rank {indices.ndim}, and the data {x.ndim}")
    axis = node.normalize_axis(axis, x.ndim)
    return [
        _checked_indices(indices, x.shape[i]) if i == axis else node.iota(size, i, x.ndim)
        for i, size in enumerate(indices.shape)
    ]


def _tuple_coordinates(node: Node, x: ol.Value, indices: ol.Value, batch: int) -> list[ol.Value]:
    """The last axis of `indices` holds coordinates, for the axes after the first `batch`."""
    (count,) = node.require_static(indices.shape[-1:])
    shared = [node.iota(indices.shape[i], i, indices.ndim - 1) for i in range(batch)]
    return shared + [_checked_indices(indices[..., i], x.shape[batch + i]) for i in range(count)]


def take_along(node: Node, x: ol.Value, indices: ol.Value, axis: int) -> ol.Value:
    return ol.gather(*_flatten_indexed(x, _element_coordinates(node, x, indices, axis)))


@importer("Gather")
def gather(node: Node) -> ol.Value:
    x, indices = node.value(0), node.tensor(1)
    axis = node.normalize_axis(node["axis"], x.ndim)
    if isinstance(indices, np.ndarray) and not indices.ndim:  # A view, which costs nothing.
        return x[(*[slice(None)] * axis, indices.item())]
    if (padding := pytorch_metadata.padding_index(node.proto)) is not None:
        return ol.embedding(node.value(1), x, padding_idx=padding)
    return ol.gather(x, node.value(1), axis)


@importer("GatherElements")
def gather_elements(node: Node) -> ol.Value:
    return take_along(node, node.value(0), node.value(1), node["axis"])


@importer("GatherND")
def gather_nd(node: Node) -> ol.Value:
    x, indices = node.values()
    if indices.shape[-1] == 0:
        batch = node["batch_dims"] or 0
        spread = ol.expand_dims(x, range(batch, indices.ndim - 1))
        return ol.broadcast_to(spread, [*indices.shape[:-1], *x.shape[batch:]])
    return ol.gather(
        *_flatten_indexed(x, _tuple_coordinates(node, x, indices, node["batch_dims"] or 0))
    )


def _scatter_rows(node: Node, x: ol.Value, flat_indices: ol.Value, updates: ol.Value) -> ol.Value:
    """Combine updates, of shape [*places.shape, ...], with the rows of `x` at those places."""
    reduction = node["reduction"] or "none"
    if reduction == "add":
        return ol.scatter_add(x, flat_indices, updates)
    if reduction == "mean":
        wide = x if is_floating(x.dtype) else cast(x, "int64")
        updates = cast(updates, wide.dtype)
        total = ol.scatter_add(wide, flat_indices, updates)
        terms = ol.scatter_add(ol.full_like(wide, 1), flat_indices, ol.full_like(updates, 1))
        return cast(total / terms if is_floating(x.dtype) else total // terms, x.dtype)
    count = math.prod(flat_indices.shape)
    flat_indices, updates = (
        ol.reshape(flat_indices, [count]),
        ol.reshape(updates, [count, *x.shape[1:]]),
    )
    inner = range(1, x.ndim)
    if reduction == "none":  # Each row learns which update is its own, from 1, or 0 for none.
        zeros = ol.broadcast_to(node.constant(0, "int64"), x.shape[:1])
        numbers = node.iota(count) + 1
        is_alone = ol.gather(ol.scatter_add(zeros, flat_indices, numbers), flat_indices) == numbers
        flat_indices = ol.check(
            flat_indices, is_alone, subject="place", complaint="is written twice"
        )
        owners = ol.scatter_add(zeros, flat_indices, numbers)
        chosen = ol.where(owners > 0, owners - 1 + x.shape[0], node.iota(x.shape[0]))
        return ol.gather(ol.concat([x, updates]), chosen)
    reduce, neutral = node.choose(
        "reduction",
        {
            "mul": (ol.prod, 1),
            "max": (ol.max, dtype_limit(x.dtype, highest=False)),
            "min": (ol.min, dtype_limit(x.dtype, highest=True)),
        },
    )
    hits = node.iota(x.shape[0], 0, 2) == flat_indices  # [rows, updates]
    terms = ol.where(ol.expand_dims(hits, [1 + axis for axis in inner]), updates, neutral)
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
    levels = node.non_trainable_value(2)
    hot = ol.where(indices < 0, indices + depth, indices)[..., None] == node.iota(depth)
    return move_axis(
        ol.where(hot, levels[1], levels[0]), -1, node.normalize_axis(node["axis"], hot.ndim)
    )


@importer("ReverseSequence")
def reverse_sequence(node: Node) -> ol.Value:
    x, lengths = node.values()
    time, batch = node["time_axis"], node["batch_axis"]
    steps = node.iota(x.shape[time], time, 2)
    lengths = ol.expand_dims(lengths, time)
    coordinates = [node.iota(x.shape[batch], batch, 2)]
    coordinates.insert(
        time, _checked_indices(ol.where(steps < lengths, lengths - 1 - steps, steps), x.shape[time])
    )
    return ol.gather(*_flatten_indexed(x, coordinates))


@importer("TopK")
def top_k(node: Node) -> Results:
    """Picks the best of what is left, k times. Equals keep their order, and NaN is largest."""
    x, (k,) = node.value(0), node.static_numbers(1)
    axis, largest = node.normalize_axis(node["axis"], x.ndim), bool(node["largest"])
    if not 0 < k <= node.require_static([x.shape[axis]])[0]:
        node.fail(f"k is {k}, for an axis of size {x.shape[axis]}")
    positions, worst = (
        node.iota(x.shape[axis], axis, x.ndim),
        dtype_limit(x.dtype, highest=not largest),
    )
    is_remaining, picks = node.constant(True), []
    for _ in range(k):
        candidates = ol.where(is_remaining if largest else is_remaining & (x == x), x, worst)
        best = (ol.max if largest else ol.min)(candidates, axis, keepdims=True)
        priority = ol.where(
            x != x, node.constant(3 if largest else 1), 2 * ol.cast(x == best, "int64")
        )
        picks.append(ol.argmax(ol.where(is_remaining, priority, 0), axis, keepdims=True))
        is_remaining = is_remaining & (positions != picks[-1])
    indices = ol.concat(picks, axis)
    return take_along(node, x, indices, axis), indices
