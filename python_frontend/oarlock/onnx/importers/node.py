"""The view of an ONNX node that its importer gets: attributes, inputs and a few helpers."""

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
from oarlock._walk import Op, operands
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
    """An input that must be static, such as a shape or an axis, is computed at run time.

    `names` lists the model's inputs that it depends on. Binding those to arrays makes it static.
    """

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names


@dataclass
class Node:
    """A node whose inputs have been imported.

    `node[name]` is an attribute, or else its default, or else None. Inputs are taken by position,
    in the form that the importer needs: `value` to compute with, `static_input` to read at load
    time, or `tensor` to get whichever of those the input is.
    """

    context: GraphContext
    proto: onnx.NodeProto
    schema: onnx.defs.OpSchema
    attributes: dict[str, AttributeProto]  # Includes the defaults of those that are not set.
    inputs: list[TensorOrSequence | None]  # None for an optional input that is left out.
    upcasts: bool = False  # Whether inputs of half types are handed out as float32.

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    @property
    def since_version(self) -> int:
        """The opset that introduced the version of the operator that this node uses."""
        return self.schema.since_version

    @property
    def program(self) -> ol.Program:
        return self.context.builder.program

    def fail(self, cause: str) -> NoReturn:
        """Refuse the node. The caller of the importer adds the node's name to the message."""
        raise ol.ProgramError(cause)

    def has_output(self, output: int) -> bool:
        """Whether the node asks for an optional output."""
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
        """Return the entry of `choices` for an attribute's value, and refuse any other value."""
        if self[name] not in choices:
            self.fail(f"{name} {self[name]!r} is not one of {', '.join(map(str, choices))}")
        return choices[self[name]]

    def normalize_axis(self, axis: int, rank: int) -> int:
        """Check an axis that may count from the end, and return it counted from the start."""
        if not -rank <= axis < rank:
            self.fail(f"there is no axis {axis} in a tensor of rank {rank}")
        return axis % rank

    # ---- Inputs ---------------------------------------------------------------------------------

    def has_input(self, index: int) -> bool:
        """Whether the node gives an optional input."""
        return index < len(self.inputs) and self.inputs[index] is not None

    def tensor(self, index: int) -> Tensor:
        """Return an input as it is, without adding anything to the program."""
        tensor = self.inputs[index] if index < len(self.inputs) else None
        if tensor is None:
            self.fail(f"input {index} is missing")
        if isinstance(tensor, TensorSequence):
            self.fail(f"input {self.proto.input[index]!r} is a sequence, but must be a tensor")
        return tensor

    def sequence(self, index: int) -> list[Tensor]:
        """Return the tensors of an input that is a sequence."""
        item = self.inputs[index]
        if not isinstance(item, TensorSequence):
            self.fail(f"input {self.proto.input[index]!r} must be a sequence")
        return item.tensors

    def value(self, index: int) -> ol.Value:
        """Return an input as a value of the program. A weight becomes a parameter."""
        return self._operand(self.tensor(index))

    def _operand(self, tensor: Tensor) -> ol.Value:
        value = self.context.builder.value_of(tensor)
        return upcast(value) if self.upcasts else value

    def optional_value(self, index: int) -> ol.Value | None:
        """Return an input as a value, or None if it is left out."""
        return self.value(index) if self.has_input(index) else None

    def values(self) -> list[ol.Value]:
        """Return all the inputs as values."""
        return [self.value(index) for index in range(len(self.inputs))]

    def _non_trainable_tensor(self, index: int) -> Tensor:
        tensor = self.tensor(index)
        return tensor.array if isinstance(tensor, Weight) and not tensor.is_parameter else tensor

    def non_trainable_value(self, index: int) -> ol.Value:
        """Return an input that is not normally trained, such as class weights, as a value.

        An initializer becomes a constant, unless the file marks it as a parameter.
        """
        return self._operand(self._non_trainable_tensor(index))

    def scalar_input(self, index: int) -> Any:
        """Return a scalar input that is not normally trained, such as a bound of Clip.

        The result is a Python number if the input is static, None if it is left out, and otherwise
        a value.
        """
        if not self.has_input(index):
            return None
        array = self._non_trainable_tensor(index)
        if isinstance(array, np.ndarray) and array.size == 1:
            return array.item()
        value = self.non_trainable_value(index)
        return ol.reshape(value, []) if value.shape == (1,) else value

    def static_input(self, index: int) -> Array:
        """Return an input that must be known at load time. It may hold dynamic sizes."""
        tensor = self.tensor(index)
        if not isinstance(tensor, ol.Value):
            return tensor.array if isinstance(tensor, Weight) else tensor
        names = self._sources_of(tensor)
        if names:
            cause = f"{', '.join(map(repr, names))}: give `inputs` an array for each"
        else:
            cause = "dynamic sizes, or from a value that changes in a loop"
        raise ConstantNeededError(
            f"input {self.proto.input[index]!r} must be known when the model is loaded, but it is "
            f"computed from {cause}",
            names,
        )

    def _sources_of(self, value: ol.Value) -> list[str]:
        """Return the names of the inputs and parameters whose elements `value` depends on."""

        def elements_read(op: Op) -> list[ol.Value]:
            return [] if op.type in ("shape", "size") else operands(op)

        ops = _walk.ancestry([value], elements_read)
        names = [op.outputs[0].name for op in ops if op.type in ("input", "state")]
        # A block's arguments are inputs too, but the user cannot bind those.
        return [name for name in names if name in self.context.builder.names]

    def static_sizes(self, index: int) -> list[Dim]:
        """Return the elements of a static input, which may include dynamic sizes."""
        return list(self.static_input(index).ravel().tolist())

    def static_numbers(self, index: int) -> list[Any]:
        """Return the elements of a static input as plain numbers, or [] if it is left out."""
        return self.require_static(self.static_sizes(index)) if self.has_input(index) else []

    def axes(self, index: int) -> list[int]:
        """Return the axes, which newer opsets moved from an attribute to input `index`."""
        return self["axes"] or self.static_numbers(index)

    def require_static(self, sizes: Sequence[Dim]) -> list[int]:
        """Return `sizes`, or refuse the node if one of them is dynamic."""
        for size in sizes:
            if isinstance(size, ol.Size):
                self.fail(f"size {size} is dynamic, but must be fixed here: see `inputs`")
        return list(sizes)  # type: ignore[arg-type]

    # ---- Making values --------------------------------------------------------------------------

    def constant(self, array: Any, dtype: str | None = None) -> ol.Value:
        """Add a constant to the program."""
        return constant_value(self.program, array, dtype)

    def iota(self, size: Dim, axis: int = 0, rank: int = 1) -> ol.Value:
        """Return 0, 1, ..., size - 1, shaped to broadcast along `axis` of a tensor of `rank`."""
        numbers = ol.arange(size, program=self.program)
        return numbers if axis == rank - 1 else ol.expand_dims(numbers, range(1, rank - axis))
