"""What ONNX says of an operator in a given opset, and whether Oarlock has it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, defs

import oarlock as ol
from oarlock.onnx._dtypes import ONNX_TYPES
from oarlock.onnx._traversal import subgraphs
from oarlock.onnx.importers.builder import FunctionKey
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.registry import IMPORTERS
from oarlock.onnx.importers.tensors import dtype_of, shape_of

OLDEST_OPSET, NEWEST_OPSET = 11, 29

# These have no rule. They become the nodes that ONNX defines them by.
FUNCTION_OPERATORS = frozenset(
    {
        "AffineGrid",
        "Attention",
        "BlackmanWindow",
        "CausalConvWithState",
        "CenterCropPad",
        "GeGLU",
        "GroupedMatMul",
        "HammingWindow",
        "HannWindow",
        "LinearAttention",
        "LogCumSumExp",
        "RotaryEmbedding",
        "SwiGLU",
    }
)


def opset_versions(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if each.domain == "ai.onnx" else each.domain: each.version for each in imports}


@cache
def _supported_schema(op_type: str, opset: int) -> defs.OpSchema | None:
    if (op_type not in IMPORTERS and op_type not in FUNCTION_OPERATORS) or not defs.has(
        op_type, opset
    ):
        return None
    schema = defs.get_schema(op_type, opset)
    return schema if schema.since_version <= NEWEST_OPSET else None


def _find(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> defs.OpSchema | None:
    is_standard = proto.domain in ("", "ai.onnx")
    return _supported_schema(proto.op_type, opsets.get("", 0)) if is_standard else None


def find_schema(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> defs.OpSchema:
    schema = _find(proto, opsets)
    if schema is None:
        raise ol.ProgramError("this operator is not supported")
    return schema


def unsupported_operators(
    nodes: Iterable[onnx.NodeProto],
    opsets: Mapping[str, int],
    functions: Mapping[FunctionKey, onnx.FunctionProto],
) -> list[str]:
    """The operators that Oarlock lacks, within subgraphs and functions too."""
    lacking, pending, uncalled = set(), list(nodes), dict(functions)
    while pending:
        proto = pending.pop()
        pending += [node for graph in subgraphs(proto) for node in graph.node]
        if (key := (proto.domain, proto.op_type, proto.overload)) in functions:
            pending += uncalled.pop(key).node if key in uncalled else []
        elif _find(proto, opsets) is None:
            lacking.add(f"{proto.domain}.{proto.op_type}".removeprefix("."))
    return sorted(lacking)


@cache
def _attribute_specs(
    schema: defs.OpSchema,
) -> tuple[dict[str, int], set[str], dict[str, AttributeProto]]:
    """The types of the attributes, the names of those that are required, and the defaults."""
    items: Iterable[tuple[str, Any]] = schema.attributes.items()
    return (
        {name: int(each.type) for name, each in items},
        {name for name, each in items if each.required},
        {name: each.default_value for name, each in items if each.default_value.name},
    )


def validated_attributes(
    schema: defs.OpSchema, proto: onnx.NodeProto, given: dict[str, AttributeProto]
) -> dict[str, AttributeProto]:
    """Check a node against its schema, and return its attributes with the defaults of the rest."""
    types, required, defaults = _attribute_specs(schema)
    count = max(schema.min_input, min(len(proto.input), schema.max_input))
    if count != len(proto.input):
        raise ol.ProgramError(f"it takes {count} inputs, not {len(proto.input)}")
    for name, attribute in given.items():
        if name not in types:
            raise ol.ProgramError(f"it has no attribute {name!r} in this opset")
        if attribute.type != types[name]:
            kind = AttributeProto.AttributeType.Name(types[name])
            raise ol.ProgramError(f"attribute {name!r} must be {kind}")
    if missing := required - given.keys():
        raise ol.ProgramError(f"attribute {min(missing)!r} is missing")
    return defaults | given


def function_body(node: Node) -> onnx.FunctionProto:
    """The function that defines a node. It may depend on the attributes and the inputs' types."""
    schema: Any = node.schema  # ONNX's stubs lack these members.
    opset, function = node.context.opsets[""], onnx.FunctionProto()

    def nearest(opsets: list[int]) -> int:
        return max((each for each in opsets if each <= opset), default=min(opsets))

    if not schema.has_context_dependent_function:
        body = schema.get_function_with_opset_version(nearest(schema.function_opset_versions))
        function.ParseFromString(body)
        return function
    call = onnx.helper.make_node(node.op_type, node.proto.input, node.proto.output)
    for name, attribute in node.attributes.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    body = schema.get_context_dependent_function_with_opset_version(
        nearest(schema.context_dependent_function_opset_versions),
        call.SerializeToString(),
        [_type_of(node, index).SerializeToString() for index in range(len(node.inputs))],
    )
    if not body:
        node.fail("ONNX does not define it for these inputs and attributes")
    function.ParseFromString(body)
    return function


def _type_of(node: Node, index: int) -> onnx.TypeProto:
    if not node.has_input(index):
        return onnx.TypeProto()
    tensor = node.tensor(index)
    shape = [size if isinstance(size, int) else str(size) for size in shape_of(tensor)]
    return onnx.helper.make_tensor_type_proto(ONNX_TYPES[dtype_of(tensor)], shape)
