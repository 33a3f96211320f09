"""What a name in an ONNX graph can stand for, and ONNX's element types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

import oarlock as ol
from oarlock import _build
from oarlock._arrays import Array, dtype_name
from oarlock.onnx._dtypes import HALF_TYPES


@dataclass(eq=False)
class Weight:
    """A floating initializer. It becomes a parameter when an op first computes with it."""

    name: str
    array: Array
    trainable: bool = True
    origins: tuple[str, ...] = ()  # PyTorch's names for the tensors that it is, or was made from.
    is_parameter: bool = False  # The file says so, and so it learns even as a bound or an exponent.
    is_frozen: bool = False  # By the user.

    @property
    def is_original(self) -> bool:
        return self.origins == (self.name,)


@dataclass
class TensorSequence:
    """What ONNX calls a sequence."""

    tensors: list[Tensor]


# An array is known while loading. One of objects is int64, with open sizes among its numbers.
Tensor: TypeAlias = "ol.Value | Weight | Array"
TensorOrSequence: TypeAlias = "Tensor | TensorSequence"
Dim: TypeAlias = "int | ol.Size"


def dtype_of(tensor: Tensor) -> str:
    if isinstance(tensor, ol.Value):
        return str(tensor.dtype)
    array = tensor.array if isinstance(tensor, Weight) else tensor
    return "int64" if has_dynamic_sizes(array) else str(array.dtype.name)


def shape_of(tensor: Tensor) -> tuple[Dim, ...]:
    return tensor.array.shape if isinstance(tensor, Weight) else tensor.shape


def has_dynamic_sizes(array: Array) -> bool:
    return bool(array.dtype == object)


def static_array(items: Any) -> Array:
    """An array of numbers if it can be, and otherwise one of objects."""
    array = np.asarray(items)
    if has_dynamic_sizes(array) and not any(isinstance(item, ol.Size) for item in array.flat):
        return array.astype(np.int64)
    return array


def constant_value(program: ol.Program, array: Any, dtype: str | None = None) -> ol.Value:
    array = np.asarray(array)
    if not has_dynamic_sizes(array):
        return _build.constant(program, array, dtype_name(dtype or array.dtype), "it")
    if not array.ndim:
        return ol.identity(array.item())
    parts = [ol.reshape(x, [1]) if isinstance(x, ol.Size) else [x] for x in array.flat]
    vector = ol.concat(parts)
    return vector if array.ndim == 1 else ol.reshape(vector, array.shape)


def cast(x: ol.Value, dtype: str) -> ol.Value:
    return x if x.dtype == dtype else ol.cast(x, dtype)


def upcast(x: ol.Value) -> ol.Value:
    """Half types compute in float32."""
    return ol.cast(x, "float32") if x.dtype in HALF_TYPES else x
