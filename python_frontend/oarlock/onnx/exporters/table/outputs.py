"""Adds the nodes that decode a model's output into predictions, as data/table does in C."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

import oarlock as ol
from oarlock._arrays import is_floating
from oarlock._walk import Op, operands
from oarlock.onnx._dtypes import ONNX_TYPES
from oarlock.onnx.exporters.table.inputs import Column, labels_of
from oarlock.onnx.exporters.writer import GraphWriter, Name, onnx_shape

# The JSON that oar_executor_describe_prediction() returns for one output.
PredictionDescription = Mapping[str, Any]


class TableOutputs:
    """The graph's outputs for one value: `predicted_TARGET` for each target, and `probabilities`.

    A dropped row gets NaN, an empty name or -1, according to the output's type.
    """

    def __init__(self, g: GraphWriter, value: ol.Value, description: PredictionDescription) -> None:
        self._g = g
        self._value = value
        self._meaning: str = description["meaning"]
        self._is_probability: bool = description["is_probability"]
        self._columns: list[Column] = description["columns"] or []
        self._is_dropped: Name | None = None
        self._outputs: list[onnx.ValueInfoProto] = []
        if self._meaning == "class":
            self._columns = self._columns[:1]
        targets = [column["name"] for column in self._columns] or [description["name"]]
        wanted = [f"predicted_{target}" for target in targets]
        if self._meaning in ("class", "flags"):
            wanted.append("probabilities")
        self._names = [g.reserve_unique(name) for name in wanted]

        self._shape = self._target_shape()
        self._dtype = "float64" if value.dtype == "float64" else "float32"

    def _target_shape(self) -> list[int | str | None]:
        """Return the shape of one target's predictions.

        With several targets, the elements of a sample cycle through them.
        """
        shape = onnx_shape(self._value)
        count = len(self._columns) or 1
        if len(shape) > 1 and (self._meaning == "class" or shape[-1] == count):
            return shape[:-1]
        if count == 1:
            return shape
        width = math.prod(size if isinstance(size, int) else 0 for size in shape[1:])
        return shape[:1] if width == count else [shape[0], None]

    def write(self, is_dropped: Name | None) -> list[onnx.ValueInfoProto]:
        """Add the decoding nodes and describe the outputs. The value must be written already.

        `is_dropped` marks the rows that a missing value drops, if any can be.
        """
        self._is_dropped = is_dropped
        match self._meaning:
            case "numbers":
                self._write_numbers()
            case "class":
                self._write_class()
            case "flags":
                self._write_flags()
            case "index":
                self._write_indices()
        return self._outputs

    def _write_numbers(self) -> None:
        """Decode a regression, undoing each target's standardization."""
        g, dtype = self._g, self._dtype
        is_integer = not is_floating(self._value.dtype)
        if is_integer:
            dtype = "int64"
        for column, y in self._by_target(g[self._value]):
            if "std" in column and not is_integer:
                mean, std = (g.constant(column[key], "float64") for key in ("mean", "std"))
                y = g.node("Add", g.node("Mul", g.cast(y, "float64"), std), mean)
            self._add_output(g.cast(y, dtype), ONNX_TYPES[dtype], self._shape)

    def _write_class(self) -> None:
        """Decode one score for each class into the best class and the probabilities."""
        g = self._g
        scores = g.cast(self._value, self._dtype)
        probabilities = scores if self._is_probability else g.node("Softmax", scores, axis=-1)
        axis = self._value.ndim - 1
        best = g.node("ArgMax", scores, axis=axis, keepdims=0)
        index = g.node("Where", g.has_nan(probabilities, [axis], keepdims=False), -1, best)
        self._add_class_output(
            index, self._columns[0] if self._columns else {}, self._value.shape[-1]
        )
        self._add_output(probabilities, ONNX_TYPES[self._dtype], onnx_shape(self._value))

    def _write_flags(self) -> None:
        """Decode each yes-or-no target's score into an answer and the probability of a yes."""
        g = self._g
        scores = g.cast(self._value, self._dtype)
        one = g.constant(1, self._dtype)
        threshold = g.constant(0.5 if self._is_probability else 0, self._dtype)
        for column, score in self._by_target(scores):
            is_yes = g.cast(g.node("Greater", score, threshold), "int64")
            self._add_class_output(
                g.node("Where", g.node("IsNaN", score), -1, is_yes), column, count=2
            )
        if not self._is_probability:  # Apply a sigmoid.
            scores = g.node("Div", one, g.node("Add", one, g.node("Exp", g.node("Neg", scores))))
        self._add_output(scores, ONNX_TYPES[self._dtype], onnx_shape(self._value))

    def _write_indices(self) -> None:
        """Decode the result of an `argmax`, which already holds the indices of classes."""
        argmax = Op.of(self._value)
        count = 0 if argmax["axis"] is None else operands(argmax)[0].shape[argmax["axis"]]
        for column, index in self._by_target(self._g[self._value]):
            self._add_class_output(index, column, count)

    def _by_target(self, y: Name) -> list[tuple[Column, Name]]:
        """Split `y` into one tensor for each target column."""
        g, columns = self._g, self._columns or [{}]
        if len(columns) == 1 and len(self._shape) == self._value.ndim:
            return [(columns[0], y)]
        if self._value.shape[-1] != len(columns):
            y = g.node("Reshape", y, [0, *[-1] * (len(self._shape) - 1), len(columns)])
        return [(column, g.node("Gather", y, i, axis=-1)) for i, column in enumerate(columns)]

    def _add_class_output(self, index: Name, column: Column, count: int | ol.Size) -> None:
        """Add an output of class names, or of indices if the column has no names.

        `index` is below `count`, or is -1 for no class. A class beyond the named ones is written as
        its number.
        """
        g, labels = self._g, labels_of(column)
        if labels is None:
            self._add_output(index, TensorProto.INT64, self._shape)
        else:
            nameless = range(len(labels), count if isinstance(count, int) else 0)
            names = g.strings([*labels, *map(str, nameless), ""])
            self._add_output(g.node("Gather", names, index), TensorProto.STRING, self._shape)

    def _add_output(self, y: Name, code: int, shape: list[int | str | None]) -> None:
        """Make `y`, of ONNX element type `code`, the next output, and blank its dropped rows."""
        g, name = self._g, self._names[len(self._outputs)]
        if self._is_dropped:
            rows = g.node("Reshape", self._is_dropped, [-1] + [1] * (len(shape) - 1))
            y = g.node("Where", rows, self._blank(code), y)
        g.nodes.append(helper.make_node("Identity", [y], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, code, shape))

    def _blank(self, code: int) -> Name:
        """Return the placeholder for a dropped row in an output of ONNX element type `code`."""
        if code == TensorProto.STRING:
            return self._g.strings("")
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code)).name
        return self._g.constant(math.nan if is_floating(dtype) else -1, dtype)
