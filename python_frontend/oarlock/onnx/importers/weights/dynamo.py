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
from oarlock.onnx.importers.pytorch_metadata import Call, Member
from oarlock.onnx.importers.tensors import Weight
from oarlock.onnx.importers.weights.graph_editor import Claim, Read, Rewiring, copy_of, is_filled

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_REPEATING = ("embedding", "expand", "repeat")  # PyTorch names a result after its function.

Calls = dict[Call, list[onnx.NodeProto]]
Members = dict[str, Member]


def follow_calls(graph: Rewiring, members: Members) -> None:
    """Each node is part of a call, whose arguments say which of the model's tensors it took."""
    calls: Calls = defaultdict(list)
    for node in graph.nodes:
        if call := pytorch_metadata.call_of(node):
            calls[call].append(node)
    _restore_biases(graph, calls, members)
    _restore_layers(graph, calls, members)

    arguments = {
        (id(read.node), read.index): argument
        for call, nodes in calls.items()
        for read, argument in _arguments_read(graph, call, nodes, members)
    }
    for weight, reads in graph.reads_by_weight().items():
        if len(reads) == 1:
            continue
        claims = {
            read: claim
            for read in reads
            if (claim := _claim(read, arguments.get((id(read.node), read.index)), members))
        }
        if claims:
            literal = graph.add(f"{weight.name}.literal", weight.array)
            for read in reads:
                read.node.input[read.index] = literal  # Unless it is claimed.
            graph.untie(weight, claims)
    _restore_broadcasts(graph)
    graph.retie()


def _arguments_read(
    graph: Rewiring, call: Call, nodes: list[onnx.NodeProto], members: Members
) -> list[tuple[Read, str]]:
    """Pair the weights that a call's nodes read with its arguments: by name, and then in order."""
    arguments = _stored_arguments(graph, call, nodes, members)
    if ".addmm." in call.function:  # It takes the bias first, and Gemm takes it last.
        arguments.reverse()

    reads = list(graph.reads(nodes))
    if len(reads) > len(arguments):  # A norm's parameters come after its literal ones and zeros.
        reads.reverse()
        arguments.reverse()
    pairs, strangers = [], []
    for read in reads:
        own = _named_by(read, arguments, members)
        for argument in own:
            arguments.remove(argument)
        pairs += [(read, argument) for argument in own[:1]]
        strangers += [] if own else [read]
    pairs += zip(strangers, arguments, strict=False)
    if "_norm" not in call.function:  # Any other function may read one argument several times.
        for read in strangers[len(arguments) :]:
            pairs += [(read, own) for own in _named_by(read, call.arguments, members)[:1]]
    return pairs


def _named_by(read: Read, arguments: Iterable[str], members: Members) -> list[str]:
    names = (read.weight.name, *read.weight.origins)
    return [
        a for a in dict.fromkeys(arguments) if (members[a].name if a in members else a) in names
    ]


def _stored_arguments(
    graph: Rewiring, call: Call, nodes: list[onnx.NodeProto], members: Members
) -> list[str]:
    """The arguments that are initializers in the file: the model's tensors, and results that the
    exporter computed in advance. A result that is missing may also have been renamed."""
    inputs = {name for node in nodes for name in node.input if name}
    inputs -= {name for node in nodes for name in node.output}
    renamed = len(inputs - graph.tensors.keys() - set(call.arguments))
    stored = []
    for name in call.arguments:
        if name in members or isinstance(graph.tensors.get(name), Weight):
            stored.append(name)
        elif name not in inputs and renamed:
            renamed -= 1
        elif name not in inputs:
            stored.append(name)
    return stored


def _claim(read: Read, argument: str | None, members: Members) -> Claim | None:
    """Who owns an input whose weight others read too. Nobody owns a literal."""
    weight = read.weight
    if pytorch_metadata.was_rewritten(read.node, "FuseBatchNorm"):
        return read, replace(read.own_copy(), trainable=True)
    if argument in members:
        member = members[argument]
        if member.name in weight.origins:
            return weight, weight
        # PyTorch's name is for PyTorch's layout alone.
        name = member.name if weight.is_original else f"{member.name}.{weight.name}"
        return member, _weight_of(member, weight.array, name)
    if argument == weight.name or not is_filled(weight.array):
        return weight, weight
    if argument is not None:
        return None if pytorch_metadata.is_literal(argument) else (argument, read.copy(argument))
    is_unexplained = read.node.op_type in _PRODUCTS or not pytorch_metadata.call_of(read.node)
    return (read, read.own_copy()) if is_unexplained and weight.array.size > 1 else None


def _weight_of(member: Member, array: Array, name: str) -> Weight:
    is_parameter = member.role == pytorch_metadata.PARAMETER
    return Weight(name, array, is_parameter, (member.name,), is_parameter=is_parameter)


def _restore_biases(graph: Rewiring, calls: Calls, members: Members) -> None:
    """The exporter drops a bias that is zero, though training would move it."""
    for call, nodes in calls.items():
        held = [members[name] for name in call.arguments if name in members]
        bias = next((member for member in held if member.name.endswith("bias")), None)
        node = nodes[-1]
        if not bias or not pytorch_metadata.was_rewritten(node, "RemoveOptionalBias"):
            continue
        if len(node.input) == 2 and isinstance(weight := graph.tensors.get(node.input[1]), Weight):
            settings = {each.name: each.i for each in node.attribute}
            size, other = weight.array.shape[:2]
            if node.op_type != "Conv" and not settings.get("transB"):
                size = other * settings.get("group", 1)
            zeros = np.zeros(size, weight.array.dtype)
            graph.tensors.setdefault(bias.name, _weight_of(bias, zeros, bias.name))
            node.input.append(bias.name)


def _restore_broadcasts(graph: Rewiring) -> None:
    """With fixed sizes, the exporter stores a parameter that is repeated for each sample, such as a
    class token or the embeddings of positions, as all its copies."""
    for weight in graph.reads_by_weight():
        if (
            not weight.origins
            or weight.is_original
            or pytorch_metadata.stem_of(weight.name) not in _REPEATING
        ):
            continue
        source = weight.array
        for axis in range(source.ndim)[: 1 if is_filled(source) else None]:
            first = source.take([0], axis)
            source = first if (source == first).all() else source
        if weight.trainable and source.size < weight.array.size:
            name = graph.add(f"{weight.name}.source", replace(weight, array=source))
            graph.compute(weight, "Expand", name)


def _restore_layers(graph: Rewiring, calls: Calls, members: Members) -> None:
    """The exporter merges layers with equal weights and one input, such as two fresh norms. What is
    left of the second is its parameters' names, and its result's name among a call's arguments."""
    used = {name for call in calls for name in call.arguments}
    lost: dict[str, list[Member]] = defaultdict(list)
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
                    _add_twin(graph, node, name, lost.pop(module))
                    firsts[name] = first
            places = [(n, i) for n in nodes for i, name in enumerate(n.input) if name == first]
            names = [name for name in call.arguments if firsts.get(name) == first]
            for (reader, index), name in zip(places, itertools.cycle(names)):
                reader.input[index] = name


def _module(name: str) -> str:
    return name.rpartition(".")[0]


def _sibling(held: list[Member], modules: dict[str, list[Member]]) -> str | None:
    """A module beside the one that has the parameters `held`, with parameters of the same names."""

    def pattern(parameters: list[Member]) -> list[tuple[str, str]]:
        return [(_module(_module(each.name)), each.name.rpartition(".")[2]) for each in parameters]

    return next((name for name, own in modules.items() if pattern(own) == pattern(held)), None)


def _add_twin(graph: Rewiring, node: onnx.NodeProto, name: str, parameters: list[Member]) -> None:
    twin = copy_of(node)
    twin.name, twin.output[:] = "", [name]
    for read, member in zip(list(graph.reads([twin])), parameters, strict=False):
        weight = _weight_of(member, read.weight.array, member.name)
        twin.input[read.index] = graph.add(member.name, weight)
    graph.nodes.insert(graph.nodes.index(node) + 1, twin)
