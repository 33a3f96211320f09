"""Losses, whose class scores are on axis 1."""

from __future__ import annotations

from collections.abc import Callable

import oarlock as ol
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.operators.activation import log_softmax
from oarlock.onnx.importers.registry import Results, rule
from oarlock.onnx.importers.tensors import cast


def _loss(node: Node, scores: ol.Value) -> ol.Value:
    """`scores` are log-probabilities."""
    labels = cast(node.value(1), "int64")
    classes, ignored = scores.shape[1], node["ignore_index"]
    counts = node.constant(True) if ignored is None else labels != ignored
    is_valid = ~counts | ((labels >= 0) & (labels < classes))
    labels = ol.check(labels, is_valid, subject="label", complaint="is not a class")
    chosen = ol.where(counts, labels, -1)[:, None] == node.positions(classes, 1, scores.ndim)

    shares = ol.cast(chosen, scores.dtype)
    if node.has(2):
        shares *= ol.expand_dims(node.untrained(2), range(1, scores.ndim - 1))
    terms = -ol.sum(ol.where(chosen, scores, 0) * shares, 1)
    reduce: Callable[[], ol.Value] = node.choice(
        "reduction",
        {
            "none": lambda: terms,
            "sum": lambda: ol.sum(terms),
            "mean": lambda: ol.sum(terms) / ol.sum(shares),
        },
    )
    return reduce()


@rule("NegativeLogLikelihoodLoss", widens=True)
def negative_log_likelihood(node: Node) -> ol.Value:
    return _loss(node, node.value(0))


@rule("SoftmaxCrossEntropyLoss", widens=True)
def cross_entropy(node: Node) -> Results:
    log_probabilities = log_softmax(node.value(0), 1)
    return _loss(node, log_probabilities), log_probabilities
