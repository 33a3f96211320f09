"""The correspondence between Oarlock's dtypes and ONNX's element types."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto, helper

import oarlock as ol
from oarlock._arrays import Array

ONNX_TYPES: dict[str, int] = {
    "float32": TensorProto.FLOAT,
    "float64": TensorProto.DOUBLE,
    "float16": TensorProto.FLOAT16,
    "bfloat16": TensorProto.BFLOAT16,
    "int32": TensorProto.INT32,
    "int64": TensorProto.INT64,
    "uint8": TensorProto.UINT8,
    "bool": TensorProto.BOOL,
}
HALF_TYPES = ("float16", "bfloat16")
_DTYPES = {code: dtype for dtype, code in ONNX_TYPES.items()}


def from_onnx_type(code: int) -> str:
    """Return the dtype for an ONNX element type, or raise ProgramError if Oarlock has none."""
    if code not in _DTYPES:
        has_name = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code).lower() if has_name else code
        raise ol.ProgramError(f"element type {name} is not supported")
    return _DTYPES[code]


def as_dtype(array: Any, dtype: str) -> Array:
    """Convert to a NumPy array of `dtype`. NumPy lacks bfloat16, so ONNX supplies the type."""
    return np.asarray(array).astype(helper.tensor_dtype_to_np_dtype(ONNX_TYPES[dtype]))
