"""Gradients as values of the program, and the optimizers."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from oarlock import _build, _structs
from oarlock._errors import ArgumentError
from oarlock._library import array_of, encode, lib, real
from oarlock._program import Program
from oarlock._value import Update, Value, listed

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
    seed = None if y_gradient is None else y.program._own(y_gradient)._handle
    found = (ctypes.c_void_p * len(xs))()
    with y.program._building() as builder:
        lib.oar_gradients(
            builder, y._handle, seed, _handles(xs), len(xs), _handles(stops), len(stops), found
        )
    return [y.program._value(handle) if handle else None for handle in found]


def gradients(y: Value, xs: Values, y_gradient: Value | ArrayLike | None = None) -> list[Value]:
    """The gradient of `sum(y * y_gradient)` for each of `xs`, which can be differentiated again.

    `y_gradient` is by default ones. The gradient of an `x` that `y` does not depend on is zeros.
    """
    values = _own(_program_of(y), xs)
    if y_gradient is not None and not isinstance(y_gradient, Value):
        y_gradient = _build.constant(y.program, y_gradient, y.dtype, "y_gradient")

    def zeros_like(x: Value) -> Value:
        return _build.op("broadcast_to", _build.constant(x.program, 0, x.dtype, "zero"), x.shape)

    found = _differentiate(y, y_gradient, values, [])
    return [zeros_like(x) if g is None else g for x, g in zip(values, found, strict=True)]


def append_backward(loss: Value, no_grad: Values = ()) -> list[tuple[Value, Value]]:
    """Each trainable parameter that `loss` depends on, with its gradient, named NAME@grad.

    Nothing flows through the values in `no_grad`, and parameters among them are left out.
    """
    stops = _own(_program_of(loss), no_grad)
    stopped = set(stops)
    parameters = [p for p in loss.program.parameters() if p not in stopped]
    found = _differentiate(loss, None, parameters, stops)
    return [(p, g) for p, g in zip(parameters, found, strict=True) if g is not None]


@dataclass(frozen=True)
class Optimizer:
    """What `SGD`, `Adam` and `AdamW` share. Their formulas and defaults are PyTorch's."""

    _TYPE: ClassVar[int]

    learning_rate: float = 1e-3

    def minimize(
        self, loss: Value, parameters: Values | None = None, name: str = "optimizer"
    ) -> Update:
        """Make each training step reduce `loss`, a scalar.

        `parameters` is by default every trainable one so far. The optimizer has its own moments and
        count, in state whose names begin with `name`, as NAME.learning_rate does.
        """
        program = _program_of(loss)
        settings = _structs.oar_optimizer(type=self._TYPE, name=encode(name))
        for setting, number in vars(self).items():
            if setting != "betas":
                setattr(settings, setting, real(number, setting))
            elif len(betas := listed(number)) == len(settings.betas):
                settings.betas[:] = [real(beta, "each of betas") for beta in betas]
            else:
                raise ArgumentError(f"betas must be two numbers, not {number!r}")
        if parameters is not None:
            chosen = _own(program, parameters)
            settings.parameters, settings.parameter_count = _handles(chosen), len(chosen)
        with program._building() as builder:
            lib.oar_minimize(builder, loss._handle, ctypes.byref(settings))
        program._warn()
        return Update(name)


@dataclass(frozen=True, kw_only=True)
class SGD(Optimizer):
    """Stochastic gradient descent. `weight_decay` is added to the gradient."""

    _TYPE = _structs.OAR_SGD

    momentum: float = 0.0
    weight_decay: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    """Adam. `weight_decay` is added to the gradient."""

    _TYPE = _structs.OAR_ADAM

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0


@dataclass(frozen=True, kw_only=True)
class AdamW(Optimizer):
    """Adam, with `weight_decay` applied to the weights themselves."""

    _TYPE = _structs.OAR_ADAMW

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.01
