"""LSTM and GRU layers."""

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
    """Runtimes disagree with Oarlock on the states of a sample whose length is 0."""
    biases = [named_input(op, f"bias_{side}_l0") is None for side in ("ih", "hh")]
    return computes_in_float32(op) and named_input(op, "lengths") is None and biases[0] == biases[1]


def _with_nans(g: GraphWriter, op: Op, steps: Name, results: list[Name]) -> list[Name]:
    """ONNX Runtime's gates turn a NaN into a number. It has to reach every later step."""
    counts = g.cast(g.node("Unsqueeze", g.has_nan(steps, [2]), [1]), "int64")
    reverses = [False, True] if op["bidirectional"] else [op["reverse"]]
    so_far = g.node("Concat", *(g.node("CumSum", counts, 0, reverse=r) for r in reverses), axis=1)
    for initial in named_input(op, "h0"), named_input(op, "c0"):
        if initial is not None:
            so_far = g.node("Add", so_far, g.cast(g.has_nan(initial, [2]), "int64"))
    in_all = g.node("ReduceSum", so_far, [0], keepdims=0)
    nan = g.constant(math.nan, "float32")
    return [
        g.node("Where", g.cast(in_all if i else so_far, "bool"), nan, result)
        for i, result in enumerate(results)
    ]


@exporter("lstm", "gru", when=_has_onnx_form, upcasts=UPCAST_HALVES)
def recurrent(g: GraphWriter, op: Op) -> list[Name]:
    op_type, x = op.type.upper(), operands(op)[0]
    suffixes = ["l0", "l0_reverse"] if op["bidirectional"] else ["l0"]
    hidden = op.outputs[1].shape[2]
    assert isinstance(hidden, int)
    rows = np.argsort(ONNX_GATE_INDEX[op_type])[:, None] * hidden + np.arange(hidden)

    def stacked(*names: str) -> Name | None:
        """[directions, ...], with the gates in ONNX's order."""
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
    steps = g.node("Transpose", x, perm=[1, 0, 2]) if op["batch_first"] else g[x]
    results = g.multi_output_node(
        len(op.outputs),
        op_type,
        steps,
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
    output, *states = _with_nans(g, op, steps, results)
    output = g.node("Transpose", output, perm=[2, 0, 1, 3] if op["batch_first"] else [0, 2, 1, 3])
    return [g.node("Reshape", output, [0, 0, len(suffixes) * hidden]), *states]
