"""Arithmetic, comparisons and casts."""

from __future__ import annotations

import math

import numpy as np

from oarlock._arrays import is_floating
from oarlock._walk import Op, operands
from oarlock.onnx.exporters.inference_graph import inference_branch
from oarlock.onnx.exporters.writer import HALVES, NARROW, Name, Writer, rule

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


@rule(*_ARITHMETIC, widens=NARROW)
def arithmetic(w: Writer, op: Op) -> Name:
    return w.node(_ARITHMETIC[op.type], *op.inputs)


@rule(*_COMPARISONS, widens=HALVES)
def comparison(w: Writer, op: Op) -> Name:
    inputs = [w.cast(x, "int32") if x.dtype == "bool" else x for x in operands(op)]
    return w.node(_COMPARISONS[op.type], *inputs)


@rule(*_LOGIC)
def logic(w: Writer, op: Op) -> Name:
    return w.node(_LOGIC[op.type], *op.inputs)


@rule("not_equal", widens=HALVES)
def not_equal(w: Writer, op: Op) -> Name:
    return w.node("Not", w.node("Equal", *op.inputs))


@rule("where", widens=HALVES)
def where(w: Writer, op: Op) -> Name:
    if (branch := inference_branch(op)) is not None:
        return w[branch]
    condition, x, y = operands(op)
    if x.dtype != "bool":
        return w.node("Where", condition, x, y)
    otherwise = w.node("And", w.node("Not", condition), y)  # ONNX Runtime has no Where of bools.
    return w.node("Or", w.node("And", condition, x), otherwise)


@rule("expm1", widens=HALVES)
def expm1(w: Writer, op: Op) -> Name:
    """Near 0 it is tanh(x / 2) (exp(x) + 1), in which nothing cancels, and nearer still it is x."""
    (x,) = operands(op)
    one, magnitude = w.constant(1, x.dtype), w.node("Abs", x)
    is_small = w.node("Less", magnitude, one)
    is_not_tiny = w.node("Greater", magnitude, w.constant(1e-20, x.dtype))
    power = w.node("Exp", x)
    tanh = w.node("Tanh", w.node("Mul", x, w.constant(0.5, x.dtype)))
    near_zero = w.node("Mul", tanh, w.node("Add", power, one))
    y = w.node("Where", is_small, near_zero, w.node("Sub", power, one))
    return w.node("Where", is_not_tiny, y, x)


@rule("log1p", widens=HALVES)
def log1p(w: Writer, op: Op) -> Name:
    """With u = 1 + x as rounded, log(u) x / (u - 1) makes up for the rounding (Kahan's method)."""
    (x,) = operands(op)
    one, infinity = w.constant(1, x.dtype), w.constant(math.inf, x.dtype)
    u = w.node("Add", x, one)
    step = w.node("Sub", u, one)
    has_moved = w.node("Greater", w.node("Abs", step), w.constant(0, x.dtype))
    is_regular = w.node("And", has_moved, w.node("Less", u, infinity))
    # Whoever loads the file to train it would get a gradient of NaN from a division by 0.
    correction = w.node("Div", x, w.node("Where", is_regular, step, one))
    return w.node("Where", is_regular, w.node("Mul", w.node("Log", u), correction), x)


@rule("fmod", widens=HALVES)
def fmod(w: Writer, op: Op) -> Name:
    return w.node("Mod", *op.inputs, fmod=1)


@rule("floor_divide", "remainder", widens=NARROW)
def integer_division(w: Writer, op: Op) -> Name:
    x, y = operands(op)
    zero, one = w.constant(0, x.dtype), w.constant(1, x.dtype)

    def divided(divisor: Name) -> Name:
        rest = w.node("Mod", x, divisor)  # It has the divisor's sign.
        if op.type == "remainder":
            return rest
        truncated = w.node("Div", x, divisor)
        is_floor = w.node("Equal", w.node("Sub", x, w.node("Mul", truncated, divisor)), rest)
        return w.node("Where", is_floor, truncated, w.node("Sub", truncated, one))

    if Op.of(y).type == "constant" and (Op.of(y)["value"] > 0).all():
        return divided(w[y])
    # A runtime may trap on a divisor of 0 or -1. For both, the quotient is x y, with no remainder.
    may_trap = w.node("Or", w.node("Equal", y, zero), w.node("Equal", y, w.constant(-1, x.dtype)))
    result = divided(w.node("Where", may_trap, one, y))
    if op.type == "remainder":
        return result
    return w.node("Where", may_trap, w.node("Mul", x, y), result)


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
    """ONNX leaves open what integer NaN becomes, or a number out of range."""
    (x,), dtype = operands(op), op["dtype"]
    if not is_floating(x.dtype) or is_floating(dtype) or dtype == "bool":
        return w.cast(x, dtype)
    wide, limits = HALVES.get(x.dtype, x.dtype), np.iinfo(dtype)
    number = w.cast(x, wide)
    # Unlike the highest integer, the power of two after it is exact in every floating type.
    is_high = w.node("GreaterOrEqual", number, w.constant(float(limits.max + 1), wide))
    floored = w.node("Max", number, w.constant(limits.min, wide))
    is_undefined = w.node("Or", is_high, w.node("IsNaN", number))
    integer = w.cast(w.node("Where", is_undefined, w.constant(0, wide), floored), dtype)
    return w.node("Where", is_high, w.constant(limits.max, dtype), integer)
