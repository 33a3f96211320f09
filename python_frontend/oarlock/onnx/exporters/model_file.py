"""From a model and its weights to an ONNX file, and a second one for large weights."""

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

_MAX_EMBEDDED_BYTES = 2**30  # Bytes of weights. A protobuf message must stay under twice that.
_MIN_EXTERNAL_BYTES = 1024  # Bytes of one weight. Shape inference reads only those inside.
_OTHER_FORMATS = re.compile(
    r"\.(csv|gz|h5|jsonl?|np[yz]|onnxtxt|ort|parquet|pbtxt|pth?|safetensors|svg|textproto|tflite"
    r"|tsv|txt|xlsx|zip)"
)


def check_output_path(executor: ol.Executor, path: FilePath) -> None:
    executor._check_output(path)
    name = os.fsdecode(path)
    if _OTHER_FORMATS.fullmatch(suffix := Path(name).suffix.lower()):
        raise ol.ArgumentError(f"{name}: an ONNX file is no {suffix} file; end its name in .onnx")


def save_model(
    executor: ol.Executor, model: onnx.ModelProto, weights: Mapping[str, Array], path: FilePath
) -> None:
    """Add the weights to the model, and write it."""
    is_large = sum(array.nbytes for array in weights.values()) > _MAX_EMBEDDED_BYTES
    data_path, outside, offset = Path(f"{os.fsdecode(path)}.data"), [], 0
    for name, array in weights.items():
        if is_large and array.nbytes >= _MIN_EXTERNAL_BYTES:
            model.graph.initializer.append(_external_tensor(name, array, data_path.name, offset))
            outside.append(array.reshape(-1).view("uint8").data)
            offset += array.nbytes
        else:
            model.graph.initializer.append(numpy_helper.from_array(array, name))
    contents = model.SerializeToString()
    if outside:
        executor._write_file(data_path, b"".join(outside))
    executor._write_file(path, contents)


def _external_tensor(name: str, array: Array, file: str, offset: int) -> TensorProto:
    tensor = TensorProto(
        name=name,
        dims=array.shape,
        data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
        data_location=TensorProto.EXTERNAL,
    )
    for key, item in {"location": file, "offset": offset, "length": array.nbytes}.items():
        tensor.external_data.add(key=key, value=str(item))
    return tensor
