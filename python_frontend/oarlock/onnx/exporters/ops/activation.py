"""Exporters for activations.

`elu` has none and is decomposed, because ONNX defines Elu by exp(x) - 1, which cancels near 0.
"""

from __future__ import annotations

import math

import oarlock as ol
from oarlock._arrays import is_floating
from oarlock._walk import Op, operands
from oarlock.onnx.exporters.writer import (
    UPCAST_HALVES,
    GraphWriter,
    Name,
    computes_in_float32,
    exporter,
)


@exporter("relu", when=lambda op: is_floating(op.outputs[0].dtype), upcasts=UPCAST_HALVES)
def relu(g: GraphWriter, op: Op) -> Name:
    return g.node("Relu", *op.inputs)


@exporter("leaky_relu", when=computes_in_float32, upcasts=UPCAST_HALVES)
def leaky_relu(g: GraphWriter, op: Op) -> Name:
    return g.node("LeakyRelu", *op.inputs, alpha=op["negative_slope"])


@exporter("gelu", when=computes_in_float32, upcasts=UPCAST_HALVES)
def gelu(g: GraphWriter, op: Op) -> Name:
    return g.node("Gelu", *op.inputs, approximate=op["approximate"])


@exporter(
    "softplus", when=lambda op: computes_in_float32(op) and op["beta"] == 1, upcasts=UPCAST_HALVES
)
def softplus(g: GraphWriter, op: Op) -> Name:
    return g.node("Softplus", *op.inputs)


@exporter("sigmoid", upcasts=UPCAST_HALVES)
def sigmoid(g: GraphWriter, op: Op) -> Name:
    """Write out the formula, because ONNX Runtime's Sigmoid rounds small probabilities to 0."""
    (x,) = operands(op)
    one = g.constant(1, x.dtype)
    is_negative = g.node("Less", x, g.constant(0, x.dtype))
    odds = g.node("Exp", g.node("Where", is_negative, x, g.node("Neg", x)))  # exp(-|x|) <= 1
    return g.node("Div", g.node("Where", is_negative, odds, one), g.node("Add", odds, one))


def _may_be_masked(scores: ol.Value) -> bool:
    """Whether the scores may be masked with -inf. Those straight from a matmul are not."""
    return Op.of(scores).type not in ("linear", "matmul")


@exporter("softmax", upcasts=UPCAST_HALVES)
def softmax(g: GraphWriter, op: Op) -> Name:
    """Give zeros for a row that is all -inf, as Oarlock does. ONNX's Softmax gives NaN there."""
    (x,) = operands(op)
    y = g.node("Softmax", x, axis=op["axis"])
    if not _may_be_masked(x):
        return y
    is_masked = g.cast(g.node("Equal", x, g.constant(-math.inf, x.dtype)), "uint8")
    is_empty = g.cast(g.node("ReduceMin", is_masked, [op["axis"] % x.ndim]), "bool")
    return g.node("Where", is_empty, g.constant(0, x.dtype), y)


@exporter("log_softmax", when=lambda op: not _may_be_masked(operands(op)[0]), upcasts=UPCAST_HALVES)
def log_softmax(g: GraphWriter, op: Op) -> Name:
    return g.node("LogSoftmax", *op.inputs, axis=op["axis"])
