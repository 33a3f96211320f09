"""The environment in which the nodes of one graph, subgraph or function body are imported."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field

import onnx
from onnx import AttributeProto

import oarlock as ol
from oarlock.onnx.importers.builder import ProgramBuilder
from oarlock.onnx.importers.tensors import Tensor, TensorOrSequence, TensorSequence


@dataclass
class GraphContext:
    """What a node can see. `context[name]` is the tensor or sequence that has that ONNX name."""

    builder: ProgramBuilder
    opsets: Mapping[str, int]  # The opset version of each domain.
    tensors: MutableMapping[str, TensorOrSequence] = field(default_factory=dict)
    # In a function's body, the attributes of the call.
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    # The functions that are being inlined, outermost first. A repeat means recursion.
    callers: tuple[onnx.FunctionProto, ...] = ()

    def __getitem__(self, name: str) -> TensorOrSequence:
        if name not in self.tensors:
            raise ol.ProgramError(f"no input, initializer or earlier node gives {name!r}")
        return self.tensors[name]

    def tensor(self, name: str) -> Tensor:
        """Look up a name that must be a tensor, and not a sequence."""
        item = self[name]
        if isinstance(item, TensorSequence):
            raise ol.ProgramError(f"{name!r} is a sequence, but a tensor is needed here")
        return item
