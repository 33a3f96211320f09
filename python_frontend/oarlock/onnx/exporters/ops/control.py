"""Control flow. What a block captures is among its op's inputs, and ONNX's subgraphs see those."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
from onnx import TensorProto, helper

import oarlock as ol
from oarlock._walk import Op, operands
from oarlock.onnx.exporters.inference_graph import BLOCKS
from oarlock.onnx.exporters.writer import Name, Writer, describe, rule


def _described(values: Sequence[ol.Value], names: Sequence[Name]) -> list[onnx.ValueInfoProto]:
    return [describe(value, name) for value, name in zip(values, names, strict=False)]


@rule("if")
def branch(w: Writer, op: Op) -> list[Name]:
    predicate, *others = operands(op)
    graphs = {}
    for name in BLOCKS["if"]:
        nodes, results = w.block(op, name, [w[x] for x in others])
        graphs[name] = helper.make_graph(nodes, name, [], _described(op.outputs, results))
    return w.several(len(op.outputs), "If", predicate, **graphs)


@rule("scan")
def scan(w: Writer, op: Op) -> list[Name]:
    inputs, (arguments, values) = operands(op), op.block("body")
    carried, scanned, axis = op["carried"], op["scanned"], op["axis"]
    varying, stacked = (
        [w.fresh("Argument") for _ in range(carried + scanned)],
        len(values) - carried,
    )
    nodes, results = w.block(op, "body", [*varying, *(w[x] for x in inputs[len(varying) :])])
    ends = _described(arguments, varying), _described(values, results)
    return w.several(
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


@rule("while")
def loop(w: Writer, op: Op) -> list[Name]:
    """ONNX tests its condition after each turn, and so also needs it once before the first.

    At the limit it stops in silence, so the condition is checked once more at the end.
    """
    inputs, carried = [w[x] for x in operands(op)], len(op.outputs)
    nodes, (first,) = w.block(op, "condition", inputs)
    w.nodes += nodes

    turn, going, *states = (w.fresh("Argument") for _ in range(2 + carried))
    nodes, results = w.block(op, "body", [*states, *inputs[carried:]])
    more, (again,) = w.block(op, "condition", [*results, *inputs[carried:]])

    def scalar(name: Name, code: int = TensorProto.BOOL) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, code, [])

    body = helper.make_graph(
        nodes + more,
        "body",
        [scalar(turn, TensorProto.INT64), scalar(going), *_described(op.outputs, states)],
        [scalar(again), *_described(op.outputs, results)],
    )
    limit = op["max_iterations"]
    finals = w.several(carried, "Loop", limit, first, *inputs[:carried], body=body)
    nodes, (is_unfinished,) = w.block(op, "condition", [*finals, *inputs[carried:]])
    w.nodes += nodes
    is_done, complaint = w.node("Not", is_unfinished), f"while needs more than {limit} iterations"
    return [w.checked(final, is_done, complaint) for final in finals]
