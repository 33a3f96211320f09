"""Matrix products, and Einstein sums by way of them."""

from __future__ import annotations

import math
from collections import Counter

import oarlock as ol
from oarlock._arrays import is_floating
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.registry import importer
from oarlock.onnx.importers.tensors import cast, shape_of, upcast


def _matmul(x: ol.Value, y: ol.Value) -> ol.Value:
    if is_floating(x.dtype):
        return x @ y
    if y.ndim == 1:
        return cast(ol.sum(x * y, -1), x.dtype)
    return cast(ol.sum(x[..., None] * (y if x.ndim == 1 else y[..., None, :, :]), -2), x.dtype)


@importer("MatMul")
def matmul(node: Node) -> ol.Value:
    return _matmul(*node.values())


@importer("Gemm")
def gemm(node: Node) -> ol.Value:
    a, b, alpha, beta = node.value(0), node.value(1), node["alpha"], node["beta"]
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
    """The axes that an ellipsis covers are labelled "-2", "-1", so that they line up at the end."""
    before, ellipsis, after = text.partition("...")
    covered = range(len(before + after) - rank, 0) if ellipsis else ()
    return [*before, *map(str, covered), *after]


def _diagonal(node: Node, x: ol.Value, labels: list[str]) -> Term:
    """Merge the axes that have one label."""
    for late in reversed(range(len(labels))):
        early = labels.index(labels[late])
        if early < late:
            size = x.shape[late]
            on = node.iota(size, early, x.ndim) == node.iota(size, late, x.ndim)
            x = cast(ol.sum(ol.where(on, x, 0), late), x.dtype)
            labels = labels[:late] + labels[late + 1 :]
    return x, labels


def _arranged(term: Term, order: list[str]) -> ol.Value:
    """Sum over the axes that are not in `order`, and put the rest in it."""
    x, labels = term
    if summed := [axis for axis, label in enumerate(labels) if label not in order]:
        x = cast(ol.sum(x, summed), x.dtype)
        labels = [label for label in labels if label in order]
    return x if labels == order else ol.transpose(x, [labels.index(label) for label in order])


def _contracted(left: Term, right: Term, kept: set[str]) -> Term:
    """One batched product, [batch..., rows, inner] @ [batch..., inner, columns]."""
    shared = [label for label in left[1] if label in right[1]]
    batch, inner = [s for s in shared if s in kept], [s for s in shared if s not in kept]
    rows, columns = ([s for s in t[1] if s in kept and s not in shared] for t in (left, right))
    x, y = _arranged(left, batch + rows + inner), _arranged(right, batch + inner + columns)
    first = len(batch)
    row_sizes, column_sizes = x.shape[first : first + len(rows)], y.shape[first + len(inner) :]
    k = math.prod(y.shape[first : first + len(inner)])
    product = _matmul(
        ol.reshape(x, [*x.shape[:first], math.prod(row_sizes), k]),
        ol.reshape(y, [*y.shape[:first], k, math.prod(column_sizes)]),
    )
    return ol.reshape(
        product, [*product.shape[:first], *row_sizes, *column_sizes]
    ), batch + rows + columns


@importer("Einsum", upcasts=True)
def einsum(node: Node) -> ol.Value:
    operands, arrow, result = node["equation"].replace(" ", "").partition("->")
    ranks = [len(shape_of(node.tensor(i))) for i in range(len(node.inputs))]
    labels = [_labels(text, rank) for text, rank in zip(operands.split(","), ranks, strict=False)]
    if list(map(len, labels)) != ranks or operands.count(",") + 1 != len(ranks):
        node.fail(f"{node['equation']!r} does not fit inputs of ranks {ranks}")
    counts = Counter(label for each in labels for label in each)
    if not arrow:
        result = "..." + "".join(sorted(s for s in counts if counts[s] == 1 and s.isalpha()))
    covered = sum(not label.isalpha() for label in counts)
    order = _labels(result, len(result.replace("...", "")) + covered)

    total, *rest = (_diagonal(node, x, each) for x, each in zip(node.values(), labels, strict=True))
    while rest:
        term = rest.pop(0)
        total = _contracted(total, term, set(order).union(*(each for _, each in rest)))
    return _arranged(total, order)
