"""Adds the nodes that encode a table's columns as a model's inputs, as data/table does in C.

A column of numbers is filled and standardized. In a column of strings, each cell is matched to a
label, and becomes a one-hot vector if the labels are categories, or an index if they are classes.
"""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import oarlock as ol
from oarlock._arrays import is_floating
from oarlock.onnx.exporters.table.category_patterns import (
    ANY_TEXT,
    PLAIN_NUMBER,
    exact_pattern,
    folded_pattern,
    is_number_key,
)
from oarlock.onnx.exporters.writer import ML_DOMAIN, GraphWriter, Name

# Parts of the JSON that oar_executor_describe_prediction() returns.
Column = Mapping[str, Any]
TableInput = Mapping[str, Any]  # The columns and the window that make one input of the program.

# Codes that take the place of a label's index.
_UNKNOWN = -1  # The cell matches no label.
_MISSING = -2  # The cell stands for a missing value.
_ABSENT = -3  # One LabelEncoder did not find the cell, so the next lookup decides.

# A float32 beyond this may be the rounded form of another integer.
_MAX_EXACT_INTEGER = 2**24 - 1
# Each class's pattern takes a node. With more classes than this, a new spelling fails the run.
_MAX_PATTERN_CLASSES = 2000


def labels_of(column: Column) -> list[str] | None:
    """Return a column's categories or classes, or None for a column of numbers."""
    labels: list[str] | None = column.get("classes", column.get("categories"))
    return labels


def _name_of(column: Column) -> Name:
    return column["name"] or "unnamed"


class TableInputs:
    """The graph's inputs for a table: one for each column that the program reads."""

    def __init__(self, g: GraphWriter, tables: Mapping[ol.Value, TableInput]) -> None:
        self._g = g
        self._tables = tables
        self._dropped: list[Name] = []  # For each DROP_ROW column, which of its cells are missing.
        self._shapes: dict[Name, list[int | str]] = {}  # The shape of each column's graph input.
        self._string_columns: dict[Name, Column] = {}
        for value, table in tables.items():
            rows = value.shape[0] if isinstance(value.shape[0], int) else "batch"
            shape = [rows, table["window"]] if table["window"] else [rows]
            for column in table["columns"]:
                name = _name_of(column)
                if self._shapes.setdefault(name, shape) != shape:
                    raise ol.ProgramError(f'inputs read column "{name}" in two different shapes')
                if labels_of(column) is not None:
                    self._string_columns[name] = column
        g.reserve(self._shapes)

    def inputs(self) -> list[onnx.ValueInfoProto]:
        """Describe the graph's inputs."""
        return [
            helper.make_tensor_value_info(
                name,
                TensorProto.STRING if name in self._string_columns else TensorProto.FLOAT,
                shape,
            )
            for name, shape in self._shapes.items()
        ]

    def write(self) -> Name | None:
        """Add the nodes that compute the program's inputs from the columns.

        Returns a bool tensor that marks the rows to drop, or None if no column drops rows.
        """
        g = self._g
        for value, table in self._tables.items():
            g.names[value] = self._input(value, table)
        if not self._dropped:
            return None
        flags = g.cast(g.node("Concat", *self._dropped, axis=1), "uint8")
        return g.cast(g.node("ReduceMax", flags, [1], keepdims=0), "bool")

    def _input(self, value: ol.Value, table: TableInput) -> Name:
        """Encode and concatenate the columns of one program input, and give them its shape."""
        g, columns = self._g, table["columns"]
        parts = [self._encoded(column, value) for column in columns]
        rows = g.node("Concat", *parts, axis=-1)
        width = sum(len(c["categories"]) if "categories" in c else 1 for c in columns)
        window = table["window"] or 1
        sizes = list(value.shape[1:])
        static_count = math.prod(size for size in sizes if isinstance(size, int))
        spare = static_count // window - width  # An input may have room for more categories.
        if spare > 0:
            spare_shape = g.node("Concat", g.node("Shape", rows, end=-1), [spare], axis=0)
            zeros = g.cast(g.node("ConstantOfShape", spare_shape), value.dtype)
            rows = g.node("Concat", rows, zeros, axis=-1)
            width += spare
        # Ignoring axes of size 1 on both sides, the input's axes match the window and the width in
        # order. That gives each dynamic size its number.
        unmatched = [size for size in (window, width) if size != 1]
        shape = [0]  # Reshape keeps the batch size.
        for size in sizes:
            matched = unmatched.pop(0) if size != 1 and unmatched else 1
            shape.append(size if isinstance(size, int) else matched)
        return g.node("Reshape", rows, shape)

    def _encoded(self, column: Column, value: ol.Value) -> Name:
        """Encode a column in the dtype of `value`, with a new last axis for its features."""
        g = self._g
        if labels_of(column) is None:
            return g.node("Unsqueeze", self._numbers(column, value.dtype), [-1])
        index = self._indices(column)
        is_missing = g.node("Equal", index, _MISSING)
        if "categories" in column:
            if not _is_filled(column):
                index = self._reject_missing(index, is_missing, column)
            indices = np.arange(len(column["categories"]))
            return g.cast(g.node("Equal", g.node("Unsqueeze", index, [-1]), indices), value.dtype)
        index = g.node("Where", is_missing, 0, self._reject_missing(index, is_missing, column))
        index = self._checked(index, g.node("GreaterOrEqual", index, 0), column, "an unknown class")
        return g.node("Unsqueeze", g.cast(index, value.dtype), [-1])

    def _reject_missing(self, cells: Name, is_missing: Name, column: Column) -> Name:
        """Handle missing values that are not filled in: they drop their row, or fail the run."""
        g = self._g
        if column.get("missing") != "DROP_ROW":
            return self._checked(cells, g.node("Not", is_missing), column, "a missing value")
        self._dropped.append(g.node("Flatten", is_missing))
        return cells

    def _checked(self, cells: Name, condition: Name, column: Column, problem: str) -> Name:
        """Return `cells`, but fail the run, naming the column, unless `condition` holds."""
        return self._g.with_assertion(
            cells, condition, f'column "{_name_of(column)}" has {problem}'
        )

    # ---- Numbers --------------------------------------------------------------------------------

    def _numbers(self, column: Column, dtype: str) -> Name:
        """Fill and standardize a column in float64, and check that the results fit `dtype`."""
        g, name = self._g, _name_of(column)
        if name in self._string_columns:
            x = self._strings_as_numbers(name)
        else:
            x = g.cast(name, "float64")
        is_missing = g.node("IsNaN", x)
        mean = g.constant(column.get("mean", 0), "float64")
        fill = mean if is_floating(dtype) else g.constant(0, "float64")
        x = g.node("Where", is_missing, fill, x)
        if not (_is_filled(column) and is_floating(dtype)):
            x = self._reject_missing(x, is_missing, column)
        if "std" in column:
            rounding_error = abs(column["mean"]) * 2**-24  # A typical cell's, in float32.
            if rounding_error > column["std"] / 1000:
                warnings.warn(
                    f'column "{name}" varies too little for the float32 that an ONNX model takes; '
                    "subtract a round number from it, and train again",
                    stacklevel=1,
                )
            x = g.node("Div", g.node("Sub", x, mean), g.constant(column["std"], "float64"))
        result = g.cast(x, dtype)
        if is_floating(dtype):
            fits = g.node("Not", g.node("IsInf", result))
        else:
            is_exact = g.node(
                "LessOrEqual", g.node("Abs", x), g.constant(_MAX_EXACT_INTEGER, "float64")
            )
            fits = g.node("And", is_exact, g.node("Equal", g.cast(result, "float64"), x))
        return self._checked(result, fits, column, f"a number that cannot be read as {dtype}")

    def _strings_as_numbers(self, cells: Name) -> Name:
        """Parse a column that has to be fed as strings, because another input reads its labels."""
        g, column = self._g, self._string_columns[cells]
        x = self._parsed(cells)
        is_missing = self._matches(cells, exact_pattern(column["missing_words"]))
        is_readable = g.node("Or", is_missing, g.node("Not", g.node("IsNaN", x)))
        return self._checked(x, is_readable, column, "a cell that is not a plain number")

    def _parsed(self, cells: Name) -> Name:
        """Parse strings as float64. One that Cast could not read gives NaN."""
        g = self._g
        is_number = self._matches(cells, PLAIN_NUMBER)
        return g.cast(g.node("Where", is_number, cells, g.strings("NaN")), "float64")

    # ---- Categories and classes -----------------------------------------------------------------

    def _matches(self, cells: Name, pattern: str) -> Name:
        return self._g.node("RegexFullMatch", cells, pattern=pattern)

    def _indices(self, column: Column) -> Name:
        """Return the index of each cell's label, or _UNKNOWN or _MISSING.

        An exact spelling takes precedence, then an equal number, and then the first regular
        expression that matches. The nodes are added in the opposite order, since each lookup
        overrides the one before.
        """
        g, cells = self._g, _name_of(column)
        known = _seen_spellings(column)
        patterns = _patterns(column, known)
        matches = [g.node("Unsqueeze", self._matches(cells, each), [-1]) for each in patterns]
        flags = g.cast(g.node("Concat", *matches, axis=-1), "uint8")
        first = g.node("ArgMax", flags, axis=-1, keepdims=0)
        index = g.node("Gather", list(patterns.values()), first)
        if values := _known_values(column):
            keys = numpy_helper.from_array(np.array(list(values)))
            index = self._looked_up(self._parsed(cells), values.values(), index, keys_tensor=keys)
        return self._looked_up(cells, known.values(), index, keys_strings=list(known))

    def _looked_up(self, x: Name, indices: Iterable[int], otherwise: Name, **keys: Any) -> Name:
        """Map `x` to `indices` with a LabelEncoder. Where it has no key, take `otherwise`."""
        g = self._g
        values = {"values_int64s": list(indices), "default_int64": _ABSENT}
        found = g.node("LabelEncoder", x, domain=ML_DOMAIN, **keys, **values)
        return g.node("Where", g.node("Equal", found, _ABSENT), otherwise, found)


def _is_filled(column: Column) -> bool:
    return column.get("missing") == "FILL_MEAN"


def _seen_spellings(column: Column) -> dict[str, int]:
    """Return the label's index for each spelling that training saw."""
    indices = {label: i for i, label in enumerate(labels_of(column) or [])}
    others = {seen: indices.get(label, _UNKNOWN) for seen, label in column["spellings"].items()}
    return others | indices | dict.fromkeys(column["missing_words"], _MISSING)


def _unique_keys(column: Column) -> dict[int, str]:
    """Return each label's folded key by the label's index, leaving out keys that labels share."""
    keys: list[str] = column["folded"]
    counts = Counter(keys)
    return {i: key for i, key in enumerate(keys) if counts[key] == 1}


def _known_values(column: Column) -> dict[float, int]:
    """Return the index of each numeric label that a float64 identifies on its own.

    That leaves out 0, which equals -0, and numbers from 2^53 on. A column that is marked "rounds"
    comes from an old run, which took long numbers for one category if they rounded to the same
    float64.
    """
    keys = _unique_keys(column).items()
    values = [(float(key), i) for i, key in keys if is_number_key(key)]
    counts = Counter(x for x, _ in values)
    bound = math.inf if column.get("rounds") else 2**53
    return {x: i for x, i in values if counts[x] == 1 and 0 < abs(x) < bound}


def _patterns(column: Column, known: Mapping[str, int]) -> dict[str, int]:
    """Return regular expressions, in order of precedence, with the index that each stands for."""
    labels = labels_of(column) or []
    has_patterns = "categories" in column or len(labels) <= _MAX_PATTERN_CLASSES
    # A label with a unique key matches all that folds to the key. Other spellings match exactly.
    keys_by_index = _unique_keys(column) if has_patterns else {}
    exact: dict[int, list[str]] = {}
    for label, i in known.items():
        is_covered_by_key = i in keys_by_index and label == labels[i]
        if i < 0 or (has_patterns and not is_covered_by_key):
            exact.setdefault(i, []).append(label)
    patterns = {exact_pattern(spellings): i for i, spellings in exact.items()}
    patterns |= {folded_pattern(key, labels[i]): i for i, key in keys_by_index.items()}
    return patterns | {ANY_TEXT: _UNKNOWN}
