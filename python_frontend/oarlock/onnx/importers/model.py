"""Imports a whole model."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import onnx

import oarlock as ol
import oarlock.onnx.importers.operators  # noqa: F401 (registers the importers)
from oarlock._arrays import Array
from oarlock._value import listed
from oarlock.onnx._traversal import prune_nodes
from oarlock.onnx.importers import pytorch_metadata
from oarlock.onnx.importers.builder import ProgramBuilder
from oarlock.onnx.importers.context import GraphContext
from oarlock.onnx.importers.graph import import_node
from oarlock.onnx.importers.inputs import declare_inputs
from oarlock.onnx.importers.schemas import opset_versions, unsupported_operators
from oarlock.onnx.importers.tensors import Tensor, Weight
from oarlock.onnx.importers.weights.initializers import freeze_weights, read_initializers

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def import_model(
    proto: onnx.ModelProto,
    given: Mapping[str, ol.Value | ArrayLike],
    outputs: str | Sequence[str] | None,
    frozen: list[str],
) -> tuple[ol.Program, dict[str, Array]]:
    graph, opsets = proto.graph, opset_versions(proto.opset_import)
    functions = {(each.domain, each.name, each.overload): each for each in proto.functions}
    wanted = [each.name for each in graph.output] if outputs is None else listed(outputs)
    nodes = prune_nodes(graph.node, wanted)
    if lacking := unsupported_operators(nodes, opsets, functions):
        raise ol.ProgramError(f"unsupported operators: {', '.join(lacking)}")

    values = [item for item in given.values() if isinstance(item, ol.Value)]
    builder = ProgramBuilder(values[0].program if values else ol.Program(graph.name), functions)
    tensors, nodes = read_initializers(proto, nodes)
    context = GraphContext(builder, opsets, dict(tensors))
    declare_inputs(context, graph, given)
    freeze_weights(tensors.values(), frozen)
    for node in nodes:
        import_node(context, node, keep_names=True)
    results = [builder.name(builder.value_of(context.tensor(name)), name) for name in wanted]
    if not values:  # A program that the model joins has outputs of its own.
        builder.program.output(*results)
    if pytorch_metadata.is_torchscript_export(proto):
        _warn_of_possible_buffers(builder)
    elif pytorch_metadata.module_tensors(graph):
        _warn_of_folded_arithmetic(builder, tensors.values())
    return builder.program, builder.state


def _warn_of_folded_arithmetic(builder: ProgramBuilder, tensors: Iterable[Tensor]) -> None:
    weights = [each for each in tensors if isinstance(each, Weight) and each.name in builder.state]
    folded = [
        f"{weight.name} (from {', '.join(weight.origins) or 'a parameter'})"
        for weight in weights
        if weight.trainable and weight.name.removesuffix("_bias") not in weight.origins
        if pytorch_metadata.is_arithmetic(weight.name)
    ]
    if folded:
        warnings.warn(
            "PyTorch's exporter has stored results in place of the arithmetic on parameters, so "
            f"training would change these directly: {', '.join(folded)}. To train as PyTorch "
            "does, export with optimize=False",
            stacklevel=4,
        )


def _warn_of_possible_buffers(builder: ProgramBuilder) -> None:
    trained = [each.name for each in builder.program.parameters() if each.name in builder.state]
    if names := [name for name in trained if not pytorch_metadata.is_layer_parameter_name(name)]:
        warnings.warn(
            "PyTorch's older exporter does not say which tensors are buffers, so these will be "
            f"trained along with the layers' weights and biases: {', '.join(names)}. Name any "
            "that are buffers in `frozen` or --freeze",
            stacklevel=4,
        )
