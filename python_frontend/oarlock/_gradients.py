"""Reverse-mode differentiation: these functions append the backward pass to a program."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from oarlock import _build
from oarlock._errors import ArgumentError
from oarlock._library import array_of, lib
from oarlock._program import Program
from oarlock._value import Value, listed

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Values = Value | str | Iterable[Value | str]


def _program_of(y: Value) -> Program:
    if not isinstance(y, Value):
        raise ArgumentError(f"expected a value to differentiate, not {type(y).__name__}")
    return y.program


def _own(program: Program, values: Values) -> list[Value]:
    return [program._own(item) for item in listed(values)]


def _handles(values: list[Value]) -> Any:
    return array_of(ctypes.c_void_p, [value._handle for value in values])


def _differentiate(
    y: Value, y_gradient: Value | None, xs: list[Value], stops: list[Value]
) -> list[Value | None]:
    """Return each x's gradient, or None if y does not depend on it. `stops` are constants."""
    seed = None if y_gradient is None else y.program._own(y_gradient)._handle
    found = (ctypes.c_void_p * len(xs))()
    with y.program._building() as builder:
        lib.oar_gradients(
            builder, y._handle, seed, _handles(xs), len(xs), _handles(stops), len(stops), found
        )
    return [y.program._value(handle) if handle else None for handle in found]


def gradients(y: Value, xs: Values, y_gradient: Value | ArrayLike | None = None) -> list[Value]:
    """Build the gradient of `y` with respect to each of `xs`, as `torch.autograd.grad` computes it.

    Args:
        y: The value to differentiate.
        xs: Values or their names.
        y_gradient: The cotangent, which is ones by default. The results are the gradients of
            `sum(y * y_gradient)`.

    Returns:
        A value for each of `xs`, which can be differentiated again. It is zeros if `y` does not
        depend on that `x`.
    """
    values = _own(_program_of(y), xs)
    if y_gradient is not None and not isinstance(y_gradient, Value):
        y_gradient = _build.constant(y.program, y_gradient, y.dtype, "y_gradient")

    def zeros_like(x: Value) -> Value:
        return _build.op("broadcast_to", _build.constant(x.program, 0, x.dtype, "zero"), x.shape)

    found = _differentiate(y, y_gradient, values, [])
    return [zeros_like(x) if g is None else g for x, g in zip(values, found, strict=True)]


def append_backward(loss: Value, no_grad: Values = ()) -> list[tuple[Value, Value]]:
    """Build the gradient of `loss` for each trainable parameter that it depends on.

    Args:
        loss: The value to differentiate.
        no_grad: Values to treat as constants. Parameters among them get no gradient.

    Returns:
        (parameter, gradient) pairs. The gradient of parameter NAME is named NAME@grad.
    """
    stops = _own(_program_of(loss), no_grad)
    stopped = set(stops)
    parameters = [p for p in loss.program.parameters() if p not in stopped]
    found = _differentiate(loss, None, parameters, stops)
    return [(p, g) for p, g in zip(parameters, found, strict=True) if g is not None]
