"""The exporter for LSTM and GRU layers."""

from __future__ import annotations

import math

import numpy as np

from oarlock._walk import Op, operands
from oarlock.onnx._rnn_gates import ONNX_GATE_INDEX
from oarlock.onnx.exporters.inference_graph import named_input
from oarlock.onnx.exporters.writer import (
    UPCAST_HALVES,
    GraphWriter,
    Name,
    computes_in_float32,
    exporter,
)


def _has_onnx_form(op: Op) -> bool:
    """Whether ONNX's LSTM or GRU can compute this op. It takes both biases or neither.

    `lengths` rules it out, because runtimes disagree with Oarlock on the states of an empty sample.
    """
    has_input_bias = named_input(op, "bias_ih_l0") is not None
    has_hidden_bias = named_input(op, "bias_hh_l0") is not None
    has_lengths = named_input(op, "lengths") is not None
    return computes_in_float32(op) and not has_lengths and has_input_bias == has_hidden_bias


def _with_nans(g: GraphWriter, op: Op, sequence: Name, results: list[Name]) -> list[Name]:
    """Propagate NaN from the input and the initial states to every later output and state.

    ONNX Runtime's gates would turn a NaN into a number.
    """
    counts = g.cast(g.node("Unsqueeze", g.has_nan(sequence, [2]), [1]), "int64")
    reverses = [False, True] if op["bidirectional"] else [op["reverse"]]
    nans_so_far = g.node(
        "Concat", *(g.node("CumSum", counts, 0, reverse=r) for r in reverses), axis=1
    )
    for initial in named_input(op, "h0"), named_input(op, "c0"):
        if initial is not None:
            nans_so_far = g.node("Add", nans_so_far, g.cast(g.has_nan(initial, [2]), "int64"))
    nans_in_all = g.node("ReduceSum", nans_so_far, [0], keepdims=0)
    nan = g.constant(math.nan, "float32")
    output, *states = results
    output = g.node("Where", g.cast(nans_so_far, "bool"), nan, output)
    states = [g.node("Where", g.cast(nans_in_all, "bool"), nan, state) for state in states]
    return [output, *states]


@exporter("lstm", "gru", when=_has_onnx_form, upcasts=UPCAST_HALVES)
def recurrent(g: GraphWriter, op: Op) -> list[Name]:
    op_type, x = op.type.upper(), operands(op)[0]
    suffixes = ["l0", "l0_reverse"] if op["bidirectional"] else ["l0"]
    hidden = op.outputs[1].shape[2]
    assert isinstance(hidden, int)
    # The rows of a weight, in ONNX's order of the gates.
    rows = np.argsort(ONNX_GATE_INDEX[op_type])[:, None] * hidden + np.arange(hidden)

    def stacked(*names: str) -> Name | None:
        """Join the named weights into one of shape [directions, ...], with ONNX's gate order."""
        if named_input(op, f"{names[0]}_l0") is None:
            return None
        directions = []
        for suffix in suffixes:
            parts = [
                g.node("Gather", named_input(op, f"{n}_{suffix}"), rows.ravel()) for n in names
            ]
            directions.append(g.node("Unsqueeze", g.node("Concat", *parts, axis=0), [0]))
        return g.node("Concat", *directions, axis=0)

    one_way = "reverse" if op["reverse"] else "forward"
    sequence = g.node("Transpose", x, perm=[1, 0, 2]) if op["batch_first"] else g[x]
    results = g.multi_output_node(
        len(op.outputs),
        op_type,
        sequence,
        stacked("weight_ih"),
        stacked("weight_hh"),
        stacked("bias_ih", "bias_hh"),
        None,
        named_input(op, "h0"),
        named_input(op, "c0"),
        hidden_size=hidden,
        direction="bidirectional" if op["bidirectional"] else one_way,
        linear_before_reset=op["reset_after"],
    )
    # ONNX's output is [time, directions, batch, hidden]. Oarlock's has the directions joined last.
    output, *states = _with_nans(g, op, sequence, results)
    output = g.node("Transpose", output, perm=[2, 0, 1, 3] if op["batch_first"] else [0, 2, 1, 3])
    return [g.node("Reshape", output, [0, 0, len(suffixes) * hidden]), *states]
