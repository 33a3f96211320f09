"""The layers that ONNX has too. A runtime has kernels for them, and they load again as layers."""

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
    product = g.node("MatMul", x, g.node("Transpose", weight))
    return product if bias is None else g.node("Add", product, bias)


@exporter(
    "layer_norm",
    when=lambda op: computes_in_float32(op) and named_input(op, "weight") is not None,
    upcasts=UPCAST_HALVES,
)
def layer_norm(g: GraphWriter, op: Op) -> Name:
    return g.node("LayerNormalization", *op.inputs, axis=op["axis"], epsilon=op["eps"])


def _uses_running_statistics(op: Op) -> bool:
    """With a weight and a bias too, which ONNX requires."""
    dtypes = [UPCAST_HALVES.get(x.dtype, x.dtype) for x in operands(op)]
    return not op["training"] and dtypes == ["float32"] * 5


@exporter("batch_norm", when=_uses_running_statistics, upcasts=UPCAST_HALVES)
def batch_norm(g: GraphWriter, op: Op) -> Name:
    return g.node("BatchNormalization", *op.inputs, epsilon=op["eps"], momentum=1 - op["momentum"])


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


@exporter("conv1d", "conv2d", upcasts=UPCAST_HALVES)
def convolution(g: GraphWriter, op: Op) -> Name:
    return g.node("Conv", *op.inputs, group=op["groups"], **_window(op))


@exporter("conv_transpose1d", "conv_transpose2d", upcasts=UPCAST_HALVES)
def transposed_convolution(g: GraphWriter, op: Op) -> Name:
    settings = {"group": op["groups"], "output_padding": _spatial(op, "output_padding")}
    return g.node("ConvTranspose", *op.inputs, **settings, **_window(op))


def _pooled(g: GraphWriter, op: Op, op_type: str, source: Name) -> Name:
    (x,), (y,), window = operands(op), op.outputs, _window(op)
    kernel, rank = _spatial(op, "kernel_size") or [], x.ndim - 2
    # This opset's ceil_mode may add a window that starts in the padding. Leave it no room.
    for i, (size, count) in enumerate(zip(x.shape[2:], y.shape[2:], strict=True)):
        if op["ceil_mode"] and isinstance(size, int) and isinstance(count, int):
            pads, dilation = window["pads"], (window["dilations"] or [1] * rank)[i]
            end = (count - 1) * window["strides"][i] + (kernel[i] - 1) * dilation + 1 - pads[i]
            pads[rank + i] = max(min(pads[rank + i], end - size), 0)
            source = g.node("Slice", source, [0], [end], [2 + i]) if end < size else source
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
    return _pooled(g, op, "AveragePool", g[operands(op)[0]])


@exporter("max_pool1d", "max_pool2d", upcasts=UPCAST_HALVES)
def max_pool(g: GraphWriter, op: Op) -> Name:
    """ONNX Runtime's may pass over a NaN, and give the lowest finite number for -inf.

    To mend that takes longer than the pooling, so it is done only if x is not finite, or if a
    dilated window may lie wholly in the padding.
    """
    (x,), window = operands(op), _window(op)
    y = _pooled(g, op, "MaxPool", g[x])
    if any(window["pads"]) and max(window["dilations"]) > 1:
        return _with_non_finite_maxima(g, op, y)
    total = g.node("Abs", g.node("ReduceSum", x, keepdims=0))
    branches = {}
    for name in "then_branch", "else_branch":
        inner = replace(g, nodes=[])
        result = (
            inner.node("Identity", y)
            if name == "then_branch"
            else _with_non_finite_maxima(inner, op, y)
        )
        code = ONNX_TYPES[UPCAST_HALVES.get(x.dtype, x.dtype)]
        output = helper.make_tensor_value_info(result, code, onnx_shape(op.outputs[0]))
        branches[name] = helper.make_graph(inner.nodes, name, [], [output])
    return g.node("If", g.node("Less", total, g.constant(math.inf, x.dtype)), **branches)


def _with_non_finite_maxima(g: GraphWriter, op: Op, y: Name) -> Name:
    """A second pooling finds those windows, by a rank of 2 for NaN, 0 for -inf and 1 otherwise."""
    (x,) = operands(op)
    one, nan, lowest = (g.constant(number, x.dtype) for number in (1, math.nan, -math.inf))
    is_above_lowest = g.cast(g.node("Not", g.node("Equal", x, lowest)), x.dtype)
    ranks = g.node("Add", is_above_lowest, g.cast(g.node("IsNaN", x), x.dtype))
    rank = _pooled(g, op, "MaxPool", ranks)
    y = g.node("Where", g.node("Less", rank, one), lowest, y)
    return g.node("Where", g.node("Greater", rank, one), nan, y)


def _resize_agrees(op: Op) -> bool:
    """Resize finds sizes and places in float32, where one near a whole number may round across."""
    if op["scale_factor"] is None:
        return computes_in_float32(op) and op["mode"] != "nearest"
    return computes_in_float32(op) and all(factor.is_integer() for factor in op["scale_factor"])


@exporter("upsample", when=_resize_agrees, upcasts=UPCAST_HALVES)
def upsample(g: GraphWriter, op: Op) -> Name:
    x, is_nearest = operands(op)[0], op["mode"] == "nearest"
    factors, sizes = _spatial(op, "scale_factor"), _spatial(op, "size")
    linear = "align_corners" if op["align_corners"] else "half_pixel"
    return g.node(
        "Resize",
        x,
        None,
        factors and g.constant([1, 1, *factors], "float32"),
        sizes and g.node("Concat", g.node("Shape", x, end=2), sizes, axis=0),
        mode="nearest" if is_nearest else "linear",
        coordinate_transformation_mode="asymmetric" if is_nearest else linear,
        nearest_mode="floor",
    )


def _repeats_pixels(op: Op) -> bool:
    """As in the decomposition of `upsample` by a whole number."""
    is_plain = named_input(op, "positions") is None and op["padding"] == [0, 0]
    is_tiling = op["stride"] == op["kernel_size"] and op["dilation"] == [1, 1]
    return bool(op["transposed"] and is_plain and is_tiling)


@exporter("window_sum", when=_repeats_pixels, upcasts=UPCAST_HALVES)
def repeat_pixels(g: GraphWriter, op: Op) -> Name:
    x, (down, across) = operands(op)[0], op["kernel_size"]
    copies = g.node("Expand", g.node("Unsqueeze", x, [2, 4]), [down, 1, across, 1])
    covered = g.node("Mul", g.node("Shape", x), [1, down, across, 1])
    margins = g.node(
        "Concat", [0] * 4, g.node("Sub", g.input_or_attribute(op, "shape"), covered), axis=0
    )
    return g.node("Pad", g.node("Reshape", copies, covered, allowzero=1), margins)
