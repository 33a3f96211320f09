"""Oarlock's dtypes as ONNX's element types."""

from __future__ import annotations

from onnx import TensorProto

import oarlock as ol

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
_NAMES = {code: name for name, code in ONNX_TYPES.items()}


def from_onnx_type(code: int) -> str:
    if code not in _NAMES:
        known = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code).lower() if known else code
        raise ol.ProgramError(f"element type {name} is not supported")
    return _NAMES[code]
