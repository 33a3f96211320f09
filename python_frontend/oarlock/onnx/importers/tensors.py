"""What a name in an ONNX graph stands for while the graph is being imported.

A `Tensor` is one of three things:

- An `ol.Value`, which the program computes at run time.
- A `Weight`, which is a floating-point initializer.
- A NumPy array, which is *static*: known at load time, so that it can decide a shape or an axis.

A static array may hold dynamic sizes (`ol.Size`), as the result of Shape does. It then has NumPy's
`object` dtype, and counts as int64.
"""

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
    """A floating-point initializer. It becomes a parameter when an op first computes with it."""

    name: str
    array: Array
    trainable: bool = True
    # PyTorch's names for the module tensors that this weight is, or was computed from.
    origins: tuple[str, ...] = ()
    # Whether the file marks the weight as a parameter. It is then trained even where the operator
    # usually takes a constant, such as a bound or an exponent.
    is_parameter: bool = False
    is_frozen: bool = False  # Whether the weight matches one of the user's `frozen` patterns.

    @property
    def is_original(self) -> bool:
        """Whether the weight is a PyTorch module's own tensor, rather than computed from one."""
        return self.origins == (self.name,)


@dataclass
class TensorSequence:
    """An ONNX sequence. Its length is known at load time."""

    tensors: list[Tensor]


Tensor: TypeAlias = "ol.Value | Weight | Array"
TensorOrSequence: TypeAlias = "Tensor | TensorSequence"
Dim: TypeAlias = "int | ol.Size"  # The size of an axis, static or dynamic.


def dtype_of(tensor: Tensor) -> str:
    """Return the name of a tensor's dtype."""
    if isinstance(tensor, ol.Value):
        return str(tensor.dtype)
    array = tensor.array if isinstance(tensor, Weight) else tensor
    return "int64" if has_dynamic_sizes(array) else str(array.dtype.name)


def shape_of(tensor: Tensor) -> tuple[Dim, ...]:
    """Return a tensor's shape, without adding anything to the program."""
    return tensor.array.shape if isinstance(tensor, Weight) else tensor.shape


def has_dynamic_sizes(array: Array) -> bool:
    """Whether a static array has dynamic sizes among its elements."""
    return bool(array.dtype == object)


def static_array(items: Any) -> Array:
    """Make a static array, which keeps the `object` dtype only if it holds a dynamic size."""
    array = np.asarray(items)
    if has_dynamic_sizes(array) and not any(isinstance(item, ol.Size) for item in array.flat):
        return array.astype(np.int64)
    return array


def constant_value(program: ol.Program, array: Any, dtype: str | None = None) -> ol.Value:
    """Add a static array to a program: as a constant, or as ops that compute its dynamic sizes."""
    array = np.asarray(array)
    if not has_dynamic_sizes(array):
        return _build.constant(program, array, dtype_name(dtype or array.dtype), "the constant")
    if not array.ndim:
        return ol.identity(array.item())
    parts = [ol.reshape(x, [1]) if isinstance(x, ol.Size) else [x] for x in array.flat]
    vector = ol.concat(parts)
    return vector if array.ndim == 1 else ol.reshape(vector, array.shape)


def cast(x: ol.Value, dtype: str) -> ol.Value:
    """Cast `x`, adding no op if it already has the dtype."""
    return x if x.dtype == dtype else ol.cast(x, dtype)


def upcast(x: ol.Value) -> ol.Value:
    """Cast a half type to float32, and leave any other type alone."""
    return ol.cast(x, "float32") if x.dtype in HALF_TYPES else x
