"""Writes an ONNX model to a file, and large weights to an external data file beside it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

import onnx
from onnx import TensorProto, helper, numpy_helper

import oarlock as ol
from oarlock._arrays import Array
from oarlock._library import FilePath

# A protobuf message must stay under 2 GiB, so weights above this total go in an external file.
_MAX_EMBEDDED_BYTES = 2**30
# Smaller weights stay in the model even then, because shape inference cannot read external data.
_MIN_EXTERNAL_BYTES = 1024
_OTHER_FORMATS = re.compile(
    r"\.(csv|gz|h5|jsonl?|np[yz]|onnxtxt|ort|parquet|pbtxt|pth?|safetensors|svg|textproto|tflite"
    r"|tsv|txt|xlsx|zip)"
)


def check_output_path(executor: ol.Executor, path: FilePath) -> None:
    """Refuse a path that the run reads or owns, or whose suffix belongs to another format."""
    executor._check_output(path)
    name = os.fsdecode(path)
    suffix = Path(name).suffix.lower()
    if _OTHER_FORMATS.fullmatch(suffix):
        raise ol.ArgumentError(f"{name}: {suffix} is for another format; end the name in .onnx")


def save_model(
    executor: ol.Executor, model: onnx.ModelProto, weights: Mapping[str, Array], path: FilePath
) -> None:
    """Add the weights to the model as initializers, and write each file atomically."""
    is_large = sum(array.nbytes for array in weights.values()) > _MAX_EMBEDDED_BYTES
    data_path = Path(f"{os.fsdecode(path)}.data")
    external = []
    offset = 0
    for name, array in weights.items():
        if is_large and array.nbytes >= _MIN_EXTERNAL_BYTES:
            model.graph.initializer.append(_external_tensor(name, array, data_path.name, offset))
            external.append(array.reshape(-1).view("uint8").data)
            offset += array.nbytes
        else:
            model.graph.initializer.append(numpy_helper.from_array(array, name))
    contents = model.SerializeToString()
    if external:
        executor._write_file(data_path, b"".join(external))
    executor._write_file(path, contents)


def _external_tensor(name: str, array: Array, file: str, offset: int) -> TensorProto:
    """Make an initializer that refers to the array's bytes at `offset` in an external file."""
    tensor = TensorProto(
        name=name,
        dims=array.shape,
        data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
        data_location=TensorProto.EXTERNAL,
    )
    for key, item in {"location": file, "offset": offset, "length": array.nbytes}.items():
        tensor.external_data.add(key=key, value=str(item))
    return tensor
