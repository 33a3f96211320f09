"""Reads what PyTorch's two ONNX exporters record about the model that a file came from.

The dynamo exporter, which the manual calls the newer one, lists the model's parameters and buffers.
It also records on each node the call in the FX graph that the node came from. The older TorchScript
exporter (`dynamo=False`) only names nodes and initializers after their modules.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

import onnx

PARAMETER = "PARAMETER"  # The role of a trainable tensor.

# The keys of the metadata.
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_ROLE = "pkg.torch.export.graph_signature.InputSpec.kind"
_FX_NODE = "pkg.torch.onnx.fx_node"
_SCOPES = "pkg.torch.onnx.name_scopes"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_REWRITES = "pkg.onnxscript.rewriter.rule_name"


def _metadata(entries: Iterable[onnx.StringStringEntryProto], key: str) -> str:
    """Return the metadata under `key`, or "" if there is none."""
    return next((str(entry.value) for entry in entries if entry.key == key), "")


def module_of(node: onnx.NodeProto) -> str:
    """Return the module that made a node: "layer1.0.conv" for "/layer1/layer1.0/conv/Conv"."""
    if scopes := re.findall(r"'(.*?)'", _metadata(node.metadata_props, _SCOPES))[:-1]:
        return str(scopes[-1])
    path: list[str] = []
    for part in node.name.split("/")[1:-1]:
        if path and part.startswith(f"{path[-1]}."):
            path.pop()
        path.append(part)
    return ".".join(path)


def stem_of(name: str) -> str:
    """Strip the suffixes that number repeated calls, so that "layer_norm_2" gives "layer_norm"."""
    return re.sub(r"_\d+(?=\.|$)", "", name)


# ---- The dynamo exporter ------------------------------------------------------------------------


@dataclass(frozen=True)
class ModuleTensor:
    """A tensor that a PyTorch module holds, under its name in the `state_dict`."""

    name: str
    role: str  # PARAMETER, BUFFER or CONSTANT_TENSOR.


@dataclass(frozen=True)
class FxNode:
    """A call in PyTorch's FX graph. The exporter turns each into one or more ONNX nodes."""

    name: str  # The name of the result, such as "linear_1".
    function: str  # For example, "torch.ops.aten.linear.default".
    arguments: tuple[str, ...]  # The names of the tensors that were passed.


def module_tensors(graph: onnx.GraphProto) -> dict[str, ModuleTensor]:
    """Return the model's parameters and buffers, keyed by their names in the FX graph."""
    lines = re.findall(
        r"^(\w+): (\w+) target='(.*?)'", _metadata(graph.metadata_props, _SIGNATURE), re.M
    )
    return {argument: ModuleTensor(name, role) for argument, role, name in lines}


def roles(graph: onnx.GraphProto) -> dict[str, str]:
    """Return the role of each module tensor, keyed by its name in the `state_dict`."""
    annotated = {
        each.name: _metadata(each.metadata_props, _ROLE)
        for each in (*graph.value_info, *graph.input)
    }
    listed = {member.name: member.role for member in module_tensors(graph).values()}
    return {name: role for name, role in annotated.items() if role} | listed


def fx_node_of(node: onnx.NodeProto) -> FxNode | None:
    """Return the call that an ONNX node came from, or None if the file does not say."""
    parts = re.match(
        r"%(\w+) .*?target=(.*?)\]\((.*)", _metadata(node.metadata_props, _FX_NODE), re.S
    )
    if not parts:
        return None
    arguments = tuple(re.findall(r"%(\w+)", parts[3]))
    return FxNode(name=parts[1], function=parts[2], arguments=arguments)


def is_literal(argument: str) -> bool:
    """Whether an FX name is the result of a factory function, such as `zeros` or `full`."""
    return bool(re.match(r"(scalar_tensor|(new_)?(zeros|ones|full))(_|$)", argument))


def folded_from(graph: onnx.GraphProto) -> dict[str, list[str]]:
    """For each initializer that the exporter's constant folding made, return its sources."""
    entries = {each.name: _metadata(each.metadata_props, _FOLDED_FROM) for each in graph.value_info}
    return {name: re.findall(r"'(.*?)'", entry) for name, entry in entries.items() if entry}


def was_rewritten(node: onnx.NodeProto, rule: str) -> bool:
    """Whether the exporter's optimizer made the node, by a rule whose name contains `rule`."""
    return rule in _metadata(node.metadata_props, _REWRITES)


def is_detach(node: onnx.NodeProto) -> bool:
    """Whether an Identity node stands for `detach`."""
    call = fx_node_of(node)
    return call is not None and ".detach." in call.function


def embedding_options(node: onnx.NodeProto) -> tuple[int | None, bool]:
    """Return the `padding_idx` and `sparse` of the embedding that a Gather node stands for."""
    pattern = r"aten\.embedding\.default\]\(args = \(%\w+, %\w+, (?:(\d+)|-1)(, \w+, True)?"
    found = re.search(pattern, _metadata(node.metadata_props, _FX_NODE))
    if not found:
        return None, False
    return int(found[1]) if found[1] else None, bool(found[2])


def is_arithmetic(name: str) -> bool:
    """Whether a folded initializer was computed from a parameter, rather than just rearranged.

    The name tells, because PyTorch names a result after its function. The exporter's own
    intermediate results are called "val_3" and so on.
    """
    layouts = (
        "val|t|numpy_t|transpose|permute|view|reshape|flatten|(un)?squeeze|expand|repeat|embedding"
        "|slice|select|getitem|cat|clone|alias|contiguous|_to_copy|to"
    )
    return name.isidentifier() and not re.fullmatch(rf"({layouts})(_\d+)?(_bias)?", name)


def clamps_to_number(node: onnx.NodeProto) -> bool:
    """Whether a Max or Min node stands for a `clamp` whose bound is a number, not a tensor."""
    call = fx_node_of(node)
    if call is None or ".clamp" not in call.function:
        return False
    bound = call.arguments[1:2] if node.op_type == "Max" else call.arguments[-1:]
    return any(name.startswith("scalar_tensor") for name in bound)


# ---- The TorchScript exporter -------------------------------------------------------------------


def is_torchscript_export(model: onnx.ModelProto) -> bool:
    """Whether the TorchScript exporter wrote the file. It names nodes "/fc/Gemm" or "Gemm_0"."""
    return model.producer_name == "pytorch" and any(
        re.fullmatch(rf"/.*|{re.escape(node.op_type)}_\d+", node.name) for node in model.graph.node
    )


def is_folded(name: str) -> bool:
    """Whether the exporter computed an initializer, such as "onnx::MatMul_67", from others."""
    return name.startswith("onnx::")


def is_layer_parameter_name(name: str) -> bool:
    """Whether `torch.nn`'s layers, or the exporter, give this name to a parameter."""
    own = r"(.*\.)?(\w+_proj_)?(weight|bias)(_\w+)?"
    folded = r"onnx::(Conv\w*|MatMul|Gemm|PRelu|LSTM|GRU|RNN)_\d+"
    return re.fullmatch(f"{own}|{folded}", name) is not None
