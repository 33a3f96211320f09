"""The graph writer, and the table of exporters that it calls.

An exporter is a function `(g, op)` that adds the ONNX nodes for one op to the writer `g`, and
returns the names of the results. It is the counterpart of a symbolic function in `torch.onnx`.
"""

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
from oarlock.onnx._dtypes import ONNX_TYPES, as_dtype
from oarlock.onnx.exporters.inference_graph import inference_inputs, inference_ops, named_input

OPSET = 20
ML_DOMAIN = "ai.onnx.ml"  # For LabelEncoder, which looks up a table's categories.
ML_OPSET = 4

Name = str  # The name of a tensor in the ONNX graph.
Exporter = Callable[["GraphWriter", Op], Name | Sequence[Name]]
_R = TypeVar("_R", bound=Exporter)

# Values for `upcasts`. Each maps a narrow dtype to the wider one that an exporter computes in.
UPCAST_HALVES = {"float16": "float32", "bfloat16": "float32"}
UPCAST_NARROW_TYPES = {**UPCAST_HALVES, "uint8": "int32", "bool": "int32"}


@dataclass(frozen=True)
class _Entry:
    """An entry of the table. The `exporter` decorator describes the fields."""

    write: Exporter
    applies_to: Callable[[Op], bool]
    upcasts: Mapping[str, str]


_EXPORTERS: dict[str, _Entry] = {}


def exporter(
    *op_types: str,
    when: Callable[[Op], bool] = lambda _: True,
    upcasts: Mapping[str, str] | None = None,
) -> Callable[[_R], _R]:
    """Register a function as the exporter of some op types.

    Args:
        op_types: The ops' types.
        when: Says whether the function can export a given op. If not, the op is decomposed.
        upcasts: Maps narrow dtypes to wider ones. The function's inputs, constants and casts all
            get the wider dtype, and its results are cast back once, after it returns.
    """

    def register(function: _R) -> _R:
        entry = _Entry(write=function, applies_to=when, upcasts=upcasts or {})
        _EXPORTERS.update(dict.fromkeys(op_types, entry))
        return function

    return register


def has_exporter(op: Op) -> bool:
    """Whether an op can be exported without decomposing it."""
    return op.type in _EXPORTERS and _EXPORTERS[op.type].applies_to(op)


def computes_in_float32(op: Op) -> bool:
    """Whether an op's result is float32, or a half type that is computed in float32.

    ONNX's float attributes are float32, and that is the one type that every runtime's kernels have.
    """
    return op.outputs[0].dtype in ("float32", *UPCAST_HALVES)


def onnx_shape(value: ol.Value) -> list[int | str | None]:
    """Return a value's shape for ONNX. A dynamic size is its name, or None for a formula."""
    sizes = [size if isinstance(size, int) else str(size) for size in value.shape]
    return [s if isinstance(s, int) or s.isidentifier() else None for s in sizes]


def value_info(value: ol.Value, name: Name) -> onnx.ValueInfoProto:
    """Describe a value as an input or an output of a graph."""
    return helper.make_tensor_value_info(name, ONNX_TYPES[value.dtype], onnx_shape(value))


@dataclass
class GraphWriter:
    """Collects the nodes of one ONNX graph. `writer[value]` is the name of a written value.

    A subgraph's writer is a copy with its own `nodes`. It shares the counter and the sets of names,
    so names are unique in the whole model.
    """

    state: Mapping[str, Array]  # The executor's weights.
    taken: set[Name]  # The names that `unique_name` must avoid.
    is_main_graph: bool = True  # Values keep their program's names only in the main graph.
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    names: dict[ol.Value, Name] = field(default_factory=dict)  # The values written so far.
    inputs: list[ol.Value] = field(default_factory=list)  # The program inputs that nodes read.
    weights: dict[Name, Array] = field(default_factory=dict)  # The future initializers.
    _reserved: set[Name] = field(default_factory=set)
    _upcasts: Mapping[str, str] = field(default_factory=dict)  # Set while an exporter runs.
    _counter: Iterator[int] = field(default_factory=itertools.count)

    def __getitem__(self, value: ol.Value) -> Name:
        return self.names[value]

    def write(self, values: Sequence[ol.Value]) -> list[Name]:
        """Export the unwritten ops that `values` need, and return the values' names."""
        for op in inference_ops(values, list(self.names)):
            first = len(self.nodes)
            for value, name in zip(op.outputs, self._run_exporter(op), strict=False):
                self.names[value] = self._renamed(name, value, self.nodes[first:])
        return [self[value] for value in values]

    def _run_exporter(self, op: Op) -> list[Name]:
        """Call an op's exporter, with casts around it if it computes in wider dtypes."""
        entry = _EXPORTERS[op.type]
        upcasts = entry.upcasts
        names = {
            x: self.cast(x, upcasts.get(x.dtype, x.dtype))
            for x in dict.fromkeys(inference_inputs(op))
        }
        results = entry.write(replace(self, names=names, _upcasts=upcasts), op)
        listed = [results] if isinstance(results, str) else results
        return [
            self.cast(name, y.dtype) if y.dtype in upcasts else name
            for y, name in zip(op.outputs, listed, strict=False)
        ]

    def _renamed(self, name: Name, value: ol.Value, nodes: list[onnx.NodeProto]) -> Name:
        """Rename the tensor `name` after its value, if one of the new `nodes` computes it."""
        if not (self.is_main_graph and value.name and any(name in node.output for node in nodes)):
            return name
        own = self.own_name(value)
        for node in nodes:
            for ports in node.input, node.output:
                ports[:] = [own if named_input == name else named_input for named_input in ports]
        return own

    # ---- Names ----------------------------------------------------------------------------------

    def reserve(self, names: Iterable[Name]) -> None:
        """Set names aside for the graph's inputs and outputs. A value that has one is renamed."""
        for name in names:
            self._reserved.add(name)
            self.taken.add(name)

    def reserve_unique(self, name: Name) -> Name:
        """Reserve and return `name`, or a numbered variant if `name` is reserved already."""
        similar = (f"{name}_{n}" for n in itertools.count(1))
        if name in self._reserved:
            name = next(each for each in similar if each not in self.taken)
        self.reserve([name])
        return name

    def own_name(self, value: ol.Value) -> Name:
        """Return a value's name in the program, or a variant of it if that name is reserved."""
        return self.unique_name(value.name) if value.name in self._reserved else value.name

    def unique_name(self, stem: str) -> Name:
        """Return a new name that starts with `stem`."""
        candidates = (f"{stem}_{n}" for n in self._counter)
        return next(name for name in candidates if name not in self.taken)

    # ---- For exporters --------------------------------------------------------------------------

    def multi_output_node(
        self, count: int, op_type: str, /, *inputs: Any, **attributes: Any
    ) -> list[Name]:
        """Do what `node` does for a node with `count` outputs, and return their names."""
        names = list(map(self._operand, inputs))
        while names and not names[-1]:  # Optional inputs at the end are simply left off.
            names.pop()
        outputs = [self.unique_name(op_type) for _ in range(count)]
        node = helper.make_node(op_type, names, outputs, domain=attributes.pop("domain", None))
        for key, item in attributes.items():
            if item is not None:
                # ONNX cannot infer the type of an empty list.
                kind = onnx.AttributeProto.INTS if isinstance(item, list) and not item else None
                node.attribute.append(helper.make_attribute(key, item, attr_type=kind))
        self.nodes.append(node)
        return outputs

    def node(self, op_type: str, /, *inputs: Any, **attributes: Any) -> Name:
        """Add a node with one output, and return that output's name.

        An input is a written value, a name, None if it is left out, or integers, which become an
        int64 constant. An attribute of None is left out.
        """
        return self.multi_output_node(1, op_type, *inputs, **attributes)[0]

    def _operand(self, item: Any) -> Name:
        if item is None or isinstance(item, str):
            return item or ""
        return self[item] if isinstance(item, ol.Value) else self.constant(item, "int64")

    def constant(self, array: Any, dtype: str) -> Name:
        """Add a Constant node. An initializer would be trained if the file were imported."""
        tensor = numpy_helper.from_array(as_dtype(array, self._upcasts.get(dtype, dtype)))
        return self.node("Constant", value=tensor)

    def strings(self, texts: str | list[str]) -> Name:
        """Add a Constant node that holds strings."""
        return self.node("Constant", value=numpy_helper.from_array(np.array(texts, object)))

    def cast(self, x: ol.Value | Name, dtype: str) -> Name:
        """Cast `x` to `dtype`, or to the wider dtype that the current exporter uses for it."""
        dtype = self._upcasts.get(dtype, dtype)
        if isinstance(x, ol.Value) and self._upcasts.get(x.dtype, x.dtype) == dtype:
            return self[x]
        return self.node("Cast", x, to=ONNX_TYPES[dtype])

    def has_nan(self, x: ol.Value | Name, axes: list[int], keepdims: bool = True) -> Name:
        """Add nodes that tell whether `x` has a NaN along `axes`."""
        flags = self.cast(self.node("IsNaN", x), "uint8")
        return self.cast(self.node("ReduceMax", flags, axes, keepdims=keepdims), "bool")

    def with_assertion(self, x: ol.Value | Name, condition: ol.Value | Name, message: str) -> Name:
        """Return a copy of `x` that fails the run unless all of `condition` is true.

        ONNX has no assertion, but a Gather that is out of range is an error. The number of
        violations is used as an index into an axis of size 1. The Gather is named `message`, which
        the runtime quotes.
        """
        is_violated = self.cast(self.node("Not", condition), "int64")
        failures = self.node("ReduceSum", is_violated, keepdims=0)
        result = self.node("Gather", self.node("Unsqueeze", x, [0]), failures)
        self.nodes[-1].name = f"{message} ({result})"
        return result

    def input_or_attribute(self, op: Op, name: str, rank: int = 1) -> Name | None:
        """Return an int64 vector (rank 1) or scalar (rank 0) that an op has under `name`.

        An input of that name overrides the attribute. Returns None if the op has neither.
        """
        value = named_input(op, name)
        if value is None:
            return None if op[name] is None else self.constant(op[name], "int64")
        return self[value] if value.ndim == rank else self.node("Reshape", value, [-1] * rank)

    def block(
        self, op: Op, name: str, arguments: Sequence[Name]
    ) -> tuple[list[onnx.NodeProto], list[Name]]:
        """Export the block in an op's attribute `name`, with `arguments` as its inputs.

        Returns the nodes, which are not added to this graph, and the names of the block's results.
        """
        parameters, results = op.block(name)
        inner = replace(
            self,
            is_main_graph=False,
            nodes=[],
            names=dict(zip(parameters, arguments, strict=False)),
        )
        return inner.nodes, [inner.node("Identity", result) for result in inner.write(results)]
