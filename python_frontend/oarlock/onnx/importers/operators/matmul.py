"""Importers for MatMul, Gemm and Einsum."""

from __future__ import annotations

import math
from collections import Counter

import oarlock as ol
from oarlock._arrays import is_floating
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.registry import importer
from oarlock.onnx.importers.tensors import cast, shape_of, upcast


def _matmul(x: ol.Value, y: ol.Value) -> ol.Value:
    """Multiply matrices. The `matmul` op lacks integers, so those are multiplied out and summed."""
    if is_floating(x.dtype):
        return x @ y
    if y.ndim == 1:
        return cast(ol.sum(x * y, -1), x.dtype)
    left = x[..., None]
    right = y if x.ndim == 1 else y[..., None, :, :]
    return cast(ol.sum(left * right, -2), x.dtype)


@importer("MatMul")
def matmul(node: Node) -> ol.Value:
    return _matmul(*node.values())


@importer("Gemm")
def gemm(node: Node) -> ol.Value:
    """Compute alpha * A @ B + beta * C, as a `linear` layer if the node has that form."""
    a, b = node.value(0), node.value(1)
    alpha, beta = node["alpha"], node["beta"]
    c = node.optional_value(2) if beta else None
    if node["transA"] and a.ndim > 1:
        a = ol.transpose(a, [*range(a.ndim - 2), a.ndim - 1, a.ndim - 2])
    is_layer = node["transB"] and alpha == 1 and is_floating(a.dtype)
    if is_layer and (c is None or (beta == 1 and c.shape == b.shape[:1])):
        return ol.linear(a, b, c)

    def scaled(x: ol.Value, factor: float) -> ol.Value:
        if factor == 1:
            return x
        if is_floating(x.dtype):
            return x * factor
        return x * int(factor) if factor.is_integer() else ol.cast(x, "float64") * factor

    y = scaled(_matmul(upcast(a), upcast(b.T if node["transB"] else b)), alpha)
    if c is not None:
        term = scaled(upcast(c), beta)
        y = y + term if y.dtype == term.dtype else cast(y, "float64") + cast(term, "float64")
    return cast(y, a.dtype)


# ---- Einsum -------------------------------------------------------------------------------------

Term = tuple[ol.Value, list[str]]  # A tensor, with a label for each axis.


def _labels(text: str, rank: int) -> list[str]:
    """Return a label for each axis of one term of an equation.

    The axes under an ellipsis are labelled "-2", "-1" and so on, so that they align from the end.
    """
    before, ellipsis, after = text.partition("...")
    ellipsis_axes = range(len(before + after) - rank, 0) if ellipsis else ()
    return [*before, *map(str, ellipsis_axes), *after]


def _diagonal(node: Node, x: ol.Value, labels: list[str]) -> Term:
    """Take the diagonal over the axes that repeat a label, as in "ii->i"."""
    for late in reversed(range(len(labels))):
        early = labels.index(labels[late])
        if early < late:
            size = x.shape[late]
            is_diagonal = node.iota(size, early, x.ndim) == node.iota(size, late, x.ndim)
            x = cast(ol.sum(ol.where(is_diagonal, x, 0), late), x.dtype)
            labels = labels[:late] + labels[late + 1 :]
    return x, labels


def _sum_and_transpose(term: Term, order: list[str]) -> ol.Value:
    """Sum over the axes whose labels are not in `order`, and transpose the rest into that order."""
    x, labels = term
    if summed := [axis for axis, label in enumerate(labels) if label not in order]:
        x = cast(ol.sum(x, summed), x.dtype)
        labels = [label for label in labels if label in order]
    return x if labels == order else ol.transpose(x, [labels.index(label) for label in order])


def _contract(left: Term, right: Term, kept: set[str]) -> Term:
    """Contract two terms with one batched matmul, keeping the axes whose labels are in `kept`."""
    left_labels, right_labels = left[1], right[1]
    shared = [label for label in left_labels if label in right_labels]
    batch = [label for label in shared if label in kept]
    contracted = [label for label in shared if label not in kept]
    rows = [label for label in left_labels if label in kept and label not in shared]
    columns = [label for label in right_labels if label in kept and label not in shared]

    x = _sum_and_transpose(left, batch + rows + contracted)
    y = _sum_and_transpose(right, batch + contracted + columns)
    first = len(batch)
    row_sizes = x.shape[first : first + len(rows)]
    column_sizes = y.shape[first + len(contracted) :]
    k = math.prod(y.shape[first : first + len(contracted)])
    result = _matmul(
        ol.reshape(x, [*x.shape[:first], math.prod(row_sizes), k]),
        ol.reshape(y, [*y.shape[:first], k, math.prod(column_sizes)]),
    )
    result = ol.reshape(result, [*result.shape[:first], *row_sizes, *column_sizes])
    return result, batch + rows + columns


@importer("Einsum", upcasts=True)
def einsum(node: Node) -> ol.Value:
    """Contract the operands in pairs, from left to right."""
    input_terms, arrow, result = node["equation"].replace(" ", "").partition("->")
    ranks = [len(shape_of(node.tensor(i))) for i in range(len(node.inputs))]
    labels = [
        _labels(text, rank) for text, rank in zip(input_terms.split(","), ranks, strict=False)
    ]
    if list(map(len, labels)) != ranks or input_terms.count(",") + 1 != len(ranks):
        node.fail(f"{node['equation']!r} does not fit inputs of ranks {ranks}")
    counts = Counter(label for each in labels for label in each)
    if not arrow:  # The implicit output has the labels that occur once, in alphabetical order.
        result = "..." + "".join(sorted(s for s in counts if counts[s] == 1 and s.isalpha()))
    ellipsis_rank = sum(not label.isalpha() for label in counts)
    order = _labels(result, len(result.replace("...", "")) + ellipsis_rank)

    total, *rest = (_diagonal(node, x, each) for x, each in zip(node.values(), labels, strict=True))
    while rest:
        term = rest.pop(0)
        still_needed = set(order).union(*(each for _, each in rest))
        total = _contract(total, term, still_needed)
    return _sum_and_transpose(total, order)
