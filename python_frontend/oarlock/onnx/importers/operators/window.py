"""The window that a convolution or a pooling slides over the axes after the second."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import oarlock as ol
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.tensors import Dim


@dataclass
class Window:
    """Each field has a number for each axis."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[int]
    after: list[int]

    @staticmethod
    def of(node: Node, x: ol.Value, kernel: Sequence[Dim]) -> Window:
        """The window with its explicit padding, which `auto_pad` may then replace."""
        rank = len(kernel)
        strides, dilations = node["strides"] or [1] * rank, node["dilations"] or [1] * rank
        pads = node["pads"] or [0] * 2 * rank
        if not rank == x.ndim - 2 == len(strides) == len(dilations) == len(pads) / 2:
            node.fail(f"the kernel, strides, dilations and pads do not all fit {x!r}")
        node.choose("auto_pad", dict.fromkeys(["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
        return Window(node.require_static(kernel), strides, dilations, pads[:rank], pads[rank:])

    @staticmethod
    def padded(node: Node, x: ol.Value, kernel: Sequence[Dim]) -> Window:
        """SAME pads so that an axis's size becomes its ceiling when divided by the stride."""
        window = Window.of(node, x, kernel)
        if node["auto_pad"].startswith("SAME"):
            totals = []
            for size, span, stride in zip(x.shape[2:], window.spans, window.strides, strict=True):
                last = stride if stride == 1 else node.require_static([size])[0] % stride or stride
                totals.append(max(span - last, 0))
            window.distribute_padding(totals, more_after=node["auto_pad"] == "SAME_UPPER")
        return window

    def distribute_padding(self, totals: list[int], *, more_after: bool) -> None:
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        self.before, self.after = (less, more) if more_after else (more, less)

    @property
    def spans(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    @property
    def padding(self) -> list[int]:
        """As the convolution and pooling ops take it."""
        return self.before if self.before == self.after else self.before + self.after

    def output_sizes(self, sizes: list[int], *, ceil: bool = False) -> list[int]:
        """How many places it takes on each axis. None starts beyond the input."""
        output_sizes = []
        for size, span, stride, before, after in zip(
            sizes, self.spans, self.strides, self.before, self.after, strict=True
        ):
            count = (size + before + after - span + (stride - 1 if ceil else 0)) // stride + 1
            output_sizes.append(count - (ceil and (count - 1) * stride >= size + before))
        return output_sizes

    def taps(self, output_sizes: list[int]) -> Iterator[tuple[slice, ...]]:
        """For each element of the kernel, what it sees of the padded input in all its places."""
        for offsets in itertools.product(*map(range, self.kernel)):
            axes = zip(offsets, self.dilations, self.strides, output_sizes, strict=True)
            yield tuple(slice(i * d, i * d + (n - 1) * s + 1, s) for i, d, s, n in axes)
