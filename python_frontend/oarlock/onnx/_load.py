"""From an ONNX file to a program and its weights."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import version_converter

import oarlock as ol
from oarlock import _arrays
from oarlock._arrays import Array
from oarlock._library import FilePath
from oarlock._value import listed
from oarlock.onnx import _opsets, _pytorch, _tensors, _weights
from oarlock.onnx._model import Model
from oarlock.onnx._scope import Scope
from oarlock.onnx._tensors import Tensor, Weight

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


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
        proto, files = (source, []) if isinstance(source, onnx.ModelProto) else _read(place)
        program, state = _translate(upgraded(proto), inputs or {}, outputs, listed(frozen))
    except ol.Error as error:
        error.args = (f"{place}: {error}",)
        raise
    for file in files:
        program._add_source(file)
    return program, state


def _read(path: str) -> tuple[onnx.ModelProto, list[str]]:
    """A model, and the files that it is in."""
    try:
        proto, folder = onnx.load(path, "protobuf", load_external_data=False), os.path.dirname(path)
        entries = [entry for tensor in _stored(proto.graph) for entry in tensor.external_data]
        locations = {entry.value for entry in entries if entry.key == "location"}
        onnx.load_external_data_for_model(proto, os.path.abspath(folder))
        return proto, [path, *(os.path.join(folder, location) for location in sorted(locations))]
    except OSError as error:
        raise ol.FileError(error.strerror or str(error)) from None
    except DecodeError:
        raise ol.ProgramError("this is not an ONNX model, or it is damaged") from None
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ol.FileError(f"its external data cannot be read: {error}") from None


def _stored(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for subgraph in _opsets.subgraphs(node):
            yield from _stored(subgraph)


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
    tensors, nodes = _weights.read(proto, nodes)
    scope = Scope(model, opsets, dict(tensors))
    _declare_inputs(scope, graph, given)
    _weights.freeze(tensors.values(), frozen)
    for node in nodes:
        scope.add(node, keep_names=True)
    results = [model.name(model.value_of(scope.tensor(name)), name) for name in wanted]
    if not values:  # A program that the model joins has outputs of its own.
        model.program.output(*results)
    if _pytorch.is_traced(proto):
        _warn_of_possible_buffers(model)
    elif _pytorch.members(graph):
        _warn_of_folded_arithmetic(model, tensors.values())
    return model.program, model.state


def _warn_of_folded_arithmetic(model: Model, tensors: Iterable[Tensor]) -> None:
    weights = [each for each in tensors if isinstance(each, Weight) and each.name in model.state]
    folded = [
        f"{weight.name} (from {', '.join(weight.origins) or 'a parameter'})"
        for weight in weights
        if weight.trainable and weight.name.removesuffix("_bias") not in weight.origins
        if _pytorch.is_arithmetic(weight.name)
    ]
    if folded:
        warnings.warn(
            "PyTorch's exporter has stored results in place of the arithmetic on parameters, so "
            f"training would change these directly: {', '.join(folded)}. To train as PyTorch "
            "does, export with optimize=False",
            stacklevel=4,
        )


def _warn_of_possible_buffers(model: Model) -> None:
    trained = [each.name for each in model.program.parameters() if each.name in model.state]
    if names := [name for name in trained if not _pytorch.is_named_as_layers_are(name)]:
        warnings.warn(
            "PyTorch's older exporter does not say which tensors are buffers, so these will be "
            f"trained along with the layers' weights and biases: {', '.join(names)}. Name any "
            "that are buffers in `frozen` or --freeze",
            stacklevel=4,
        )


# ---- Inputs -------------------------------------------------------------------------------------


def _declare_inputs(
    scope: Scope, graph: onnx.GraphProto, given: Mapping[str, ol.Value | ArrayLike]
) -> None:
    stored = {each.name for each in graph.initializer}
    fed = [each for each in graph.input if each.name not in stored]
    if unknown := given.keys() - {each.name for each in fed} - scope.tensors.keys():
        names = ", ".join(repr(each.name) for each in fed)
        raise ol.ArgumentError(f"it has no input {min(unknown)!r}, only {names}")
    dtypes = {
        name: _tensors.dtype_of(scope.tensor(name)) for name in given if name in scope.tensors
    }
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
