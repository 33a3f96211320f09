"""Gives each parameter of a model one weight, whatever its exporter did to save space and time.

PyTorch's exporters store equal tensors once, so that two fresh layers seem to be tied. They also
transpose weights in advance, so that two tied layers seem not to be. Neither changes inference,
and both would change training.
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
_REPEATING_FUNCTIONS = (
    "embedding",
    "expand",
    "repeat",
)  # PyTorch names a result after its function.

FxNodes = dict[FxNode, list[onnx.NodeProto]]
ModuleTensors = dict[str, ModuleTensor]


def restore_dynamo_parameters(editor: GraphEditor, members: ModuleTensors) -> None:
    """Each node is part of a call, whose arguments say which of the model's tensors it took."""
    calls: FxNodes = defaultdict(list)
    for node in editor.nodes:
        if call := pytorch_metadata.fx_node_of(node):
            calls[call].append(node)
    _restore_biases(editor, calls, members)
    _restore_merged_layers(editor, calls, members)

    arguments = {
        (id(use.node), use.index): argument
        for call, nodes in calls.items()
        for use, argument in _match_arguments(editor, call, nodes, members)
    }
    for weight, uses in editor.uses_by_weight().items():
        if len(uses) == 1:
            continue
        assignments = {
            use: assignment
            for use in uses
            if (
                assignment := _assignment_for(
                    use, arguments.get((id(use.node), use.index)), members
                )
            )
        }
        if assignments:
            literal = editor.add(f"{weight.name}.literal", weight.array)
            for use in uses:
                use.node.input[use.index] = literal  # Unless it is claimed.
            editor.unshare(weight, assignments)
    _restore_broadcasts(editor)
    editor.reshare()


def _match_arguments(
    editor: GraphEditor, call: FxNode, nodes: list[onnx.NodeProto], members: ModuleTensors
) -> list[tuple[WeightUse, str]]:
    """Pair the weights that a call's nodes read with its arguments: by name, and then in order."""
    arguments = _stored_arguments(editor, call, nodes, members)
    if ".addmm." in call.function:  # It takes the bias first, and Gemm takes it last.
        arguments.reverse()

    uses = list(editor.uses(nodes))
    if len(uses) > len(arguments):  # A norm's parameters come after its literal ones and zeros.
        uses.reverse()
        arguments.reverse()
    pairs, unmatched = [], []
    for use in uses:
        own = _named_by(use, arguments, members)
        for argument in own:
            arguments.remove(argument)
        pairs += [(use, argument) for argument in own[:1]]
        unmatched += [] if own else [use]
    pairs += zip(unmatched, arguments, strict=False)
    if "_norm" not in call.function:  # Any other function may read one argument several times.
        for use in unmatched[len(arguments) :]:
            pairs += [(use, own) for own in _named_by(use, call.arguments, members)[:1]]
    return pairs


def _named_by(use: WeightUse, arguments: Iterable[str], members: ModuleTensors) -> list[str]:
    names = (use.weight.name, *use.weight.origins)
    return [
        a for a in dict.fromkeys(arguments) if (members[a].name if a in members else a) in names
    ]


def _stored_arguments(
    editor: GraphEditor, call: FxNode, nodes: list[onnx.NodeProto], members: ModuleTensors
) -> list[str]:
    """The arguments that are initializers in the file: the model's tensors, and results that the
    exporter computed in advance. A result that is missing may also have been renamed."""
    inputs = {name for node in nodes for name in node.input if name}
    inputs -= {name for node in nodes for name in node.output}
    renamed = len(inputs - editor.tensors.keys() - set(call.arguments))
    stored = []
    for name in call.arguments:
        if name in members or isinstance(editor.tensors.get(name), Weight):
            stored.append(name)
        elif name not in inputs and renamed:
            renamed -= 1
        elif name not in inputs:
            stored.append(name)
    return stored


def _assignment_for(
    use: WeightUse, argument: str | None, members: ModuleTensors
) -> Assignment | None:
    """Who owns an input whose weight others read too. Nobody owns a literal."""
    weight = use.weight
    if pytorch_metadata.was_rewritten(use.node, "FuseBatchNorm"):
        return use, replace(use.private_copy(), trainable=True)
    if argument in members:
        member = members[argument]
        if member.name in weight.origins:
            return weight, weight
        # PyTorch's name is for PyTorch's layout alone.
        name = member.name if weight.is_original else f"{member.name}.{weight.name}"
        return member, _weight_of(member, weight.array, name)
    if argument == weight.name or not is_uniform(weight.array):
        return weight, weight
    if argument is not None:
        return None if pytorch_metadata.is_literal(argument) else (argument, use.copy(argument))
    is_unexplained = use.node.op_type in _LAYER_OPERATORS or not pytorch_metadata.fx_node_of(
        use.node
    )
    return (use, use.private_copy()) if is_unexplained and weight.array.size > 1 else None


def _weight_of(member: ModuleTensor, array: Array, name: str) -> Weight:
    is_parameter = member.role == pytorch_metadata.PARAMETER
    return Weight(name, array, is_parameter, (member.name,), is_parameter=is_parameter)


def _restore_biases(editor: GraphEditor, calls: FxNodes, members: ModuleTensors) -> None:
    """The exporter drops a bias that is zero, though training would move it."""
    for call, nodes in calls.items():
        held = [members[name] for name in call.arguments if name in members]
        bias = next((member for member in held if member.name.endswith("bias")), None)
        node = nodes[-1]
        if not bias or not pytorch_metadata.was_rewritten(node, "RemoveOptionalBias"):
            continue
        if len(node.input) == 2 and isinstance(weight := editor.tensors.get(node.input[1]), Weight):
            settings = {each.name: each.i for each in node.attribute}
            size, other = weight.array.shape[:2]
            if node.op_type != "Conv" and not settings.get("transB"):
                size = other * settings.get("group", 1)
            zeros = np.zeros(size, weight.array.dtype)
            editor.tensors.setdefault(bias.name, _weight_of(bias, zeros, bias.name))
            node.input.append(bias.name)


def _restore_broadcasts(editor: GraphEditor) -> None:
    """With fixed sizes, the exporter stores a parameter that is repeated for each sample, such as a
    class token or the embeddings of positions, as all its copies."""
    for weight in editor.uses_by_weight():
        if (
            not weight.origins
            or weight.is_original
            or pytorch_metadata.stem_of(weight.name) not in _REPEATING_FUNCTIONS
        ):
            continue
        source = weight.array
        for axis in range(source.ndim)[: 1 if is_uniform(source) else None]:
            first = source.take([0], axis)
            source = first if (source == first).all() else source
        if weight.trainable and source.size < weight.array.size:
            name = editor.add(f"{weight.name}.source", replace(weight, array=source))
            editor.compute(weight, "Expand", name)


def _restore_merged_layers(editor: GraphEditor, calls: FxNodes, members: ModuleTensors) -> None:
    """The exporter merges layers with equal weights and one input, such as two fresh norms. What is
    left of the second is its parameters' names, and its result's name among a call's arguments."""
    used = {name for call in calls for name in call.arguments}
    lost: dict[str, list[ModuleTensor]] = defaultdict(list)
    for argument, member in members.items():
        if member.role == pytorch_metadata.PARAMETER and argument not in used:
            lost[_module(member.name)].append(member)
    layers = {call.name: (call, nodes[0]) for call, nodes in calls.items() if len(nodes) == 1}
    # For each result that some node computes, the first of the layers that were merged with it.
    firsts = {call.name: call.name for call in calls}

    for call, nodes in calls.items():
        for first in sorted({name for node in nodes for name in node.input} & layers.keys()):
            layer, node = layers[first]
            held = [members[name] for name in layer.arguments if name in members]
            for name in call.arguments:
                is_merged = name not in firsts and pytorch_metadata.stem_of(
                    name
                ) == pytorch_metadata.stem_of(first)
                if is_merged and (module := _sibling(held, lost)):
                    _duplicate_layer(editor, node, name, lost.pop(module))
                    firsts[name] = first
            places = [(n, i) for n in nodes for i, name in enumerate(n.input) if name == first]
            names = [name for name in call.arguments if firsts.get(name) == first]
            for (reader, index), name in zip(places, itertools.cycle(names)):
                reader.input[index] = name


def _module(name: str) -> str:
    return name.rpartition(".")[0]


def _sibling(held: list[ModuleTensor], modules: dict[str, list[ModuleTensor]]) -> str | None:
    """A module beside the one that has the parameters `held`, with parameters of the same names."""

    def pattern(parameters: list[ModuleTensor]) -> list[tuple[str, str]]:
        return [(_module(_module(each.name)), each.name.rpartition(".")[2]) for each in parameters]

    return next((name for name, own in modules.items() if pattern(own) == pattern(held)), None)


def _duplicate_layer(
    editor: GraphEditor, node: onnx.NodeProto, name: str, parameters: list[ModuleTensor]
) -> None:
    duplicate = copy_node(node)
    duplicate.name, duplicate.output[:] = "", [name]
    for use, member in zip(list(editor.uses([duplicate])), parameters, strict=False):
        weight = _weight_of(member, use.weight.array, member.name)
        duplicate.input[use.index] = editor.add(member.name, weight)
    editor.nodes.insert(editor.nodes.index(node) + 1, duplicate)
