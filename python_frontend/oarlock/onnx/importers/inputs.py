"""Declares the program's inputs, or binds them to what the caller of `load` passed."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import onnx

import oarlock as ol
from oarlock import _arrays
from oarlock.onnx._dtypes import as_dtype, from_onnx_type
from oarlock.onnx.importers.context import GraphContext
from oarlock.onnx.importers.tensors import Tensor, dtype_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def declare_inputs(
    context: GraphContext, graph: onnx.GraphProto, bound: Mapping[str, ol.Value | ArrayLike]
) -> None:
    """Define each of the graph's inputs in `context`, which already holds the initializers.

    A name in `bound` takes the array or value given there. The others become program inputs.
    """
    initializer_names = {each.name for each in graph.initializer}
    inputs = [info for info in graph.input if info.name not in initializer_names]
    if unknown := bound.keys() - {info.name for info in inputs} - context.tensors.keys():
        names = ", ".join(repr(info.name) for info in inputs)
        raise ol.ArgumentError(f"the model has no input {min(unknown)!r}, only {names}")

    dtypes = {name: dtype_of(context.tensor(name)) for name in bound if name in context.tensors}
    batch_name = _batch_name(inputs)
    for info in inputs:
        name = info.name
        try:
            if not info.type.HasField("tensor_type"):
                raise ol.ProgramError("only tensors are supported")
            dtypes[name] = from_onnx_type(info.type.tensor_type.elem_type)
            if name not in bound:
                shape = _shape(info, batch_name)
                context.tensors[name] = context.builder.input(name, shape, dtypes[name])
        except ol.ProgramError as error:
            raise ol.ProgramError(f"input {name!r}: {error}") from None
    for name, item in bound.items():
        context.tensors[name] = _bound_input(name, item, dtypes[name])


def _bound_input(name: str, item: ol.Value | ArrayLike, dtype: str) -> Tensor:
    """Check the caller's replacement for an input against the input's dtype, and return it."""
    if not isinstance(item, ol.Value):
        array = _arrays.as_numbers(item, f"input {name!r}")
        _arrays.check_fits(array, dtype, f"input {name!r}")
        return as_dtype(array, dtype)
    if item.dtype != dtype:
        raise ol.ArgumentError(f"input {name!r} is {dtype}, but `inputs` gives {item!r} for it")
    return item


def _batch_name(inputs: Sequence[onnx.ValueInfoProto]) -> str:
    """Guess the file's name for the batch size, along which Oarlock shards among replicas.

    The candidates are, in order: "batch", a name that contains that word, and a leading size.
    """
    shapes = [[size.dim_param for size in each.type.tensor_type.shape.dim] for each in inputs]
    names = [name for shape in shapes for name in shape]
    candidates = [name for name in names if name == "batch"]
    candidates += [name for name in names if "batch" in name.lower()]
    candidates += [shape[0] for shape in shapes if shape and shape[0]]
    return next(iter(candidates), "batch")


def _shape(info: onnx.ValueInfoProto, batch: str) -> list[int | str]:
    """Return an input's shape, in which a dynamic size is a name, or -1 if it has none."""
    if not info.type.tensor_type.HasField("shape"):
        raise ol.ProgramError("the file gives it no shape: give `inputs` a value for it")

    def size_of(size: onnx.TensorShapeProto.Dimension) -> int | str:
        if size.HasField("dim_value"):
            return max(size.dim_value, -1)
        if size.dim_param == batch:
            return "batch"
        if not size.dim_param.strip("?"):
            return -1
        return re.sub(r"\W|^(?=\d)", "_", size.dim_param)  # Make the name an identifier.

    return [size_of(size) for size in info.type.tensor_type.shape.dim]
