"""An ONNX node as the rule for its operator sees it, and the table of those rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

import oarlock as ol
from oarlock import _walk
from oarlock._arrays import Array
from oarlock.onnx.importers.context import GraphContext
from oarlock.onnx.importers.tensors import (
    Dim,
    Tensor,
    TensorOrSequence,
    TensorSequence,
    Weight,
    constant_value,
    upcast,
)


class ConstantNeededError(ol.ProgramError):
    """A shape, an axis or the like is computed from the elements of the inputs in `names`."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names


@dataclass
class Node:
    """`node[name]` is an attribute, or its default, or None. Inputs go by position."""

    context: GraphContext
    proto: onnx.NodeProto
    schema: onnx.defs.OpSchema
    attributes: dict[str, AttributeProto]
    inputs: list[TensorOrSequence | None]
    upcasts: bool = False

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    @property
    def since_version(self) -> int:
        """The opset in which the operator came to mean what it does here."""
        return self.schema.since_version

    @property
    def program(self) -> ol.Program:
        return self.context.builder.program

    def fail(self, cause: str) -> NoReturn:
        raise ol.ProgramError(cause)

    def has_output(self, output: int) -> bool:
        return output < len(self.proto.output) and bool(self.proto.output[output])

    # ---- Attributes -----------------------------------------------------------------------------

    def __getitem__(self, name: str) -> Any:
        attribute = self.attributes.get(name)
        if attribute is None:
            return None
        match attribute.type:
            case AttributeProto.STRING:
                return attribute.s.decode()
            case AttributeProto.STRINGS:
                return [text.decode() for text in attribute.strings]
            case AttributeProto.TENSOR:
                return numpy_helper.to_array(attribute.t)
        return onnx.helper.get_attribute_value(attribute)

    def choose(self, name: str, choices: dict[Any, Any]) -> Any:
        """What `choices` has for an attribute's value."""
        if self[name] not in choices:
            self.fail(f"{name} {self[name]!r} is not one of {', '.join(map(str, choices))}")
        return choices[self[name]]

    def normalize_axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            self.fail(f"there is no axis {axis} in a tensor of rank {rank}")
        return axis % rank

    # ---- Inputs ---------------------------------------------------------------------------------

    def has_input(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def tensor(self, index: int) -> Tensor:
        tensor = self.inputs[index] if index < len(self.inputs) else None
        if tensor is None:
            self.fail(f"input {index} is missing")
        if isinstance(tensor, TensorSequence):
            self.fail(f"input {self.proto.input[index]!r} is a sequence, and must be a tensor")
        return tensor

    def sequence(self, index: int) -> list[Tensor]:
        item = self.inputs[index]
        if not isinstance(item, TensorSequence):
            self.fail(f"input {self.proto.input[index]!r} must be a sequence")
        return item.tensors

    def value(self, index: int) -> ol.Value:
        return self._operand(self.tensor(index))

    def _operand(self, tensor: Tensor) -> ol.Value:
        value = self.context.builder.value_of(tensor)
        return upcast(value) if self.upcasts else value

    def optional_value(self, index: int) -> ol.Value | None:
        return self.value(index) if self.has_input(index) else None

    def values(self) -> list[ol.Value]:
        return [self.value(index) for index in range(len(self.inputs))]

    def _non_trainable_tensor(self, index: int) -> Tensor:
        tensor = self.tensor(index)
        return tensor.array if isinstance(tensor, Weight) and not tensor.is_parameter else tensor

    def non_trainable_value(self, index: int) -> ol.Value:
        """An input, such as class weights, that is no parameter unless the file says that it is."""
        return self._operand(self._non_trainable_tensor(index))

    def scalar_input(self, index: int) -> Any:
        """An untrained scalar, such as a bound: a number if it can be, and otherwise a value."""
        if not self.has_input(index):
            return None
        array = self._non_trainable_tensor(index)
        if isinstance(array, np.ndarray) and array.size == 1:
            return array.item()
        value = self.non_trainable_value(index)
        return ol.reshape(value, []) if value.shape == (1,) else value

    def static_input(self, index: int) -> Array:
        """An input that must be known while loading, though it may hold open sizes."""
        tensor = self.tensor(index)
        if not isinstance(tensor, ol.Value):
            return tensor.array if isinstance(tensor, Weight) else tensor
        ops = _walk.ancestry(
            [tensor], lambda op: [] if op.type in ("shape", "size") else _walk.operands(op)
        )
        names = [op.outputs[0].name for op in ops if op.type in ("input", "state")]
        names = [name for name in names if name in self.context.builder.names]  # Not a block's own.
        cause = "open sizes, or from what changes in a loop"
        if names:
            cause = f"{', '.join(map(repr, names))}: give `inputs` an array for each"
        raise ConstantNeededError(
            f"input {self.proto.input[index]!r} must be known when the model is loaded, but it is "
            f"computed from {cause}",
            names,
        )

    def static_sizes(self, index: int) -> list[Dim]:
        return list(self.static_input(index).ravel().tolist())

    def static_numbers(self, index: int) -> list[Any]:
        """The elements of a known input, or none if it is left out."""
        return self.require_static(self.static_sizes(index)) if self.has_input(index) else []

    def axes(self, index: int) -> list[int]:
        """The axes, which later opsets moved from an attribute to an input."""
        return self["axes"] or self.static_numbers(index)

    def require_static(self, sizes: Sequence[Dim]) -> list[int]:
        for size in sizes:
            if isinstance(size, ol.Size):
                self.fail(f"size {size} is open, and must be fixed here: see `inputs`")
        return list(sizes)  # type: ignore[arg-type]

    def constant(self, array: Any, dtype: str | None = None) -> ol.Value:
        return constant_value(self.program, array, dtype)

    def iota(self, size: Dim, axis: int = 0, rank: int = 1) -> ol.Value:
        """0, 1, 2... along one axis of a tensor whose others have size 1."""
        numbers = ol.arange(size, program=self.program)
        return numbers if axis == rank - 1 else ol.expand_dims(numbers, range(1, rank - axis))
