"""LSTM and GRU layers."""

from __future__ import annotations

import math

import numpy as np

from oarlock._walk import Op, operands
from oarlock.onnx._rnn_gates import GATES
from oarlock.onnx.exporters.inference_graph import port
from oarlock.onnx.exporters.writer import HALVES, Name, Writer, in_float32, rule


def _is_complete(op: Op) -> bool:
    """Runtimes disagree with Oarlock on the states of a sample whose length is 0."""
    biases = [port(op, f"bias_{side}_l0") is None for side in ("ih", "hh")]
    return in_float32(op) and port(op, "lengths") is None and biases[0] == biases[1]


def _with_nans(w: Writer, op: Op, steps: Name, results: list[Name]) -> list[Name]:
    """ONNX Runtime's gates turn a NaN into a number. It has to reach every later step."""
    counts = w.cast(w.node("Unsqueeze", w.has_nan(steps, [2]), [1]), "int64")
    reverses = [False, True] if op["bidirectional"] else [op["reverse"]]
    so_far = w.node("Concat", *(w.node("CumSum", counts, 0, reverse=r) for r in reverses), axis=1)
    for initial in port(op, "h0"), port(op, "c0"):
        if initial is not None:
            so_far = w.node("Add", so_far, w.cast(w.has_nan(initial, [2]), "int64"))
    in_all = w.node("ReduceSum", so_far, [0], keepdims=0)
    nan = w.constant(math.nan, "float32")
    return [
        w.node("Where", w.cast(in_all if i else so_far, "bool"), nan, result)
        for i, result in enumerate(results)
    ]


@rule("lstm", "gru", when=_is_complete, widens=HALVES)
def recurrent(w: Writer, op: Op) -> list[Name]:
    op_type, x = op.type.upper(), operands(op)[0]
    suffixes = ["l0", "l0_reverse"] if op["bidirectional"] else ["l0"]
    hidden = op.outputs[1].shape[2]
    assert isinstance(hidden, int)
    rows = np.argsort(GATES[op_type])[:, None] * hidden + np.arange(hidden)

    def stacked(*names: str) -> Name | None:
        """[directions, ...], with the gates in ONNX's order."""
        if port(op, f"{names[0]}_l0") is None:
            return None
        directions = []
        for suffix in suffixes:
            parts = [w.node("Gather", port(op, f"{n}_{suffix}"), rows.ravel()) for n in names]
            directions.append(w.node("Unsqueeze", w.node("Concat", *parts, axis=0), [0]))
        return w.node("Concat", *directions, axis=0)

    one_way = "reverse" if op["reverse"] else "forward"
    steps = w.node("Transpose", x, perm=[1, 0, 2]) if op["batch_first"] else w[x]
    results = w.several(
        len(op.outputs),
        op_type,
        steps,
        stacked("weight_ih"),
        stacked("weight_hh"),
        stacked("bias_ih", "bias_hh"),
        None,
        port(op, "h0"),
        port(op, "c0"),
        hidden_size=hidden,
        direction="bidirectional" if op["bidirectional"] else one_way,
        linear_before_reset=op["reset_after"],
    )
    output, *states = _with_nans(w, op, steps, results)
    output = w.node("Transpose", output, perm=[2, 0, 1, 3] if op["batch_first"] else [0, 2, 1, 3])
    return [w.node("Reshape", output, [0, 0, len(suffixes) * hidden]), *states]
