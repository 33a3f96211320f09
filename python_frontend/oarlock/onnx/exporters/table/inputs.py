"""Nodes that turn a table's columns into a model's inputs, as data/table/encoder.c does."""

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

# These are as oar_executor_describe_prediction() gives them.
Column = Mapping[str, Any]
TableInput = Mapping[str, Any]

_UNKNOWN, _MISSING, _ABSENT = -1, -2, -3  # In place of a word's index.
_MAX_EXACT_INTEGER = 2**24 - 1  # Beyond it, a float32 may be another integer that was rounded.
_MAX_PATTERN_CLASSES = 2000  # Each takes a node. Beyond that, a new spelling fails the run.


def vocabulary_of(column: Column) -> list[str] | None:
    """Its categories or classes, or None for a column of numbers."""
    words: list[str] | None = column.get("classes", column.get("categories"))
    return words


def _name_of(column: Column) -> Name:
    return column["name"] or "unnamed"


class TableInputs:
    """The graph's inputs for the columns that some of a program's inputs are made from."""

    def __init__(self, g: GraphWriter, tables: Mapping[ol.Value, TableInput]) -> None:
        self._g, self._tables = g, tables
        self._dropped: list[Name] = []
        self._shapes: dict[Name, list[int | str]] = {}
        self._string_columns: dict[Name, Column] = {}
        for value, table in tables.items():
            rows = value.shape[0] if isinstance(value.shape[0], int) else "batch"
            shape = [rows, table["window"]] if table["window"] else [rows]
            for column in table["columns"]:
                name = _name_of(column)
                if self._shapes.setdefault(name, shape) != shape:
                    raise ol.ProgramError(f'inputs read column "{name}" in two different shapes')
                if vocabulary_of(column) is not None:
                    self._string_columns[name] = column
        g.reserve(self._shapes)

    def inputs(self) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(
                name,
                TensorProto.STRING if name in self._string_columns else TensorProto.FLOAT,
                shape,
            )
            for name, shape in self._shapes.items()
        ]

    def write(self) -> Name | None:
        """Give the program's inputs their values. Returns which rows are dropped, if any can be."""
        g = self._g
        for value, table in self._tables.items():
            g.names[value] = self._input(value, table)
        if not self._dropped:
            return None
        flags = g.cast(g.node("Concat", *self._dropped, axis=1), "uint8")
        return g.cast(g.node("ReduceMax", flags, [1], keepdims=0), "bool")

    def _input(self, value: ol.Value, table: TableInput) -> Name:
        g, columns = self._g, table["columns"]
        parts = [self._encoded(column, value) for column in columns]
        rows = g.node("Concat", *parts, axis=-1)
        width = sum(len(c["categories"]) if "categories" in c else 1 for c in columns)
        steps, sizes = table["window"] or 1, list(value.shape[1:])
        fixed = math.prod(size for size in sizes if isinstance(size, int))
        spare = fixed // steps - width  # One-hot columns may leave room for more categories.
        if spare > 0:
            room = g.node("Concat", g.node("Shape", rows, end=-1), [spare], axis=0)
            zeros = g.cast(g.node("ConstantOfShape", room), value.dtype)
            rows = g.node("Concat", rows, zeros, axis=-1)
        # Axes of size 1 may come and go, and open sizes take what is left in order.
        found = [size for size in (steps, width + max(spare, 0)) if size != 1]
        shape = [0]
        for size in sizes:
            taken = found.pop(0) if size != 1 and found else 1
            shape.append(size if isinstance(size, int) else taken)
        return g.node("Reshape", rows, shape)

    def _encoded(self, column: Column, value: ol.Value) -> Name:
        """With a new last axis, in the input's type."""
        g = self._g
        if vocabulary_of(column) is None:
            return g.node("Unsqueeze", self._numbers(column, value.dtype), [-1])
        index = self._indices(column)
        is_missing = g.node("Equal", index, _MISSING)
        if "categories" in column:
            index = index if _is_filled(column) else self._reject_missing(index, is_missing, column)
            places = np.arange(len(column["categories"]))
            return g.cast(g.node("Equal", g.node("Unsqueeze", index, [-1]), places), value.dtype)
        index = g.node("Where", is_missing, 0, self._reject_missing(index, is_missing, column))
        index = self._checked(index, g.node("GreaterOrEqual", index, 0), column, "an unknown class")
        return g.node("Unsqueeze", g.cast(index, value.dtype), [-1])

    def _reject_missing(self, cells: Name, is_missing: Name, column: Column) -> Name:
        """A missing value that is not filled in drops its row, or else fails the run."""
        g = self._g
        if column.get("missing") != "DROP_ROW":
            return self._checked(cells, g.node("Not", is_missing), column, "a missing value")
        self._dropped.append(g.node("Flatten", is_missing))
        return cells

    def _checked(self, cells: Name, condition: Name, column: Column, fault: str) -> Name:
        return self._g.with_assertion(cells, condition, f'column "{_name_of(column)}" has {fault}')

    # ---- Numbers --------------------------------------------------------------------------------

    def _numbers(self, column: Column, dtype: str) -> Name:
        g, name = self._g, _name_of(column)
        x = (
            self._strings_as_numbers(name)
            if name in self._string_columns
            else g.cast(name, "float64")
        )
        is_missing, mean = g.node("IsNaN", x), g.constant(column.get("mean", 0), "float64")
        x = g.node("Where", is_missing, mean if is_floating(dtype) else g.constant(0, "float64"), x)
        if not (_is_filled(column) and is_floating(dtype)):
            x = self._reject_missing(x, is_missing, column)
        if "std" in column:
            if abs(column["mean"]) * 2**-24 > column["std"] / 1000:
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
        """For a column of strings, which another input reads as categories."""
        g, column = self._g, self._string_columns[cells]
        x = self._parsed(cells)
        is_missing = self._matches(cells, exact_pattern(column["missing_words"]))
        is_readable = g.node("Or", is_missing, g.node("Not", g.node("IsNaN", x)))
        return self._checked(x, is_readable, column, "what is not a plain number")

    def _parsed(self, cells: Name) -> Name:
        """Strings as float64, or NaN where Cast could not read them."""
        g, is_number = self._g, self._matches(cells, PLAIN_NUMBER)
        return g.cast(g.node("Where", is_number, cells, g.strings("NaN")), "float64")

    # ---- Words ----------------------------------------------------------------------------------

    def _matches(self, cells: Name, pattern: str) -> Name:
        return self._g.node("RegexFullMatch", cells, pattern=pattern)

    def _indices(self, column: Column) -> Name:
        """A cell is looked up as it stands, then by its value, and then tried against patterns."""
        g, cells, known = self._g, _name_of(column), _seen_spellings(column)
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
        g, values = self._g, {"values_int64s": list(indices), "default_int64": _ABSENT}
        found = g.node("LabelEncoder", x, domain=ML_DOMAIN, **keys, **values)
        return g.node("Where", g.node("Equal", found, _ABSENT), otherwise, found)


def _is_filled(column: Column) -> bool:
    return column.get("missing") == "FILL_MEAN"


def _seen_spellings(column: Column) -> dict[str, int]:
    """The index for each spelling that training saw."""
    places = {word: i for i, word in enumerate(vocabulary_of(column) or [])}
    others = {seen: places.get(word, _UNKNOWN) for seen, word in column["spellings"].items()}
    return others | places | dict.fromkeys(column["missing_words"], _MISSING)


def _unique_keys(column: Column) -> dict[int, str]:
    """What each word folds to, by its index, if no other word folds to the same."""
    keys: list[str] = column["folded"]
    counts = Counter(keys)
    return {i: key for i, key in enumerate(keys) if counts[key] == 1}


def _known_values(column: Column) -> dict[float, int]:
    """The index for each number that a double tells from all others, so not 0 from -0.

    Old runs, marked by "rounds", took long numbers for one category if they round alike.
    """
    keys = _unique_keys(column).items()
    values = [(float(key), i) for i, key in keys if is_number_key(key)]
    counts = Counter(x for x, _ in values)
    bound = math.inf if column.get("rounds") else 2**53
    return {x: i for x, i in values if counts[x] == 1 and 0 < abs(x) < bound}


def _patterns(column: Column, known: Mapping[str, int]) -> dict[str, int]:
    """The index for each regular expression. The first that matches counts."""
    words = vocabulary_of(column) or []
    has_patterns = "categories" in column or len(words) <= _MAX_PATTERN_CLASSES
    loose = _unique_keys(column) if has_patterns else {}
    strict: dict[int, list[str]] = {}
    for word, i in known.items():
        if i < 0 or (has_patterns and not (i in loose and word == words[i])):
            strict.setdefault(i, []).append(word)
    patterns = {exact_pattern(spellings): i for i, spellings in strict.items()}
    patterns |= {folded_pattern(key, words[i]): i for i, key in loose.items()}
    return patterns | {ANY_TEXT: _UNKNOWN}
