"""Activations. `elu` is decomposed, since ONNX defines it by exp(x) - 1, which cancels near 0."""

from __future__ import annotations

import math

import oarlock as ol
from oarlock._arrays import is_floating
from oarlock._walk import Op, operands
from oarlock.onnx.exporters.writer import HALVES, Name, Writer, in_float32, rule


@rule("relu", when=lambda op: is_floating(op.outputs[0].dtype), widens=HALVES)
def relu(w: Writer, op: Op) -> Name:
    return w.node("Relu", *op.inputs)


@rule("leaky_relu", when=in_float32, widens=HALVES)
def leaky_relu(w: Writer, op: Op) -> Name:
    return w.node("LeakyRelu", *op.inputs, alpha=op["negative_slope"])


@rule("gelu", when=in_float32, widens=HALVES)
def gelu(w: Writer, op: Op) -> Name:
    return w.node("Gelu", *op.inputs, approximate=op["approximate"])


@rule("softplus", when=lambda op: in_float32(op) and op["beta"] == 1, widens=HALVES)
def softplus(w: Writer, op: Op) -> Name:
    return w.node("Softplus", *op.inputs)


@rule("sigmoid", widens=HALVES)
def sigmoid(w: Writer, op: Op) -> Name:
    """ONNX Runtime's Sigmoid rounds a small probability to 0."""
    (x,) = operands(op)
    one, is_negative = w.constant(1, x.dtype), w.node("Less", x, w.constant(0, x.dtype))
    odds = w.node("Exp", w.node("Where", is_negative, x, w.node("Neg", x)))  # At most 1.
    return w.node("Div", w.node("Where", is_negative, odds, one), w.node("Add", odds, one))


def _may_be_masked(scores: ol.Value) -> bool:
    return Op.of(scores).type not in ("linear", "matmul")


@rule("softmax", widens=HALVES)
def softmax(w: Writer, op: Op) -> Name:
    """A row of -inf gives zeros, where ONNX's gives NaN."""
    (x,) = operands(op)
    y = w.node("Softmax", x, axis=op["axis"])
    if not _may_be_masked(x):
        return y
    is_masked = w.cast(w.node("Equal", x, w.constant(-math.inf, x.dtype)), "uint8")
    is_empty = w.cast(w.node("ReduceMin", is_masked, [op["axis"] % x.ndim]), "bool")
    return w.node("Where", is_empty, w.constant(0, x.dtype), y)


@rule("log_softmax", when=lambda op: not _may_be_masked(operands(op)[0]), widens=HALVES)
def log_softmax(w: Writer, op: Op) -> Name:
    return w.node("LogSoftmax", *op.inputs, axis=op["axis"])
