"""How an input is read from a file, and a first model for a table."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from oarlock import _library, _value
from oarlock._errors import ArgumentError
from oarlock._library import FilePath, array_of, encode, encode_path, integer, lib
from oarlock._structs import oar_data_file, oar_draft_options

_POLICIES: tuple[Any, ...] = None, "drop_row", "fill_mean"
_TASKS = None, "classify", "regress"


@dataclass(frozen=True)
class Data:
    """A data file with settings, where `Training` would take a plain path.

    Attributes:
        columns: Of a table: names, numbers from 1, or ranges such as "a..d".
        categorical: Columns of categories, which are one-hot for a floating input.
        classes: The names that a column may hold, which become 0, 1, 2 and so on.
        standardize: Give each numeric column mean 0 and deviation 1 over the training rows.
        missing: What a missing value does. By default it is an error.
        decimal_mark: "." or ",", for numbers such as 1,234 that nothing else settles.
        window: A sample is this many consecutive characters of a text, or rows of other data.
        shift: It starts this much later.
    """

    file: FilePath
    _: KW_ONLY
    columns: Sequence[str] = ()
    categorical: Sequence[str] = ()
    classes: Sequence[str] = ()
    standardize: bool = False
    missing: Literal["drop_row", "fill_mean"] | None = None
    decimal_mark: Literal[".", ","] | None = None
    window: int = 0
    shift: int = 0


Files = Mapping[str, FilePath | Data]


def encode_names(names: str | Sequence[str]) -> tuple[Any, int]:
    encoded = [encode(name) for name in _value.listed(names)]
    return array_of(ctypes.c_char_p, encoded), len(encoded)


def _code(choice: object, choices: Sequence[object], what: str) -> int:
    if choice not in choices:
        raise ArgumentError(f"{what} must be one of {choices}, not {choice!r}")
    return choices.index(choice)


def _to_struct(name: str, given: FilePath | Data) -> oar_data_file:
    data = given if isinstance(given, Data) else Data(given)
    struct = oar_data_file(
        input=encode(_value.name_of(name)),
        file=encode_path(data.file),
        window=integer(data.window, "window", range(2**31)),
        shift=integer(data.shift, "shift", range(2**31)),
        standardize=bool(data.standardize),
        missing=_code(data.missing, _POLICIES, "missing"),
        decimal_mark=None if data.decimal_mark is None else encode(data.decimal_mark),
    )
    struct.columns, struct.column_count = encode_names(data.columns)
    struct.categorical, struct.categorical_count = encode_names(data.categorical)
    struct.classes, struct.class_count = encode_names(data.classes)
    return struct


def to_structs(files: Files) -> Any:
    return array_of(oar_data_file, [_to_struct(name, data) for name, data in files.items()])


def _from_struct(struct: oar_data_file) -> FilePath | Data:
    def names(items: Any, count: int) -> tuple[str, ...]:
        return tuple(name.decode() for name in items[:count])

    data = Data(
        os.fsdecode(struct.file),
        columns=names(struct.columns, struct.column_count),
        categorical=names(struct.categorical, struct.categorical_count),
        classes=names(struct.classes, struct.class_count),
        standardize=struct.standardize,
        missing=_POLICIES[struct.missing],
        decimal_mark=struct.decimal_mark and struct.decimal_mark.decode(),
        window=struct.window,
        shift=struct.shift,
    )
    return data.file if data == Data(data.file) else data


def from_structs(structs: Any, count: int) -> Files:
    return {struct.input.decode(): _from_struct(struct) for struct in structs[:count]}


def draft_model(
    table: FilePath,
    target: str | Sequence[str],
    out: FilePath,
    *,
    task: Literal["classify", "regress"] | None = None,
    ignore: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    missing: str | Sequence[str] = (),
    decimal_mark: Literal[".", ","] | None = None,
    overwrite: bool = False,
) -> str:
    """Write a model file for a table, as `oarlock init` does, and return what was decided."""
    options = oar_draft_options(
        table=encode_path(table),
        task=_code(task, _TASKS, "task"),
        out_file=encode_path(out),
        overwrite=bool(overwrite),
        decimal_mark=None if decimal_mark is None else encode(decimal_mark),
    )
    options.targets, options.target_count = encode_names(target)
    options.ignored, options.ignored_count = encode_names(ignore)
    options.categorical, options.categorical_count = encode_names(categorical)
    options.missing_words, options.missing_word_count = encode_names(missing)
    return _library.text_from(lib.oar_draft_model, ctypes.byref(options))
