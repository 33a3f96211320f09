"""From an ONNX file to a program and its weights."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import onnx

import oarlock as ol
from oarlock._arrays import Array
from oarlock._library import FilePath
from oarlock._value import listed
from oarlock.onnx.importers.model import import_model
from oarlock.onnx.importers.model_file import read_model, upgrade_opset

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def load(
    source: FilePath | onnx.ModelProto,
    *,
    inputs: Mapping[str, ol.Value | ArrayLike] | None = None,
    outputs: str | Sequence[str] | None = None,
    frozen: str | Sequence[str] = (),
) -> tuple[ol.Program, dict[str, Array]]:
    """Read an ONNX model as a program with the file's names, and its weights as `state`.

    Run it with `ol.Executor(program, state=state)`.

    Args:
        source: A file, with any external data beside it, or a model in memory.
        inputs: What stands in for some of the model's inputs or initializers. An array is a
            constant. With a value, the model is added to that value's program.
        outputs: The values to keep in place of the model's own outputs. The rest is left out.
        frozen: Shell patterns for the weights that are not to be trained.
    """
    place = "the ONNX model" if isinstance(source, onnx.ModelProto) else os.fsdecode(source)
    try:
        proto, files = (source, []) if isinstance(source, onnx.ModelProto) else read_model(place)
        program, state = import_model(upgrade_opset(proto), inputs or {}, outputs, listed(frozen))
    except ol.Error as error:
        error.args = (f"{place}: {error}",)
        raise
    for file in files:
        program._add_source(file)
    return program, state
