"""Control flow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

import oarlock as ol
from oarlock.onnx.importers.graph import inline_subgraph
from oarlock.onnx.importers.node import ConstantNeededError, Node
from oarlock.onnx.importers.registry import Results, importer
from oarlock.onnx.importers.shapes import move_axis
from oarlock.onnx.importers.tensors import (
    Tensor,
    TensorOrSequence,
    TensorSequence,
    has_dynamic_sizes,
)

_MAX_TRIP_COUNT = 2**24  # Exporters write a `while` with the largest int64.


def _values_of(
    node: Node, graph: onnx.GraphProto, arguments: Sequence[TensorOrSequence]
) -> list[ol.Value]:
    return list(map(node.context.builder.value_of, inline_subgraph(node.context, graph, arguments)))


def _scalar(x: ol.Value) -> ol.Value:
    return ol.reshape(x, []) if x.ndim else x


@importer("If", foldable=False)
def branch(node: Node) -> Results:
    condition = node.tensor(0)
    if isinstance(condition, np.ndarray):
        return inline_subgraph(
            node.context, node["then_branch" if condition.item() else "else_branch"], []
        )
    return ol.cond(
        _scalar(node.value(0)),
        lambda: _values_of(node, node["then_branch"], []),
        lambda: _values_of(node, node["else_branch"], []),
    )


@importer("Scan", foldable=False)
def scan(node: Node) -> Results:
    values, body = node.values(), node["body"]
    carried = len(values) - node["num_scan_inputs"]

    def settings(side: str, count: int) -> list[tuple[int, int]]:
        axes, directions = node[f"scan_{side}_axes"], node[f"scan_{side}_directions"]
        return list(zip(axes or [0] * count, directions or [0] * count, strict=True))

    def iteration(states: list[ol.Value], slices: list[ol.Value]) -> tuple[Any, Any]:
        results = _values_of(node, body, [*states, *slices])
        return results[:carried], results[carried:]

    sequences = []
    for x, (axis, back) in zip(
        values[carried:], settings("input", len(values) - carried), strict=True
    ):
        sequences.append(move_axis(ol.flip(x, axis) if back else x, axis, 0))
    states, stacks = ol.scan(iteration, values[:carried], sequences)
    for y, (axis, back) in zip(stacks, settings("output", len(stacks)), strict=True):
        states.append(move_axis(ol.flip(y, 0) if back else y, 0, axis))
    return list(states)


def _is_true(condition: TensorOrSequence) -> bool:
    return (
        isinstance(condition, np.ndarray)
        and not has_dynamic_sizes(condition)
        and bool(condition.item())
    )


def _loop_over_sequences(node: Node, keep_going: TensorOrSequence, trip_count: int) -> Results:
    """A sequence may grow at each turn, so the loop is unrolled, and must not depend on data."""
    states = [item for item in node.inputs[2:] if item is not None]
    stacks: list[list[ol.Value]] = [[] for _ in node["body"].output[1 + len(states) :]]
    for count in range(trip_count):
        if node.has_input(1) and not isinstance(keep_going, np.ndarray):
            node.fail("a loop that carries a sequence cannot end by a condition that is computed")
        if node.has_input(1) and not _is_true(keep_going):
            break
        keep_going, *results = inline_subgraph(
            node.context, node["body"], [np.array(count), keep_going, *states]
        )
        states, outputs = results[: len(states)], results[len(states) :]
        for stack, output in zip(stacks, outputs, strict=True):
            stack.append(node.context.builder.value_of(output))
    return [*states, *map(ol.stack, stacks)]


@importer("Loop", foldable=False)
def loop(node: Node) -> Results:
    """A scan over the trip count, in which nothing changes once the condition has been false."""
    if not node.has_input(0):
        node.fail("a loop with no trip count has no bound to plan its memory by")
    (trip_count,), body = node.static_sizes(0), node["body"]
    if isinstance(trip_count, int) and trip_count > _MAX_TRIP_COUNT:
        node.fail(f"its trip count, {trip_count}, is no bound to plan its memory by")
    start = node.tensor(1) if node.has_input(1) else np.array(True)
    is_certain = _is_true(start)
    if any(isinstance(item, TensorSequence) for item in node.inputs):
        return _loop_over_sequences(node, start, *node.require_static([trip_count]))
    values = [node.value(index) for index in range(2, len(node.inputs))]
    stacks_outputs = len(body.output) > 1 + len(values)

    def iteration(carry: list[ol.Value], count: Tensor) -> tuple[Any, Any]:
        keep_going, *states = carry
        condition, *results = _values_of(node, body, [count, keep_going, *states])
        fresh = results[: len(states)]
        if not node.has_input(1) or (is_certain and condition is keep_going):
            return [keep_going, *fresh], results[len(states) :]
        if stacks_outputs:  # Their length would depend on the data.
            complaint = "ends a loop early, which cannot be if it stacks outputs"
            keep_going = ol.check(keep_going, keep_going, subject="condition", complaint=complaint)
            results = [ol.where(keep_going, result, result) for result in results]
        kept = [ol.where(keep_going, new, old) for new, old in zip(fresh, states, strict=True)]
        return [keep_going & _scalar(condition), *kept], results[len(states) :]

    carry = [_scalar(node.context.builder.value_of(start)), *values]
    try:
        carry, stacks = ol.scan(iteration, carry, node.iota(trip_count))
    except ConstantNeededError as error:
        if error.names or not isinstance(trip_count, int) or trip_count < 1:
            raise
        node.context.builder.forget_removed_parameters()
        iterations = []
        for count in range(trip_count):  # A shape or a slice depends on the turn, so unroll it.
            carry, outputs = iteration(carry, np.array(count))
            iterations.append(outputs)
        stacks = [ol.stack(parts) for parts in zip(*iterations, strict=True)]
    return [*carry[1:], *stacks]
