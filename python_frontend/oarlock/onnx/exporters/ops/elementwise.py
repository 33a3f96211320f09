"""Exporters for elementwise arithmetic, comparisons and casts."""

from __future__ import annotations

import math

import numpy as np

from oarlock._arrays import is_floating
from oarlock._walk import Op, operands
from oarlock.onnx.exporters.inference_graph import inference_branch
from oarlock.onnx.exporters.writer import (
    UPCAST_HALVES,
    UPCAST_NARROW_TYPES,
    GraphWriter,
    Name,
    exporter,
)

_ARITHMETIC = {
    "abs": "Abs",
    "add": "Add",
    "ceil": "Ceil",
    "cos": "Cos",
    "divide": "Div",
    "erf": "Erf",
    "exp": "Exp",
    "floor": "Floor",
    "log": "Log",
    "matmul": "MatMul",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "negative": "Neg",
    "power": "Pow",
    "reciprocal": "Reciprocal",
    "round": "Round",
    "sign": "Sign",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "subtract": "Sub",
    "tanh": "Tanh",
}
_COMPARISONS = {
    "equal": "Equal",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "less": "Less",
    "less_equal": "LessOrEqual",
}
_LOGIC = {"logical_and": "And", "logical_not": "Not", "logical_or": "Or"}


@exporter(*_ARITHMETIC, upcasts=UPCAST_NARROW_TYPES)
def arithmetic(g: GraphWriter, op: Op) -> Name:
    return g.node(_ARITHMETIC[op.type], *op.inputs)


@exporter(*_COMPARISONS, upcasts=UPCAST_HALVES)
def comparison(g: GraphWriter, op: Op) -> Name:
    inputs = [g.cast(x, "int32") if x.dtype == "bool" else x for x in operands(op)]
    return g.node(_COMPARISONS[op.type], *inputs)


@exporter(*_LOGIC)
def logic(g: GraphWriter, op: Op) -> Name:
    return g.node(_LOGIC[op.type], *op.inputs)


@exporter("not_equal", upcasts=UPCAST_HALVES)
def not_equal(g: GraphWriter, op: Op) -> Name:
    return g.node("Not", g.node("Equal", *op.inputs))


@exporter("where", upcasts=UPCAST_HALVES)
def where(g: GraphWriter, op: Op) -> Name:
    branch = inference_branch(op)
    if branch is not None:
        return g[branch]
    condition, x, y = operands(op)
    if x.dtype != "bool":
        return g.node("Where", condition, x, y)
    otherwise = g.node("And", g.node("Not", condition), y)  # ONNX Runtime has no Where of bools.
    return g.node("Or", g.node("And", condition, x), otherwise)


@exporter("expm1", upcasts=UPCAST_HALVES)
def expm1(g: GraphWriter, op: Op) -> Name:
    """Compute exp(x) - 1 without cancellation, since this opset has no Expm1.

    For |x| < 1 that is tanh(x / 2) * (exp(x) + 1), and for a tiny x it is x itself.
    """
    (x,) = operands(op)
    one, magnitude = g.constant(1, x.dtype), g.node("Abs", x)
    is_small = g.node("Less", magnitude, one)
    is_not_tiny = g.node("Greater", magnitude, g.constant(1e-20, x.dtype))
    power = g.node("Exp", x)
    tanh = g.node("Tanh", g.node("Mul", x, g.constant(0.5, x.dtype)))
    near_zero = g.node("Mul", tanh, g.node("Add", power, one))
    y = g.node("Where", is_small, near_zero, g.node("Sub", power, one))
    return g.node("Where", is_not_tiny, y, x)


@exporter("log1p", upcasts=UPCAST_HALVES)
def log1p(g: GraphWriter, op: Op) -> Name:
    """Use Kahan's method: with u = 1 + x as rounded, log1p(x) = log(u) * x / (u - 1)."""
    (x,) = operands(op)
    one, infinity = g.constant(1, x.dtype), g.constant(math.inf, x.dtype)
    u = g.node("Add", x, one)
    increment = g.node("Sub", u, one)
    is_nonzero = g.node("Greater", g.node("Abs", increment), g.constant(0, x.dtype))
    is_regular = g.node("And", is_nonzero, g.node("Less", u, infinity))
    # Avoid dividing by 0, which would give a NaN gradient if the file were loaded and trained.
    correction = g.node("Div", x, g.node("Where", is_regular, increment, one))
    return g.node("Where", is_regular, g.node("Mul", g.node("Log", u), correction), x)


@exporter("fmod", upcasts=UPCAST_HALVES)
def fmod(g: GraphWriter, op: Op) -> Name:
    return g.node("Mod", *op.inputs, fmod=1)


@exporter("floor_divide", "remainder", upcasts=UPCAST_NARROW_TYPES)
def integer_division(g: GraphWriter, op: Op) -> Name:
    """Export floor division and its remainder, correcting for ONNX's Div, which truncates."""
    x, y = operands(op)
    zero, one = g.constant(0, x.dtype), g.constant(1, x.dtype)

    def divided(divisor: Name) -> Name:
        remainder = g.node("Mod", x, divisor)  # The remainder has the divisor's sign.
        if op.type == "remainder":
            return remainder
        truncated = g.node("Div", x, divisor)
        is_floor = g.node("Equal", g.node("Sub", x, g.node("Mul", truncated, divisor)), remainder)
        return g.node("Where", is_floor, truncated, g.node("Sub", truncated, one))

    if Op.of(y).type == "constant" and (Op.of(y)["value"] > 0).all():
        return divided(g[y])
    # A runtime may trap on a divisor of 0 or -1. For both, Oarlock gives x * y and no remainder.
    may_trap = g.node("Or", g.node("Equal", y, zero), g.node("Equal", y, g.constant(-1, x.dtype)))
    result = divided(g.node("Where", may_trap, one, y))
    if op.type == "remainder":
        return result
    return g.node("Where", may_trap, g.node("Mul", x, y), result)


@exporter("shift_right_logical")
def shift(g: GraphWriter, op: Op) -> Name:
    """Export a logical right shift as a division in int64, since BitShift lacks signed types.

    The first bit is shifted out separately. That clears the sign, so the rest is a plain division.
    """
    dtype = op.outputs[0].dtype
    x, places = (g.cast(each, "int64") for each in operands(op))
    limits = np.iinfo(dtype)
    half = g.node("Div", g.node("Sub", x, g.node("Mod", x, 2)), 2)
    half = g.node("Where", g.node("Less", x, 0), g.node("Sub", half, limits.min), half)
    index = g.node("Clip", g.node("Sub", places, 1), 0, limits.bits - 2)
    shifted = g.node("Div", half, g.node("Gather", 2 ** np.arange(limits.bits - 1), index))
    is_outside = g.node("Or", g.node("Less", places, 0), g.node("Greater", places, limits.bits - 1))
    shifted = g.node("Where", is_outside, 0, shifted)
    return g.cast(g.node("Where", g.node("Equal", places, 0), x, shifted), dtype)


@exporter("cast")
def cast(g: GraphWriter, op: Op) -> Name:
    """Saturate a cast from floating point to an integer, and map NaN to 0. ONNX defines neither."""
    (x,), dtype = operands(op), op["dtype"]
    if not is_floating(x.dtype) or is_floating(dtype) or dtype == "bool":
        return g.cast(x, dtype)
    wide, limits = UPCAST_HALVES.get(x.dtype, x.dtype), np.iinfo(dtype)
    number = g.cast(x, wide)
    # Compare with the power of two after the highest integer, which floating types hold exactly.
    is_high = g.node("GreaterOrEqual", number, g.constant(float(limits.max + 1), wide))
    floored = g.node("Max", number, g.constant(limits.min, wide))
    is_undefined = g.node("Or", is_high, g.node("IsNaN", number))
    integer = g.cast(g.node("Where", is_undefined, g.constant(0, wide), floored), dtype)
    return g.node("Where", is_high, g.constant(limits.max, dtype), integer)
