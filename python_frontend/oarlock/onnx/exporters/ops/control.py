"""Control flow. What a block captures is among its op's inputs, and ONNX's subgraphs see those."""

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
    inputs, (arguments, values) = operands(op), op.block("body")
    carried, scanned, axis = op["carried"], op["scanned"], op["axis"]
    varying, stacked = (
        [g.unique_name("Argument") for _ in range(carried + scanned)],
        len(values) - carried,
    )
    nodes, results = g.block(op, "body", [*varying, *(g[x] for x in inputs[len(varying) :])])
    ends = _value_infos(arguments, varying), _value_infos(values, results)
    return g.multi_output_node(
        len(op.outputs),
        "Scan",
        *inputs[: len(varying)],
        body=helper.make_graph(nodes, "body", *ends),
        num_scan_inputs=scanned,
        scan_input_axes=[axis] * scanned,
        scan_input_directions=[int(op["reverse"])] * scanned,
        scan_output_axes=[axis] * stacked or None,
        scan_output_directions=[int(op["reverse"])] * stacked or None,
    )


@exporter("while")
def loop(g: GraphWriter, op: Op) -> list[Name]:
    """ONNX tests its condition after each turn, and so also needs it once before the first.

    At the limit it stops in silence, so the condition is checked once more at the end.
    """
    inputs, carried = [g[x] for x in operands(op)], len(op.outputs)
    nodes, (first,) = g.block(op, "condition", inputs)
    g.nodes += nodes

    iteration, keep_going, *states = (g.unique_name("Argument") for _ in range(2 + carried))
    nodes, results = g.block(op, "body", [*states, *inputs[carried:]])
    more, (again,) = g.block(op, "condition", [*results, *inputs[carried:]])

    def scalar(name: Name, code: int = TensorProto.BOOL) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, code, [])

    body = helper.make_graph(
        nodes + more,
        "body",
        [
            scalar(iteration, TensorProto.INT64),
            scalar(keep_going),
            *_value_infos(op.outputs, states),
        ],
        [scalar(again), *_value_infos(op.outputs, results)],
    )
    limit = op["max_iterations"]
    finals = g.multi_output_node(carried, "Loop", limit, first, *inputs[:carried], body=body)
    nodes, (is_unfinished,) = g.block(op, "condition", [*finals, *inputs[carried:]])
    g.nodes += nodes
    is_done, message = g.node("Not", is_unfinished), f"while needs more than {limit} iterations"
    return [g.with_assertion(final, is_done, message) for final in finals]
