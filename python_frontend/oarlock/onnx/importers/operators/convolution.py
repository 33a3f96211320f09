"""Importers for Conv and ConvTranspose.

Oarlock has 1-D and 2-D convolutions. A 3-D one is imported as a sum of 2-D ones, with one term for
each plane of the kernel.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import oarlock as ol
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.operators.window import Window
from oarlock.onnx.importers.registry import importer
from oarlock.onnx.importers.shapes import move_axis, reshape_to
from oarlock.onnx.importers.tensors import Weight, cast, upcast


def _op_attributes(node: Node, window: Window) -> dict[str, Any]:
    """Return the attributes of the 1-D or 2-D op that handles the last spatial axes."""
    if len(window.kernel) > 3:
        node.fail("more than 3 spatial axes are not supported")
    plane = window.select(slice(-2, None))
    return {
        "stride": plane.strides,
        "padding": plane.padding,
        "dilation": plane.dilations,
        "groups": node["group"],
    }


def _on_planes(convolve: Any, x: ol.Value, weight: ol.Value, **attributes: Any) -> ol.Value:
    """Apply a 2-D convolution to each plane of [n, c, depth, h, w], by batching the planes."""
    y = convolve(ol.flatten(move_axis(x, 2, 1), 0, 1), weight, None, **attributes)
    return move_axis(reshape_to(y, [x.shape[0], x.shape[2], *y.shape[1:]]), 1, 2)


def _add_bias_and_round(y: ol.Value, bias: ol.Value | None, dtype: str) -> ol.Value:
    """Add the bias to a result that was computed in an upcast type, and round it to `dtype`."""
    if bias is not None:
        y = y + ol.expand_dims(upcast(bias), range(1, y.ndim - 1))
    return cast(y, dtype)


def _bias(node: Node) -> ol.Value | None:
    """Return the bias. PyTorch's exporter gives a layer that has none a constant one of zeros."""
    if not node.has_input(2):
        return None
    bias = node.tensor(2)
    if isinstance(bias, Weight) and not (bias.trainable or bias.origins or bias.is_frozen):
        bias = bias.array
    return None if isinstance(bias, np.ndarray) and not bias.any() else node.value(2)


@importer("Conv")
def convolution(node: Node) -> ol.Value:
    x, weight, bias = node.value(0), node.value(1), _bias(node)
    window = Window.padded(node, x, weight.shape[2:])
    attributes = _op_attributes(node, window)
    if x.ndim < 5:
        convolve = ol.conv1d if x.ndim == 3 else ol.conv2d
        return convolve(x, weight, bias, **attributes)

    dtype = x.dtype
    x, weight = upcast(x), upcast(weight)
    depth = window.select(slice(0, 1))
    taps = depth.taps(depth.output_sizes(node.require_static(x.shape[2:3])))
    x = ol.pad(x, [*depth.before, *depth.after, 0, 0, 0, 0])
    terms = [
        _on_planes(ol.conv2d, x[:, :, tap], weight[:, :, i], **attributes)
        for i, (tap,) in enumerate(taps)
    ]
    return _add_bias_and_round(ol.add_n(terms), bias, dtype)


def _fit_output_size(node: Node, x: ol.Value, window: Window, extras: list[int]) -> list[int]:
    """Set the window's padding to give the size that `output_shape` or `auto_pad` asks for.

    Returns the output padding: `extras`, raised where the result would otherwise be too small.
    """
    sizes = node.require_static(x.shape[2:])
    axes = list(zip(sizes, window.strides, window.spans, extras, strict=True))
    same_sizes = [size * stride for size, stride, _, _ in axes]
    wanted_sizes = (node["output_shape"] or same_sizes)[-len(sizes) :]
    full_sizes = [(size - 1) * stride + span + extra for size, stride, span, extra in axes]
    excesses = [full - wanted for full, wanted in zip(full_sizes, wanted_sizes, strict=True)]
    window.distribute_padding(
        [max(excess, 0) for excess in excesses], more_after=node["auto_pad"] == "SAME_UPPER"
    )
    return [extra - min(excess, 0) for extra, excess in zip(extras, excesses, strict=True)]


def _conv_transpose3d(
    node: Node, x: ol.Value, weight: ol.Value, window: Window, attributes: dict[str, Any]
) -> tuple[ol.Value, int]:
    """Compute an unpadded 3-D transposed convolution.

    Plane `i` of the kernel carries input plane `j` to output plane `j * stride + i * dilation`.
    With the output's depth viewed as [blocks, stride], those planes are adjacent blocks at one
    offset, so a single `pad` puts them in place.

    Returns the result, and the number of planes of zeros that fill up its last block.
    """
    (planes,) = node.require_static(x.shape[2:3])
    stride, dilation, span = window.strides[0], window.dilations[0], window.spans[0]
    extra_blocks = (span - 1) // stride
    terms = []
    for i in range(window.kernel[0]):
        y = _on_planes(ol.conv_transpose2d, x, weight[:, :, i], **attributes)
        block, offset = divmod(i * dilation, stride)
        widths = [block, extra_blocks - block, offset, stride - 1 - offset, 0, 0, 0, 0]
        terms.append(ol.pad(ol.expand_dims(y, 3), widths))
    depth = (planes - 1) * stride + span
    surplus = (planes + extra_blocks) * stride - depth
    return ol.flatten(ol.add_n(terms), 2, 3), surplus


@importer("ConvTranspose")
def transposed_convolution(node: Node) -> ol.Value:
    """Use the 1-D or 2-D op if it can apply the padding, and otherwise crop an unpadded result."""
    x, weight, bias = node.value(0), node.value(1), _bias(node)
    window = Window.of(node, x, weight.shape[2:])
    rank = x.ndim - 2
    extras = node["output_padding"] or [0] * rank
    if node["output_shape"] or node["auto_pad"].startswith("SAME"):
        extras = _fit_output_size(node, x, window, extras)

    attributes = _op_attributes(node, window)
    convolve = ol.conv_transpose1d if rank == 1 else ol.conv_transpose2d
    extras_fit = all(extra < stride for extra, stride in zip(extras, window.strides, strict=True))
    if rank < 3 and extras_fit:
        return convolve(x, weight, bias, output_padding=extras, **attributes)

    dtype = x.dtype
    x, weight = upcast(x), upcast(weight)
    attributes["padding"] = 0
    widths = []  # A negative width crops.
    for before, after, extra in zip(window.before, window.after, extras, strict=True):
        widths += [-before, extra - after]
    if rank < 3:
        unpadded = convolve(x, weight, None, **attributes)
    else:
        unpadded, surplus = _conv_transpose3d(node, x, weight, window, attributes)
        widths[1] -= surplus
    return _add_bias_and_round(ol.pad(unpadded, widths), bias, dtype)
