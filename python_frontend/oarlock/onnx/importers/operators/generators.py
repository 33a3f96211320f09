"""Importers for operators that make a tensor: constants, shapes, ranges and random numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import oarlock as ol
from oarlock._arrays import Array
from oarlock.onnx._dtypes import from_onnx_type
from oarlock.onnx.importers import pytorch_metadata
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.registry import importer
from oarlock.onnx.importers.tensors import (
    Dim,
    TensorOrSequence,
    TensorSequence,
    cast,
    dtype_of,
    shape_of,
    static_array,
)

# The attributes that may hold a Constant's value, and the dtype that each one implies.
_CONSTANT_ATTRIBUTES = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@importer("Constant", foldable=False)
def constant(node: Node) -> Array:
    arrays = [
        np.asarray(node[n], dtype)
        for n, dtype in _CONSTANT_ATTRIBUTES.items()
        if n in node.attributes
    ]
    if not arrays or arrays[0].dtype.kind in "OSU":
        node.fail("strings and sparse tensors are not supported")
    return arrays[0]


@importer("Identity", foldable=False)
def identity(node: Node) -> TensorOrSequence:
    """Pass the input on, but stop its gradient if the node stands for PyTorch's `detach`."""
    item = node.inputs[0]
    if isinstance(item, TensorSequence):
        return item
    is_detached = pytorch_metadata.is_detach(node.proto) and not isinstance(item, np.ndarray)
    return ol.stop_gradient(node.value(0)) if is_detached else node.tensor(0)


@importer("Shape", foldable=False)
def shape(node: Node) -> Array:
    return static_array(np.array(shape_of(node.tensor(0))[node["start"] : node["end"]], object))


@importer("Size", foldable=False)
def size(node: Node) -> Array:
    return static_array(np.array(math.prod(shape_of(node.tensor(0))), object))


@importer("ConstantOfShape")
def constant_of_shape(node: Node) -> ol.Value:
    fill = np.float32(0) if node["value"] is None else node["value"].reshape(())
    return ol.broadcast_to(node.constant(fill), node.static_sizes(0))


@importer("EyeLike")
def eye_like(node: Node) -> ol.Value:
    like = node.tensor(0)
    rows, columns = shape_of(like)
    dtype = dtype_of(like) if node["dtype"] is None else from_onnx_type(node["dtype"])
    return cast(node.iota(rows, 0, 2) + node["k"] == node.iota(columns), dtype)


@importer("Range")
def arange(node: Node) -> ol.Value:
    dtype = dtype_of(node.tensor(0))
    (start,), (stop,), (step,) = node.static_sizes(0), node.static_sizes(1), node.static_numbers(2)
    if isinstance(start, ol.Size) or isinstance(stop, ol.Size):
        return ol.arange(start, stop, step, program=node.program)
    if "int" in dtype:  # `ol.arange` takes sizes as bounds, and these bounds may be too large.
        return cast(node.iota(len(range(start, stop, step))) * step + start, dtype)
    count = max(math.ceil((stop - start) / step), 0)
    return cast(ol.scale(ol.cast(node.iota(count), "float64"), step, start), dtype)


def _random_shape_and_dtype(node: Node) -> tuple[Sequence[Dim], str]:
    """Return the shape and dtype of a random operator's result."""
    like = node.tensor(0) if node.inputs else np.zeros((), np.float32)
    dtype = dtype_of(like) if node["dtype"] is None else from_onnx_type(node["dtype"])
    return shape_of(like) if node.inputs else node["shape"], dtype


@importer("RandomUniform", "RandomUniformLike", foldable=False)
def uniform(node: Node) -> ol.Value:
    shape, dtype = _random_shape_and_dtype(node)
    return ol.uniform(shape, low=node["low"], high=node["high"], dtype=dtype, program=node.program)


@importer("RandomNormal", "RandomNormalLike", foldable=False)
def normal(node: Node) -> ol.Value:
    shape, dtype = _random_shape_and_dtype(node)
    return ol.normal(shape, mean=node["mean"], std=node["scale"], dtype=dtype, program=node.program)


@importer("Bernoulli", foldable=False)
def bernoulli(node: Node) -> ol.Value:
    return cast(ol.bernoulli(node.value(0)), _random_shape_and_dtype(node)[1])
