"""Writes the ops that some values come from as an ONNX graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

import oarlock as ol
from oarlock._arrays import Array
from oarlock._walk import Op
from oarlock.onnx._dtypes import ONNX_TYPES
from oarlock.onnx.exporters.inference_graph import inference_inputs, inference_ops, named_input

OPSET = 20
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 4

Name = str  # Of a tensor in the graph.
Exporter = Callable[["GraphWriter", Op], Name | Sequence[Name]]
_R = TypeVar("_R", bound=Exporter)

# The types that a rule may compute in, in place of narrower ones.
UPCAST_HALVES = {"float16": "float32", "bfloat16": "float32"}
UPCAST_NARROW_TYPES = {**UPCAST_HALVES, "uint8": "int32", "bool": "int32"}


@dataclass(frozen=True)
class _Registered:
    write: Exporter
    applies_to: Callable[[Op], bool]
    upcasts: Mapping[str, str]


_EXPORTERS: dict[str, _Registered] = {}


def exporter(
    *op_types: str,
    when: Callable[[Op], bool] = lambda _: True,
    upcasts: Mapping[str, str] | None = None,
) -> Callable[[_R], _R]:
    """Make a function write some op types. A composite with no rule for it is decomposed.

    For each type in `widens`, the rule's inputs, constants and casts have the wider one, and its
    results are narrowed once, afterwards.
    """

    def register(function: _R) -> _R:
        _EXPORTERS.update(dict.fromkeys(op_types, _Registered(function, when, upcasts or {})))
        return function

    return register


def has_exporter(op: Op) -> bool:
    return op.type in _EXPORTERS and _EXPORTERS[op.type].applies_to(op)


def computes_in_float32(op: Op) -> bool:
    """Whether an op computes in the type of ONNX's attributes, and of every runtime's kernels."""
    return op.outputs[0].dtype in ("float32", *UPCAST_HALVES)


def onnx_shape(value: ol.Value) -> list[int | str | None]:
    """An open size keeps a name that its user gave it, but not one that is a formula."""
    sizes = [size if isinstance(size, int) else str(size) for size in value.shape]
    return [s if isinstance(s, int) or s.isidentifier() else None for s in sizes]


def value_info(value: ol.Value, name: Name) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, ONNX_TYPES[value.dtype], onnx_shape(value))


def as_dtype(array: Any, dtype: str) -> Array:
    return np.asarray(array).astype(helper.tensor_dtype_to_np_dtype(ONNX_TYPES[dtype]))


@dataclass
class GraphWriter:
    """`writer[value]` is the name of a value that has been written."""

    state: Mapping[str, Array]
    taken: set[Name]
    is_main_graph: bool = True  # Only there do values keep their names.
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    names: dict[ol.Value, Name] = field(default_factory=dict)
    inputs: list[ol.Value] = field(default_factory=list)
    weights: dict[Name, Array] = field(default_factory=dict)
    _reserved: set[Name] = field(default_factory=set)
    _upcasts: Mapping[str, str] = field(default_factory=dict)
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def __getitem__(self, value: ol.Value) -> Name:
        return self.names[value]

    def write(self, values: Sequence[ol.Value]) -> list[Name]:
        for op in inference_ops(values, list(self.names)):
            first = len(self.nodes)
            for value, name in zip(op.outputs, self._run_exporter(op), strict=False):
                self.names[value] = self._renamed(name, value, self.nodes[first:])
        return [self[value] for value in values]

    def _run_exporter(self, op: Op) -> list[Name]:
        found = _EXPORTERS[op.type]
        upcasts = found.upcasts
        names = {
            x: self.cast(x, upcasts.get(x.dtype, x.dtype))
            for x in dict.fromkeys(inference_inputs(op))
        }
        results = found.write(replace(self, names=names, _upcasts=upcasts), op)
        listed = [results] if isinstance(results, str) else results
        return [
            self.cast(name, y.dtype) if y.dtype in upcasts else name
            for y, name in zip(op.outputs, listed, strict=False)
        ]

    def _renamed(self, name: Name, value: ol.Value, nodes: list[onnx.NodeProto]) -> Name:
        """Give a value's own name to the tensor that some new nodes computed for it."""
        if not (self.is_main_graph and value.name and any(name in node.output for node in nodes)):
            return name
        own = self.own_name(value)
        for node in nodes:
            for ports in node.input, node.output:
                ports[:] = [own if named_input == name else named_input for named_input in ports]
        return own

    def reserve(self, names: Iterable[Name]) -> None:
        """Keep names for the graph's inputs and outputs. A value of such a name gets another."""
        for name in names:
            self._reserved.add(name)
            self.taken.add(name)

    def reserve_unique(self, name: Name) -> Name:
        """Reserve a name or, if it is reserved already, one like it."""
        similar = (f"{name}_{n}" for n in itertools.count(1))
        if name in self._reserved:
            name = next(each for each in similar if each not in self.taken)
        self.reserve([name])
        return name

    def own_name(self, value: ol.Value) -> Name:
        return self.unique_name(value.name) if value.name in self._reserved else value.name

    def unique_name(self, stem: str) -> Name:
        return next(name for n in self._numbers if (name := f"{stem}_{n}") not in self.taken)

    # ---- For rules ------------------------------------------------------------------------------

    def multi_output_node(
        self, count: int, op_type: str, /, *inputs: Any, **attributes: Any
    ) -> list[Name]:
        """Add a node. An input is a value, a name, None, or integers for a constant."""
        names = list(map(self._operand, inputs))
        while names and not names[-1]:
            names.pop()
        outputs = [self.unique_name(op_type) for _ in range(count)]
        node = helper.make_node(op_type, names, outputs, domain=attributes.pop("domain", None))
        for key, item in attributes.items():
            if item is not None:
                kind = onnx.AttributeProto.INTS if isinstance(item, list) and not item else None
                node.attribute.append(helper.make_attribute(key, item, attr_type=kind))
        self.nodes.append(node)
        return outputs

    def node(self, op_type: str, /, *inputs: Any, **attributes: Any) -> Name:
        return self.multi_output_node(1, op_type, *inputs, **attributes)[0]

    def _operand(self, item: Any) -> Name:
        if item is None or isinstance(item, str):
            return item or ""
        return self[item] if isinstance(item, ol.Value) else self.constant(item, "int64")

    def constant(self, array: Any, dtype: str) -> Name:
        """A node rather than an initializer, which whoever loads the file would train."""
        tensor = numpy_helper.from_array(as_dtype(array, self._upcasts.get(dtype, dtype)))
        return self.node("Constant", value=tensor)

    def strings(self, texts: str | list[str]) -> Name:
        return self.node("Constant", value=numpy_helper.from_array(np.array(texts, object)))

    def cast(self, x: ol.Value | Name, dtype: str) -> Name:
        dtype = self._upcasts.get(dtype, dtype)
        if isinstance(x, ol.Value) and self._upcasts.get(x.dtype, x.dtype) == dtype:
            return self[x]
        return self.node("Cast", x, to=ONNX_TYPES[dtype])

    def has_nan(self, x: ol.Value | Name, axes: list[int], keepdims: bool = True) -> Name:
        flags = self.cast(self.node("IsNaN", x), "uint8")
        return self.cast(self.node("ReduceMax", flags, axes, keepdims=keepdims), "bool")

    def with_assertion(self, x: ol.Value | Name, condition: ol.Value | Name, message: str) -> Name:
        """`x`, but the run fails unless `condition` holds throughout.

        ONNX has no assertion. An index out of range is an error, though, and the runtime's message
        names the node.
        """
        failures = self.node(
            "ReduceSum", self.cast(self.node("Not", condition), "int64"), keepdims=0
        )
        result = self.node("Gather", self.node("Unsqueeze", x, [0]), failures)
        self.nodes[-1].name = f"{message} ({result})"
        return result

    def input_or_attribute(self, op: Op, name: str, rank: int = 1) -> Name | None:
        """An int64 vector or scalar that an op has as an input, or else as an attribute."""
        value = named_input(op, name)
        if value is None:
            return None if op[name] is None else self.constant(op[name], "int64")
        return self[value] if value.ndim == rank else self.node("Reshape", value, [-1] * rank)

    def block(
        self, op: Op, name: str, arguments: Sequence[Name]
    ) -> tuple[list[onnx.NodeProto], list[Name]]:
        """The nodes of one of an op's blocks, with these for its arguments, and its results."""
        own, results = op.block(name)
        inner = replace(
            self, is_main_graph=False, nodes=[], names=dict(zip(own, arguments, strict=False))
        )
        return inner.nodes, [inner.node("Identity", result) for result in inner.write(results)]
