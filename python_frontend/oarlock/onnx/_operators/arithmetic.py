"""Elementwise arithmetic, comparisons and casts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import oarlock as ol
from oarlock._arrays import is_floating
from oarlock.onnx._node import RULES, Node, rule
from oarlock.onnx._tensors import CODES, Tensor, cast, dtype_named_by, dtype_of, widened

# The operators that are one op, with the same inputs and no attributes. Export reads this too.
SAME = {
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


@rule(*SAME)
def same(node: Node) -> ol.Value:
    result: ol.Value = getattr(ol, SAME[node.type])(*node.values())
    return result


def formula(op_type: str, function: Callable[[Node, ol.Value], ol.Value]) -> None:
    """Define an operator of one input by several ops. A half type is rounded once, at the end."""

    def rounded_once(node: Node) -> ol.Value:
        x = node.value(0)
        return cast(function(node, widened(x)), x.dtype)

    RULES[op_type] = rounded_once


def _asinh(x: ol.Value) -> ol.Value:
    sign = ol.where(x < 0, ol.full_like(x, -1), 1)
    size = x * sign
    near = ol.minimum(size, 1e9)  # Its square must not overflow, and beyond this the ratio is 1.
    return sign * ol.log1p(size + size * (near / (1 + ol.sqrt(1 + near * near))))


def _atan(x: ol.Value) -> ol.Value:
    """Halve the angle three times, after which a short series has double precision."""
    x = ol.clip(x, -1e18, 1e18)
    for _ in range(3):
        x = x / (1 + ol.sqrt(1 + x * x))
    square, series = x * x, ol.full_like(x, 0)
    for power in range(23 if x.dtype == "float64" else 11, 0, -2):
        series = 1 / power - square * series
    return 8 * x * series


formula("Tan", lambda node, x: ol.sin(x) / ol.cos(x))
formula("Asin", lambda node, x: 2 * _atan(x / (1 + ol.sqrt((1 - x) * (1 + x)))))
formula("Acos", lambda node, x: 2 * _atan(ol.sqrt((1 - x) / (1 + x))))
formula("Atan", lambda node, x: _atan(x))
formula("Sinh", lambda node, x: (ol.expm1(x) - ol.expm1(-x)) / 2)
formula("Cosh", lambda node, x: (ol.exp(x) + ol.exp(-x)) / 2)
formula("Asinh", lambda node, x: _asinh(x))
formula("Acosh", lambda node, x: ol.log1p(x - 1 + ol.sqrt(x - 1) * ol.sqrt(x + 1)))
formula("Atanh", lambda node, x: (ol.log1p(x) - ol.log1p(-x)) / 2)


@rule("Sum", "Max", "Min")
def combination(node: Node) -> ol.Value:
    combine = {"Sum": ol.add, "Max": ol.maximum, "Min": ol.minimum}[node.type]
    return functools.reduce(combine, node.values())


@rule("Mean")
def mean(node: Node) -> ol.Value:
    return functools.reduce(ol.add, node.values()) / len(node.inputs)


def _rounds_differently(x: ol.Value, y: ol.Value) -> ol.Value:
    """Whether the quotient of integers is another when rounded toward zero, rather than down."""
    return (x % y != 0) & ((x < 0) != (y < 0))


@rule("Div")
def divide(node: Node) -> ol.Value:
    x, y = node.values()
    if is_floating(x.dtype):
        return x / y
    return x // y + ol.cast(_rounds_differently(x, y), x.dtype)


@rule("Mod")
def modulo(node: Node) -> ol.Value:
    x, y = node.values()
    if not is_floating(x.dtype):
        return x % y - ol.where(_rounds_differently(x, y), y, 0) if node["fmod"] else x % y
    dtype, x, y = x.dtype, cast(x, "float64"), cast(y, "float64")
    size = abs(x) - ol.floor(abs(x / y)) * abs(y)
    rest = ol.where(abs(x) < abs(y), x, size * ol.sign(x))
    if not node["fmod"]:
        rest = ol.where(rest == 0, 0 * ol.sign(y), ol.where((rest < 0) != (y < 0), rest + y, rest))
    return cast(rest, dtype)


@rule("Pow")
def power(node: Node) -> ol.Value:
    x, exponent = node.value(0), node.setting(1)
    if isinstance(exponent, int | float) and len(node.known(1).shape) <= x.ndim:
        if exponent == 2:
            return ol.square(x)
        if is_floating(x.dtype):
            return x**exponent
    y = node.value(1)
    if is_floating(x.dtype) and x.dtype == y.dtype:
        return x**y
    result = cast(x, "float64") ** cast(y, "float64")
    return cast(result, x.dtype)


@rule("Clip")
def clip(node: Node) -> ol.Value:
    x, low, high = node.value(0), node.setting(1), node.setting(2)
    if isinstance(low, float) and isinstance(high, float):
        return ol.clip(x, low, high)
    x = x if low is None else ol.maximum(x, low)
    return x if high is None else ol.minimum(x, high)


@rule("IsNaN")
def is_nan(node: Node) -> ol.Value:
    x = node.value(0)
    return x != x


@rule("IsInf")
def is_infinite(node: Node) -> ol.Value:
    x = node.value(0)
    # NaN equals nothing.
    high = math.inf if node["detect_positive"] else math.nan
    low = -math.inf if node["detect_negative"] else math.nan
    return (x == high) | (x == low)


@rule("Cast")
def cast_to(node: Node) -> Tensor:
    dtype = dtype_named_by(node["to"])
    return node.tensor(0) if dtype_of(node.tensor(0)) == dtype else ol.cast(node.value(0), dtype)


@rule("CastLike", folds=False)
def cast_like(node: Node) -> Tensor:
    """Only the type of the second input counts, so that a known first one stays known."""
    return node.scope.apply("Cast", node.tensor(0), to=CODES[dtype_of(node.tensor(1))])
