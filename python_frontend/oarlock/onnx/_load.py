"""The public `load` function. The `importers` package does the work."""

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
    """Read an ONNX model, and return a program and its weights.

    The program's values have the file's names. Run it with `ol.Executor(program, state=state)`.

    Args:
        source: A file, with any external data beside it, or a model in memory.
        inputs: Replacements for some of the model's inputs or initializers, by name. An array
            becomes a constant. A value makes the model part of that value's program.
        outputs: The values to keep in place of the model's own outputs. Nodes that these values
            do not need are left out.
        frozen: Shell patterns for the weights that are not to be trained.
    """
    place = "the ONNX model" if isinstance(source, onnx.ModelProto) else os.fsdecode(source)
    files: list[str] = []
    try:
        if isinstance(source, onnx.ModelProto):
            proto = source
        else:
            proto, files = read_model(place)
        program, state = import_model(upgrade_opset(proto), inputs or {}, outputs, listed(frozen))
    except ol.Error as error:
        error.args = (f"{place}: {error}",)
        raise
    for file in files:  # The program then refuses to save anything over these files.
        program._add_source(file)
    return program, state
