"""Which of a file's initializers are weights, and which of those are trained."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase

import numpy as np
import onnx
from onnx import numpy_helper

import oarlock as ol
from oarlock import _arrays
from oarlock._arrays import Array
from oarlock.onnx.importers import pytorch_metadata
from oarlock.onnx.importers.tensors import Tensor, Weight
from oarlock.onnx.importers.weights.dynamo import restore_dynamo_parameters
from oarlock.onnx.importers.weights.generic import unshare_layer_weights
from oarlock.onnx.importers.weights.graph_editor import GraphEditor
from oarlock.onnx.importers.weights.torchscript import restore_torchscript_parameters

_MAX_LITERAL_ELEMENTS = (
    1024  # Elements. A larger one goes with the weights, and not in the program.
)


def read_initializers(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto]
) -> tuple[dict[str, Tensor], list[onnx.NodeProto]]:
    """A tensor for each initializer, and `nodes` changed to read one weight for each parameter."""
    graph = model.graph
    if graph.sparse_initializer:
        raise ol.ProgramError("sparse initializers are not supported")
    tensors, members = _initializers(graph), pytorch_metadata.module_tensors(graph)
    editor = GraphEditor(tensors, nodes)
    if members:
        restore_dynamo_parameters(editor, members)
    elif pytorch_metadata.is_torchscript_export(model):
        restore_torchscript_parameters(editor)
        _mark_buffers(tensors, [each.name for each in graph.initializer])
    else:
        unshare_layer_weights(editor, is_deduplicated=model.producer_name == "pytorch")
    return tensors, editor.nodes


def _initializers(graph: onnx.GraphProto) -> dict[str, Tensor]:
    roles, folded_from = pytorch_metadata.roles(graph), pytorch_metadata.folded_from(graph)
    lists_every_weight = bool(pytorch_metadata.module_tensors(graph))

    def tensor_of(name: str, array: Array) -> Tensor:
        if not _arrays.is_floating(array.dtype.name):
            return array
        is_mask = not np.isfinite(array).all()
        # A layer that absorbs a batch norm gets a bias that is named after its weight.
        sources = [name] if name in roles else folded_from.get(name, [name.removesuffix("_bias")])
        if origins := tuple(source for source in sources if source in roles):
            trainable = not is_mask and any(
                roles[each] == pytorch_metadata.PARAMETER for each in origins
            )
            return Weight(name, array, trainable, origins, is_parameter=trainable)
        is_literal = roles and "." not in name and (lists_every_weight or array.size == 1)
        if is_literal and array.size <= _MAX_LITERAL_ELEMENTS:
            return array
        return Weight(name, array, not is_mask and not is_literal)

    return {each.name: tensor_of(each.name, _array_of(each)) for each in graph.initializer}


def _array_of(initializer: onnx.TensorProto) -> Array:
    try:
        return numpy_helper.to_array(initializer)
    except (ValueError, TypeError, KeyError, onnx.checker.ValidationError) as error:
        raise ol.ProgramError(f"initializer {initializer.name!r} is damaged: {error}") from None


def _mark_buffers(tensors: dict[str, Tensor], stored: list[str]) -> None:
    """The older exporter marks no buffers. Integers, masks and running statistics are buffers, and
    so is whatever is stored after one in its module, since a module's parameters come first."""
    for name, tensor in tensors.items():
        if isinstance(tensor, Weight) and name.rpartition(".")[2].startswith("running_"):
            tensor.trainable = False
    past_parameters = set()
    for name in filter(lambda name: not pytorch_metadata.is_folded(name), stored):
        tensor, module = tensors[name], name.rpartition(".")[0]
        if isinstance(tensor, Weight) and tensor.trainable:
            tensor.trainable = module not in past_parameters
        else:
            past_parameters.add(module)


def freeze_weights(tensors: Iterable[Tensor], patterns: list[str]) -> None:
    """A weight that the exporter renamed also answers to the names of those that it came from."""
    weights = [tensor for tensor in tensors if isinstance(tensor, Weight)]
    for pattern in patterns:
        matches = [
            weight
            for weight in weights
            if any(fnmatchcase(name, pattern) for name in (weight.name, *weight.origins))
        ]
        if not matches:
            raise ol.ArgumentError(f"no weight matches {pattern!r}")
        for weight in matches:
            weight.trainable, weight.is_frozen = False, True
