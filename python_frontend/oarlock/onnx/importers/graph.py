"""Imports the nodes of a graph, of a subgraph or of a function's body.

Each node takes the first of these routes that applies to it:

    1. A call of one of the model's own functions is inlined.
    2. A node that no importer takes is inlined as the function that ONNX defines its operator by.
    3. Arithmetic on shapes is done symbolically (shape_folding.py).
    4. A node whose inputs are all constants is computed at once (constant folding).
    5. The operator's importer adds ops to the program.
"""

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
from oarlock.onnx._dtypes import HALF_TYPES, as_dtype
from oarlock.onnx._traversal import prune_nodes
from oarlock.onnx.importers.builder import ProgramBuilder
from oarlock.onnx.importers.context import GraphContext
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.registry import IMPORTERS, Results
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

_MAX_FOLDED_ELEMENTS = 1024  # A larger constant stays in the program as the ops that compute it.


def import_node(context: GraphContext, proto: onnx.NodeProto, *, keep_names: bool = False) -> None:
    """Import one node, and define its outputs in `context`.

    With `keep_names`, the resulting values get the names of the node's outputs. That suits only the
    main graph, since the names in a subgraph or a function need not be unique in the model.
    """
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
    """Apply an ONNX operator to tensors, for an importer that builds on another operator."""
    names = [str(index) for index in range(len(inputs))]
    inner = GraphContext(context.builder, context.opsets, dict(zip(names, inputs, strict=True)))
    import_node(inner, onnx.helper.make_node(op_type, names, ["result"], **attributes))
    return inner.tensor("result")


def inline_subgraph(
    context: GraphContext, graph: onnx.GraphProto, arguments: Sequence[TensorOrSequence]
) -> list[TensorOrSequence]:
    """Import a branch or a loop's body with `arguments` as its inputs, and return its outputs.

    The subgraph also sees every name in `context`.
    """
    if len(arguments) != len(graph.input):
        raise ol.ProgramError(
            f"graph {graph.name!r} takes {len(graph.input)} inputs, not {len(arguments)}"
        )
    local: dict[str, TensorOrSequence] = {
        t.name: numpy_helper.to_array(t) for t in graph.initializer
    }
    local.update(zip((each.name for each in graph.input), arguments, strict=True))
    inner = replace(context, tensors=ChainMap(local, context.tensors))
    return _import_nodes(inner, graph.node, [each.name for each in graph.output])


def _import_nodes(
    context: GraphContext, nodes: Iterable[onnx.NodeProto], outputs: Sequence[str]
) -> list[TensorOrSequence]:
    """Import the nodes that `outputs` need, and return those outputs."""
    for proto in prune_nodes(nodes, outputs):
        import_node(context, proto)
    return [context[name] for name in outputs]


def _compute_outputs(context: GraphContext, proto: onnx.NodeProto) -> Results:
    """Import a node by one of the routes that are listed at the top of this file."""
    inputs = [context[name] if name else None for name in proto.input]
    attributes = dict(_resolve_attributes(context, proto))
    if function := context.builder.functions.get((proto.domain, proto.op_type, proto.overload)):
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        return _inline_function(context, function, proto, inputs, defaults | attributes)

    schema = find_schema(proto, context.opsets)
    node = Node(context, proto, schema, validated_attributes(schema, proto, attributes), inputs)
    if node.op_type not in IMPORTERS or not IMPORTERS[node.op_type].accepts(node):
        return _inline_definition(node)
    if (folded := fold_shape_arithmetic(node)) is not None:
        return folded
    return _fold_constants(node) or _run_importer(node)


def _resolve_attributes(
    context: GraphContext, proto: onnx.NodeProto
) -> Iterator[tuple[str, AttributeProto]]:
    """Yield a node's attributes. In a function's body, they may refer to those of the call."""
    for attribute in proto.attribute:
        if not attribute.ref_attr_name:
            yield attribute.name, attribute
        elif attribute.ref_attr_name in context.arguments:
            yield attribute.name, context.arguments[attribute.ref_attr_name]


def _run_importer(node: Node) -> Sequence[TensorOrSequence | None]:
    """Call the importer of the node's operator, in float32 if the importer asks for that."""
    entry = IMPORTERS[node.op_type]
    results = _as_list(entry.function(replace(node, upcasts=entry.upcasts)))
    return _downcast_outputs(node, results) if entry.upcasts else results


def _as_list(results: Results) -> Sequence[TensorOrSequence | None]:
    return results if isinstance(results, Sequence) else [results]


def _fold_constants(node: Node) -> list[Array] | None:
    """Compute a node whose inputs are all plain arrays, by running it in a program of its own.

    Returns None if the node cannot be folded, or if a result would be large.
    """

    def is_plain_array(item: TensorOrSequence) -> bool:
        return isinstance(item, np.ndarray) and not has_dynamic_sizes(item)

    if not IMPORTERS[node.op_type].foldable:
        return None
    if not all(item is None or is_plain_array(item) for item in node.inputs):
        return None
    builder = ProgramBuilder(ol.Program())
    results = _run_importer(replace(node, context=GraphContext(builder, node.context.opsets)))
    values = [builder.value_of(result) for result in results if result is not None]
    if len(values) < len(results):
        return None
    if any(math.prod(node.require_static(value.shape)) > _MAX_FOLDED_ELEMENTS for value in values):
        return None
    executor = ol.Executor(builder.program, threads=1, optimize=False, world_size=1)
    arrays = executor.infer({}, values)
    return [as_dtype(array, value.dtype) for array, value in zip(arrays, values, strict=True)]


# ---- Functions ----------------------------------------------------------------------------------


def _inline_definition(node: Node) -> list[TensorOrSequence | None]:
    """Inline the function that ONNX defines an operator by, computing half types in float32."""
    inputs = [
        upcast(node.value(index)) if _half_dtype(node, index) else item
        for index, item in enumerate(node.inputs)
    ]
    body = function_body(replace(node, inputs=inputs))
    results = _inline_function(node.context, body, node.proto, inputs, node.attributes)
    return _downcast_outputs(node, results)


def _inline_function(
    context: GraphContext,
    function: onnx.FunctionProto,
    proto: onnx.NodeProto,
    inputs: Sequence[TensorOrSequence | None],
    arguments: Mapping[str, AttributeProto],
) -> list[TensorOrSequence | None]:
    """Import a function's body for the call `proto`, and return the function's outputs."""
    if any(caller is function for caller in context.callers):
        raise ol.ProgramError("the function calls itself")
    given = {n: x for n, x in zip(function.input, inputs, strict=False) if x is not None}
    absent = set(function.input) - given.keys()
    opsets = {**context.opsets, **opset_versions(function.opset_import)}
    wanted = [local for local, name in zip(function.output, proto.output, strict=False) if name]
    nodes = [_without_inputs(absent, node) for node in function.node]
    body = GraphContext(context.builder, opsets, given, arguments, (*context.callers, function))
    results = _import_nodes(body, nodes, wanted)
    by_name = dict(zip(wanted, results, strict=True))
    return [by_name.get(local) for local in function.output]


def _without_inputs(absent: set[str], proto: onnx.NodeProto) -> onnx.NodeProto:
    """Return the node with the `absent` inputs, which the function's caller omitted, left out."""
    if absent.isdisjoint(proto.input):
        return proto
    copy = onnx.NodeProto()
    copy.CopyFrom(proto)
    copy.input[:] = ["" if name in absent else name for name in proto.input]
    return copy


# ---- Half types ---------------------------------------------------------------------------------


def _half_dtype(node: Node, index: int) -> str | None:
    """Return an input's dtype if that is a half type, and otherwise None."""
    dtype = dtype_of(node.tensor(index)) if node.has_input(index) else None
    return dtype if dtype in HALF_TYPES else None


def _downcast_outputs(
    node: Node, results: Sequence[TensorOrSequence | None]
) -> list[TensorOrSequence | None]:
    """Round results that were computed in float32 to the half types that the schema gives them.

    An output has the dtype of the input with the same type variable, such as "T". If there is no
    such input, it has the dtype of the first input.
    """
    formals = enumerate(node.schema.inputs)
    half_dtypes = {
        formal.type_str: _half_dtype(node, index)
        for index, formal in formals
        if node.has_input(index)
    }

    def rounded(result: TensorOrSequence | None, type_variable: str) -> TensorOrSequence | None:
        dtype = half_dtypes.get(type_variable, _half_dtype(node, 0))
        if result is None or dtype is None:
            return result
        value = node.context.builder.value_of(result)
        return cast(value, dtype) if is_floating(value.dtype) else value

    pairs = zip(results, node.schema.outputs, strict=False)
    return [rounded(result, formal.type_str) for result, formal in pairs]


# ---- Errors -------------------------------------------------------------------------------------


@contextmanager
def _errors_located_at(proto: onnx.NodeProto) -> Iterator[None]:
    """Make errors name the ONNX node, rather than the Python line that called `load`."""
    place = f"{proto.op_type} {proto.name or next(iter(proto.output), '')!r}"
    try:
        yield
    except ol.Error as error:
        file, line = _program.caller()
        error.args = (f"{place}: {str(error).removeprefix(f'{file}:{line}: ')}",)
        raise
    except (ValueError, IndexError, ArithmeticError) as error:  # From NumPy, on a bad node.
        raise ol.ProgramError(f"{place}: {error}") from error
