"""Turns the nodes of a graph, or of a function's body, into ops."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

import oarlock as ol
from oarlock import _program
from oarlock._arrays import Array, is_floating
from oarlock.onnx._dtypes import HALF_TYPES, ONNX_TYPES
from oarlock.onnx._traversal import prune_nodes
from oarlock.onnx.importers.builder import ProgramBuilder
from oarlock.onnx.importers.context import GraphContext
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.registry import IMPORTERS, NEVER_FOLDED, UPCASTING, Results
from oarlock.onnx.importers.schemas import (
    find_schema,
    function_body,
    opset_versions,
    validated_attributes,
)
from oarlock.onnx.importers.shape_folding import fold_shape_arithmetic
from oarlock.onnx.importers.tensors import (
    Tensor,
    TensorOrSequence,
    cast,
    dtype_of,
    has_dynamic_sizes,
    upcast,
)

_MAX_FOLDED_ELEMENTS = 1024  # Elements. Larger constants stay as the ops that make them.


def import_node(context: GraphContext, proto: onnx.NodeProto, *, keep_names: bool = False) -> None:
    with _errors_located_at(proto):
        results = _as_list(_compute_outputs(context, proto))
        for index, name in enumerate(proto.output):
            result = results[index] if index < len(results) else None
            if not name:
                continue
            if result is None:
                raise ol.ProgramError(f"output {name!r} is not supported")
            if keep_names and isinstance(result, ol.Value):
                result = context.builder.name(result, name)
            context.tensors[name] = result


def apply_operator(
    context: GraphContext, op_type: str, *inputs: Tensor, **attributes: Any
) -> Tensor:
    """The result of another operator, for a rule that is written in its terms."""
    names = [str(index) for index in range(len(inputs))]
    inner = GraphContext(context.builder, context.opsets, dict(zip(names, inputs, strict=True)))
    import_node(inner, onnx.helper.make_node(op_type, names, ["result"], **attributes))
    return inner.tensor("result")


def inline_subgraph(
    context: GraphContext, graph: onnx.GraphProto, arguments: Sequence[TensorOrSequence]
) -> list[TensorOrSequence]:
    """Add the nodes of a branch or of a loop's body, and return its outputs."""
    if len(arguments) != len(graph.input):
        raise ol.ProgramError(
            f"graph {graph.name!r} takes {len(graph.input)} inputs, not {len(arguments)}"
        )
    own: dict[str, TensorOrSequence] = {t.name: numpy_helper.to_array(t) for t in graph.initializer}
    own.update(zip((each.name for each in graph.input), arguments, strict=True))
    inner = replace(context, tensors=ChainMap(own, context.tensors))
    return _import_nodes(inner, graph.node, [each.name for each in graph.output])


def _import_nodes(
    context: GraphContext, nodes: Iterable[onnx.NodeProto], outputs: Sequence[str]
) -> list[TensorOrSequence]:
    for proto in prune_nodes(nodes, outputs):
        import_node(context, proto)
    return [context[name] for name in outputs]


def _compute_outputs(context: GraphContext, proto: onnx.NodeProto) -> Results:
    inputs = [context[name] if name else None for name in proto.input]
    attributes = dict(_resolve_attributes(context, proto))
    if function := context.builder.functions.get((proto.domain, proto.op_type, proto.overload)):
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        return _inline_function(context, function, proto, inputs, defaults | attributes)

    schema = find_schema(proto, context.opsets)
    node = Node(context, proto, schema, validated_attributes(schema, proto, attributes), inputs)
    if node.op_type not in IMPORTERS:
        return _inline_definition(context, node)
    if (folded := fold_shape_arithmetic(node)) is not None:
        return folded
    return _fold_constants(context, node) or _run_importer(node)


def _resolve_attributes(
    context: GraphContext, proto: onnx.NodeProto
) -> Iterator[tuple[str, AttributeProto]]:
    for attribute in proto.attribute:
        if not attribute.ref_attr_name:
            yield attribute.name, attribute
        elif attribute.ref_attr_name in context.arguments:
            yield attribute.name, context.arguments[attribute.ref_attr_name]


def _fold_constants(context: GraphContext, node: Node) -> list[Array] | None:
    """Run a node whose inputs are all numbers, in a program of its own."""
    if node.op_type in NEVER_FOLDED or not all(
        each is None or (isinstance(each, np.ndarray) and not has_dynamic_sizes(each))
        for each in node.inputs
    ):
        return None
    builder = ProgramBuilder(ol.Program())
    listed = _run_importer(replace(node, context=GraphContext(builder, context.opsets)))
    values = [builder.value_of(result) for result in listed if result is not None]
    if len(values) < len(listed) or any(
        math.prod(node.require_static(value.shape)) > _MAX_FOLDED_ELEMENTS for value in values
    ):
        return None
    arrays = ol.Executor(builder.program, threads=1, optimize=False, world_size=1).infer({}, values)
    return [
        array.astype(onnx.helper.tensor_dtype_to_np_dtype(ONNX_TYPES[value.dtype]))
        for array, value in zip(arrays, values, strict=True)
    ]


# ---- Functions ------------------------------------------------------------------------------


def _inline_definition(context: GraphContext, node: Node) -> list[TensorOrSequence | None]:
    """Add the nodes that ONNX defines an operator by, which compute half types in float32."""
    inputs = [
        upcast(node.value(index)) if _half_dtype(node, index) else item
        for index, item in enumerate(node.inputs)
    ]
    body = function_body(replace(node, inputs=inputs))
    return _downcast_outputs(
        node, _inline_function(context, body, node.proto, inputs, node.attributes)
    )


def _inline_function(
    context: GraphContext,
    function: onnx.FunctionProto,
    proto: onnx.NodeProto,
    inputs: Sequence[TensorOrSequence | None],
    arguments: Mapping[str, AttributeProto],
) -> list[TensorOrSequence | None]:
    if any(caller is function for caller in context.callers):
        raise ol.ProgramError("the function calls itself")
    given = {n: x for n, x in zip(function.input, inputs, strict=False) if x is not None}
    absent = set(function.input) - given.keys()
    opsets = {**context.opsets, **opset_versions(function.opset_import)}
    wanted = [own for own, name in zip(function.output, proto.output, strict=False) if name]
    nodes = [_without_inputs(absent, node) for node in function.node]
    body = GraphContext(context.builder, opsets, given, arguments, (*context.callers, function))
    results = _import_nodes(body, nodes, wanted)
    by_name = dict(zip(wanted, results, strict=True))
    return [by_name.get(own) for own in function.output]


def _as_list(results: Results) -> Sequence[TensorOrSequence | None]:
    return results if isinstance(results, Sequence) else [results]


def _run_importer(node: Node) -> Sequence[TensorOrSequence | None]:
    results = _as_list(IMPORTERS[node.op_type](replace(node, upcasts=node.op_type in UPCASTING)))
    return _downcast_outputs(node, results) if node.op_type in UPCASTING else results


def _half_dtype(node: Node, index: int) -> str | None:
    dtype = dtype_of(node.tensor(index)) if node.has_input(index) else None
    return dtype if dtype in HALF_TYPES else None


def _downcast_outputs(
    node: Node, results: Sequence[TensorOrSequence | None]
) -> list[TensorOrSequence | None]:
    """Round each result that the operator's schema gives the type of a half input. One whose type
    no input has takes that of the first."""
    ports = enumerate(node.schema.inputs)
    halves = {
        port.type_str: _half_dtype(node, index) for index, port in ports if node.has_input(index)
    }

    def rounded(result: TensorOrSequence | None, type_name: str) -> TensorOrSequence | None:
        dtype = halves.get(type_name, _half_dtype(node, 0))
        if result is None or dtype is None:
            return result
        value = node.context.builder.value_of(result)
        return cast(value, dtype) if is_floating(value.dtype) else value

    pairs = zip(results, node.schema.outputs, strict=False)
    return [rounded(result, port.type_str) for result, port in pairs]


def _without_inputs(absent: set[str], proto: onnx.NodeProto) -> onnx.NodeProto:
    """An input that a call leaves out is left out of the nodes that would read it."""
    if absent.isdisjoint(proto.input):
        return proto
    copy = onnx.NodeProto()
    copy.CopyFrom(proto)
    copy.input[:] = ["" if name in absent else name for name in proto.input]
    return copy


@contextmanager
def _errors_located_at(proto: onnx.NodeProto) -> Iterator[None]:
    """Place errors at the node, rather than at the line that called `load`."""
    place = f"{proto.op_type} {proto.name or next(iter(proto.output), '')!r}"
    try:
        yield
    except ol.Error as error:
        file, line = _program.caller()
        error.args = (f"{place}: {str(error).removeprefix(f'{file}:{line}: ')}",)
        raise
    except (ValueError, IndexError, ArithmeticError) as error:  # NumPy's, at a malformed node.
        raise ol.ProgramError(f"{place}: {error}") from error
