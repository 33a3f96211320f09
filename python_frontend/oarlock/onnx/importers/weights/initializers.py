"""Decides which of a file's initializers are weights, and which of the weights are trained."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase

import numpy as np
import onnx
from onnx import numpy_helper

import oarlock as ol
from oarlock._arrays import Array, is_floating
from oarlock.onnx.importers import pytorch_metadata
from oarlock.onnx.importers.tensors import Tensor, Weight
from oarlock.onnx.importers.weights.dynamo import restore_dynamo_parameters
from oarlock.onnx.importers.weights.generic import unshare_layer_weights
from oarlock.onnx.importers.weights.graph_editor import GraphEditor
from oarlock.onnx.importers.weights.torchscript import mark_buffers, restore_torchscript_parameters

# A larger literal is stored with the weights, rather than in the program.
_MAX_LITERAL_ELEMENTS = 1024


def read_initializers(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto]
) -> tuple[dict[str, Tensor], list[onnx.NodeProto]]:
    """Return a tensor for each initializer, and copies of `nodes` that read those tensors.

    In the copies, two inputs read the same weight only if the original model shared a parameter
    between them.
    """
    graph = model.graph
    if graph.sparse_initializer:
        raise ol.ProgramError("sparse initializers are not supported")
    tensors = _classify_initializers(graph)
    module_tensors = pytorch_metadata.module_tensors(graph)
    editor = GraphEditor(tensors, nodes)
    if module_tensors:
        restore_dynamo_parameters(editor, module_tensors)
    elif pytorch_metadata.is_torchscript_export(model):
        restore_torchscript_parameters(editor)
        mark_buffers(tensors, [each.name for each in graph.initializer])
    else:
        unshare_layer_weights(editor, is_deduplicated=model.producer_name == "pytorch")
    return tensors, editor.nodes


def _classify_initializers(graph: onnx.GraphProto) -> dict[str, Tensor]:
    """Make each initializer a trainable weight, a weight that is not trained, or a static array."""
    roles = pytorch_metadata.roles(graph)
    folded_from = pytorch_metadata.folded_from(graph)
    lists_every_weight = bool(pytorch_metadata.module_tensors(graph))

    def tensor_of(name: str, array: Array) -> Tensor:
        if not is_floating(array.dtype.name):
            return array
        is_mask = not np.isfinite(array).all()  # An attention mask holds -inf.
        # A layer that absorbs a batch norm gets a bias that is named after its weight.
        sources = [name] if name in roles else folded_from.get(name, [name.removesuffix("_bias")])
        origins = tuple(source for source in sources if source in roles)
        if origins:
            is_from_parameter = any(roles[each] == pytorch_metadata.PARAMETER for each in origins)
            trainable = is_from_parameter and not is_mask
            return Weight(name, array, trainable=trainable, origins=origins, is_parameter=trainable)
        # A literal is a number in the model's code, which belongs to no module.
        is_literal = bool(roles) and "." not in name and (lists_every_weight or array.size == 1)
        if is_literal and array.size <= _MAX_LITERAL_ELEMENTS:
            return array
        return Weight(name, array, trainable=not is_mask and not is_literal)

    return {each.name: tensor_of(each.name, _array_of(each)) for each in graph.initializer}


def _array_of(initializer: onnx.TensorProto) -> Array:
    try:
        return numpy_helper.to_array(initializer)
    except (ValueError, TypeError, KeyError, onnx.checker.ValidationError) as error:
        raise ol.ProgramError(f"initializer {initializer.name!r} is damaged: {error}") from None


def freeze_weights(tensors: Iterable[Tensor], patterns: list[str]) -> None:
    """Stop training the weights that match any of the shell patterns.

    A weight that the exporter renamed also matches by PyTorch's names for its origins.
    """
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
            weight.trainable = False
            weight.is_frozen = True
