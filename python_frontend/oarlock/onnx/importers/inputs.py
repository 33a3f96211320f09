"""Declares a model's inputs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import onnx

import oarlock as ol
from oarlock import _arrays
from oarlock.onnx._dtypes import ONNX_TYPES, from_onnx_type
from oarlock.onnx.importers.context import GraphContext
from oarlock.onnx.importers.tensors import Tensor, dtype_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def declare_inputs(
    context: GraphContext, graph: onnx.GraphProto, given: Mapping[str, ol.Value | ArrayLike]
) -> None:
    stored = {each.name for each in graph.initializer}
    fed = [each for each in graph.input if each.name not in stored]
    if unknown := given.keys() - {each.name for each in fed} - context.tensors.keys():
        names = ", ".join(repr(each.name) for each in fed)
        raise ol.ArgumentError(f"it has no input {min(unknown)!r}, only {names}")
    dtypes = {name: dtype_of(context.tensor(name)) for name in given if name in context.tensors}
    batch = _batch_name(fed)
    for each in fed:
        try:
            if not each.type.HasField("tensor_type"):
                raise ol.ProgramError("only tensors are supported")
            dtypes[each.name] = dtype = from_onnx_type(each.type.tensor_type.elem_type)
            if each.name not in given:
                context.tensors[each.name] = context.builder.input(
                    each.name, _shape(each, batch), dtype
                )
        except ol.ProgramError as error:
            raise ol.ProgramError(f"input {each.name!r}: {error}") from None
    for name, item in given.items():
        context.tensors[name] = _bound_input(name, item, dtypes[name])


def _bound_input(name: str, item: ol.Value | ArrayLike, dtype: str) -> Tensor:
    if not isinstance(item, ol.Value):
        array = _arrays.as_numbers(item, f"input {name!r}")
        _arrays.check_fits(array, dtype, f"input {name!r}")
        return array.astype(onnx.helper.tensor_dtype_to_np_dtype(ONNX_TYPES[dtype]))
    if item.dtype != dtype:
        raise ol.ArgumentError(f"input {name!r} is {dtype}, but {item!r} stands in for it")
    return item


def _batch_name(inputs: Sequence[onnx.ValueInfoProto]) -> str:
    """The file's name for the size that Oarlock calls "batch", and shares among replicas."""
    shapes = [[size.dim_param for size in each.type.tensor_type.shape.dim] for each in inputs]
    names = [name for shape in shapes for name in shape]
    candidates = [name for name in names if name == "batch"]
    candidates += [name for name in names if "batch" in name.lower()]
    candidates += [shape[0] for shape in shapes if shape and shape[0]]
    return next(iter(candidates), "batch")


def _shape(info: onnx.ValueInfoProto, batch: str) -> list[int | str]:
    if not info.type.tensor_type.HasField("shape"):
        raise ol.ProgramError("the file gives it no shape: give `inputs` a value for it")

    def size_of(size: onnx.TensorShapeProto.Dimension) -> int | str:
        if size.HasField("dim_value"):
            return max(size.dim_value, -1)
        if size.dim_param == batch:
            return "batch"
        return re.sub(r"\W|^(?=\d)", "_", size.dim_param) if size.dim_param.strip("?") else -1

    return [size_of(size) for size in info.type.tensor_type.shape.dim]
