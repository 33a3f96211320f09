"""Importers for the classification losses, whose inputs have the classes on axis 1."""

from __future__ import annotations

from collections.abc import Callable

import oarlock as ol
from oarlock._walk import Op, operands
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.registry import Results, importer
from oarlock.onnx.importers.shapes import move_axis
from oarlock.onnx.importers.tensors import cast

_NO_LABEL = -(2**62)  # The `ignore_index` that ignores nothing.


def _nll_loss(node: Node, log_probabilities: ol.Value) -> ol.Value:
    """Compute the negative log-likelihood, with the node's labels, class weights and reduction."""
    labels = cast(node.value(1), "int64")
    classes, ignored = log_probabilities.shape[1], node["ignore_index"]
    is_counted = node.constant(True) if ignored is None else labels != ignored
    is_valid = ~is_counted | ((labels >= 0) & (labels < classes))
    labels = ol.check(labels, is_valid, subject="label", complaint="is not a class")
    one_hot = ol.where(is_counted, labels, -1)[:, None] == node.iota(
        classes, 1, log_probabilities.ndim
    )

    weights = ol.cast(one_hot, log_probabilities.dtype)
    if node.has_input(2):
        weights *= ol.expand_dims(node.non_trainable_value(2), range(1, log_probabilities.ndim - 1))
    terms = -ol.sum(ol.where(one_hot, log_probabilities, 0) * weights, 1)
    reduce: Callable[[], ol.Value] = node.choose(
        "reduction",
        {
            "none": lambda: terms,
            "sum": lambda: ol.sum(terms),
            "mean": lambda: ol.sum(terms) / ol.sum(weights),
        },
    )
    return reduce()


def _cross_entropy(node: Node, logits: ol.Value) -> ol.Value:
    ignored = node["ignore_index"]
    return ol.cross_entropy(
        move_axis(logits, 1, -1),
        node.value(1),
        node.non_trainable_value(2) if node.has_input(2) else None,
        ignore_index=_NO_LABEL if ignored is None else ignored,
        reduction=node["reduction"],
    )


@importer("NegativeLogLikelihoodLoss", upcasts=True)
def negative_log_likelihood(node: Node) -> ol.Value:
    """After a log-softmax over the classes, this is a cross-entropy."""
    log_probabilities = node.value(0)
    source = Op.of(log_probabilities)
    if source.type == "log_softmax" and source["axis"] % log_probabilities.ndim == 1:
        return _cross_entropy(node, operands(source)[0])
    return _nll_loss(node, log_probabilities)


@importer("SoftmaxCrossEntropyLoss", upcasts=True)
def cross_entropy(node: Node) -> Results:
    logits = node.value(0)
    return _cross_entropy(node, logits), (ol.log_softmax(logits, 1) if node.has_output(1) else None)
