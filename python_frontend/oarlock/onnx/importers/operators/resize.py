"""Resize, an axis at a time: each new element is a weighted sum of old ones, by fixed weights."""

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
    index: int
    old: int
    new: int
    scale: float
    crop: tuple[float, float]


def _resized_axes(node: Node, x: ol.Value, indices: list[int]) -> list[_Axis]:
    """The axes that change."""
    is_cropping = node["coordinate_transformation_mode"] == "tf_crop_and_resize"
    roi = (is_cropping and node.static_numbers(1)) or [0.0] * len(indices) + [1.0] * len(indices)
    crops = zip(roi[: len(indices)], roi[len(indices) :], strict=True)
    scales, policy = node.static_numbers(2), node["keep_aspect_ratio_policy"] or "stretch"
    axes = []
    for index, asked, crop in zip(indices, scales or node.static_sizes(3), crops, strict=True):
        if asked == (1 if scales else x.shape[index]) and crop == (0, 1) and policy == "stretch":
            continue
        old, amount = node.require_static([x.shape[index], asked])
        # As in ONNX Runtime, the product is in float32, which makes 448 of 640 times 0.7.
        new = math.floor(np.float32(old) * np.float32(amount)) if scales else amount
        scale = amount if scales else amount / old
        axes.append(_Axis(index, old, new, scale, crop))
    if not scales and policy != "stretch":
        common = (min if policy == "not_larger" else max)(axis.scale for axis in axes)
        for axis in axes:
            axis.scale, axis.new = common, math.floor(axis.old * common + 0.5)
    is_same = all(axis.new == axis.old and axis.crop == (0, 1) for axis in axes)
    return [] if is_same else axes


def _source_coordinates(node: Node, axis: _Axis) -> Array:
    """Where each new element lies among the old. To pick one, it is found in float32 and in ONNX
    Runtime's order, since rounding decides a centre on the edge of two."""
    real: Any = np.float32 if node["mode"] == "nearest" else np.float64
    i, last, (start, end) = np.arange(axis.new, dtype=real), axis.old - 1, map(real, axis.crop)
    scale, steps = real(axis.scale), max(axis.new - 1, 1)
    half_pixel = (i + 0.5) / scale - 0.5
    cropped = i * (end - start) * last / steps if axis.new > 1 else i + (end - start) * last / 2
    coordinates: Array = node.choose(
        "coordinate_transformation_mode",
        {
            "half_pixel": half_pixel,
            "half_pixel_symmetric": half_pixel + (axis.old - axis.new / axis.scale) / 2,
            "pytorch_half_pixel": half_pixel * (axis.new > 1),
            "align_corners": i * last / steps,
            "asymmetric": i / scale,
            "tf_half_pixel_for_nn": (i + 0.5) / scale,
            "tf_crop_and_resize": start * last + cropped,
        },
    )
    return coordinates


def _nearest(node: Node, coordinates: Array) -> Array:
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
    """The old elements that each new one is made of, and their weights, as [new, taps]."""
    filter_scale = min(axis.scale, 1) if node["antialias"] else 1
    radius = math.ceil(node.choose("mode", {"linear": 1, "cubic": 2}) / filter_scale)
    taps = np.floor(coordinates).astype(np.int64)[:, None] + np.arange(1 - radius, 1 + radius)
    d, a = abs(taps - coordinates[:, None]) * filter_scale, node["cubic_coeff_a"]
    if node["mode"] == "linear":
        weights = np.maximum(1 - d, 0)
    else:  # Keys's cubic.
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        weights = np.select([d <= 1, d < 2], [near, far])
    if node["exclude_outside"]:
        weights *= (taps >= 0) & (taps < axis.old)
    totals = weights.sum(axis=1, keepdims=True)
    return taps, weights / np.where(totals == 0, 1, totals)


def _as_upsampling(node: Node, x: ol.Value, indices: list[int]) -> ol.Value | None:
    """Whole factors, in the ways that PyTorch has, need no fixed sizes."""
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
    if is_floating(x.dtype) and (upsampled := _as_upsampling(node, x, indices)) is not None:
        return upsampled
    y = x if node["mode"] == "nearest" or is_floating(x.dtype) else ol.cast(x, "float64")
    outside: Array = np.zeros((), bool)
    for axis in _resized_axes(node, x, indices):
        coordinates, later = _source_coordinates(node, axis), [1] * (x.ndim - 1 - axis.index)
        if node["mode"] == "nearest":
            y = ol.gather(y, _nearest(node, coordinates).clip(0, axis.old - 1), axis.index)
        else:
            taps, weights = _filter(node, axis, coordinates)
            terms = ol.gather(y, taps.clip(0, axis.old - 1), axis.index)
            y = ol.sum(terms * weights.reshape(*weights.shape, *later), axis.index + 1)
        outside = outside | ((coordinates < 0) | (coordinates > axis.old - 1)).reshape(-1, *later)
    if node["coordinate_transformation_mode"] == "tf_crop_and_resize":
        y = ol.where(node.constant(outside), node["extrapolation_value"], y)
    return cast(ol.round(y) if is_floating(y.dtype) != is_floating(x.dtype) else y, x.dtype)
