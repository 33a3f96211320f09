"""Importers for activations, softmax and dropout."""

from __future__ import annotations

import math

import oarlock as ol
from oarlock._arrays import is_floating
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.operators.arithmetic import register_unary
from oarlock.onnx.importers.registry import Results, importer
from oarlock.onnx.importers.tensors import cast


def hard_sigmoid(x: ol.Value, alpha: float, beta: float) -> ol.Value:
    """Compute alpha * x + beta, clipped to [0, 1]."""
    return ol.clip(ol.scale(x, alpha, beta), 0, 1)


def _celu(node: Node, x: ol.Value) -> ol.Value:
    """The inner `where` keeps expm1 from overflowing, which would make the gradient NaN."""
    alpha = node["alpha"]
    is_positive = x > 0
    return ol.where(is_positive, x, alpha * ol.expm1(ol.where(is_positive, 0, x) / alpha))


def _hard_swish(node: Node, x: ol.Value) -> ol.Value:
    return x * ol.where(x <= -3, 0, ol.where(x >= 3, 1, (x + 3) / 6))


def _shrink(node: Node, x: ol.Value) -> ol.Value:
    bound, bias = node["lambd"], node["bias"]
    if is_floating(x.dtype):
        return ol.where(x < -bound, x + bias, ol.where(x > bound, x - bias, 0))
    # Integers stay exact, and their results are rounded toward zero.
    wide = cast(x, "int64")
    bound = math.floor(bound)

    def shifted(amount: float) -> ol.Value:
        below = wide + math.floor(amount)
        return ol.where(below < 0, wide + math.ceil(amount), below)

    y = ol.where(wide < -bound, shifted(bias), ol.where(wide > bound, shifted(-bias), 0))
    return cast(y, x.dtype)


def _swish(node: Node, x: ol.Value) -> ol.Value:
    return ol.silu(x) if node["alpha"] == 1 else x * ol.sigmoid(node["alpha"] * x)


register_unary("Celu", _celu)
register_unary("Elu", lambda node, x: ol.elu(x, node["alpha"]))
register_unary("Gelu", lambda node, x: ol.gelu(x, node["approximate"]))
register_unary("HardSigmoid", lambda node, x: hard_sigmoid(x, node["alpha"], node["beta"]))
register_unary("HardSwish", _hard_swish)
register_unary("LeakyRelu", lambda node, x: ol.leaky_relu(x, node["alpha"]))
register_unary("Mish", lambda node, x: x * ol.tanh(ol.softplus(x)))
register_unary("Selu", lambda node, x: node["gamma"] * ol.elu(x, node["alpha"]))
register_unary("Shrink", _shrink)
register_unary("Softsign", lambda node, x: x / (1 + abs(x)))
register_unary("Swish", _swish)
register_unary("ThresholdedRelu", lambda node, x: ol.where(x > node["alpha"], x, 0))


@importer("PRelu", upcasts=True)
def prelu(node: Node) -> ol.Value:
    x, slope = node.values()
    return ol.where(x > 0, x, slope * ol.where(x > 0, 0, x))


@importer("Softmax", "LogSoftmax", "Hardmax", upcasts=True)
def softmax(node: Node) -> Results:
    def along(x: ol.Value, axis: int) -> ol.Value:
        if node.op_type == "Softmax":
            return ol.softmax(x, axis)
        if node.op_type == "LogSoftmax":
            return ol.log_softmax(x, axis)
        chosen = ol.argmax(x, axis, keepdims=True)
        return ol.cast(node.iota(x.shape[axis], axis, x.ndim) == chosen, x.dtype)

    x = node.value(0)
    axis = node.normalize_axis(node["axis"], x.ndim)
    if node.since_version >= 13 or axis == x.ndim - 1:
        return along(x, axis)
    # Before opset 13, the operator treats all the axes from `axis` on as one.
    return ol.reshape(along(ol.flatten(x, axis), axis), x.shape)


@importer("Dropout", foldable=False)
def dropout(node: Node) -> Results:
    """Drop in training mode and not in inference, whatever mode the file was exported in.

    Only a `training_mode` input that is computed at run time overrides that.
    """
    x = node.value(0)
    if node.since_version < 12:
        p = node["ratio"]
    else:
        p = node.scalar_input(1) if node.has_input(1) else 0.5
    training_mode = node.scalar_input(2)
    wants_mask = node.has_output(1)
    if not isinstance(training_mode, ol.Value):
        y, mask = ol.dropout(x, p, return_mask=True)
        return y, (ol.cast(mask, "bool") if wants_mask else None)
    dropped, mask = ol.dropout(x, p, training=True, return_mask=True)
    y = ol.where(training_mode, dropped, x)
    return y, (ol.cast(mask, "bool") | ~training_mode if wants_mask else None)
