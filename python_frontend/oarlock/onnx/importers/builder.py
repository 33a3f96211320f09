"""The program that an ONNX model is becoming: its weights and its names."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

import onnx

import oarlock as ol
from oarlock._arrays import Array
from oarlock._library import encode, lib
from oarlock.onnx.importers.tensors import TensorOrSequence, TensorSequence, Weight, constant_value

_T = TypeVar("_T")

FunctionKey = tuple[str, str, str]  # A domain, a name and an overload.


class ProgramBuilder:
    def __init__(
        self,
        program: ol.Program,
        functions: Mapping[FunctionKey, onnx.FunctionProto] | None = None,
    ) -> None:
        self.program = program
        self.functions = functions or {}
        self.state: dict[str, Array] = {}
        self.names = set(program)  # Those that somebody chose. The rest are like "add_0".

    def input(self, name: str, shape: list[int | str], dtype: str) -> ol.Value:
        return self._named(name, lambda: self.program.input(name, shape, dtype))

    def value_of(self, tensor: TensorOrSequence) -> ol.Value:
        if isinstance(tensor, TensorSequence):
            raise ol.ProgramError("a sequence cannot be here: only a tensor can")
        if isinstance(tensor, ol.Value):
            return tensor
        if not isinstance(tensor, Weight):
            return constant_value(self.program, tensor)
        if tensor.name not in self.state:
            self._named(tensor.name, lambda: self._declare(tensor))
            self.state[tensor.name] = tensor.array
        return self.program[tensor.name]

    def _declare(self, weight: Weight) -> ol.Value:
        shape, dtype = weight.array.shape, weight.array.dtype
        return self.program.parameter(
            weight.name, shape=shape, dtype=dtype, trainable=weight.trainable, pretrained=True
        )

    def forget_removed_parameters(self) -> None:
        """An op that fails takes with it the parameters that its blocks declared."""
        for name in self.state.keys() - set(self.program):
            del self.state[name]
            self.names.remove(name)

    def name(self, value: ol.Value, name: str) -> ol.Value:
        """The value under the file's name for it: itself, or a copy if it has one already."""
        if value.name == name:
            self.names.add(name)
            return value
        if value.name in self.names:
            value = ol.identity(value)
        return self._named(name, lambda: self._rename(value, name))

    def _rename(self, value: ol.Value, name: str) -> ol.Value:
        with self.program._building() as builder:
            lib.oar_rename(builder, value._handle, encode(name))
        value.name = name
        return value

    def _named(self, name: str, declare: Callable[[], _T]) -> _T:
        """Declare something, moving aside any intermediate value whose default name it wants."""
        is_taken = name in self.names
        self.names.add(name)
        try:
            return declare()
        except ol.ProgramError:
            if is_taken or name not in self.program:
                raise
        self._rename(self.program[name], f"{name}#{len(self.names)}")
        return declare()
