"""The layers that ONNX has too. A runtime has kernels for them, and they load again as layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock._walk import Op, operands
from oarlock.onnx._operators.recurrent import GATES
from oarlock.onnx._writer import Name, Writer, port, rule


@rule("linear")
def linear(w: Writer, op: Op) -> Name:
    x, weight, bias = op.inputs
    if operands(op)[0].ndim == 2:
        return w.node("Gemm", x, weight, bias, transB=1)
    product = w.node("MatMul", x, w.node("Transpose", weight))
    return product if bias is None else w.node("Add", product, bias)


@rule("layer_norm", when=lambda op: port(op, "weight") is not None)
def layer_norm(w: Writer, op: Op) -> Name:
    return w.node("LayerNormalization", *op.inputs, axis=op["axis"], epsilon=op["eps"])


@rule("batch_norm", when=lambda op: not op["training"] and len(operands(op)) == 5)
def batch_norm(w: Writer, op: Op) -> Name:
    return w.node("BatchNormalization", *op.inputs, epsilon=op["eps"], momentum=1 - op["momentum"])


# ---- Windows ------------------------------------------------------------------------------------


def _spatial(op: Op, name: str) -> list[int] | None:
    """An attribute with a number for each spatial axis, where the op lets one serve them all."""
    numbers: list[int] | None = op[name]
    return numbers * (op.outputs[0].ndim - 2) if numbers and len(numbers) == 1 else numbers


def _window(op: Op) -> dict[str, Any]:
    pads = _spatial(op, "padding") or [0] * (op.outputs[0].ndim - 2)
    return {
        "strides": _spatial(op, "stride") or _spatial(op, "kernel_size"),
        "pads": pads * 2 if len(pads) == op.outputs[0].ndim - 2 else pads,
        "dilations": _spatial(op, "dilation"),
    }


@rule("conv1d", "conv2d")
def convolution(w: Writer, op: Op) -> Name:
    return w.node("Conv", *op.inputs, group=op["groups"], **_window(op))


@rule("conv_transpose1d", "conv_transpose2d")
def transposed_convolution(w: Writer, op: Op) -> Name:
    settings = {"group": op["groups"], "output_padding": _spatial(op, "output_padding")}
    return w.node("ConvTranspose", *op.inputs, **settings, **_window(op))


@rule("max_pool1d", "max_pool2d", "avg_pool1d", "avg_pool2d")
def pool(w: Writer, op: Op) -> Name:
    (x,), (y,), window = operands(op), op.outputs, _window(op)
    source, kernel, rank = w[x], _spatial(op, "kernel_size") or [], x.ndim - 2
    # This opset's ceil_mode may add a window that starts in the padding. Leave it no room.
    for i, (size, count) in enumerate(zip(x.shape[2:], y.shape[2:], strict=True)):
        if op["ceil_mode"] and isinstance(size, int) and isinstance(count, int):
            pads, dilation = window["pads"], (window["dilations"] or [1] * rank)[i]
            end = (count - 1) * window["strides"][i] + (kernel[i] - 1) * dilation + 1 - pads[i]
            pads[rank + i] = max(min(pads[rank + i], end - size), 0)
            source = w.node("Slice", source, [0], [end], [2 + i]) if end < size else source
    return w.node(
        "MaxPool" if op.type.startswith("max") else "AveragePool",
        source,
        kernel_shape=kernel,
        ceil_mode=op["ceil_mode"],
        count_include_pad=op["count_include_pad"],
        **window,
    )


@rule("upsample")
def upsample(w: Writer, op: Op) -> Name:
    x, is_nearest = operands(op)[0], op["mode"] == "nearest"
    factors, sizes = _spatial(op, "scale_factor"), _spatial(op, "size")
    linear = "align_corners" if op["align_corners"] else "half_pixel"
    return w.node(
        "Resize",
        x,
        None,
        factors and w.constant([1, 1, *factors], "float32"),
        sizes and w.node("Concat", w.node("Shape", x, end=2), sizes, axis=0),
        mode="nearest" if is_nearest else "linear",
        coordinate_transformation_mode="asymmetric" if is_nearest else linear,
        nearest_mode="floor",
    )


# ---- Recurrent layers ---------------------------------------------------------------------------


def _is_complete(op: Op) -> bool:
    """Runtimes disagree with Oarlock on the states of a sample whose length is 0."""
    biases = [port(op, f"bias_{side}_l0") is None for side in ("ih", "hh")]
    return port(op, "lengths") is None and biases[0] == biases[1]


@rule("lstm", "gru", when=_is_complete)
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
    output, *states = w.several(
        len(op.outputs),
        op_type,
        w.node("Transpose", x, perm=[1, 0, 2]) if op["batch_first"] else x,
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
    output = w.node("Transpose", output, perm=[2, 0, 1, 3] if op["batch_first"] else [0, 2, 1, 3])
    return [w.node("Reshape", output, [0, 0, len(suffixes) * hidden]), *states]
