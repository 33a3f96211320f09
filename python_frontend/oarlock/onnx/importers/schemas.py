"""Looks up ONNX's schemas: which operators are supported, and whether a node is well formed."""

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

OLDEST_OPSET = 11
NEWEST_OPSET = 29

# These operators have no importer. They are inlined as the functions that ONNX defines them by.
FUNCTION_OPERATORS = frozenset(
    {
        "AffineGrid",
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
    """Return the opset version of each domain. The standard domain's name is empty."""
    return {"" if each.domain == "ai.onnx" else each.domain: each.version for each in imports}


@cache
def _supported_schema(op_type: str, opset: int) -> defs.OpSchema | None:
    """Return a standard operator's schema in an opset, or None if Oarlock cannot import it."""
    is_importable = op_type in IMPORTERS or op_type in FUNCTION_OPERATORS
    if not is_importable or not defs.has(op_type, opset):
        return None
    schema = defs.get_schema(op_type, opset)
    return schema if schema.since_version <= NEWEST_OPSET else None


def _schema_or_none(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> defs.OpSchema | None:
    is_standard = proto.domain in ("", "ai.onnx")
    return _supported_schema(proto.op_type, opsets.get("", 0)) if is_standard else None


def find_schema(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> defs.OpSchema:
    """Return the schema of a node's operator, or raise ProgramError if it is not supported."""
    schema = _schema_or_none(proto, opsets)
    if schema is None:
        raise ol.ProgramError("this operator is not supported")
    return schema


def unsupported_operators(
    nodes: Iterable[onnx.NodeProto],
    opsets: Mapping[str, int],
    functions: Mapping[FunctionKey, onnx.FunctionProto],
) -> list[str]:
    """List the operators that Oarlock cannot import, looking into subgraphs and functions too."""
    unsupported = set()
    pending = list(nodes)
    unvisited = dict(functions)
    while pending:
        proto = pending.pop()
        pending += [node for graph in subgraphs(proto) for node in graph.node]
        key = (proto.domain, proto.op_type, proto.overload)
        if key in functions:
            if key in unvisited:
                pending += unvisited.pop(key).node
        elif _schema_or_none(proto, opsets) is None:
            unsupported.add(f"{proto.domain}.{proto.op_type}".removeprefix("."))
    return sorted(unsupported)


@cache
def _attribute_specs(
    schema: defs.OpSchema,
) -> tuple[dict[str, int], set[str], dict[str, AttributeProto]]:
    """Return the attributes' types, the names of the required attributes, and the defaults."""
    items: Iterable[tuple[str, Any]] = schema.attributes.items()
    return (
        {name: int(each.type) for name, each in items},
        {name for name, each in items if each.required},
        {name: each.default_value for name, each in items if each.default_value.name},
    )


def validated_attributes(
    schema: defs.OpSchema, proto: onnx.NodeProto, given: dict[str, AttributeProto]
) -> dict[str, AttributeProto]:
    """Check a node against its schema, and return its attributes with the defaults filled in."""
    types, required, defaults = _attribute_specs(schema)
    count = max(schema.min_input, min(len(proto.input), schema.max_input))
    if count != len(proto.input):
        raise ol.ProgramError(f"the operator takes {count} inputs, not {len(proto.input)}")
    for name, attribute in given.items():
        if name not in types:
            raise ol.ProgramError(f"the operator has no attribute {name!r} in this opset")
        if attribute.type != types[name]:
            kind = AttributeProto.AttributeType.Name(types[name])
            raise ol.ProgramError(f"attribute {name!r} must be {kind}")
    if missing := required - given.keys():
        raise ol.ProgramError(f"attribute {min(missing)!r} is missing")
    return defaults | given


def function_body(node: Node) -> onnx.FunctionProto:
    """Return the function that ONNX defines a node by.

    For some operators, the function depends on the node's attributes and on its inputs' types.
    """
    schema: Any = node.schema  # ONNX's stubs lack these members.
    opset = node.context.opsets[""]
    function = onnx.FunctionProto()

    def nearest(opsets: list[int]) -> int:
        """Pick the latest of `opsets` that the model's opset allows, or else the earliest."""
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
        node.fail("ONNX does not define the operator for these inputs and attributes")
    function.ParseFromString(body)
    return function


def _type_of(node: Node, index: int) -> onnx.TypeProto:
    """Describe an input's dtype and shape in ONNX's terms."""
    if not node.has_input(index):
        return onnx.TypeProto()
    tensor = node.tensor(index)
    shape = [size if isinstance(size, int) else str(size) for size in shape_of(tensor)]
    return onnx.helper.make_tensor_type_proto(ONNX_TYPES[dtype_of(tensor)], shape)
