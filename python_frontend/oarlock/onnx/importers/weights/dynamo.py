"""Recovers parameters from a file of PyTorch's dynamo exporter, undoing its optimizer.

Each ONNX node records the call in PyTorch's FX graph that it came from. That call's arguments say
which parameters and buffers the node read before the optimizer deduplicated, dropped or folded
them.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import onnx

from oarlock._arrays import Array
from oarlock.onnx.importers import pytorch_metadata
from oarlock.onnx.importers.pytorch_metadata import FxNode, ModuleTensor
from oarlock.onnx.importers.tensors import Weight
from oarlock.onnx.importers.weights.graph_editor import (
    Assignment,
    GraphEditor,
    WeightUse,
    copy_node,
    is_uniform,
)

_LAYER_OPERATORS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# The functions that repeat a parameter. PyTorch names a result after its function.
_REPEATING_FUNCTIONS = ("embedding", "expand", "repeat")

NodesByCall = dict[FxNode, list[onnx.NodeProto]]  # The ONNX nodes that each FX call became.
ModuleTensors = dict[str, ModuleTensor]  # Keyed by the tensors' names in the FX graph.


def restore_dynamo_parameters(editor: GraphEditor, module_tensors: ModuleTensors) -> None:
    """Give each parameter of the PyTorch model exactly one weight."""
    calls: NodesByCall = defaultdict(list)
    for node in editor.nodes:
        if call := pytorch_metadata.fx_node_of(node):
            calls[call].append(node)
    _restore_biases(editor, calls, module_tensors)
    _restore_merged_layers(editor, calls, module_tensors)
    _undo_deduplication(editor, calls, module_tensors)
    _restore_broadcasts(editor)
    editor.reshare()


# ---- Equal tensors that were stored once --------------------------------------------------------


def _undo_deduplication(
    editor: GraphEditor, calls: NodesByCall, module_tensors: ModuleTensors
) -> None:
    """Split each weight that has several uses among the tensors that those uses had in PyTorch."""
    arguments = {}
    for call, nodes in calls.items():
        for use, argument in _match_arguments(editor, call, nodes, module_tensors):
            arguments[id(use.node), use.index] = argument

    for weight, uses in editor.uses_by_weight().items():
        if len(uses) == 1:
            continue
        assignments = {}
        for use in uses:
            matched = arguments.get((id(use.node), use.index))
            assignment = _assignment_for(use, matched, module_tensors)
            if assignment is not None:
                assignments[use] = assignment
        if assignments:
            # A use that has no owner is a literal, and reads a constant copy.
            literal = editor.add(f"{weight.name}.literal", weight.array)
            for use in uses:
                use.node.input[use.index] = literal
            editor.unshare(weight, assignments)


def _match_arguments(
    editor: GraphEditor, call: FxNode, nodes: list[onnx.NodeProto], module_tensors: ModuleTensors
) -> list[tuple[WeightUse, str]]:
    """Pair the weights that a call's nodes read with the call's arguments.

    Names are matched first, and whatever is left is matched in order.
    """
    arguments = _stored_arguments(editor, call, nodes, module_tensors)
    if ".addmm." in call.function:  # addmm takes the bias first, and Gemm takes it last.
        arguments.reverse()

    uses = list(editor.uses(nodes))
    if len(uses) > len(arguments):  # A norm's parameters come after its literal ones and zeros.
        uses.reverse()
        arguments.reverse()
    pairs = []
    unmatched = []
    for use in uses:
        matches = _named_by(use, arguments, module_tensors)
        for argument in matches:
            arguments.remove(argument)
        if matches:
            pairs.append((use, matches[0]))
        else:
            unmatched.append(use)
    pairs += zip(unmatched, arguments, strict=False)
    if "_norm" not in call.function:  # Any other function may read one argument several times.
        for use in unmatched[len(arguments) :]:
            if matches := _named_by(use, call.arguments, module_tensors):
                pairs.append((use, matches[0]))
    return pairs


def _named_by(use: WeightUse, arguments: Iterable[str], module_tensors: ModuleTensors) -> list[str]:
    """Return the arguments that name the weight of a use, or one of that weight's origins."""
    names = (use.weight.name, *use.weight.origins)
    return [
        argument
        for argument in dict.fromkeys(arguments)
        if (module_tensors[argument].name if argument in module_tensors else argument) in names
    ]


def _stored_arguments(
    editor: GraphEditor, call: FxNode, nodes: list[onnx.NodeProto], module_tensors: ModuleTensors
) -> list[str]:
    """Return those arguments of a call that became initializers.

    These are the module tensors, and the results that the exporter computed in advance.
    """
    inputs = {name for node in nodes for name in node.input if name}
    inputs -= {name for node in nodes for name in node.output}
    # An input that matches no argument must be a run-time argument that the exporter renamed.
    renamed = len(inputs - editor.tensors.keys() - set(call.arguments))
    stored = []
    for name in call.arguments:
        if name in module_tensors or isinstance(editor.tensors.get(name), Weight):
            stored.append(name)
        elif name not in inputs and renamed:
            renamed -= 1
        elif name not in inputs:
            stored.append(name)
    return stored


def _assignment_for(
    use: WeightUse, argument: str | None, module_tensors: ModuleTensors
) -> Assignment | None:
    """Decide who owns one use of a weight that has several, or return None for a literal.

    `argument` is the FX argument that the use was matched with, if any.
    """
    weight = use.weight
    keep_original = Assignment(owner=weight, weight=weight)
    if pytorch_metadata.was_rewritten(use.node, "FuseBatchNorm"):
        return Assignment(owner=use, weight=replace(use.private_copy(), trainable=True))
    if argument in module_tensors:
        tensor = module_tensors[argument]
        if tensor.name in weight.origins:
            return keep_original
        # Only a weight that still has PyTorch's layout may take PyTorch's name.
        name = tensor.name if weight.is_original else f"{tensor.name}.{weight.name}"
        return Assignment(owner=tensor, weight=_weight_of(tensor, weight.array, name))
    if argument == weight.name or not is_uniform(weight.array):
        return keep_original
    if argument is not None:
        if pytorch_metadata.is_literal(argument):
            return None
        return Assignment(owner=argument, weight=use.copy(argument))
    # No argument explains this use. It may be a parameter in a layer, or in a node without a call.
    has_call = pytorch_metadata.fx_node_of(use.node) is not None
    if (use.node.op_type in _LAYER_OPERATORS or not has_call) and weight.array.size > 1:
        return Assignment(owner=use, weight=use.private_copy())
    return None


def _weight_of(tensor: ModuleTensor, array: Array, name: str) -> Weight:
    """Make a weight that stands for a module's parameter or buffer."""
    is_parameter = tensor.role == pytorch_metadata.PARAMETER
    return Weight(
        name, array, trainable=is_parameter, origins=(tensor.name,), is_parameter=is_parameter
    )


# ---- Parameters that were dropped or expanded ---------------------------------------------------


def _restore_biases(editor: GraphEditor, calls: NodesByCall, module_tensors: ModuleTensors) -> None:
    """Put back the biases that the exporter dropped for being zero, since training moves them."""
    for call, nodes in calls.items():
        layer_tensors = [module_tensors[name] for name in call.arguments if name in module_tensors]
        bias = next((tensor for tensor in layer_tensors if tensor.name.endswith("bias")), None)
        node = nodes[-1]
        if not bias or not pytorch_metadata.was_rewritten(node, "RemoveOptionalBias"):
            continue
        weight = editor.tensors.get(node.input[1]) if len(node.input) == 2 else None
        if isinstance(weight, Weight):
            zeros = np.zeros(_output_channels(node, weight.array), weight.array.dtype)
            editor.tensors.setdefault(bias.name, _weight_of(bias, zeros, bias.name))
            node.input.append(bias.name)


def _output_channels(node: onnx.NodeProto, weight: Array) -> int:
    """Return the length of the bias of a Conv, ConvTranspose or Gemm."""
    attributes = {each.name: each.i for each in node.attribute}
    if node.op_type == "Conv" or attributes.get("transB"):
        return int(weight.shape[0])
    return int(weight.shape[1] * attributes.get("group", 1))


def _restore_broadcasts(editor: GraphEditor) -> None:
    """Shrink the parameters that the exporter stored once for each sample, and expand them again.

    With a fixed batch size, that happens to a class token or to position embeddings.
    """
    for weight in editor.uses_by_weight():
        if not weight.origins or weight.is_original:
            continue
        if pytorch_metadata.stem_of(weight.name) not in _REPEATING_FUNCTIONS:
            continue
        source = weight.array
        axes = range(source.ndim)
        if is_uniform(source):  # Every axis looks repeated, so assume that only the batch axis is.
            axes = axes[:1]
        for axis in axes:
            first = source.take([0], axis)
            if (source == first).all():
                source = first
        if weight.trainable and source.size < weight.array.size:
            name = editor.add(f"{weight.name}.source", replace(weight, array=source))
            editor.compute_from(weight, "Expand", name)


# ---- Equal layers that were merged --------------------------------------------------------------


def _restore_merged_layers(
    editor: GraphEditor, calls: NodesByCall, module_tensors: ModuleTensors
) -> None:
    """Separate the layers that the exporter merged for having equal weights and the same input.

    Two freshly initialized norms are an example. The second one leaves two traces: parameters that
    no call uses, and an argument that no call computes.
    """
    used = {name for call in calls for name in call.arguments}
    unused_by_module: dict[str, list[ModuleTensor]] = defaultdict(list)
    for argument, tensor in module_tensors.items():
        if tensor.role == pytorch_metadata.PARAMETER and argument not in used:
            unused_by_module[_module(tensor.name)].append(tensor)
    layers = {call.name: (call, nodes[0]) for call, nodes in calls.items() if len(nodes) == 1}
    # Maps each result to the layer that computes it in the file, which is itself unless merged.
    merged_into = {call.name: call.name for call in calls}

    for call, nodes in calls.items():
        for first in sorted({name for node in nodes for name in node.input} & layers.keys()):
            layer, node = layers[first]
            function = pytorch_metadata.stem_of(first)
            layer_tensors = [
                module_tensors[name] for name in layer.arguments if name in module_tensors
            ]
            for name in call.arguments:
                is_merged = name not in merged_into and pytorch_metadata.stem_of(name) == function
                if is_merged and (module := _find_sibling(layer_tensors, unused_by_module)):
                    _duplicate_layer(editor, node, name, unused_by_module.pop(module))
                    merged_into[name] = first
            # Hand the restored results to this call's nodes, in the order of its arguments.
            places = [(n, i) for n in nodes for i, name in enumerate(n.input) if name == first]
            names = [name for name in call.arguments if merged_into.get(name) == first]
            for (reader, index), name in zip(places, itertools.cycle(names)):
                reader.input[index] = name


def _module(name: str) -> str:
    """Return the module that holds a tensor or another module: "a.b" for "a.b.weight"."""
    return name.rpartition(".")[0]


def _find_sibling(
    layer_tensors: list[ModuleTensor], modules: dict[str, list[ModuleTensor]]
) -> str | None:
    """Find a module with the same parent and parameter names as the owner of `layer_tensors`."""

    def pattern(parameters: list[ModuleTensor]) -> list[tuple[str, str]]:
        return [(_module(_module(each.name)), each.name.rpartition(".")[2]) for each in parameters]

    wanted = pattern(layer_tensors)
    return next((name for name, tensors in modules.items() if pattern(tensors) == wanted), None)


def _duplicate_layer(
    editor: GraphEditor, node: onnx.NodeProto, name: str, parameters: list[ModuleTensor]
) -> None:
    """Insert a copy of `node` that has its own `parameters`, and whose output is `name`."""
    duplicate = copy_node(node)
    duplicate.name = ""
    duplicate.output[:] = [name]
    for use, tensor in zip(list(editor.uses([duplicate])), parameters, strict=False):
        weight = _weight_of(tensor, use.weight.array, tensor.name)
        duplicate.input[use.index] = editor.add(tensor.name, weight)
    editor.nodes.insert(editor.nodes.index(node) + 1, duplicate)
