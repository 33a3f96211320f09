"""Importers for the trigonometric and hyperbolic functions that Oarlock has no op for.

Autodiff goes through these formulas, so each is arranged to avoid cancellation and overflow in its
derivative as well as in its value. Where `where` chooses between two formulas, the other one gets a
harmless argument. Its gradient is multiplied by 0, which would turn an infinity into NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import oarlock as ol
from oarlock.onnx.importers.operators.arithmetic import register_unary

Function = Callable[[ol.Value], ol.Value]

_EXPONENTIAL = 20  # Beyond this, e^-x is negligible beside e^x, even in float64.
_LINEAR = 1e9  # Beyond this, 1 is negligible beside x^2.


def _piecewise(x: ol.Value, limit: float, near: Function, far: Function, *, odd: bool) -> ol.Value:
    """Compute an odd or even function, by `near` where |x| <= limit and by `far` elsewhere."""
    is_negative = x < 0
    magnitude = ol.where(is_negative, -x, x)  # Unlike abs, this has a gradient of 1 at 0.
    is_far = magnitude > limit
    y = ol.where(
        is_far, far(ol.where(is_far, magnitude, limit)), near(ol.where(is_far, 0, magnitude))
    )
    return ol.where(is_negative, -y, y) if odd else y


# ---- Circular functions -------------------------------------------------------------------------


def _atan_ratio(x: ol.Value) -> ol.Value:
    """Compute atan(x) / x for |x| <= 1: halve the angle three times, then use a Taylor series."""
    ratio = 1 / (1 + ol.sqrt(1 + x * x))
    for _ in range(2):
        ratio = ratio / (1 + ol.sqrt(1 + ol.square(x * ratio)))
    square = ol.square(x * ratio)
    series = ol.full_like(x, 0)
    for power in range(17 if x.dtype == "float64" else 9, 0, -2):
        series = 1 / power - square * series
    return 8 * ratio * series


def _atan(x: ol.Value) -> ol.Value:
    def near(x: ol.Value) -> ol.Value:
        return x * _atan_ratio(x)

    return _piecewise(x, 1, near, lambda x: math.pi / 2 - near(1 / x), odd=True)


def _asin(x: ol.Value) -> ol.Value:
    """Use the half-angle formula, tan(a / 2) = sin(a) / (1 + cos(a))."""
    factor = 1 / (1 + ol.sqrt(1 - x) * ol.sqrt(1 + x))
    return x * (2 * factor * _atan_ratio(x * factor))


def _acos(x: ol.Value) -> ol.Value:
    is_obtuse = x < 0
    magnitude = ol.where(is_obtuse, -x, x)
    half_tangent = ol.sqrt(1 - magnitude) / ol.sqrt(1 + magnitude)
    acute = 2 * half_tangent * _atan_ratio(half_tangent)
    return ol.where(is_obtuse, math.pi - acute, acute)


register_unary("Tan", lambda node, x: ol.sin(x) / ol.cos(x))
register_unary("Asin", lambda node, x: _asin(x))
register_unary("Acos", lambda node, x: _acos(x))
register_unary("Atan", lambda node, x: _atan(x))


# ---- Hyperbolic functions -----------------------------------------------------------------------


def _half_exp(x: ol.Value) -> ol.Value:
    """Compute e^x / 2 such that it stays finite where e^x itself has just overflowed."""
    return ol.exp(x - 1) * (math.e / 2)


def _log_of_twice(x: ol.Value) -> ol.Value:
    return ol.log(x) + math.log(2)


def _sinh(x: ol.Value) -> ol.Value:
    def near(x: ol.Value) -> ol.Value:
        return (ol.expm1(x) - ol.expm1(-x)) / 2

    return _piecewise(x, _EXPONENTIAL, near, _half_exp, odd=True)


def _cosh(x: ol.Value) -> ol.Value:
    def near(x: ol.Value) -> ol.Value:
        return 1 - ol.expm1(x) * ol.expm1(-x) / 2

    return _piecewise(x, _EXPONENTIAL, near, _half_exp, odd=False)


def _asinh(x: ol.Value) -> ol.Value:
    def near(x: ol.Value) -> ol.Value:
        return ol.log1p(x * (1 + x / (1 + ol.sqrt(1 + x * x))))

    return _piecewise(x, _LINEAR, near, _log_of_twice, odd=True)


def _acosh(x: ol.Value) -> ol.Value:
    is_far = x > _LINEAR
    near = ol.where(is_far, 2, x)
    return ol.where(
        is_far,
        _log_of_twice(ol.where(is_far, x, 2)),
        ol.log1p(near - 1 + ol.sqrt(near - 1) * ol.sqrt(near + 1)),
    )


register_unary("Sinh", lambda node, x: _sinh(x))
register_unary("Cosh", lambda node, x: _cosh(x))
register_unary("Asinh", lambda node, x: _asinh(x))
register_unary("Acosh", lambda node, x: _acosh(x))
register_unary("Atanh", lambda node, x: (ol.log1p(x) - ol.log1p(-x)) / 2)
