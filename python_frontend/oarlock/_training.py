"""`Training`: the settings in a model file's `training` section, except its optimizers."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from oarlock import _arrays, _data, _value
from oarlock._library import UINT64, array_of, encode, integer, real
from oarlock._structs import oar_training

if TYPE_CHECKING:
    from oarlock._value import Value

_COUNTS = "batch_size", "epochs", "steps", "eval_every", "checkpoint_every", "patience"


@dataclass(frozen=True, kw_only=True)
class Training:
    """Training settings that are saved with a program, as `program.training`.

    `oarlock train` follows them, and `Executor.fit` uses them as its defaults.

    Attributes:
        loss: The scalar to report as the loss. By default it is the first optimizer's loss.
        metrics: Further scalars to report. Each is computed over all the samples of a report, as if
            they were one batch.
        batch_size: The number of samples in each step, by default 32.
        epochs: The number of passes over the data. It is 1 if `steps` is not set either.
        steps: The number of steps. With `epochs` too, training ends at whichever comes first.
        eval_every: Report and evaluate every so many steps, instead of after each epoch.
        checkpoint_every: Save every so many steps, instead of about every ten seconds.
        best_by: How to choose the best evaluation: "loss", "min:METRIC" or "max:METRIC".
        patience: Stop after this many evaluations in a row that are no better than the best.
        seed: Decides all randomness, unless an `Executor` or a command is given another seed.
        train_data: The training file for each input, as a path or a `Data`.
        eval_data: The evaluation file for each input, as a path or a `Data`.
        eval_fraction: The fraction of the training data to hold out for evaluation, if there is no
            `eval_data`.
        precision: "bfloat16" or "float16" selects mixed precision, in which training steps round
            the operands of matmuls to that type. An `Executor` reads this when it is made.
    """

    loss: str | Value | None = None
    metrics: Sequence[str | Value] = ()
    batch_size: int | None = None
    epochs: int | None = None
    steps: int | None = None
    eval_every: int | None = None
    checkpoint_every: int | None = None
    best_by: str | None = None
    patience: int | None = None
    seed: int = 0
    train_data: _data.Files = field(default_factory=dict)
    eval_data: _data.Files = field(default_factory=dict)
    eval_fraction: float = 0
    precision: Literal["float32", "bfloat16", "float16"] = "float32"


def to_struct(training: Training) -> oar_training:
    metrics = [encode(_value.name_of(metric)) for metric in _value.listed(training.metrics)]
    # The library reads a count of 0 as "not set", so a 0 from the user must be refused here.
    counts = {
        name: integer(getattr(training, name), name, range(1, 2**63))
        for name in _COUNTS
        if getattr(training, name) is not None
    }
    return oar_training(
        loss=None if training.loss is None else encode(_value.name_of(training.loss)),
        metrics=array_of(ctypes.c_char_p, metrics),
        metric_count=len(metrics),
        best_by=None if training.best_by is None else encode(training.best_by, "best_by"),
        seed=integer(training.seed, "seed", UINT64),
        train_files=_data.to_structs(training.train_data),
        train_file_count=len(training.train_data),
        eval_files=_data.to_structs(training.eval_data),
        eval_file_count=len(training.eval_data),
        eval_fraction=real(training.eval_fraction, "eval_fraction"),
        precision=_arrays.CODES[_arrays.dtype_name(training.precision)],
        **counts,
    )


def from_struct(struct: oar_training) -> Training:
    counts: dict[str, Any] = {name: getattr(struct, name) or None for name in _COUNTS}
    precision: Any = {code: name for name, code in _arrays.CODES.items()}.get(struct.precision)
    return Training(
        loss=struct.loss and struct.loss.decode(),
        metrics=tuple(name.decode() for name in struct.metrics[: struct.metric_count]),
        best_by=struct.best_by and struct.best_by.decode(),
        seed=struct.seed,
        train_data=_data.from_structs(struct.train_files, struct.train_file_count),
        eval_data=_data.from_structs(struct.eval_files, struct.eval_file_count),
        eval_fraction=struct.eval_fraction,
        precision=precision or "float32",
        **counts,
    )
