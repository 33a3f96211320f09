"""Elementwise arithmetic, comparisons and casts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import oarlock as ol
from oarlock._arrays import is_floating
from oarlock.onnx._dtypes import ONNX_TYPES, from_onnx_type
from oarlock.onnx.importers import pytorch_metadata
from oarlock.onnx.importers.graph import apply_operator
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.registry import importer
from oarlock.onnx.importers.tensors import Tensor, cast, dtype_of

# The operators that are one op, with the same inputs and no attributes.
ONE_TO_ONE = {
    "Abs": "abs",
    "Add": "add",
    "And": "logical_and",
    "Ceil": "ceil",
    "Cos": "cos",
    "Equal": "equal",
    "Erf": "erf",
    "Exp": "exp",
    "Expm1": "expm1",
    "Floor": "floor",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Log": "log",
    "Log1p": "log1p",
    "Mul": "multiply",
    "Neg": "negative",
    "Not": "logical_not",
    "Or": "logical_or",
    "Reciprocal": "reciprocal",
    "Relu": "relu",
    "Round": "round",
    "Sigmoid": "sigmoid",
    "Sign": "sign",
    "Sin": "sin",
    "Softplus": "softplus",
    "Sqrt": "sqrt",
    "Sub": "subtract",
    "Tanh": "tanh",
    "Where": "where",
    "Xor": "not_equal",
}


@importer(*ONE_TO_ONE)
def one_to_one(node: Node) -> ol.Value:
    result: ol.Value = getattr(ol, ONE_TO_ONE[node.op_type])(*node.values())
    return result


def register_unary(op_type: str, function: Callable[[Node, ol.Value], ol.Value]) -> None:
    """Define an operator of one input by several ops."""
    importer(op_type, upcasts=True)(lambda node: function(node, node.value(0)))


@importer("Sum", "Mean", upcasts=True)
def total(node: Node) -> ol.Value:
    result = functools.reduce(ol.add, node.values())
    return result if node.op_type == "Sum" else result / len(node.inputs)


@importer("Max", "Min")
def extremum(node: Node) -> ol.Value:
    if pytorch_metadata.clamps_to_number(node.proto):
        return _clipped(
            node.value(0), **{"low" if node.op_type == "Max" else "high": node.scalar_input(1)}
        )
    return functools.reduce(ol.maximum if node.op_type == "Max" else ol.minimum, node.values())


def _rounds_differently(x: ol.Value, y: ol.Value) -> ol.Value:
    """Whether the quotient of integers is another when rounded toward zero, rather than down."""
    return (x % y != 0) & ((x < 0) != (y < 0))


@importer("Div")
def divide(node: Node) -> ol.Value:
    x, y = node.values()
    if is_floating(x.dtype):
        return x / y
    return x // y + ol.cast(_rounds_differently(x, y), x.dtype)


@importer("Mod")
def modulo(node: Node) -> ol.Value:
    x, y = node.values()
    if not is_floating(x.dtype):
        return x % y - ol.where(_rounds_differently(x, y), y, 0) if node["fmod"] else x % y
    rest = ol.fmod(x, y)
    if node["fmod"]:
        return rest
    # The result has the sign of y, even if it is zero.
    signed_zero = ol.where(y < 0, -(0 - rest), rest + 0)
    return ol.where(rest == 0, signed_zero, ol.where((rest < 0) != (y < 0), rest + y, rest))


def _integer_power(node: Node, x: ol.Value, exponent: ol.Value) -> ol.Value:
    """Exponentiation by squaring, with a turn for each bit of an int64 exponent."""

    def iteration(carry: list[ol.Value], bit: ol.Value) -> tuple[list[ol.Value], None]:
        result, square = carry
        is_set = ol.shift_right_logical(exponent, bit) % 2 == 1
        return [ol.where(is_set, result * square, result), square * square], None

    ones = ol.full_like(x + cast(exponent, x.dtype), 1)
    (result, _), _ = ol.scan(iteration, [ones, x], node.iota(63))
    # A negative power is a fraction, which is rounded toward zero, unless it is of 1 or -1.
    return ol.where((exponent < 0) & (abs(x) != 1), 0, result)


@importer("Pow", upcasts=True)
def power(node: Node) -> ol.Value:
    x, exponent = node.value(0), node.scalar_input(1)
    if isinstance(exponent, int | float) and len(node.static_input(1).shape) <= x.ndim:
        if exponent == 2:
            return ol.square(x)
        if is_floating(x.dtype):
            return x**exponent
    y = node.value(1) if is_floating(x.dtype) else node.non_trainable_value(1)
    if is_floating(x.dtype) and x.dtype == y.dtype:
        return x**y
    if not is_floating(x.dtype) and not is_floating(y.dtype):
        return _integer_power(node, x, cast(y, "int64"))
    rounded = cast(cast(x, "float64") ** cast(y, "float64"), x.dtype)
    if is_floating(x.dtype):
        return rounded
    whole = cast(y, "int64")
    return ol.where(cast(whole, y.dtype) == y, _integer_power(node, x, whole), rounded)


def _clipped(x: ol.Value, low: Any = None, high: Any = None) -> ol.Value:
    """An element on a bound or beyond it gives its gradient to the bound, if that is computed."""
    if not isinstance(low, ol.Value) and not isinstance(high, ol.Value):
        return x if low is None and high is None else ol.clip(x, low, high)
    x = x if low is None else ol.where(x <= low, low, x)
    return x if high is None else ol.where(x >= high, high, x)


@importer("Clip")
def clip(node: Node) -> ol.Value:
    return _clipped(node.value(0), node.scalar_input(1), node.scalar_input(2))


@importer("IsNaN")
def is_nan(node: Node) -> ol.Value:
    x = node.value(0)
    return x != x


@importer("IsInf")
def is_infinite(node: Node) -> ol.Value:
    x = node.value(0)
    # NaN equals nothing.
    high = math.inf if node["detect_positive"] else math.nan
    low = -math.inf if node["detect_negative"] else math.nan
    return (x == high) | (x == low)


@importer("Cast")
def cast_to(node: Node) -> Tensor:
    dtype = from_onnx_type(node["to"])
    return node.tensor(0) if dtype_of(node.tensor(0)) == dtype else ol.cast(node.value(0), dtype)


@importer("CastLike", foldable=False)
def cast_like(node: Node) -> Tensor:
    """Only the type of the second input counts, so that a known first one stays known."""
    return apply_operator(
        node.context, "Cast", node.tensor(0), to=ONNX_TYPES[dtype_of(node.tensor(1))]
    )
