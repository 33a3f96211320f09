"""Optimizers, learning-rate schedules and parameter groups."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal

from oarlock import _structs
from oarlock._errors import ArgumentError
from oarlock._gradients import Values, _handles, _own, _program_of
from oarlock._library import array_of, encode, integer, lib, real
from oarlock._value import Update, Value, listed

_SCHEDULE_TYPES = {
    "constant": _structs.OAR_SCHEDULE_CONSTANT,
    "step": _structs.OAR_SCHEDULE_STEP,
    "linear": _structs.OAR_SCHEDULE_LINEAR,
    "cosine": _structs.OAR_SCHEDULE_COSINE,
}


@dataclass(frozen=True)
class Schedule:
    """A learning-rate schedule: a factor on the optimizer's rate that changes with the step.

    Attributes:
        type: What the factor does after the warm-up. "constant" stays at 1, "linear" and "cosine"
            fall to `final_factor`, and "step" falls by `gamma` at regular intervals.
        warmup_steps: The factor rises linearly to 1 over this many steps at the start.
        steps: The step at which "linear" and "cosine" reach `final_factor`.
        final_factor: The last factor of "linear" and "cosine".
        step_size: The number of steps between two reductions of "step".
        gamma: What "step" multiplies the factor by at each reduction.
    """

    type: Literal["constant", "step", "linear", "cosine"] = "constant"
    _: KW_ONLY
    warmup_steps: int = 0
    steps: int = 0
    final_factor: float = 0.0
    step_size: int = 0
    gamma: float = 0.1

    def _struct(self) -> _structs.oar_rate_schedule:
        if self.type not in _SCHEDULE_TYPES:
            raise ArgumentError(f"a schedule is one of {list(_SCHEDULE_TYPES)}, not {self.type!r}")
        counts = ("warmup_steps", "steps", "step_size")
        return _structs.oar_rate_schedule(
            type=_SCHEDULE_TYPES[self.type],
            final_factor=real(self.final_factor, "final_factor"),
            gamma=real(self.gamma, "gamma"),
            **{name: integer(getattr(self, name), name) for name in counts},
        )


@dataclass(frozen=True)
class ParameterGroup:
    """Optimizer settings for some of the parameters.

    If several groups match a parameter, each setting comes from the last one that gives it.

    Attributes:
        match: A shell pattern for the parameters' names, such as "*.bias".
        learning_rate_factor: Multiplies the optimizer's learning rate.
        weight_decay: Replaces the optimizer's weight decay.
        frozen: If True, the optimizer does not train these parameters.
    """

    match: str
    _: KW_ONLY
    learning_rate_factor: float | None = None
    weight_decay: float | None = None
    frozen: bool | None = None

    def _struct(self) -> _structs.oar_parameter_group:
        def setting(name: str) -> float:
            given = getattr(self, name)
            if given is None:
                return _structs.OAR_INHERIT
            number = real(given, name)
            if number < 0:
                raise ArgumentError(f"a group's {name} cannot be negative")
            return number

        frozen = _structs.OAR_INHERIT if self.frozen is None else bool(self.frozen)
        return _structs.oar_parameter_group(
            match=encode(self.match),
            learning_rate_factor=setting("learning_rate_factor"),
            weight_decay=setting("weight_decay"),
            frozen=frozen,
        )


def _struct_of(given: object, kind: type[Schedule | ParameterGroup]) -> Any:
    if not isinstance(given, kind):
        raise ArgumentError(f"expected a {kind.__name__}, not {given!r}")
    return given._struct()


@dataclass(frozen=True)
class Optimizer:
    """The base class of the optimizers. Their formulas and defaults are those of PyTorch.

    An optimizer only holds settings. `minimize` adds it to a program, and the executor holds its
    state.

    Attributes:
        learning_rate: The initial rate. Assign to `executor.state["optimizer.learning_rate"]` to
            change it during training.
        schedule: A factor on the learning rate that changes with the step.
        clip_norm: If positive, the gradients are scaled down so that their global L2 norm is at
            most this.
        groups: Different settings for some of the parameters.
    """

    _TYPE: ClassVar[int]

    learning_rate: float = 1e-3
    _: KW_ONLY
    schedule: Schedule | None = None
    clip_norm: float = 0.0
    groups: Sequence[ParameterGroup] = ()

    def _struct(self) -> _structs.oar_optimizer:
        settings = _structs.oar_optimizer(type=self._TYPE)
        for name, given in vars(self).items():
            if name == "schedule":
                settings.schedule = _struct_of(given or Schedule(), Schedule)
            elif name == "groups":
                groups = [_struct_of(group, ParameterGroup) for group in listed(given)]
                settings.groups = array_of(_structs.oar_parameter_group, groups)
                settings.group_count = len(groups)
            elif name == "nesterov":
                settings.nesterov = bool(given)
            elif name == "betas":
                betas = listed(given)
                if len(betas) != len(settings.betas):
                    raise ArgumentError(f"betas must be two numbers, not {given!r}")
                settings.betas[:] = [real(beta, "each of betas") for beta in betas]
            else:
                setattr(settings, name, real(given, name))
        return settings

    def minimize(
        self, loss: Value, parameters: Values | None = None, name: str = "optimizer"
    ) -> Update:
        """Add this optimizer to the program of `loss`, so that each training step applies it.

        Args:
            loss: The scalar to minimize.
            parameters: The parameters to train. The default is every trainable one declared so far.
            name: The prefix of the optimizer's state: its moments, NAME.step and
                NAME.learning_rate. Each optimizer of a program needs its own name.

        Returns:
            An `Update`, by which `Executor.step(updates=...)` can select this optimizer.
        """
        program = _program_of(loss)
        settings = self._struct()
        settings.name = encode(name)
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
    nesterov: bool = False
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
    """Adam with decoupled weight decay: `weight_decay` shrinks the weights directly."""

    _TYPE = _structs.OAR_ADAMW

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.01


@dataclass(frozen=True, kw_only=True)
class RMSprop(Optimizer):
    """RMSprop. `weight_decay` is added to the gradient."""

    _TYPE = _structs.OAR_RMSPROP

    learning_rate: float = field(default=1e-2, kw_only=False)
    alpha: float = 0.99
    eps: float = 1e-8
    momentum: float = 0.0
    weight_decay: float = 0.0
