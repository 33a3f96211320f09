"""The optimizers, their schedules and their groups of parameters."""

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
    """A factor on the learning rate, which rises over `warmup_steps` at the start.

    "linear" and "cosine" then fall to `final_factor` at `steps`. "step" multiplies by `gamma` after
    every `step_size` steps.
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
    """Settings for the parameters whose names fit a shell pattern, such as "*.bias".

    For each parameter and setting, the last group that matches and gives it wins.
    """

    match: str
    _: KW_ONLY
    learning_rate_factor: float | None = None
    weight_decay: float | None = None
    frozen: bool | None = None

    def _struct(self) -> _structs.oar_parameter_group:
        def setting(name: str) -> float:
            if (given := getattr(self, name)) is None:
                return _structs.OAR_INHERIT
            if (number := real(given, name)) < 0:
                raise ArgumentError(f"a group's {name} cannot be negative")
            return number

        frozen = _structs.OAR_INHERIT if self.frozen is None else bool(self.frozen)
        return _structs.oar_parameter_group(
            encode(self.match), setting("learning_rate_factor"), setting("weight_decay"), frozen
        )


def _struct_of(given: object, kind: type[Schedule | ParameterGroup]) -> Any:
    if not isinstance(given, kind):
        raise ArgumentError(f"expected a {kind.__name__}, not {given!r}")
    return given._struct()


@dataclass(frozen=True)
class Optimizer:
    """What the optimizers share. Their formulas and defaults are PyTorch's.

    A `clip_norm` above 0 bounds the joint L2 norm of the gradients.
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
            elif name != "betas":
                setattr(settings, name, real(given, name))
            elif len(betas := listed(given)) == len(settings.betas):
                settings.betas[:] = [real(beta, "each of betas") for beta in betas]
            else:
                raise ArgumentError(f"betas must be two numbers, not {given!r}")
        return settings

    def minimize(
        self, loss: Value, parameters: Values | None = None, name: str = "optimizer"
    ) -> Update:
        """Make each training step reduce `loss`, a scalar.

        `parameters` is by default every trainable one so far. The optimizer has its own moments and
        count, in state whose names begin with `name`, as NAME.learning_rate does.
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
    """Adam, with `weight_decay` applied to the weights themselves."""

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
