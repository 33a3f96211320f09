"""Builds the imported program: declares its parameters, and gives its values the file's names."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

import onnx

import oarlock as ol
from oarlock._arrays import Array
from oarlock._library import encode, lib
from oarlock.onnx.importers.tensors import TensorOrSequence, TensorSequence, Weight, constant_value

_T = TypeVar("_T")

FunctionKey = tuple[str, str, str]  # A function's domain, name and overload.


class ProgramBuilder:
    """The program under construction, shared by the main graph, its subgraphs and its functions."""

    def __init__(
        self,
        program: ol.Program,
        functions: Mapping[FunctionKey, onnx.FunctionProto] | None = None,
    ) -> None:
        self.program = program
        self.functions = functions or {}
        self.state: dict[str, Array] = {}  # The weights of the parameters declared so far.
        # The names that the file or the user chose, as opposed to default ones such as "add_0".
        self.names = set(program)

    def input(self, name: str, shape: list[int | str], dtype: str) -> ol.Value:
        """Declare an input of the program."""
        return self._declare_as(name, lambda: self.program.input(name, shape, dtype))

    def value_of(self, tensor: TensorOrSequence) -> ol.Value:
        """Return a tensor as a value. A weight becomes a parameter, and an array a constant."""
        if isinstance(tensor, TensorSequence):
            raise ol.ProgramError("expected a tensor here, not a sequence")
        if isinstance(tensor, ol.Value):
            return tensor
        if not isinstance(tensor, Weight):
            return constant_value(self.program, tensor)
        if tensor.name not in self.state:
            self._declare_as(tensor.name, lambda: self._declare_parameter(tensor))
            self.state[tensor.name] = tensor.array
        return self.program[tensor.name]

    def _declare_parameter(self, weight: Weight) -> ol.Value:
        return self.program.parameter(
            weight.name,
            shape=weight.array.shape,
            dtype=weight.array.dtype,
            trainable=weight.trainable,
            pretrained=True,
        )

    def forget_removed_parameters(self) -> None:
        """Forget the weights whose parameters have left the program.

        A control-flow op that fails to build takes with it the parameters that its blocks declared.
        """
        for name in self.state.keys() - set(self.program):
            del self.state[name]
            self.names.remove(name)

    def name(self, value: ol.Value, name: str) -> ol.Value:
        """Give a value the file's name. If it has a chosen name already, name a copy of it."""
        if value.name == name:
            self.names.add(name)
            return value
        if value.name in self.names:
            value = ol.identity(value)
        return self._declare_as(name, lambda: self._rename(value, name))

    def _rename(self, value: ol.Value, name: str) -> ol.Value:
        with self.program._building() as builder:
            lib.oar_rename(builder, value._handle, encode(name))
        value.name = name
        return value

    def _declare_as(self, name: str, declare: Callable[[], _T]) -> _T:
        """Call `declare`, which gives something the name `name`.

        If an intermediate value has that name by default, rename that value and try again.
        """
        is_taken = name in self.names
        self.names.add(name)
        try:
            return declare()
        except ol.ProgramError:
            if is_taken or name not in self.program:
                raise
        self._rename(self.program[name], f"{name}#{len(self.names)}")
        return declare()
