"""Reads an ONNX file with its external data, and upgrades a model whose opset is too old."""

from __future__ import annotations

import os
from collections.abc import Iterator

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import version_converter

import oarlock as ol
from oarlock.onnx._traversal import subgraphs
from oarlock.onnx.importers.schemas import OLDEST_OPSET, opset_versions


def read_model(path: str) -> tuple[onnx.ModelProto, list[str]]:
    """Return the model, and the paths of its file and of its external data."""
    try:
        proto = onnx.load(path, "protobuf", load_external_data=False)
        folder = os.path.dirname(path)
        entries = [
            entry for tensor in _stored_tensors(proto.graph) for entry in tensor.external_data
        ]
        locations = {entry.value for entry in entries if entry.key == "location"}
        onnx.load_external_data_for_model(proto, os.path.abspath(folder))
        return proto, [path, *(os.path.join(folder, location) for location in sorted(locations))]
    except OSError as error:
        raise ol.FileError(error.strerror or str(error)) from None
    except DecodeError:
        raise ol.ProgramError("this is not an ONNX model, or it is damaged") from None
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ol.FileError(f"its external data cannot be read: {error}") from None


def _stored_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    """Yield the initializers and tensor attributes of a graph and of its subgraphs."""
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for subgraph in subgraphs(node):
            yield from _stored_tensors(subgraph)


def upgrade_opset(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Return the model, converted to OLDEST_OPSET by ONNX if its own opset is older."""
    if not proto.graph.output:
        raise ol.ProgramError("this is not an ONNX model, or it has no outputs")
    opset = opset_versions(proto.opset_import).get("", OLDEST_OPSET)
    if opset >= OLDEST_OPSET:
        return proto
    refusal = f"its opset is {opset}, and ONNX cannot convert it to {OLDEST_OPSET}"
    try:
        converted = version_converter.convert_version(proto, OLDEST_OPSET)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise ol.ProgramError(f"{refusal}: {error}") from None
    types = {each.name: each.type for each in converted.graph.input}
    if any(types.get(each.name, each.type) != each.type for each in proto.graph.input):
        raise ol.ProgramError(f"{refusal} without changing its inputs")
    return converted
