"""Changes which weights the nodes of a graph read, without changing what they compute."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx

from oarlock._arrays import Array
from oarlock.onnx.importers import pytorch_metadata
from oarlock.onnx.importers.tensors import Tensor, Weight


@dataclass(eq=False)
class WeightUse:
    """An input of a node that is a weight."""

    node: onnx.NodeProto
    index: int
    weight: Weight

    @property
    def is_running_statistic(self) -> bool:
        return self.node.op_type == "BatchNormalization" and self.index >= 3

    def copy(self, name: str) -> Weight:
        """Another weight with the same numbers, in the node's module."""
        name = f"{pytorch_metadata.module_of(self.node)}.{name}".removeprefix(".")
        return replace(self.weight, name=name, origins=())

    def private_copy(self) -> Weight:
        """A weight for this input alone."""
        roles = {1: "weight", 2: "bias", 3: "running_mean", 4: "running_var"}
        role = (
            roles.get(self.index, "weight")
            if self.index < 3 or self.is_running_statistic
            else self.index
        )
        return self.copy(f"{self.node.output[0]}.{role}")


# Who owns an input, and the weight that the owner gets unless it keeps the initializer.
Assignment = tuple[Hashable, Weight]


def is_uniform(array: Array) -> bool:
    """Whether an array holds one number throughout, as many a fresh layer's weights do."""
    return bool((array == array.flat[:1]).all())


def is_transpose(x: Array, y: Array) -> bool:
    if x.ndim != 2 or x.shape != y.T.shape:
        return False
    return np.array_equal(x[:1], y.T[:1]) and np.array_equal(x, y.T)  # Most differ at once.


def copy_node(node: onnx.NodeProto) -> onnx.NodeProto:
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    return copy


class GraphEditor:
    """Changes `tensors`, and copies of `nodes`."""

    def __init__(self, tensors: dict[str, Tensor], nodes: Iterable[onnx.NodeProto]) -> None:
        self.tensors = tensors
        self.nodes = list(map(copy_node, nodes))

    def uses(self, nodes: Iterable[onnx.NodeProto]) -> Iterator[WeightUse]:
        for node in nodes:
            for index, name in enumerate(node.input):
                if isinstance(weight := self.tensors.get(name), Weight):
                    yield WeightUse(node, index, weight)

    def uses_by_weight(self) -> dict[Weight, list[WeightUse]]:
        uses = defaultdict(list)
        for use in self.uses(self.nodes):
            uses[use.weight].append(use)
        return uses

    def add(self, name: str, tensor: Tensor) -> str:
        """Returns the name that the tensor gets, which is longer if that one is taken."""
        while name in self.tensors:
            name += "_"
        self.tensors[name] = replace(tensor, name=name) if isinstance(tensor, Weight) else tensor
        return name

    def unshare(self, weight: Weight, assignments: Mapping[WeightUse, Assignment]) -> None:
        """Give each owner a weight. The owner `weight` keeps that one, or else the first does."""
        owners = [owner for owner, _ in assignments.values()]
        names = {weight if weight in owners else owners[0]: weight.name}
        for use, (owner, copy) in assignments.items():
            if owner not in names:
                names[owner] = self.add(copy.name, copy)
            use.node.input[use.index] = names[owner]

    def reshare(self) -> None:
        """Of the weights that come from one parameter, compute the others from the first."""
        bases: dict[tuple[str, ...], Weight] = {}
        for weight in sorted(self.uses_by_weight(), key=lambda each: not each.is_original):
            base = bases.setdefault(weight.origins, weight)
            # Two parts of a fresh parameter are equal, but are not the same part.
            if (
                weight.origins
                and base is not weight
                and (base.is_original or not is_uniform(base.array))
            ):
                self._derive(weight, base)

    def _derive(self, weight: Weight, base: Weight) -> None:
        if is_transpose(weight.array, base.array):
            self.compute(weight, "Transpose", base.name)
        elif np.array_equal(weight.array.ravel(), base.array.ravel()):
            self.compute(weight, "Reshape", base.name)

    def compute(self, weight: Weight, op_type: str, source: str) -> None:
        """Replace a weight by the Transpose, Reshape or Expand of another."""
        inputs = [source]
        if op_type != "Transpose":
            inputs.append(self.add(f"{weight.name}.shape", np.array(weight.array.shape, np.int64)))
        del self.tensors[weight.name]
        self.nodes.insert(0, onnx.helper.make_node(op_type, inputs, [weight.name]))
