"""Arithmetic, activations and reductions."""

from __future__ import annotations

import math

import numpy as np

import oarlock as ol
from oarlock._arrays import is_floating
from oarlock._walk import Op, operands
from oarlock.onnx._operators.arithmetic import SAME
from oarlock.onnx._writer import Name, Writer, inference_branch, rule

_OWN_RULES = "expm1", "log1p", "not_equal", "softplus", "where"
_SAME = {op_type: name for name, op_type in SAME.items() if op_type not in _OWN_RULES}
_SAME |= {"divide": "Div", "matmul": "MatMul", "maximum": "Max", "minimum": "Min", "power": "Pow"}
_ORDERING = "greater", "greater_equal", "less", "less_equal", "maximum", "minimum"


@rule(*_SAME, when=lambda op: op.type != "relu" or is_floating(op.outputs[0].dtype))
def same(w: Writer, op: Op) -> Name:
    inputs = operands(op)
    if op.type not in _ORDERING or inputs[0].dtype != "bool":
        return w.node(_SAME[op.type], *inputs)
    return w.cast(w.node(_SAME[op.type], *(w.cast(x, "int32") for x in inputs)), "bool")


@rule("not_equal")
def not_equal(w: Writer, op: Op) -> Name:
    return w.node("Not", w.node("Equal", *operands(op)))


@rule("expm1")
def expm1(w: Writer, op: Op) -> Name:
    (x,) = operands(op)
    return w.node("Sub", w.node("Exp", x), w.constant(1, x.dtype))


@rule("log1p")
def log1p(w: Writer, op: Op) -> Name:
    (x,) = operands(op)
    return w.node("Log", w.node("Add", x, w.constant(1, x.dtype)))


@rule("where")
def where(w: Writer, op: Op) -> Name:
    if (branch := inference_branch(op)) is not None:
        return w[branch]
    condition, x, y = operands(op)
    if x.dtype != "bool":
        return w.node("Where", condition, x, y)
    otherwise = w.node("And", w.node("Not", condition), y)  # ONNX Runtime has no Where of bools.
    return w.node("Or", w.node("And", condition, x), otherwise)


@rule("floor_divide", "remainder")
def integer_division(w: Writer, op: Op) -> Name:
    x, y = operands(op)

    def divided(divisor: Name) -> Name:
        rest = w.node("Mod", x, divisor)
        return rest if op.type == "remainder" else w.node("Div", w.node("Sub", x, rest), divisor)

    if Op.of(y).type == "constant" and Op.of(y)["value"].all():
        return divided(w[y])
    zero = w.constant(0, x.dtype)  # That is what dividing by it gives, where a runtime might trap.
    by_zero = w.node("Equal", y, zero)
    return w.node("Where", by_zero, zero, divided(w.node("Add", y, w.cast(by_zero, x.dtype))))


@rule("shift_right_logical")
def shift(w: Writer, op: Op) -> Name:
    """In int64. After one place the sign is gone, and the rest is a division."""
    dtype = op.outputs[0].dtype
    x, places = (w.cast(each, "int64") for each in operands(op))
    limits = np.iinfo(dtype)
    half = w.node("Div", w.node("Sub", x, w.node("Mod", x, 2)), 2)
    half = w.node("Where", w.node("Less", x, 0), w.node("Sub", half, limits.min), half)
    index = w.node("Clip", w.node("Sub", places, 1), 0, limits.bits - 2)
    shifted = w.node("Div", half, w.node("Gather", 2 ** np.arange(limits.bits - 1), index))
    is_outside = w.node("Or", w.node("Less", places, 0), w.node("Greater", places, limits.bits - 1))
    shifted = w.node("Where", is_outside, 0, shifted)
    return w.cast(w.node("Where", w.node("Equal", places, 0), x, shifted), dtype)


@rule("cast")
def cast(w: Writer, op: Op) -> Name:
    return w.cast(operands(op)[0], op["dtype"])


@rule("leaky_relu")
def leaky_relu(w: Writer, op: Op) -> Name:
    return w.node("LeakyRelu", *op.inputs, alpha=op["negative_slope"])


@rule("elu")
def elu(w: Writer, op: Op) -> Name:
    return w.node("Elu", *op.inputs, alpha=op["alpha"])


@rule("gelu")
def gelu(w: Writer, op: Op) -> Name:
    return w.node("Gelu", *op.inputs, approximate=op["approximate"])


@rule("softplus", when=lambda op: op["beta"] == 1)
def softplus(w: Writer, op: Op) -> Name:
    return w.node("Softplus", *op.inputs)


def _may_be_masked(scores: ol.Value) -> bool:
    return Op.of(scores).type not in ("linear", "matmul")


@rule("softmax")
def softmax(w: Writer, op: Op) -> Name:
    """A row of -inf gives zeros, where ONNX's gives NaN."""
    (x,) = operands(op)
    y = w.node("Softmax", x, axis=op["axis"])
    if not _may_be_masked(x):
        return y
    is_empty = w.node("Equal", w.node("ReduceMax", x, [op["axis"]]), w.constant(-math.inf, x.dtype))
    return w.node("Where", is_empty, w.constant(0, x.dtype), y)


@rule("log_softmax", when=lambda op: not _may_be_masked(operands(op)[0]))
def log_softmax(w: Writer, op: Op) -> Name:
    return w.node("LogSoftmax", *op.inputs, axis=op["axis"])


_REDUCTIONS = {"max": "ReduceMax", "mean": "ReduceMean", "min": "ReduceMin", "sum": "ReduceSum"}


@rule(*_REDUCTIONS)
def reduce(w: Writer, op: Op) -> Name:
    (x,) = operands(op)
    if op["axis"] == [] or not x.ndim:
        return w[x]
    axes = None if op["axis"] is None else [axis % x.ndim for axis in op["axis"]]
    if x.dtype not in ("bool", "uint8"):
        return w.node(_REDUCTIONS[op.type], x, axes, keepdims=op["keepdims"])
    wide = w.cast(x, "int32")
    return w.cast(w.node(_REDUCTIONS[op.type], wide, axes, keepdims=op["keepdims"]), x.dtype)


@rule("sum_to")
def sum_to(w: Writer, op: Op) -> Name:
    """An open size that turns out to be 1 is summed over too, so the runtime finds the axes."""
    x, (y,), shape = operands(op)[0], op.outputs, w.setting(op, "shape")
    extra = x.ndim - y.ndim
    pairs = list(enumerate(zip(x.shape, [1] * extra + list(y.shape), strict=True)))
    if all(new in (1, old) for _, (old, new) in pairs):
        axes = w.constant([axis for axis, (_, new) in pairs if new == 1], "int64")
    else:
        is_single = w.node("Equal", w.node("Concat", [1] * extra, shape, axis=0), 1)
        axes = w.node("Reshape", w.node("NonZero", is_single), [-1])
    total = w.node("ReduceSum", x, axes, noop_with_empty_axes=1)
    return w.node("Reshape", total, shape, allowzero=1)


@rule("argmax", "argmin", when=lambda op: op["axis"] is not None)
def index_of_extreme(w: Writer, op: Op) -> Name:
    op_type = "ArgMax" if op.type == "argmax" else "ArgMin"
    return w.node(op_type, *op.inputs, axis=op["axis"], keepdims=op["keepdims"])


@rule("cumsum", when=lambda op: op["axis"] is not None)
def cumsum(w: Writer, op: Op) -> Name:
    return w.node("CumSum", *op.inputs, op["axis"], reverse=op["reverse"])
