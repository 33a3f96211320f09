"""Changes which weights the nodes of a graph read, without changing what they compute."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import onnx

from oarlock._arrays import Array
from oarlock.onnx.importers import pytorch_metadata
from oarlock.onnx.importers.tensors import Tensor, Weight

# PyTorch's name for the tensor at each input of a layer, as in Conv or BatchNormalization.
_INPUT_ROLES = {1: "weight", 2: "bias", 3: "running_mean", 4: "running_var"}
_FIRST_STATISTIC = 3


@dataclass(eq=False)
class WeightUse:
    """One input of one node, which reads a weight."""

    node: onnx.NodeProto
    index: int
    weight: Weight

    @property
    def is_running_statistic(self) -> bool:
        return self.node.op_type == "BatchNormalization" and self.index >= _FIRST_STATISTIC

    def copy(self, name: str) -> Weight:
        """Return a copy of the weight, named `name` within the node's PyTorch module."""
        name = f"{pytorch_metadata.module_of(self.node)}.{name}".removeprefix(".")
        return replace(self.weight, name=name, origins=())

    def private_copy(self) -> Weight:
        """Return a copy of the weight for this use alone, named after the node and the input."""
        role: str | int = self.index
        if self.index < _FIRST_STATISTIC or self.is_running_statistic:
            role = _INPUT_ROLES.get(self.index, "weight")
        return self.copy(f"{self.node.output[0]}.{role}")


class Assignment(NamedTuple):
    """Says whose weight a use should read. Uses that have the same owner go on sharing."""

    owner: Hashable
    weight: Weight  # The owner's new weight, needed unless this owner keeps the initializer.


def is_uniform(array: Array) -> bool:
    """Whether all elements are equal, as in the freshly initialized weights of many layers."""
    return bool((array == array.flat[:1]).all())


def is_transpose(x: Array, y: Array) -> bool:
    """Whether `x` is a matrix, and the transpose of `y`."""
    if x.ndim != 2 or x.shape != y.T.shape:
        return False
    # The first row alone rules out most pairs cheaply.
    return np.array_equal(x[:1], y.T[:1]) and np.array_equal(x, y.T)


def copy_node(node: onnx.NodeProto) -> onnx.NodeProto:
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    return copy


class GraphEditor:
    """Edits the given `tensors` in place, and its own copies of the `nodes`."""

    def __init__(self, tensors: dict[str, Tensor], nodes: Iterable[onnx.NodeProto]) -> None:
        self.tensors = tensors
        self.nodes = list(map(copy_node, nodes))

    def uses(self, nodes: Iterable[onnx.NodeProto]) -> Iterator[WeightUse]:
        """Yield each input of `nodes` that reads a weight."""
        for node in nodes:
            for index, name in enumerate(node.input):
                if isinstance(weight := self.tensors.get(name), Weight):
                    yield WeightUse(node, index, weight)

    def uses_by_weight(self) -> dict[Weight, list[WeightUse]]:
        """Group all uses by their weight, in the order of the nodes."""
        uses = defaultdict(list)
        for use in self.uses(self.nodes):
            uses[use.weight].append(use)
        return uses

    def add(self, name: str, tensor: Tensor) -> str:
        """Add a tensor and return its name, which gets underscores after it if `name` is taken."""
        while name in self.tensors:
            name += "_"
        self.tensors[name] = replace(tensor, name=name) if isinstance(tensor, Weight) else tensor
        return name

    def unshare(self, weight: Weight, assignments: Mapping[WeightUse, Assignment]) -> None:
        """Give each owner a weight of its own.

        The original stays with the owner that is `weight` itself, or else with the first owner.
        """
        owners = [owner for owner, _ in assignments.values()]
        keeper = weight if weight in owners else owners[0]
        names = {keeper: weight.name}
        for use, (owner, copy) in assignments.items():
            if owner not in names:
                names[owner] = self.add(copy.name, copy)
            use.node.input[use.index] = names[owner]

    def reshare(self) -> None:
        """Of the weights that come from one parameter, keep one and derive the others from it."""
        bases: dict[tuple[str, ...], Weight] = {}
        for weight in sorted(self.uses_by_weight(), key=lambda each: not each.is_original):
            base = bases.setdefault(weight.origins, weight)
            if not weight.origins or base is weight:
                continue
            # Two slices of a uniform parameter are equal without being the same slice.
            if base.is_original or not is_uniform(base.array):
                self._derive(weight, base)

    def _derive(self, weight: Weight, base: Weight) -> None:
        """Compute `weight` from `base`, if it is a transpose or a reshape of it."""
        if is_transpose(weight.array, base.array):
            self.compute_from(weight, "Transpose", base.name)
        elif np.array_equal(weight.array.ravel(), base.array.ravel()):
            self.compute_from(weight, "Reshape", base.name)

    def compute_from(self, weight: Weight, op_type: str, source: str) -> None:
        """Replace a weight by a Transpose, Reshape or Expand of the tensor named `source`."""
        inputs = [source]
        if op_type != "Transpose":
            inputs.append(self.add(f"{weight.name}.shape", np.array(weight.array.shape, np.int64)))
        del self.tensors[weight.name]
        self.nodes.insert(0, onnx.helper.make_node(op_type, inputs, [weight.name]))
