"""Exporters for the layers that ONNX also has.

Keeping a layer whole lets a runtime use its own kernel, and lets the file load again as that layer.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from onnx import helper

from oarlock._walk import Op, operands
from oarlock.onnx._dtypes import ONNX_TYPES
from oarlock.onnx.exporters.inference_graph import named_input
from oarlock.onnx.exporters.writer import (
    UPCAST_HALVES,
    GraphWriter,
    Name,
    computes_in_float32,
    exporter,
    onnx_shape,
)


@exporter("linear", upcasts=UPCAST_HALVES)
def linear(g: GraphWriter, op: Op) -> Name:
    x, weight, bias = op.inputs
    if operands(op)[0].ndim == 2:
        return g.node("Gemm", x, weight, bias, transB=1)
    y = g.node("MatMul", x, g.node("Transpose", weight))
    return y if bias is None else g.node("Add", y, bias)


@exporter(
    "layer_norm",
    when=lambda op: computes_in_float32(op) and named_input(op, "weight") is not None,
    upcasts=UPCAST_HALVES,
)
def layer_norm(g: GraphWriter, op: Op) -> Name:
    return g.node("LayerNormalization", *op.inputs, axis=op["axis"], epsilon=op["eps"])


def _uses_running_statistics(op: Op) -> bool:
    """Whether a batch norm uses running statistics, and has a weight and a bias, as ONNX needs."""
    dtypes = [UPCAST_HALVES.get(x.dtype, x.dtype) for x in operands(op)]
    return not op["training"] and dtypes == ["float32"] * 5  # x, weight, bias, mean, variance


@exporter("batch_norm", when=_uses_running_statistics, upcasts=UPCAST_HALVES)
def batch_norm(g: GraphWriter, op: Op) -> Name:
    return g.node("BatchNormalization", *op.inputs, epsilon=op["eps"], momentum=1 - op["momentum"])


# ---- Convolution and pooling --------------------------------------------------------------------


def _spatial(op: Op, name: str) -> list[int] | None:
    """Return an attribute with one entry for each spatial axis, repeating a single number."""
    numbers: list[int] | None = op[name]
    return numbers * (op.outputs[0].ndim - 2) if numbers and len(numbers) == 1 else numbers


def _window_attributes(op: Op) -> dict[str, Any]:
    """Return ONNX's strides, pads and dilations for a convolution or a pooling."""
    pads = _spatial(op, "padding") or [0] * (op.outputs[0].ndim - 2)
    return {
        "strides": _spatial(op, "stride") or _spatial(op, "kernel_size"),
        "pads": pads * 2 if len(pads) == op.outputs[0].ndim - 2 else pads,
        "dilations": _spatial(op, "dilation"),
    }


@exporter("conv1d", "conv2d", upcasts=UPCAST_HALVES)
def convolution(g: GraphWriter, op: Op) -> Name:
    return g.node("Conv", *op.inputs, group=op["groups"], **_window_attributes(op))


@exporter("conv_transpose1d", "conv_transpose2d", upcasts=UPCAST_HALVES)
def transposed_convolution(g: GraphWriter, op: Op) -> Name:
    settings = {"group": op["groups"], "output_padding": _spatial(op, "output_padding")}
    return g.node("ConvTranspose", *op.inputs, **settings, **_window_attributes(op))


def _pool(g: GraphWriter, op: Op, op_type: str, source: Name) -> Name:
    """Add a pooling node of type `op_type` that slides the op's window over `source`."""
    (x,), (y,) = operands(op), op.outputs
    rank = x.ndim - 2
    kernel = _spatial(op, "kernel_size") or []
    window = _window_attributes(op)
    pads, strides = window["pads"], window["strides"]
    dilations = window["dilations"] or [1] * rank
    # In this opset, ceil_mode may add a window that starts in the padding, which Oarlock does not
    # have. Trim the padding, and the input if need be, to end where Oarlock's last window does.
    for i, (size, count) in enumerate(zip(x.shape[2:], y.shape[2:], strict=True)):
        if op["ceil_mode"] and isinstance(size, int) and isinstance(count, int):
            end = (count - 1) * strides[i] + (kernel[i] - 1) * dilations[i] + 1 - pads[i]
            pads[rank + i] = max(min(pads[rank + i], end - size), 0)
            if end < size:
                source = g.node("Slice", source, [0], [end], [2 + i])
    return g.node(
        op_type,
        source,
        kernel_shape=kernel,
        ceil_mode=op["ceil_mode"],
        count_include_pad=op["count_include_pad"],
        **window,
    )


@exporter("avg_pool1d", "avg_pool2d", upcasts=UPCAST_HALVES)
def average_pool(g: GraphWriter, op: Op) -> Name:
    return _pool(g, op, "AveragePool", g[operands(op)[0]])


@exporter("max_pool1d", "max_pool2d", upcasts=UPCAST_HALVES)
def max_pool(g: GraphWriter, op: Op) -> Name:
    """Export max pooling, and repair the results that ONNX Runtime gets wrong.

    Its MaxPool may skip a NaN, and gives the lowest finite number in place of -inf. The repair
    costs more than the pooling, so an If runs it only when the input is not finite. It always runs
    if a dilated window may lie wholly in the padding.
    """
    (x,) = operands(op)
    window = _window_attributes(op)
    y = _pool(g, op, "MaxPool", g[x])
    if any(window["pads"]) and max(window["dilations"]) > 1:
        return _with_non_finite_maxima(g, op, y)
    total = g.node("Abs", g.node("ReduceSum", x, keepdims=0))
    branches = {}
    for name in "then_branch", "else_branch":
        inner = replace(g, nodes=[])
        if name == "then_branch":
            result = inner.node("Identity", y)
        else:
            result = _with_non_finite_maxima(inner, op, y)
        code = ONNX_TYPES[UPCAST_HALVES.get(x.dtype, x.dtype)]
        output = helper.make_tensor_value_info(result, code, onnx_shape(op.outputs[0]))
        branches[name] = helper.make_graph(inner.nodes, name, [], [output])
    return g.node("If", g.node("Less", total, g.constant(math.inf, x.dtype)), **branches)


def _with_non_finite_maxima(g: GraphWriter, op: Op, y: Name) -> Name:
    """Restore NaN and -inf in `y`, the result of a MaxPool.

    A second pooling finds the affected windows, from ranks of 2 for NaN, 0 for -inf and 1
    otherwise.
    """
    (x,) = operands(op)
    one, nan, lowest = (g.constant(number, x.dtype) for number in (1, math.nan, -math.inf))
    is_above_lowest = g.cast(g.node("Not", g.node("Equal", x, lowest)), x.dtype)
    ranks = g.node("Add", is_above_lowest, g.cast(g.node("IsNaN", x), x.dtype))
    rank = _pool(g, op, "MaxPool", ranks)
    y = g.node("Where", g.node("Less", rank, one), lowest, y)
    return g.node("Where", g.node("Greater", rank, one), nan, y)


# ---- Upsampling ---------------------------------------------------------------------------------


def _resize_agrees(op: Op) -> bool:
    """Whether Resize is sure to choose the same sizes and pixels as `upsample`.

    Resize computes them in float32, where a result near a whole number may round the other way.
    """
    if op["scale_factor"] is None:
        return computes_in_float32(op) and op["mode"] != "nearest"
    return computes_in_float32(op) and all(factor.is_integer() for factor in op["scale_factor"])


@exporter("upsample", when=_resize_agrees, upcasts=UPCAST_HALVES)
def upsample(g: GraphWriter, op: Op) -> Name:
    x = operands(op)[0]
    is_nearest = op["mode"] == "nearest"
    factors, sizes = _spatial(op, "scale_factor"), _spatial(op, "size")
    linear_mode = "align_corners" if op["align_corners"] else "half_pixel"
    return g.node(
        "Resize",
        x,
        None,
        g.constant([1, 1, *factors], "float32") if factors else None,
        g.node("Concat", g.node("Shape", x, end=2), sizes, axis=0) if sizes else None,
        mode="nearest" if is_nearest else "linear",
        coordinate_transformation_mode="asymmetric" if is_nearest else linear_mode,
        nearest_mode="floor",
    )


def _repeats_pixels(op: Op) -> bool:
    """Whether a `window_sum` only repeats pixels, as it does in a decomposed `upsample`."""
    is_plain = named_input(op, "positions") is None and op["padding"] == [0, 0]
    is_tiling = op["stride"] == op["kernel_size"] and op["dilation"] == [1, 1]
    return bool(op["transposed"] and is_plain and is_tiling)


@exporter("window_sum", when=_repeats_pixels, upcasts=UPCAST_HALVES)
def repeat_pixels(g: GraphWriter, op: Op) -> Name:
    """Repeat each pixel of [n, height, width, channels], then pad the result to the op's shape."""
    x = operands(op)[0]
    down, across = op["kernel_size"]
    copies = g.node("Expand", g.node("Unsqueeze", x, [2, 4]), [down, 1, across, 1])
    covered = g.node("Mul", g.node("Shape", x), [1, down, across, 1])
    margins = g.node(
        "Concat", [0] * 4, g.node("Sub", g.input_or_attribute(op, "shape"), covered), axis=0
    )
    return g.node("Pad", g.node("Reshape", copies, covered, allowzero=1), margins)
