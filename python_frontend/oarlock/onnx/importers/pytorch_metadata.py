"""What PyTorch's two exporters record of the model that a file came from.

The newer one lists the model's parameters and buffers, and notes on each node the call that it is
part of. The older one, `dynamo=False`, only names nodes and initializers after their modules.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

import onnx

PARAMETER = "PARAMETER"

_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_ROLE = "pkg.torch.export.graph_signature.InputSpec.kind"
_FX_NODE = "pkg.torch.onnx.fx_node"
_SCOPES = "pkg.torch.onnx.name_scopes"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_REWRITES = "pkg.onnxscript.rewriter.rule_name"


def _metadata(entries: Iterable[onnx.StringStringEntryProto], key: str) -> str:
    return next((str(entry.value) for entry in entries if entry.key == key), "")


def module_of(node: onnx.NodeProto) -> str:
    """The module that made a node: "layer1.0.conv" for one named "/layer1/layer1.0/conv/Conv"."""
    if scopes := re.findall(r"'(.*?)'", _metadata(node.metadata_props, _SCOPES))[:-1]:
        return str(scopes[-1])
    path: list[str] = []
    for part in node.name.split("/")[1:-1]:
        if path and part.startswith(f"{path[-1]}."):
            path.pop()
        path.append(part)
    return ".".join(path)


def stem_of(name: str) -> str:
    """A name without the numbers that tell a second call from the first."""
    return re.sub(r"_\d+(?=\.|$)", "", name)


# ---- The newer exporter -------------------------------------------------------------------------


@dataclass(frozen=True)
class ModuleTensor:
    """A tensor that a module holds, by its name in the `state_dict`."""

    name: str
    role: str  # PARAMETER, BUFFER or CONSTANT_TENSOR.


@dataclass(frozen=True)
class FxNode:
    """A call in PyTorch's graph, with the names of its result and of the tensors that it took."""

    name: str
    function: str
    arguments: tuple[str, ...]


def module_tensors(graph: onnx.GraphProto) -> dict[str, ModuleTensor]:
    """The model's tensors, by the names that they have as the arguments of calls."""
    lines = re.findall(
        r"^(\w+): (\w+) target='(.*?)'", _metadata(graph.metadata_props, _SIGNATURE), re.M
    )
    return {argument: ModuleTensor(name, role) for argument, role, name in lines}


def roles(graph: onnx.GraphProto) -> dict[str, str]:
    """The role of each of the model's tensors, by its own name."""
    noted = {
        each.name: _metadata(each.metadata_props, _ROLE)
        for each in (*graph.value_info, *graph.input)
    }
    listed = {member.name: member.role for member in module_tensors(graph).values()}
    return {name: role for name, role in noted.items() if role} | listed


def fx_node_of(node: onnx.NodeProto) -> FxNode | None:
    parts = re.match(
        r"%(\w+) .*?target=(.*?)\]\((.*)", _metadata(node.metadata_props, _FX_NODE), re.S
    )
    return FxNode(parts[1], parts[2], tuple(re.findall(r"%(\w+)", parts[3]))) if parts else None


def is_literal(argument: str) -> bool:
    """Whether an argument is the result of a call that makes a tensor out of numbers."""
    return bool(re.match(r"(scalar_tensor|(new_)?(zeros|ones|full))(_|$)", argument))


def folded_from(graph: onnx.GraphProto) -> dict[str, list[str]]:
    """For the initializers that the exporter's optimizer computed, the values that it used."""
    notes = {each.name: _metadata(each.metadata_props, _FOLDED_FROM) for each in graph.value_info}
    return {name: re.findall(r"'(.*?)'", note) for name, note in notes.items() if note}


def was_rewritten(node: onnx.NodeProto, rule: str) -> bool:
    """Whether a rule of the exporter's optimizer, whose name starts so, made the node."""
    return rule in _metadata(node.metadata_props, _REWRITES)


def is_detach(node: onnx.NodeProto) -> bool:
    """Whether an Identity stands for `detach`."""
    call = fx_node_of(node)
    return call is not None and ".detach." in call.function


def padding_index(node: onnx.NodeProto) -> int | None:
    """The `padding_idx` of the embedding that a Gather stands for."""
    pattern = r"aten\.embedding\.default\]\(args = \(%\w+, %\w+, (\d+)"
    found = re.search(pattern, _metadata(node.metadata_props, _FX_NODE))
    return int(found[1]) if found else None


def is_arithmetic(name: str) -> bool:
    """Whether a result that the exporter stored is more than a parameter in another layout.

    PyTorch names a result after its function. The exporter's own steps are "val_3" and so on.
    """
    layouts = (
        "val|t|numpy_t|transpose|permute|view|reshape|flatten|(un)?squeeze|expand|repeat|embedding"
        "|slice|select|getitem|cat|clone|alias|contiguous|_to_copy|to"
    )
    return name.isidentifier() and not re.fullmatch(rf"({layouts})(_\d+)?(_bias)?", name)


def clamps_to_number(node: onnx.NodeProto) -> bool:
    """Whether a Max or a Min stands for a `clamp` whose bound is a number, and not a tensor."""
    call = fx_node_of(node)
    if call is None or ".clamp" not in call.function:
        return False
    bound = call.arguments[1:2] if node.op_type == "Max" else call.arguments[-1:]
    return any(name.startswith("scalar_tensor") for name in bound)


# ---- The older exporter -------------------------------------------------------------------------


def is_torchscript_export(model: onnx.ModelProto) -> bool:
    """Whether the older exporter wrote the file. Its nodes are like "/fc/Gemm" or "Gemm_0"."""
    return model.producer_name == "pytorch" and any(
        re.fullmatch(rf"/.*|{re.escape(node.op_type)}_\d+", node.name) for node in model.graph.node
    )


def is_folded(name: str) -> bool:
    """Whether the exporter computed an initializer, such as "onnx::MatMul_67", from others."""
    return name.startswith("onnx::")


def is_layer_parameter_name(name: str) -> bool:
    """Whether a name is one that `torch.nn`'s layers, or the exporter, give to a parameter."""
    own = r"(.*\.)?(\w+_proj_)?(weight|bias)(_\w+)?"
    folded = r"onnx::(Conv\w*|MatMul|Gemm|PRelu|LSTM|GRU|RNN)_\d+"
    return re.fullmatch(f"{own}|{folded}", name) is not None
