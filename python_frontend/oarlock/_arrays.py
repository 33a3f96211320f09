"""Element types, and the conversion of arrays between NumPy and the C library."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from oarlock._errors import ArgumentError, DataError
from oarlock._library import array_of, lib
from oarlock._structs import oar_feed, oar_fetch

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"


class DType(str):
    """An element type: a string such as "float32" that also compares equal to `np.float32`."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, np.dtype | type):
            other = np.dtype(other).name
        return str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other


_NAMES = "float32", "float64", "float16", "bfloat16", "int32", "int64", "uint8", "bool"
# These two convert between a type's name and its code in the C enum `oar_dtype`.
DTYPES = {code: DType(name) for code, name in enumerate(_NAMES, 1)}
CODES: dict[str, int] = {name: code for code, name in enumerate(_NAMES, 1)}
# The NumPy type that holds each element type. NumPy has no bfloat16, so its bits go in a uint16.
STORAGE = {name: np.dtype("uint16" if name == "bfloat16" else name) for name in _NAMES}


def is_floating(dtype: str) -> bool:
    return "float" in dtype


def dtype_name(dtype: DTypeLike) -> str:
    """Return the name of an element type, which may be given as a name or as a NumPy type."""
    try:
        name = str(dtype) if isinstance(dtype, str | None) else np.dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    if name not in CODES:
        raise ArgumentError(f"{name} is not an element type; use one of {', '.join(_NAMES)}")
    return str(name)


def as_numbers(data: Any, what: str) -> Array:
    """View any array-like as an array of real numbers, in whatever type and layout it has.

    Here and throughout the package, `what` names the argument in an error message.
    """
    # PyTorch refuses to give NumPy a tensor that requires a gradient, or a bfloat16 tensor.
    if hasattr(data, "detach"):
        data = data.detach()
        if "bfloat16" in str(data.dtype):
            data = data.float()
    has_only_dlpack = hasattr(data, "__dlpack__") and not hasattr(data, "__array__")
    try:
        array = np.from_dlpack(data) if has_only_dlpack else np.asarray(data)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise DataError(f"{what} is not an array: {error}") from None
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        is_one_object = array.ndim == 0 and array.dtype == object
        held = type(data).__name__ if is_one_object else array.dtype.name
        raise DataError(f"{what} must hold real numbers, not {held}")
    if np.any(getattr(data, "_mask", False)):
        raise DataError(f"{what} has masked elements; fill them first")
    return array


def natural_dtype(data: ArrayLike, what: str) -> str:
    """Choose an element type for data: its own, or else a wider one. Python floats get float32."""
    own = as_numbers(data, what).dtype
    if own.kind == "f" and isinstance(data, list | tuple | float) and not hasattr(data, "dtype"):
        return "float32"
    if own.name in CODES:
        return str(own.name)
    return "float64" if own.kind == "f" else "int64"


def check_fits(array: Array, dtype: str, what: str) -> None:
    """Raise DataError if `dtype` is an integer or bool type that cannot hold the array exactly."""
    if is_floating(dtype) or not array.size or np.can_cast(array.dtype, dtype):
        return
    if array.dtype.kind == "f":
        raise DataError(f"{what} takes {dtype}, but was given {array.dtype.name}")
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for extreme in int(array.min()), int(array.max()):
        if not low <= extreme <= high:
            raise DataError(f"{what} takes {dtype}, which cannot hold {extreme}")


def convert(data: ArrayLike, dtype: str, what: str) -> Array:
    """Return the data as a C-contiguous, aligned array of `dtype`, copying only if necessary."""
    array = as_numbers(data, what)
    check_fits(array, dtype, what)
    if dtype != "bfloat16":
        return np.require(array, STORAGE[dtype], ("C", "A"))
    wide = np.require(array, np.float64, ("C", "A"))
    bits = np.empty(array.shape, STORAGE[dtype])
    lib.oar_convert(CODES["float64"], wide.ctypes.data, CODES[dtype], bits.ctypes.data, bits.size)
    return bits


def as_feed(name: bytes | None, array: Array, dtype: str) -> oar_feed:
    """Wrap an array from `convert` in an `oar_feed`, which keeps the array alive."""
    shape = array_of(ctypes.c_int64, array.shape)
    shape.owner = array
    return oar_feed(name, CODES[dtype], array.ndim, shape, array.ctypes.data)


def copier_of(fetch: oar_fetch) -> Callable[[], Array]:
    """Return a function that copies a fetch's result from the library's memory to a new array.

    The function is valid for as long as the result keeps its address, type and shape. It widens
    bfloat16 to float32.
    """
    dtype = DTYPES[fetch.dtype]
    shape = fetch.shape[: fetch.rank]
    memory = ctypes.c_char * (math.prod(shape) * STORAGE[dtype].itemsize)
    view = np.frombuffer(memoryview(memory.from_address(fetch.result or 0)), STORAGE[dtype])
    view = view.reshape(shape)

    def widen() -> Array:
        wide = np.empty(shape, np.float32)
        lib.oar_convert(
            CODES[dtype], view.ctypes.data, CODES["float32"], wide.ctypes.data, wide.size
        )
        return wide

    return widen if dtype == "bfloat16" else view.copy
