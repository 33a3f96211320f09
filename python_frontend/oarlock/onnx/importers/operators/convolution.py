"""Convolution. One over three axes is a sum of those over two, one for each plane of the kernel."""

from __future__ import annotations

from typing import Any

import oarlock as ol
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.operators.window import Window
from oarlock.onnx.importers.registry import importer
from oarlock.onnx.importers.shapes import move_axis, reshape_to
from oarlock.onnx.importers.tensors import cast, upcast


def _settings(node: Node, window: Window) -> dict[str, Any]:
    """The attributes of the op for the last one or two axes."""
    if len(window.kernel) > 3:
        node.fail("more than 3 spatial axes are not supported")
    plane = Window(*(each[-2:] for each in vars(window).values()))
    return {
        "stride": plane.strides,
        "padding": plane.padding,
        "dilation": plane.dilations,
        "groups": node["group"],
    }


def _on_planes(convolve: Any, x: ol.Value, weight: ol.Value, **settings: Any) -> ol.Value:
    """Convolve each plane of [n, c, depth, h, w] by itself."""
    y = convolve(ol.flatten(move_axis(x, 2, 1), 0, 1), weight, None, **settings)
    return move_axis(reshape_to(y, [x.shape[0], x.shape[2], *y.shape[1:]]), 1, 2)


def _finished(y: ol.Value, bias: ol.Value | None, dtype: str) -> ol.Value:
    """Add the bias to a widened result, and round it."""
    if bias is not None:
        y = y + ol.expand_dims(upcast(bias), range(1, y.ndim - 1))
    return cast(y, dtype)


@importer("Conv")
def convolution(node: Node) -> ol.Value:
    x, weight, bias = node.value(0), node.value(1), node.optional_value(2)
    window = Window.padded(node, x, weight.shape[2:])
    settings = _settings(node, window)
    if x.ndim < 5:
        return (ol.conv1d if x.ndim == 3 else ol.conv2d)(x, weight, bias, **settings)
    dtype, x, weight = x.dtype, upcast(x), upcast(weight)
    depth = Window(*(each[:1] for each in vars(window).values()))
    taps = depth.taps(depth.output_sizes(node.require_static(x.shape[2:3])))
    x = ol.pad(x, [*depth.before, *depth.after, 0, 0, 0, 0])
    terms = [
        _on_planes(ol.conv2d, x[:, :, tap], weight[:, :, i], **settings)
        for i, (tap,) in enumerate(taps)
    ]
    return _finished(ol.add_n(terms), bias, dtype)


@importer("ConvTranspose")
def transposed_convolution(node: Node) -> ol.Value:
    x, weight, bias = node.value(0), node.value(1), node.optional_value(2)
    window, rank = Window.of(node, x, weight.shape[2:]), x.ndim - 2
    extras = node["output_padding"] or [0] * rank
    if node["output_shape"] or node["auto_pad"].startswith("SAME"):
        sizes = node.require_static(x.shape[2:])
        axes = list(zip(sizes, window.strides, window.spans, extras, strict=True))
        asked = (node["output_shape"] or [size * stride for size, stride, *_ in axes])[-rank:]
        natural = [(size - 1) * stride + span + extra for size, stride, span, extra in axes]
        excess = [size - wanted for size, wanted in zip(natural, asked, strict=True)]
        window.distribute_padding(
            [max(e, 0) for e in excess], more_after=node["auto_pad"] == "SAME_UPPER"
        )
        extras = [extra - min(e, 0) for extra, e in zip(extras, excess, strict=True)]

    settings = _settings(node, window)
    is_plain = all(extra < stride for extra, stride in zip(extras, window.strides, strict=True))
    if rank < 3 and is_plain:
        convolve = ol.conv_transpose1d if rank == 1 else ol.conv_transpose2d
        return convolve(x, weight, bias, output_padding=extras, **settings)

    dtype, x, weight = x.dtype, upcast(x), upcast(weight)
    settings["padding"] = 0
    if rank < 3:
        whole = (ol.conv_transpose1d if rank == 1 else ol.conv_transpose2d)(
            x, weight, None, **settings
        )
    else:
        depth, terms = Window(*(each[:1] for each in vars(window).values())), []
        (count,) = node.require_static(x.shape[2:3])
        for i, (tap,) in enumerate(depth.taps([count])):
            y = _on_planes(ol.conv_transpose2d, x, weight[:, :, i], **settings)
            shape = [*y.shape[:2], (count - 1) * tap.step + depth.spans[0], *y.shape[3:]]
            terms.append(ol.unslice(y, tap.start, tap.stop, 2, tap.step, shape))
        whole = ol.add_n(terms)
    ends = zip(window.before, window.after, extras, strict=True)
    widths = [width for before, after, extra in ends for width in (-before, extra - after)]
    return _finished(ol.pad(whole, widths), bias, dtype)
