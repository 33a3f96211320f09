"""Importers for sequences. A sequence is a Python list at load time, and leaves no ops behind."""

from __future__ import annotations

import oarlock as ol
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.operators.layout import split_by_lengths
from oarlock.onnx.importers.registry import importer
from oarlock.onnx.importers.tensors import Tensor, TensorSequence, shape_of, static_array


def _position(node: Node, index: int, length: int, *, may_be_end: bool = False) -> int:
    """Read input `index` as a position in a sequence, where a negative one counts from the end."""
    (position,) = node.static_numbers(index)
    highest = length if may_be_end else length - 1
    if not -length <= position <= highest:
        node.fail(f"there is no position {position} in a sequence of {length} tensors")
    return int(position if position >= 0 else position + length)


@importer("SequenceEmpty", "SequenceConstruct", foldable=False)
def construct(node: Node) -> TensorSequence:
    return TensorSequence([node.tensor(index) for index in range(len(node.inputs))])


@importer("SequenceLength", foldable=False)
def length(node: Node) -> Tensor:
    return static_array(len(node.sequence(0)))


@importer("SequenceAt", foldable=False)
def at(node: Node) -> Tensor:
    tensors = node.sequence(0)
    return tensors[_position(node, 1, len(tensors))]


@importer("SequenceInsert", foldable=False)
def insert(node: Node) -> TensorSequence:
    tensors = node.sequence(0)
    position = len(tensors)
    if node.has_input(2):
        position = _position(node, 2, len(tensors), may_be_end=True)
    return TensorSequence([*tensors[:position], node.tensor(1), *tensors[position:]])


@importer("SequenceErase", foldable=False)
def erase(node: Node) -> TensorSequence:
    tensors = node.sequence(0)
    if not tensors:
        node.fail("the sequence is empty")
    position = _position(node, 1, len(tensors)) if node.has_input(1) else len(tensors) - 1
    return TensorSequence([*tensors[:position], *tensors[position + 1 :]])


@importer("SplitToSequence", foldable=False)
def split(node: Node) -> TensorSequence:
    """Input 1 is either a list of the parts' lengths, or one length for all but a shorter last."""
    x = node.value(0)
    axis = node.normalize_axis(node["axis"], x.ndim)
    if node.has_input(1) and shape_of(node.tensor(1)):
        return TensorSequence([*split_by_lengths(node, x, axis, node.static_sizes(1))])
    (size,) = node.require_static([x.shape[axis]])
    (part_length,) = node.static_numbers(1) or [1]
    if part_length < 1:
        node.fail(f"a part cannot have length {part_length}")
    parts = split_by_lengths(
        node, x, axis, [min(part_length, size - start) for start in range(0, size, part_length)]
    )
    keeps_axis = node.has_input(1) or node["keepdims"]
    return TensorSequence([part if keeps_axis else ol.squeeze(part, axis) for part in parts])


@importer("ConcatFromSequence", foldable=False)
def concat(node: Node) -> ol.Value:
    parts = list(map(node.context.builder.value_of, node.sequence(0)))
    if not parts:
        node.fail("the sequence is empty")
    return (ol.stack if node["new_axis"] else ol.concat)(parts, node["axis"])
