"""From an ONNX file to a program and its weights."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import numpy_helper, version_converter

import oarlock as ol
from oarlock import _arrays
from oarlock._arrays import Array
from oarlock._library import FilePath
from oarlock._value import listed
from oarlock.onnx import _opsets, _tensors
from oarlock.onnx._model import Model
from oarlock.onnx._scope import Scope
from oarlock.onnx._tensors import Tensor, Weight

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_ROLE = "pkg.torch.export.graph_signature.InputSpec.kind"


def load(
    source: FilePath | onnx.ModelProto,
    *,
    inputs: Mapping[str, ol.Value | ArrayLike] | None = None,
    outputs: str | Sequence[str] | None = None,
    frozen: str | Sequence[str] = (),
) -> tuple[ol.Program, dict[str, Array]]:
    """Read an ONNX model as a program with the file's names, and its weights as `state`.

    Run it with `ol.Executor(program, state=state)`.

    Args:
        source: A file, with any external data beside it, or a model in memory.
        inputs: What stands in for some of the model's inputs or initializers. An array is a
            constant. With a value, the model is added to that value's program.
        outputs: The values to keep in place of the model's own outputs. The rest is left out.
        frozen: Shell patterns for the weights that are not to be trained.
    """
    place = "the ONNX model" if isinstance(source, onnx.ModelProto) else os.fsdecode(source)
    try:
        proto = source if isinstance(source, onnx.ModelProto) else _read(place)
        return _translate(upgraded(proto), inputs or {}, outputs, listed(frozen))
    except ol.Error as error:
        error.args = (f"{place}: {error}",)
        raise


def _read(path: str) -> onnx.ModelProto:
    try:
        return onnx.load(path, format="protobuf")
    except OSError as error:
        raise ol.FileError(error.strerror or str(error)) from None
    except DecodeError:
        raise ol.ProgramError("this is not an ONNX model, or it is damaged") from None
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ol.FileError(f"its external data cannot be read: {error}") from None


def upgraded(proto: onnx.ModelProto) -> onnx.ModelProto:
    if not proto.graph.output:
        raise ol.ProgramError("this is not an ONNX model, or it has no outputs")
    opset = _opsets.versions(proto.opset_import).get("", _opsets.OLDEST)
    if opset >= _opsets.OLDEST:
        return proto
    refusal = f"its opset is {opset}, and ONNX cannot convert it to {_opsets.OLDEST}"
    try:
        converted = version_converter.convert_version(proto, _opsets.OLDEST)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise ol.ProgramError(f"{refusal}: {error}") from None
    types = {each.name: each.type for each in converted.graph.input}
    if any(types.get(each.name, each.type) != each.type for each in proto.graph.input):
        raise ol.ProgramError(f"{refusal} without changing its inputs")
    return converted


def _translate(
    proto: onnx.ModelProto,
    given: Mapping[str, ol.Value | ArrayLike],
    outputs: str | Sequence[str] | None,
    frozen: list[str],
) -> tuple[ol.Program, dict[str, Array]]:
    graph, opsets = proto.graph, _opsets.versions(proto.opset_import)
    functions = {(each.domain, each.name, each.overload): each for each in proto.functions}
    wanted = [each.name for each in graph.output] if outputs is None else listed(outputs)
    nodes = _opsets.needed(graph.node, wanted)
    if lacking := _opsets.unsupported(nodes, opsets, functions):
        raise ol.ProgramError(f"unsupported operators: {', '.join(lacking)}")

    values = [item for item in given.values() if isinstance(item, ol.Value)]
    model = Model(values[0].program if values else ol.Program(graph.name), functions)
    scope = Scope(model, opsets, _initializers(graph))
    _declare_inputs(scope, graph, given)
    nodes = _unshared(scope, nodes) if proto.producer_name == "pytorch" else nodes
    _freeze(scope.tensors.values(), frozen)
    for node in nodes:
        scope.add(node, keep_names=True)
    results = [model.name(model.value_of(scope[name]), name) for name in wanted]
    if not values:  # A program that the model joins has outputs of its own.
        model.program.output(*results)
    return model.program, model.state


# ---- Weights ------------------------------------------------------------------------------------


def _initializers(graph: onnx.GraphProto) -> dict[str, Tensor]:
    if graph.sparse_initializer:
        raise ol.ProgramError("sparse initializers are not supported")
    # PyTorch marks its parameters and buffers, and stores literals, such as a 0.5, beside them.
    roles = {
        each.name: entry.value
        for each in (*graph.value_info, *graph.input)
        for entry in each.metadata_props
        if entry.key == _ROLE
    }
    tensors: dict[str, Tensor] = {}
    for each in graph.initializer:
        try:
            array = numpy_helper.to_array(each)
        except (ValueError, TypeError, KeyError, onnx.checker.ValidationError) as error:
            raise ol.ProgramError(f"initializer {each.name!r} is damaged: {error}") from None
        is_literal = roles and each.name not in roles and array.size == 1 and "." not in each.name
        if is_literal or not _arrays.is_floating(array.dtype.name):
            tensors[each.name] = array
        else:
            is_mask = not np.isfinite(array).all()
            trainable = roles.get(each.name, "PARAMETER") == "PARAMETER" and not is_mask
            tensors[each.name] = Weight(each.name, array, trainable)
    return tensors


def _unshared(scope: Scope, nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """PyTorch stores weights that happen to be equal once, and names the others by Identity."""
    others = []
    for node in nodes:
        original = scope.tensors.get(node.input[0]) if node.op_type == "Identity" else None
        if isinstance(original, Weight) and not node.metadata_props:
            name = node.output[0]
            scope.tensors[name] = Weight(name, original.array, original.trainable)
        else:
            others.append(node)
    return others


def _freeze(tensors: Iterable[Tensor], patterns: list[str]) -> None:
    weights = [tensor for tensor in tensors if isinstance(tensor, Weight)]
    for pattern in patterns:
        matches = [weight for weight in weights if fnmatchcase(weight.name, pattern)]
        if not matches:
            raise ol.ArgumentError(f"no weight matches {pattern!r}")
        for weight in matches:
            weight.trainable = False


# ---- Inputs -------------------------------------------------------------------------------------


def _declare_inputs(
    scope: Scope, graph: onnx.GraphProto, given: Mapping[str, ol.Value | ArrayLike]
) -> None:
    fed = [each for each in graph.input if each.name not in scope.tensors]
    if unknown := given.keys() - {each.name for each in fed} - scope.tensors.keys():
        names = ", ".join(repr(each.name) for each in fed)
        raise ol.ArgumentError(f"it has no input {min(unknown)!r}, only {names}")
    dtypes = {name: _tensors.dtype_of(scope[name]) for name in given if name in scope.tensors}
    batch = _batch_name(fed)
    for each in fed:
        try:
            if not each.type.HasField("tensor_type"):
                raise ol.ProgramError("only tensors are supported")
            dtypes[each.name] = dtype = _tensors.dtype_named_by(each.type.tensor_type.elem_type)
            if each.name not in given:
                scope.tensors[each.name] = scope.model.input(each.name, _shape(each, batch), dtype)
        except ol.ProgramError as error:
            raise ol.ProgramError(f"input {each.name!r}: {error}") from None
    for name, item in given.items():
        scope.tensors[name] = _stand_in(name, item, dtypes[name])


def _stand_in(name: str, item: ol.Value | ArrayLike, dtype: str) -> Tensor:
    if not isinstance(item, ol.Value):
        array = _arrays.as_numbers(item, f"input {name!r}")
        _arrays.check_fits(array, dtype, f"input {name!r}")
        return array.astype(onnx.helper.tensor_dtype_to_np_dtype(_tensors.CODES[dtype]))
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
