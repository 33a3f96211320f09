"""Importers for If, Scan and Loop, which become `ol.cond`, `ol.scan` or `ol.while_loop`."""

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
    Dim,
    Tensor,
    TensorOrSequence,
    TensorSequence,
    has_dynamic_sizes,
)

# Exporters write a `while` loop with no trip count, or with the largest int64. It gets this limit.
_MAX_TRIP_COUNT = 2**24


def _subgraph_values(
    node: Node, graph: onnx.GraphProto, arguments: Sequence[TensorOrSequence]
) -> list[ol.Value]:
    """Import one of a node's subgraphs, and return its outputs as values."""
    outputs = inline_subgraph(node.context, graph, arguments)
    return [node.context.builder.value_of(output) for output in outputs]


def _scalar(x: ol.Value) -> ol.Value:
    """ONNX allows any tensor of one element as a condition, whereas Oarlock needs a scalar."""
    return ol.reshape(x, []) if x.ndim else x


@importer("If", foldable=False)
def branch(node: Node) -> Results:
    """If the condition is static, only the branch that it selects is imported."""
    condition = node.tensor(0)
    if isinstance(condition, np.ndarray):
        taken = node["then_branch"] if condition.item() else node["else_branch"]
        return inline_subgraph(node.context, taken, [])
    return ol.cond(
        _scalar(node.value(0)),
        lambda: _subgraph_values(node, node["then_branch"], []),
        lambda: _subgraph_values(node, node["else_branch"], []),
    )


@importer("Scan", foldable=False)
def scan(node: Node) -> Results:
    """Move each scanned axis to the front and flip it if need be, and undo that on the outputs."""
    values = node.values()
    carry_count = len(values) - node["num_scan_inputs"]
    initial, scanned = values[:carry_count], values[carry_count:]

    def axes_and_directions(side: str, count: int) -> list[tuple[int, int]]:
        axes = node[f"scan_{side}_axes"] or [0] * count
        directions = node[f"scan_{side}_directions"] or [0] * count
        return list(zip(axes, directions, strict=True))

    def iteration(carry: list[ol.Value], slices: list[ol.Value]) -> tuple[Any, Any]:
        results = _subgraph_values(node, node["body"], [*carry, *slices])
        return results[:carry_count], results[carry_count:]

    sequences = []
    for x, (axis, reverse) in zip(scanned, axes_and_directions("input", len(scanned)), strict=True):
        sequences.append(move_axis(ol.flip(x, axis) if reverse else x, axis, 0))
    final, stacks = ol.scan(iteration, initial, sequences)
    outputs = list(final)
    for y, (axis, reverse) in zip(stacks, axes_and_directions("output", len(stacks)), strict=True):
        outputs.append(move_axis(ol.flip(y, 0) if reverse else y, 0, axis))
    return outputs


# ---- Loop ---------------------------------------------------------------------------------------
# A Loop's inputs are a trip count, a condition and the carried values. Its body takes the iteration
# number, the condition and the carried values. The body returns the condition, the carried values
# and any outputs to be stacked.


@importer("Loop", foldable=False)
def loop(node: Node) -> Results:
    """A loop whose body decides when to stop becomes a `while`, and any other a scan."""
    (trip_count,) = node.static_sizes(0) if node.has_input(0) else [None]
    condition = node.tensor(1) if node.has_input(1) else np.array(True)
    carries_sequences = any(isinstance(item, TensorSequence) for item in node.inputs)
    has_static_limit = trip_count is None or isinstance(trip_count, int)
    if has_static_limit and not carries_sequences and _is_while_loop(node):
        try:
            return _loop_while(node, condition, trip_count)
        except ConstantNeededError as error:
            if error.names:
                raise
            node.context.builder.forget_removed_parameters()  # The loop has to be unrolled.

    if trip_count is None:
        node.fail("this loop needs a trip count, because its memory is planned in advance")
    if isinstance(trip_count, int) and trip_count > _MAX_TRIP_COUNT:
        node.fail(f"the loop's trip count is {trip_count}; the limit is {_MAX_TRIP_COUNT}")
    if carries_sequences:
        return _loop_over_sequences(node, condition, *node.require_static([trip_count]))
    return _loop_over_tensors(node, condition, trip_count)


def _is_while_loop(node: Node) -> bool:
    """Whether the body computes its condition, and stacks no outputs."""
    body = node["body"]
    producers = {name: each for each in body.node for name in each.output}
    producer = producers.get(body.output[0].name)
    while producer and producer.op_type == "Identity":
        producer = producers.get(producer.input[0])
    computes_condition = producer is not None and producer.op_type != "Constant"
    return node.has_input(1) and computes_condition and len(body.output) == len(node.inputs) - 1


def _loop_while(node: Node, first_condition: Tensor, trip_count: Dim | None) -> Results:
    is_bounded = isinstance(trip_count, int) and trip_count <= _MAX_TRIP_COUNT
    limit = max(trip_count, 0) if isinstance(trip_count, int) and is_bounded else _MAX_TRIP_COUNT

    def goes_on(number: ol.Value, is_running: ol.Value, *_: ol.Value) -> ol.Value:
        return is_running & (number < limit) if is_bounded else is_running

    def iteration(number: ol.Value, *carry: ol.Value) -> list[ol.Value]:
        condition, *results = _subgraph_values(node, node["body"], [number, *carry])
        return [number + 1, _scalar(condition), *results]

    is_running = _scalar(node.context.builder.value_of(first_condition))
    initial = [0, is_running, *(node.value(index) for index in range(2, len(node.inputs)))]
    return ol.while_loop(goes_on, iteration, initial, limit)[2:]


def _is_statically_true(condition: TensorOrSequence) -> bool:
    if not isinstance(condition, np.ndarray) or has_dynamic_sizes(condition):
        return False
    return bool(condition.item())


def _loop_over_sequences(node: Node, condition: TensorOrSequence, trip_count: int) -> Results:
    """Unroll a loop that carries a sequence, since the sequence may grow at each iteration."""
    body = node["body"]
    carried = [item for item in node.inputs[2:] if item is not None]
    stacks: list[list[ol.Value]] = [[] for _ in body.output[1 + len(carried) :]]
    for number in range(trip_count):
        if node.has_input(1):
            if not isinstance(condition, np.ndarray):
                node.fail("a loop that carries a sequence cannot end on a computed condition")
            if not _is_statically_true(condition):
                break
        arguments = [np.array(number), condition, *carried]
        condition, *results = inline_subgraph(node.context, body, arguments)
        carried, outputs = results[: len(carried)], results[len(carried) :]
        for stack, output in zip(stacks, outputs, strict=True):
            stack.append(node.context.builder.value_of(output))
    return [*carried, *map(ol.stack, stacks)]


def _loop_over_tensors(node: Node, first_condition: Tensor, trip_count: Dim) -> Results:
    """Scan over the whole trip count, freezing the carried values once the condition is false."""
    body = node["body"]
    starts_true = _is_statically_true(first_condition)
    initial = [node.value(index) for index in range(2, len(node.inputs))]
    count = len(initial)
    stacks_outputs = len(body.output) > 1 + count

    def iteration(carry: list[ol.Value], number: Tensor) -> tuple[Any, Any]:
        is_running, *old_values = carry
        condition, *results = _subgraph_values(node, body, [number, is_running, *old_values])
        new_values = results[:count]
        cannot_end_early = not node.has_input(1) or (starts_true and condition is is_running)
        if cannot_end_early:
            return [is_running, *new_values], results[count:]
        if stacks_outputs:  # Ending early would make their length depend on the data.
            complaint = "ends a loop early, which is not supported if the loop stacks outputs"
            is_running = ol.check(is_running, is_running, subject="condition", complaint=complaint)
            # The results must depend on the check, or dead-code elimination would remove it.
            results = [ol.where(is_running, result, result) for result in results]
        pairs = zip(new_values, old_values, strict=True)
        kept = [ol.where(is_running, new, old) for new, old in pairs]
        return [is_running & _scalar(condition), *kept], results[count:]

    carry = [_scalar(node.context.builder.value_of(first_condition)), *initial]
    try:
        carry, stacks = ol.scan(iteration, carry, node.iota(trip_count))
    except ConstantNeededError as error:
        if error.names or not isinstance(trip_count, int) or trip_count < 1:
            raise
        # A shape or a slice depends on the iteration's number. Unrolling makes that static.
        node.context.builder.forget_removed_parameters()
        outputs_by_iteration = []
        for number in range(trip_count):
            carry, outputs = iteration(carry, np.array(number))
            outputs_by_iteration.append(outputs)
        stacks = [ol.stack(parts) for parts in zip(*outputs_by_iteration, strict=True)]
    return [*carry[1:], *stacks]
