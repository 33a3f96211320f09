"""Nodes that put a model's output in its target's terms, as data/table/decoder.c does."""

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
from oarlock.onnx._dtypes import CODES
from oarlock.onnx.exporters.table.inputs import Column, words_of
from oarlock.onnx.exporters.writer import Name, Writer, shape_of

Description = Mapping[str, Any]  # As oar_executor_describe_prediction() gives it.


class Prediction:
    """The graph's outputs for a value: `predicted_TARGET` for each target, and `probabilities`.

    A row that is dropped has NaN, an empty name, or -1.
    """

    def __init__(self, w: Writer, value: ol.Value, description: Description) -> None:
        self._w, self._value = w, value
        self._meaning: str = description["meaning"]
        self._is_probability: bool = description["is_probability"]
        self._columns: list[Column] = description["columns"] or []
        self._is_dropped: Name | None = None
        self._outputs: list[onnx.ValueInfoProto] = []
        if self._meaning == "class":
            self._columns = self._columns[:1]
        targets = [column["name"] for column in self._columns] or [description["name"]]
        wanted = [f"predicted_{target}" for target in targets]
        wanted += ["probabilities"] * (self._meaning in ("class", "flags"))
        self._names = [w.claim(name) for name in wanted]

        self._shape = self._shape_of_each()
        self._dtype = "float64" if value.dtype == "float64" else "float32"

    def _shape_of_each(self) -> list[int | str | None]:
        """Of one target's predictions. A sample's elements go through the targets in turn."""
        shape, count = shape_of(self._value), len(self._columns) or 1
        if len(shape) > 1 and (self._meaning == "class" or shape[-1] == count):
            return shape[:-1]
        if count == 1:
            return shape
        width = math.prod(size if isinstance(size, int) else 0 for size in shape[1:])
        return shape[:1] if width == count else [shape[0], None]

    def write(self, is_dropped: Name | None) -> list[onnx.ValueInfoProto]:
        """The value must have been written."""
        self._is_dropped = is_dropped
        match self._meaning:
            case "numbers":
                self._numbers()
            case "class":
                self._class()
            case "flags":
                self._flags()
            case "index":
                self._indices()
        return self._outputs

    def _numbers(self) -> None:
        w, dtype = self._w, self._dtype
        is_whole = not is_floating(self._value.dtype)
        if is_whole:
            dtype = "int64"
        for column, y in self._by_target(w[self._value]):
            if "std" in column and not is_whole:
                mean, std = (w.constant(column[key], "float64") for key in ("mean", "std"))
                y = w.node("Add", w.node("Mul", w.cast(y, "float64"), std), mean)
            self._add(w.cast(y, dtype), CODES[dtype], self._shape)

    def _class(self) -> None:
        w = self._w
        scores = w.cast(self._value, self._dtype)
        chances = scores if self._is_probability else w.node("Softmax", scores, axis=-1)
        axis = self._value.ndim - 1
        best = w.node("ArgMax", scores, axis=axis, keepdims=0)
        index = w.node("Where", w.has_nan(chances, [axis], keepdims=False), -1, best)
        self._add_class(index, self._columns[0] if self._columns else {}, self._value.shape[-1])
        self._add(chances, CODES[self._dtype], shape_of(self._value))

    def _flags(self) -> None:
        w = self._w
        scores, one = w.cast(self._value, self._dtype), w.constant(1, self._dtype)
        threshold = w.constant(0.5 if self._is_probability else 0, self._dtype)
        for column, score in self._by_target(scores):
            is_yes = w.cast(w.node("Greater", score, threshold), "int64")
            self._add_class(w.node("Where", w.node("IsNaN", score), -1, is_yes), column, count=2)
        if not self._is_probability:
            scores = w.node("Div", one, w.node("Add", one, w.node("Exp", w.node("Neg", scores))))
        self._add(scores, CODES[self._dtype], shape_of(self._value))

    def _indices(self) -> None:
        argmax = Op.of(self._value)
        count = 0 if argmax["axis"] is None else operands(argmax)[0].shape[argmax["axis"]]
        for column, index in self._by_target(self._w[self._value]):
            self._add_class(index, column, count)

    def _by_target(self, y: Name) -> list[tuple[Column, Name]]:
        w, columns = self._w, self._columns or [{}]
        if len(columns) == 1 and len(self._shape) == self._value.ndim:
            return [(columns[0], y)]
        if self._value.shape[-1] != len(columns):
            y = w.node("Reshape", y, [0, *[-1] * (len(self._shape) - 1), len(columns)])
        return [(column, w.node("Gather", y, i, axis=-1)) for i, column in enumerate(columns)]

    def _add_class(self, index: Name, column: Column, count: int | ol.Size) -> None:
        """`index` is one of `count`, or -1 for none. Those that have no name go by their number."""
        w, words = self._w, words_of(column)
        if words is None:
            self._add(index, TensorProto.INT64, self._shape)
        else:
            nameless = range(len(words), count if isinstance(count, int) else 0)
            names = w.strings([*words, *map(str, nameless), ""])
            self._add(w.node("Gather", names, index), TensorProto.STRING, self._shape)

    def _add(self, y: Name, code: int, shape: list[int | str | None]) -> None:
        w, name = self._w, self._names[len(self._outputs)]
        if self._is_dropped:
            rows = w.node("Reshape", self._is_dropped, [-1] + [1] * (len(shape) - 1))
            y = w.node("Where", rows, self._blank(code), y)
        w.nodes.append(helper.make_node("Identity", [y], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, code, shape))

    def _blank(self, code: int) -> Name:
        if code == TensorProto.STRING:
            return self._w.strings("")
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code)).name
        return self._w.constant(math.nan if is_floating(dtype) else -1, dtype)
