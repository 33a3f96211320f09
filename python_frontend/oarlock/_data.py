"""`Data`, which says how an input is read from a file, and `draft_model` for tables."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from oarlock import _library, _structs, _value
from oarlock._errors import ArgumentError
from oarlock._library import FilePath, array_of, encode, encode_path, integer, lib
from oarlock._structs import oar_data_file, oar_draft_options

_MISSING_CODES: dict[Any, int] = {
    None: _structs.OAR_MISSING_ERROR,
    "drop_row": _structs.OAR_MISSING_DROP_ROW,
    "fill_mean": _structs.OAR_MISSING_FILL_MEAN,
}
_MISSING_CHOICES = {code: choice for choice, code in _MISSING_CODES.items()}
_TASK_CODES = {
    None: _structs.OAR_TASK_ANY,
    "classify": _structs.OAR_TASK_CLASSIFY,
    "regress": _structs.OAR_TASK_REGRESS,
}


@dataclass(frozen=True)
class Data:
    """A data file and how to read it. `Training` takes one wherever it takes a plain path.

    Attributes:
        file: The file's path.
        columns: The table columns to read: names, numbers from 1, or ranges such as "a..d".
        categorical: The columns that hold categories. A floating input gets them one-hot encoded.
        classes: The class names that a column may hold. They are numbered 0, 1, 2 and so on.
        standardize: Scale each numeric column to mean 0 and standard deviation 1, as measured on
            the training rows.
        missing: What to do with a missing value: drop its row, or fill in the column's mean. By
            default a missing value is an error.
        decimal_mark: "." or ",". It decides how to read a number such as 1,234 when the rest of the
            table does not show which mark is used.
        window: Make each sample this many consecutive characters of a text, or rows of other data.
        shift: Start each window this many characters or rows later. A shift of 1 gives the targets
            for predicting the next token.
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
    """Return a C array of the names, and its length."""
    encoded = [encode(name) for name in _value.listed(names)]
    return array_of(ctypes.c_char_p, encoded), len(encoded)


def _code(choice: object, codes: Mapping[Any, int], what: str) -> int:
    choices = tuple(codes)
    if choice not in choices:
        raise ArgumentError(f"{what} must be one of {choices}, not {choice!r}")
    return codes[choice]


def _to_struct(name: str, given: FilePath | Data) -> oar_data_file:
    data = given if isinstance(given, Data) else Data(given)
    struct = oar_data_file(
        input=encode(_value.name_of(name)),
        file=encode_path(data.file),
        window=integer(data.window, "window", range(2**31)),
        shift=integer(data.shift, "shift", range(2**31)),
        standardize=bool(data.standardize),
        missing=_code(data.missing, _MISSING_CODES, "missing"),
        decimal_mark=None if data.decimal_mark is None else encode(data.decimal_mark),
    )
    struct.columns, struct.column_count = encode_names(data.columns)
    struct.categorical, struct.categorical_count = encode_names(data.categorical)
    struct.classes, struct.class_count = encode_names(data.classes)
    return struct


def to_structs(files: Files) -> Any:
    """Return a C array with an `oar_data_file` for each input."""
    return array_of(oar_data_file, [_to_struct(name, data) for name, data in files.items()])


def _from_struct(struct: oar_data_file) -> FilePath | Data:
    """Return a `Data`, or only the path if every setting has its default."""

    def names(items: Any, count: int) -> tuple[str, ...]:
        return tuple(name.decode() for name in items[:count])

    data = Data(
        os.fsdecode(struct.file),
        columns=names(struct.columns, struct.column_count),
        categorical=names(struct.categorical, struct.categorical_count),
        classes=names(struct.classes, struct.class_count),
        standardize=struct.standardize,
        missing=_MISSING_CHOICES[struct.missing],
        decimal_mark=struct.decimal_mark and struct.decimal_mark.decode(),
        window=struct.window,
        shift=struct.shift,
    )
    return data.file if data == Data(data.file) else data


def from_structs(structs: Any, count: int) -> Files:
    """Convert a C array of `oar_data_file` to a file for each input."""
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
    """Generate a model file that learns to predict columns of a table, as `oarlock init` does.

    Args:
        table: The table's path.
        target: The column or columns to predict.
        out: The model file to write.
        task: Whether to classify or to regress. By default the target's contents decide.
        ignore: Columns that the model must not read.
        categorical: Columns to treat as categories even if they hold numbers.
        missing: Words such as "NA" that mark a missing value in a target column.
        decimal_mark: The mark to assume where the table does not show which one it uses.
        overwrite: Whether to replace an existing file at `out`.

    Returns:
        A report, meant for people, of how each column will be read.
    """
    options = oar_draft_options(
        table=encode_path(table),
        task=_code(task, _TASK_CODES, "task"),
        out_file=encode_path(out),
        overwrite=bool(overwrite),
        decimal_mark=None if decimal_mark is None else encode(decimal_mark),
    )
    options.targets, options.target_count = encode_names(target)
    options.ignored, options.ignored_count = encode_names(ignore)
    options.categorical, options.categorical_count = encode_names(categorical)
    options.missing_words, options.missing_word_count = encode_names(missing)
    return _library.text_from(lib.oar_draft_model, ctypes.byref(options))
