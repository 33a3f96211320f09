"""Importers for pooling.

Where Oarlock's pooling ops do not cover a case, such as three spatial axes, the result is combined
from taps. A tap is the strided slice of the input that one element of the kernel sees.
"""

from __future__ import annotations

import math

import numpy as np

import oarlock as ol
from oarlock._arrays import Array, is_floating
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.operators.indexing import dtype_limit
from oarlock.onnx.importers.operators.reduction import abs_power, norm, root
from oarlock.onnx.importers.operators.window import Window
from oarlock.onnx.importers.registry import Results, importer
from oarlock.onnx.importers.tensors import cast, upcast


class _Pooling:
    """A pooling node's input and window."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.x = node.value(0)
        self.window = Window.padded(node, self.x, node["kernel_shape"])
        self.ceil = bool(node["ceil_mode"]) and node["auto_pad"] == "NOTSET"

    def has_op(self) -> bool:
        """Whether an op covers this case: 1-D or 2-D, floating, padded by at most kernel / 2."""
        window = self.window
        ends = zip(window.before, window.after, window.kernel, strict=True)
        is_padding_supported = all(
            max(before, after) <= kernel // 2 for before, after, kernel in ends
        )
        return self.x.ndim < 5 and is_floating(self.x.dtype) and is_padding_supported

    def _layout(self) -> tuple[list[tuple[int, int]], list[tuple[slice, ...]]]:
        """Return the pad widths that make room for every window, and each tap's slices of that."""
        window = self.window
        sizes = self.node.require_static(self.x.shape[2:])
        output_sizes = window.output_sizes(sizes, ceil=self.ceil)
        axes = zip(sizes, output_sizes, window.strides, window.spans, window.before, strict=True)
        widths = [
            (before, max((count - 1) * stride + span - size - before, 0))
            for size, count, stride, span, before in axes
        ]
        return widths, list(window.taps(output_sizes))

    def taps(self, x: ol.Value, fill: float) -> list[ol.Value]:
        """Pad `x` with `fill`, and return its taps. Each has the shape of the result."""
        widths, taps = self._layout()
        padded = ol.pad(x, [width for pair in widths for width in pair], value=fill)
        return [padded[(..., *tap)] for tap in taps]

    def array_taps(self, array: Array, fill: int) -> list[Array]:
        """Do what `taps` does, for a NumPy array with the input's spatial shape."""
        widths, taps = self._layout()
        padded = np.pad(array, widths, constant_values=fill)
        return [padded[tap] for tap in taps]

    def divisors(self, *, with_padding: bool) -> Array:
        """Return the number of elements that each window of an average pool counts.

        With `ceil_mode`, a window may overhang the padding. PyTorch never counts the overhang,
        whereas ONNX's tests do. It is therefore counted only in a dilated window, which PyTorch
        does not have.
        """
        window = self.window
        ones = np.ones(self.node.require_static(self.x.shape[2:]), np.int64)
        ends = list(zip(window.before, window.after, strict=True))
        counted = np.pad(ones, ends, constant_values=with_padding)
        counts_overhang = with_padding and set(window.dilations) != {1}
        counted = np.pad(
            counted, [(0, stride) for stride in window.strides], constant_values=counts_overhang
        )
        return np.asarray(sum(counted[tap] for tap in self._layout()[1]))


def _indices_of_maxima(pooling: _Pooling, taps: list[ol.Value], y: ol.Value) -> ol.Value:
    """Return the flat index, within the whole input, of each window's first maximum."""
    node, shape = pooling.node, pooling.x.shape
    sizes = node.require_static(shape[2:])
    flat_indices = np.arange(math.prod(sizes)).reshape(
        sizes, order="F" if node["storage_order"] else "C"
    )
    found = node.constant(-1, "int64")
    for tap, tap_indices in zip(taps, pooling.array_taps(flat_indices, -1), strict=True):
        is_first_maximum = (found < 0) & ((tap == y) | (tap != tap))
        found = ol.where(is_first_maximum, node.constant(tap_indices), found)
    planes = node.iota(shape[0], 0, y.ndim) * shape[1] + node.iota(shape[1], 1, y.ndim)
    return planes * flat_indices.size + found


@importer("MaxPool")
def max_pool(node: Node) -> Results:
    pooling = _Pooling(node)
    x, window = pooling.x, pooling.window
    lowest = dtype_limit(x.dtype, highest=False)
    taps = pooling.taps(x, lowest) if node.has_output(1) or not pooling.has_op() else []
    if pooling.has_op():
        pool = ol.max_pool1d if x.ndim == 3 else ol.max_pool2d
        y = pool(x, window.kernel, window.strides, window.padding, window.dilations, pooling.ceil)
    else:
        y = taps[0]
        for tap in taps[1:]:
            y = ol.where((tap > y) | (tap != tap), tap, y)  # A NaN wins, as it does in the op.
    return y, (_indices_of_maxima(pooling, taps, y) if node.has_output(1) else None)


@importer("AveragePool")
def average_pool(node: Node) -> ol.Value:
    pooling = _Pooling(node)
    with_padding = bool(node["count_include_pad"])
    x, window = pooling.x, pooling.window
    if pooling.has_op() and set(window.dilations) == {1}:
        pool = ol.avg_pool1d if x.ndim == 3 else ol.avg_pool2d
        return pool(x, window.kernel, window.strides, window.padding, pooling.ceil, with_padding)
    total = ol.add_n(pooling.taps(upcast(x), 0))
    return cast(total / pooling.divisors(with_padding=with_padding), x.dtype)


@importer("LpPool", upcasts=True)
def lp_pool(node: Node) -> ol.Value:
    pooling, p = _Pooling(node), node["p"]
    total = ol.add_n(pooling.taps(abs_power(pooling.x, p), 0))
    return root(total, p)


@importer("GlobalAveragePool")
def global_average_pool(node: Node) -> ol.Value:
    return ol.global_avg_pool(node.value(0), keepdims=True)


@importer("GlobalMaxPool")
def global_max_pool(node: Node) -> ol.Value:
    return ol.global_max_pool(node.value(0), keepdims=True)


@importer("GlobalLpPool", upcasts=True)
def global_lp_pool(node: Node) -> ol.Value:
    x = node.value(0)
    return norm(x, node["p"], list(range(2, x.ndim)), keepdims=True)
