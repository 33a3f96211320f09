"""The importer for Resize, which resamples one axis at a time with a separable filter.

Each new element is a weighted sum of a few old ones, its taps. The taps and their weights are
computed with NumPy at load time, so the program only gathers, multiplies and sums.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import oarlock as ol
from oarlock._arrays import Array, is_floating
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.registry import importer
from oarlock.onnx.importers.tensors import cast


@dataclass
class _Axis:
    """How one axis is resized."""

    index: int
    old: int  # The input's size.
    new: int  # The result's size.
    scale: float
    crop: tuple[float, float]  # The region of interest, as fractions of the input's size.


def _resized_axes(node: Node, x: ol.Value, indices: list[int]) -> list[_Axis]:
    """Return those of the axes at `indices` that the node changes."""
    is_cropping = node["coordinate_transformation_mode"] == "tf_crop_and_resize"
    roi = (is_cropping and node.static_numbers(1)) or [0.0] * len(indices) + [1.0] * len(indices)
    crops = zip(roi[: len(indices)], roi[len(indices) :], strict=True)
    scales = node.static_numbers(2)
    policy = node["keep_aspect_ratio_policy"] or "stretch"
    axes = []
    for index, asked, crop in zip(indices, scales or node.static_sizes(3), crops, strict=True):
        keeps_size = asked == (1 if scales else x.shape[index])
        if keeps_size and crop == (0, 1) and policy == "stretch":
            continue
        old, amount = node.require_static([x.shape[index], asked])
        # ONNX Runtime multiplies in float32, where 640 * 0.7 is 448 rather than just below it.
        new = math.floor(np.float32(old) * np.float32(amount)) if scales else amount
        scale = amount if scales else amount / old
        axes.append(_Axis(index=index, old=old, new=new, scale=scale, crop=crop))
    if not scales and policy != "stretch":
        common = (min if policy == "not_larger" else max)(axis.scale for axis in axes)
        for axis in axes:
            axis.scale = common
            axis.new = math.floor(axis.old * common + 0.5)
    is_same = all(axis.new == axis.old and axis.crop == (0, 1) for axis in axes)
    return [] if is_same else axes


def _source_coordinates(node: Node, axis: _Axis) -> Array:
    """Return the position in the input of each element of the result.

    In nearest mode, rounding decides which element a position on a boundary takes. The arithmetic
    is then in float32 and in ONNX Runtime's order, to give the same choice.
    """
    real: Any = np.float32 if node["mode"] == "nearest" else np.float64
    i = np.arange(axis.new, dtype=real)
    last = axis.old - 1
    start, end = map(real, axis.crop)
    scale = real(axis.scale)
    intervals = max(axis.new - 1, 1)
    half_pixel = (i + 0.5) / scale - 0.5
    cropped = i * (end - start) * last / intervals if axis.new > 1 else i + (end - start) * last / 2
    coordinates: Array = node.choose(
        "coordinate_transformation_mode",
        {
            "half_pixel": half_pixel,
            "half_pixel_symmetric": half_pixel + (axis.old - axis.new / axis.scale) / 2,
            "pytorch_half_pixel": half_pixel if axis.new > 1 else np.zeros_like(half_pixel),
            "align_corners": i * last / intervals,
            "asymmetric": i / scale,
            "tf_half_pixel_for_nn": (i + 0.5) / scale,
            "tf_crop_and_resize": start * last + cropped,
        },
    )
    return coordinates


def _nearest(node: Node, coordinates: Array) -> Array:
    """Round coordinates to indices, as `nearest_mode` says."""
    nearest: Array = node.choose(
        "nearest_mode",
        {
            "round_prefer_floor": np.ceil(coordinates - 0.5),
            "round_prefer_ceil": np.floor(coordinates + 0.5),
            "floor": np.floor(coordinates),
            "ceil": np.ceil(coordinates),
        },
    )
    return nearest.astype(np.int64)


def _filter(node: Node, axis: _Axis, coordinates: Array) -> tuple[Array, Array]:
    """Return the taps of each new element and their weights, both of shape [new size, taps]."""
    filter_scale = min(axis.scale, 1) if node["antialias"] else 1
    radius = math.ceil(node.choose("mode", {"linear": 1, "cubic": 2}) / filter_scale)
    taps = np.floor(coordinates).astype(np.int64)[:, None] + np.arange(1 - radius, 1 + radius)
    d = abs(taps - coordinates[:, None]) * filter_scale  # Each tap's distance from its centre.
    if node["mode"] == "linear":
        weights = np.maximum(1 - d, 0)
    else:  # Keys's cubic convolution kernel.
        a = node["cubic_coeff_a"]
        near = ((a + 2) * d - (a + 3)) * d * d + 1
        far = a * (((d - 5) * d + 8) * d - 4)
        weights = np.select([d <= 1, d < 2], [near, far])
    if node["exclude_outside"]:
        inside_mask = (taps >= 0) & (taps < axis.old)
        weights *= inside_mask
    totals = weights.sum(axis=1, keepdims=True)
    return taps, weights / np.where(totals == 0, 1, totals)


def _as_upsampling(node: Node, x: ol.Value, indices: list[int]) -> ol.Value | None:
    """Import the node as `ol.upsample`, which allows dynamic sizes, or return None if it cannot.

    That takes whole scale factors and one of PyTorch's modes.
    """
    scales, method = node.static_numbers(2), (node["mode"], node["coordinate_transformation_mode"])
    is_whole = scales[:2] == [1, 1] and all(scale >= 1 and scale % 1 == 0 for scale in scales)
    if not (is_whole and x.ndim in (3, 4) and indices == list(range(x.ndim))):
        return None
    if method == ("nearest", "asymmetric") and node["nearest_mode"] == "floor":
        return ol.upsample(x, scale_factor=scales[2:], mode="nearest")
    corners = method == ("linear", "align_corners")
    if corners or method == ("linear", "half_pixel"):
        return ol.upsample(x, scale_factor=scales[2:], mode="linear", align_corners=corners)
    return None


@importer("Resize", upcasts=True)
def resize(node: Node) -> ol.Value:
    x = node.value(0)
    indices = [node.normalize_axis(axis, x.ndim) for axis in node["axes"] or range(x.ndim)]
    upsampled = _as_upsampling(node, x, indices) if is_floating(x.dtype) else None
    if upsampled is not None:
        return upsampled
    y = x if node["mode"] == "nearest" or is_floating(x.dtype) else ol.cast(x, "float64")
    outside: Array = np.zeros((), bool)
    for axis in _resized_axes(node, x, indices):
        coordinates = _source_coordinates(node, axis)
        trailing_ones = [1] * (x.ndim - 1 - axis.index)
        if node["mode"] == "nearest":
            y = ol.gather(y, _nearest(node, coordinates).clip(0, axis.old - 1), axis.index)
        else:
            taps, weights = _filter(node, axis, coordinates)
            terms = ol.gather(y, taps.clip(0, axis.old - 1), axis.index)
            y = ol.sum(terms * weights.reshape(*weights.shape, *trailing_ones), axis.index + 1)
        outside = outside | ((coordinates < 0) | (coordinates > axis.old - 1)).reshape(
            -1, *trailing_ones
        )
    if node["coordinate_transformation_mode"] == "tf_crop_and_resize":
        y = ol.where(node.constant(outside), node["extrapolation_value"], y)
    if is_floating(y.dtype) and not is_floating(x.dtype):
        y = ol.round(y)
    return cast(y, x.dtype)
