"""Importers for elementwise arithmetic, comparisons and casts."""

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

_EXPONENT_BITS = 63  # The bits of an int64, without its sign.

# The operators that map to a single op with the same inputs and no attributes.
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
    """Register `function(node, x)` as the importer of an operator with one input.

    The function may use several ops. Half types are computed in float32, and rounded once.
    """
    importer(op_type, upcasts=True)(lambda node: function(node, node.value(0)))


@importer("Sum", "Mean", upcasts=True)
def sum_or_mean(node: Node) -> ol.Value:
    result = functools.reduce(ol.add, node.values())
    return result if node.op_type == "Sum" else result / len(node.inputs)


@importer("Max", "Min")
def extremum(node: Node) -> ol.Value:
    """A `clamp` with a number as its bound becomes `clip`, which has PyTorch's gradient there."""
    if pytorch_metadata.clamps_to_number(node.proto):
        x, bound = node.value(0), node.scalar_input(1)
        return _clip(x, low=bound) if node.op_type == "Max" else _clip(x, high=bound)
    return functools.reduce(ol.maximum if node.op_type == "Max" else ol.minimum, node.values())


def _truncation_differs(x: ol.Value, y: ol.Value) -> ol.Value:
    """Whether integer division gives different results when it truncates and when it floors."""
    return (x % y != 0) & ((x < 0) != (y < 0))


@importer("Div")
def divide(node: Node) -> ol.Value:
    """ONNX truncates the quotient of integers, whereas `//` floors it."""
    x, y = node.values()
    if is_floating(x.dtype):
        return x / y
    return x // y + ol.cast(_truncation_differs(x, y), x.dtype)


@importer("Mod")
def modulo(node: Node) -> ol.Value:
    """The result has the sign of `x` if `fmod` is set, as in C, and otherwise the sign of `y`."""
    x, y = node.values()
    if not is_floating(x.dtype):
        remainder = x % y
        if node["fmod"]:
            return remainder - ol.where(_truncation_differs(x, y), y, 0)
        return remainder
    remainder = ol.fmod(x, y)
    if node["fmod"]:
        return remainder
    # Even a zero takes the sign of y. Both `0 - zero` and `zero + 0` give +0.
    signed_zero = ol.where(y < 0, -(0 - remainder), remainder + 0)
    is_zero = remainder == 0
    signs_differ = (remainder < 0) != (y < 0)
    return ol.where(is_zero, signed_zero, ol.where(signs_differ, remainder + y, remainder))


def _integer_power(node: Node, x: ol.Value, exponent: ol.Value) -> ol.Value:
    """Raise integers to an int64 power by repeated squaring, one iteration for each bit."""

    def iteration(carry: list[ol.Value], bit: ol.Value) -> tuple[list[ol.Value], None]:
        result, square = carry
        is_set = ol.shift_right_logical(exponent, bit) % 2 == 1
        return [ol.where(is_set, result * square, result), square * square], None

    ones = ol.full_like(x + cast(exponent, x.dtype), 1)
    (result, _), _ = ol.scan(iteration, [ones, x], node.iota(_EXPONENT_BITS))
    # A negative power is a fraction that truncates to 0, unless the base is 1 or -1.
    return ol.where((exponent < 0) & (abs(x) != 1), 0, result)


@importer("Pow", upcasts=True)
def power(node: Node) -> ol.Value:
    """The result has the base's dtype, but the exponent may have any dtype."""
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
    # The types are mixed, so compute in float64.
    rounded = cast(cast(x, "float64") ** cast(y, "float64"), x.dtype)
    if is_floating(x.dtype):
        return rounded
    # An integer base stays exact wherever the exponent is a whole number.
    whole = cast(y, "int64")
    return ol.where(cast(whole, y.dtype) == y, _integer_power(node, x, whole), rounded)


def _clip(x: ol.Value, low: Any = None, high: Any = None) -> ol.Value:
    """Clip `x` to bounds that are numbers, values or None.

    If a bound is a value, it receives the gradient of the elements that are on it or beyond it.
    """
    if not isinstance(low, ol.Value) and not isinstance(high, ol.Value):
        return x if low is None and high is None else ol.clip(x, low, high)
    x = x if low is None else ol.where(x <= low, low, x)
    return x if high is None else ol.where(x >= high, high, x)


@importer("Clip")
def clip(node: Node) -> ol.Value:
    return _clip(node.value(0), node.scalar_input(1), node.scalar_input(2))


@importer("IsNaN")
def is_nan(node: Node) -> ol.Value:
    x = node.value(0)
    return x != x


@importer("IsInf")
def is_infinite(node: Node) -> ol.Value:
    x = node.value(0)
    # Comparing with NaN, which equals nothing, switches a side off.
    high = math.inf if node["detect_positive"] else math.nan
    low = -math.inf if node["detect_negative"] else math.nan
    return (x == high) | (x == low)


@importer("Cast")
def cast_to(node: Node) -> Tensor:
    dtype = from_onnx_type(node["to"])
    return node.tensor(0) if dtype_of(node.tensor(0)) == dtype else ol.cast(node.value(0), dtype)


@importer("CastLike", foldable=False)
def cast_like(node: Node) -> Tensor:
    """Read only the dtype of the second input, so that a static first input stays static."""
    return apply_operator(
        node.context, "Cast", node.tensor(0), to=ONNX_TYPES[dtype_of(node.tensor(1))]
    )
