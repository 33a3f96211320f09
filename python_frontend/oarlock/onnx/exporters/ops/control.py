"""Exporters for control flow: `if`, `scan` and `while` become If, Scan and Loop.

The values that a block captures are extra inputs of its op. An ONNX subgraph reads them straight
from the enclosing graph, so they are not passed to it.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx
from onnx import TensorProto, helper

import oarlock as ol
from oarlock._walk import Op, operands
from oarlock.onnx.exporters.inference_graph import BLOCK_ATTRIBUTES
from oarlock.onnx.exporters.writer import GraphWriter, Name, exporter, value_info


def _value_infos(values: Sequence[ol.Value], names: Sequence[Name]) -> list[onnx.ValueInfoProto]:
    return [value_info(value, name) for value, name in zip(values, names, strict=False)]


@exporter("if")
def branch(g: GraphWriter, op: Op) -> list[Name]:
    predicate, *others = operands(op)
    graphs = {}
    for name in BLOCK_ATTRIBUTES["if"]:
        nodes, results = g.block(op, name, [g[x] for x in others])
        graphs[name] = helper.make_graph(nodes, name, [], _value_infos(op.outputs, results))
    return g.multi_output_node(len(op.outputs), "If", predicate, **graphs)


@exporter("scan")
def scan(g: GraphWriter, op: Op) -> list[Name]:
    inputs = operands(op)
    arguments, values = op.block("body")
    carried, scanned, axis = op["carried"], op["scanned"], op["axis"]
    stacked = len(values) - carried
    varying = [g.unique_name("Argument") for _ in range(carried + scanned)]
    captured = [g[x] for x in inputs[len(varying) :]]
    nodes, results = g.block(op, "body", [*varying, *captured])
    body_inputs, body_outputs = _value_infos(arguments, varying), _value_infos(values, results)
    return g.multi_output_node(
        len(op.outputs),
        "Scan",
        *inputs[: len(varying)],
        body=helper.make_graph(nodes, "body", body_inputs, body_outputs),
        num_scan_inputs=scanned,
        scan_input_axes=[axis] * scanned,
        scan_input_directions=[int(op["reverse"])] * scanned,
        scan_output_axes=[axis] * stacked or None,
        scan_output_directions=[int(op["reverse"])] * stacked or None,
    )


@exporter("while")
def loop(g: GraphWriter, op: Op) -> list[Name]:
    """Export the condition three times: before the Loop, in its body, and after it.

    ONNX tests the condition after each iteration, so it also needs one before the first. A Loop
    stops silently at its trip count, so the last copy fails the run if the loop had not finished.
    """
    inputs = [g[x] for x in operands(op)]
    carried = len(op.outputs)
    captured = inputs[carried:]
    nodes, (first_condition,) = g.block(op, "condition", inputs)
    g.nodes += nodes

    iteration, keep_going, *states = (g.unique_name("Argument") for _ in range(2 + carried))
    nodes, results = g.block(op, "body", [*states, *captured])
    condition_nodes, (next_condition,) = g.block(op, "condition", [*results, *captured])

    def scalar(name: Name, code: int = TensorProto.BOOL) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, code, [])

    body = helper.make_graph(
        nodes + condition_nodes,
        "body",
        [
            scalar(iteration, TensorProto.INT64),
            scalar(keep_going),
            *_value_infos(op.outputs, states),
        ],
        [scalar(next_condition), *_value_infos(op.outputs, results)],
    )
    limit = op["max_iterations"]
    finals = g.multi_output_node(
        carried, "Loop", limit, first_condition, *inputs[:carried], body=body
    )
    nodes, (is_unfinished,) = g.block(op, "condition", [*finals, *captured])
    g.nodes += nodes
    is_done = g.node("Not", is_unfinished)
    message = f"while needs more than {limit} iterations"
    return [g.with_assertion(final, is_done, message) for final in finals]
