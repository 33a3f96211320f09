"""The names that a node can read."""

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
    builder: ProgramBuilder
    opsets: Mapping[str, int]
    tensors: MutableMapping[str, TensorOrSequence] = field(default_factory=dict)
    # In a function's body: the call's attributes, and the functions that are under way.
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    callers: tuple[onnx.FunctionProto, ...] = ()

    def __getitem__(self, name: str) -> TensorOrSequence:
        if name not in self.tensors:
            raise ol.ProgramError(f"no input, initializer or earlier node gives {name!r}")
        return self.tensors[name]

    def tensor(self, name: str) -> Tensor:
        item = self[name]
        if isinstance(item, TensorSequence):
            raise ol.ProgramError(f"{name!r} is a sequence, and only a tensor can be here")
        return item
