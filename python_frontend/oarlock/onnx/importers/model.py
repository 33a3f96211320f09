"""Imports a whole model: its weights, then its inputs, then its nodes in order."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import onnx

import oarlock as ol
import oarlock.onnx.importers.operators  # Registers the importers.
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

_CALLER_OF_LOAD = 4  # The stack level at which warnings are reported.


def import_model(
    proto: onnx.ModelProto,
    bound_inputs: Mapping[str, ol.Value | ArrayLike],
    outputs: str | Sequence[str] | None,
    frozen: list[str],
) -> tuple[ol.Program, dict[str, Array]]:
    """Return the program and its weights. `oarlock.onnx.load` describes the arguments."""
    graph = proto.graph
    opsets = opset_versions(proto.opset_import)
    functions = {(each.domain, each.name, each.overload): each for each in proto.functions}
    output_names = [each.name for each in graph.output] if outputs is None else listed(outputs)
    nodes = prune_nodes(graph.node, output_names)
    if unsupported := unsupported_operators(nodes, opsets, functions):
        raise ol.ProgramError(f"unsupported operators: {', '.join(unsupported)}")

    bound_values = [item for item in bound_inputs.values() if isinstance(item, ol.Value)]
    program = bound_values[0].program if bound_values else ol.Program(graph.name)
    builder = ProgramBuilder(program, functions)
    tensors, nodes = read_initializers(proto, nodes)
    context = GraphContext(builder, opsets, dict(tensors))
    declare_inputs(context, graph, bound_inputs)
    freeze_weights(tensors.values(), frozen)

    for node in nodes:
        import_node(context, node, keep_names=True)
    results = [builder.name(builder.value_of(context.tensor(name)), name) for name in output_names]
    if not bound_values:  # An existing program keeps its own outputs.
        program.output(*results)

    if pytorch_metadata.is_torchscript_export(proto):
        _warn_of_possible_buffers(builder)
    elif pytorch_metadata.module_tensors(graph):
        _warn_of_folded_arithmetic(builder, tensors.values())
    return program, builder.state


def _warn_of_folded_arithmetic(builder: ProgramBuilder, tensors: Iterable[Tensor]) -> None:
    """Warn of weights that PyTorch's exporter computed from parameters, such as `w.exp()`."""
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
            stacklevel=_CALLER_OF_LOAD,
        )


def _warn_of_possible_buffers(builder: ProgramBuilder) -> None:
    """Warn of trainable weights whose names suggest that they may be buffers."""
    trained = [each.name for each in builder.program.parameters() if each.name in builder.state]
    if names := [name for name in trained if not pytorch_metadata.is_layer_parameter_name(name)]:
        warnings.warn(
            "PyTorch's older exporter does not say which tensors are buffers, so these will be "
            f"trained along with the layers' weights and biases: {', '.join(names)}. Name any "
            "that are buffers in `frozen` or --freeze",
            stacklevel=_CALLER_OF_LOAD,
        )
