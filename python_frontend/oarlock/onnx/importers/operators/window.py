"""The geometry of the window that a convolution or a pooling slides over the spatial axes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import oarlock as ol
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.tensors import Dim


@dataclass
class Window:
    """A kernel's size and placement. Each field has one entry for each spatial axis."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[int]  # The padding at the start of each axis.
    after: list[int]  # The padding at the end of each axis.

    @staticmethod
    def of(node: Node, x: ol.Value, kernel: Sequence[Dim]) -> Window:
        """Read a node's window with its explicit `pads`, without applying `auto_pad`."""
        rank = len(kernel)
        strides = node["strides"] or [1] * rank
        dilations = node["dilations"] or [1] * rank
        pads = node["pads"] or [0] * 2 * rank
        if not rank == x.ndim - 2 == len(strides) == len(dilations) == len(pads) / 2:
            node.fail(f"the kernel, strides, dilations and pads do not all fit {x!r}")
        node.choose("auto_pad", dict.fromkeys(["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
        return Window(
            kernel=node.require_static(kernel),
            strides=strides,
            dilations=dilations,
            before=pads[:rank],
            after=pads[rank:],
        )

    @staticmethod
    def padded(node: Node, x: ol.Value, kernel: Sequence[Dim]) -> Window:
        """Read a node's window, and apply `auto_pad`: SAME gives ceil(size / stride) outputs."""
        window = Window.of(node, x, kernel)
        if node["auto_pad"].startswith("SAME"):
            totals = []
            for size, span, stride in zip(x.shape[2:], window.spans, window.strides, strict=True):
                # The number of input elements from the start of the last window to the end.
                last = 1
                if stride != 1:
                    (length,) = node.require_static([size])
                    last = length % stride or stride
                totals.append(max(span - last, 0))
            window.distribute_padding(totals, more_after=node["auto_pad"] == "SAME_UPPER")
        return window

    def distribute_padding(self, totals: list[int], *, more_after: bool) -> None:
        """Split each axis's total padding between its two ends. An odd element goes to one end."""
        less = [total // 2 for total in totals]
        more = [total - total // 2 for total in totals]
        self.before, self.after = (less, more) if more_after else (more, less)

    def select(self, axes: slice) -> Window:
        """Return the window over some of the spatial axes."""
        return Window(
            kernel=self.kernel[axes],
            strides=self.strides[axes],
            dilations=self.dilations[axes],
            before=self.before[axes],
            after=self.after[axes],
        )

    @property
    def spans(self) -> list[int]:
        """The extent of the dilated kernel along each axis."""
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    @property
    def padding(self) -> list[int]:
        """The padding in the form that the convolution and pooling ops take."""
        return self.before if self.before == self.after else self.before + self.after

    def output_sizes(self, sizes: list[int], *, ceil: bool = False) -> list[int]:
        """Return the number of windows along each axis, for an input of these spatial sizes."""
        counts = []
        axes = zip(sizes, self.spans, self.strides, self.before, self.after, strict=True)
        for size, span, stride, before, after in axes:
            rounding = stride - 1 if ceil else 0
            count = (size + before + after - span + rounding) // stride + 1
            if ceil and (count - 1) * stride >= size + before:
                count -= 1  # The last window would start beyond the input.
            counts.append(count)
        return counts

    def taps(self, output_sizes: list[int]) -> Iterator[tuple[slice, ...]]:
        """For each tap, or element of the kernel, yield the slices of the padded input it reads."""
        for offsets in itertools.product(*map(range, self.kernel)):
            axes = zip(offsets, self.dilations, self.strides, output_sizes, strict=True)
            slices = []
            for offset, dilation, stride, count in axes:
                start = offset * dilation
                slices.append(slice(start, start + (count - 1) * stride + 1, stride))
            yield tuple(slices)
