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
from oarlock.onnx._dtypes import CODES, HALF_TYPES
from oarlock.onnx._traversal import needed
from oarlock.onnx.importers.builder import Model
from oarlock.onnx.importers.context import Scope
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.registry import NEVER_FOLDED, RULES, WIDENING, Results
from oarlock.onnx.importers.schemas import body_of, completed, find_schema, versions
from oarlock.onnx.importers.shape_folding import fold
from oarlock.onnx.importers.tensors import Item, Tensor, cast, dtype_of, is_open, widened

_MOST_FOLDED = 1024  # Elements. Larger constants stay as the ops that make them.


def import_node(scope: Scope, proto: onnx.NodeProto, *, keep_names: bool = False) -> None:
    with _blamed(proto):
        results = _listed(_results(scope, proto))
        for index, name in enumerate(proto.output):
            result = results[index] if index < len(results) else None
            if not name:
                continue
            if result is None:
                raise ol.ProgramError(f"output {name!r} is not supported")
            if keep_names and isinstance(result, ol.Value):
                result = scope.model.name(result, name)
            scope.tensors[name] = result


def apply_operator(scope: Scope, op_type: str, *inputs: Tensor, **attributes: Any) -> Tensor:
    """The result of another operator, for a rule that is written in its terms."""
    names = [str(index) for index in range(len(inputs))]
    inner = Scope(scope.model, scope.opsets, dict(zip(names, inputs, strict=True)))
    import_node(inner, onnx.helper.make_node(op_type, names, ["result"], **attributes))
    return inner.tensor("result")


def inline_subgraph(scope: Scope, graph: onnx.GraphProto, arguments: Sequence[Item]) -> list[Item]:
    """Add the nodes of a branch or of a loop's body, and return its outputs."""
    if len(arguments) != len(graph.input):
        raise ol.ProgramError(
            f"graph {graph.name!r} takes {len(graph.input)} inputs, not {len(arguments)}"
        )
    own: dict[str, Item] = {t.name: numpy_helper.to_array(t) for t in graph.initializer}
    own.update(zip((each.name for each in graph.input), arguments, strict=True))
    inner = replace(scope, tensors=ChainMap(own, scope.tensors))
    return _run(inner, graph.node, [each.name for each in graph.output])


def _run(scope: Scope, nodes: Iterable[onnx.NodeProto], outputs: Sequence[str]) -> list[Item]:
    for proto in needed(nodes, outputs):
        import_node(scope, proto)
    return [scope[name] for name in outputs]


def _results(scope: Scope, proto: onnx.NodeProto) -> Results:
    inputs = [scope[name] if name else None for name in proto.input]
    attributes = dict(_attributes(scope, proto))
    if function := scope.model.functions.get((proto.domain, proto.op_type, proto.overload)):
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        return _call(scope, function, proto, inputs, defaults | attributes)

    schema = find_schema(proto, scope.opsets)
    node = Node(scope, proto, schema, completed(schema, proto, attributes), inputs)
    if node.type not in RULES:
        return _expand(scope, node)
    if (folded := fold(node)) is not None:
        return folded
    return _computed(scope, node) or _by_rule(node)


def _attributes(scope: Scope, proto: onnx.NodeProto) -> Iterator[tuple[str, AttributeProto]]:
    for attribute in proto.attribute:
        if not attribute.ref_attr_name:
            yield attribute.name, attribute
        elif attribute.ref_attr_name in scope.arguments:
            yield attribute.name, scope.arguments[attribute.ref_attr_name]


def _computed(scope: Scope, node: Node) -> list[Array] | None:
    """Run a node whose inputs are all numbers, in a program of its own."""
    if node.type in NEVER_FOLDED or not all(
        each is None or (isinstance(each, np.ndarray) and not is_open(each)) for each in node.inputs
    ):
        return None
    model = Model(ol.Program())
    listed = _by_rule(replace(node, scope=Scope(model, scope.opsets)))
    values = [model.value_of(result) for result in listed if result is not None]
    if len(values) < len(listed) or any(
        math.prod(node.fixed(value.shape)) > _MOST_FOLDED for value in values
    ):
        return None
    arrays = ol.Executor(model.program, threads=1, optimize=False, world_size=1).infer({}, values)
    return [
        array.astype(onnx.helper.tensor_dtype_to_np_dtype(CODES[value.dtype]))
        for array, value in zip(arrays, values, strict=True)
    ]


# ---- Functions ------------------------------------------------------------------------------


def _expand(scope: Scope, node: Node) -> list[Item | None]:
    """Add the nodes that ONNX defines an operator by, which compute half types in float32."""
    inputs = [
        widened(node.value(index)) if _half_type(node, index) else item
        for index, item in enumerate(node.inputs)
    ]
    body = body_of(replace(node, inputs=inputs))
    return _rounded(node, _call(scope, body, node.proto, inputs, node.attributes))


def _call(
    scope: Scope,
    function: onnx.FunctionProto,
    proto: onnx.NodeProto,
    inputs: Sequence[Item | None],
    arguments: Mapping[str, AttributeProto],
) -> list[Item | None]:
    if any(caller is function for caller in scope.callers):
        raise ol.ProgramError("the function calls itself")
    given = {n: x for n, x in zip(function.input, inputs, strict=False) if x is not None}
    absent = set(function.input) - given.keys()
    opsets = {**scope.opsets, **versions(function.opset_import)}
    wanted = [own for own, name in zip(function.output, proto.output, strict=False) if name]
    nodes = [_without(absent, node) for node in function.node]
    body = Scope(scope.model, opsets, given, arguments, (*scope.callers, function))
    results = _run(body, nodes, wanted)
    by_name = dict(zip(wanted, results, strict=True))
    return [by_name.get(own) for own in function.output]


def _listed(results: Results) -> Sequence[Item | None]:
    return results if isinstance(results, Sequence) else [results]


def _by_rule(node: Node) -> Sequence[Item | None]:
    results = _listed(RULES[node.type](replace(node, upcasts=node.type in WIDENING)))
    return _rounded(node, results) if node.type in WIDENING else results


def _half_type(node: Node, index: int) -> str | None:
    dtype = dtype_of(node.tensor(index)) if node.has(index) else None
    return dtype if dtype in HALF_TYPES else None


def _rounded(node: Node, results: Sequence[Item | None]) -> list[Item | None]:
    """Round each result that the operator's schema gives the type of a half input. One whose type
    no input has takes that of the first."""
    ports = enumerate(node.schema.inputs)
    halves = {port.type_str: _half_type(node, index) for index, port in ports if node.has(index)}

    def rounded(result: Item | None, type_name: str) -> Item | None:
        dtype = halves.get(type_name, _half_type(node, 0))
        if result is None or dtype is None:
            return result
        value = node.scope.model.value_of(result)
        return cast(value, dtype) if is_floating(value.dtype) else value

    pairs = zip(results, node.schema.outputs, strict=False)
    return [rounded(result, port.type_str) for result, port in pairs]


def _without(absent: set[str], proto: onnx.NodeProto) -> onnx.NodeProto:
    """An input that a call leaves out is left out of the nodes that would read it."""
    if absent.isdisjoint(proto.input):
        return proto
    copy = onnx.NodeProto()
    copy.CopyFrom(proto)
    copy.input[:] = ["" if name in absent else name for name in proto.input]
    return copy


@contextmanager
def _blamed(proto: onnx.NodeProto) -> Iterator[None]:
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
