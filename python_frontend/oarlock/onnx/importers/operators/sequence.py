"""Sequences of tensors. Their lengths are known while loading, so they leave no ops behind."""

from __future__ import annotations

import oarlock as ol
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.operators.layout import parts_of
from oarlock.onnx.importers.registry import rule
from oarlock.onnx.importers.tensors import Tensor, TensorList, known, shape_of


def _position(node: Node, index: int, length: int, *, may_be_end: bool = False) -> int:
    (position,) = node.numbers(index)
    if not -length <= position < length + may_be_end:
        node.fail(f"there is no position {position} in a sequence of {length} tensors")
    return int(position if position >= 0 else position + length)


@rule("SequenceEmpty", "SequenceConstruct", folds=False)
def construct(node: Node) -> TensorList:
    return TensorList([node.tensor(index) for index in range(len(node.inputs))])


@rule("SequenceLength", folds=False)
def length(node: Node) -> Tensor:
    return known(len(node.sequence(0)))


@rule("SequenceAt", folds=False)
def at(node: Node) -> Tensor:
    tensors = node.sequence(0)
    return tensors[_position(node, 1, len(tensors))]


@rule("SequenceInsert", folds=False)
def insert(node: Node) -> TensorList:
    tensors = node.sequence(0)
    place = _position(node, 2, len(tensors), may_be_end=True) if node.has(2) else len(tensors)
    return TensorList([*tensors[:place], node.tensor(1), *tensors[place:]])


@rule("SequenceErase", folds=False)
def erase(node: Node) -> TensorList:
    tensors = node.sequence(0)
    if not tensors:
        node.fail("the sequence is empty")
    place = _position(node, 1, len(tensors)) if node.has(1) else len(tensors) - 1
    return TensorList([*tensors[:place], *tensors[place + 1 :]])


@rule("SplitToSequence", folds=False)
def split(node: Node) -> TensorList:
    """Input 1 is a length for each part, or one length for all of them but a shorter last."""
    x = node.value(0)
    axis = node.axis(node["axis"], x.ndim)
    if node.has(1) and shape_of(node.tensor(1)):
        return TensorList([*parts_of(node, x, axis, node.sizes(1))])
    (size,), (each,) = node.fixed([x.shape[axis]]), node.numbers(1) or [1]
    if each < 1:
        node.fail(f"a part cannot have length {each}")
    parts = parts_of(node, x, axis, [min(each, size - start) for start in range(0, size, each)])
    keeps_axis = node.has(1) or node["keepdims"]
    return TensorList([part if keeps_axis else ol.squeeze(part, axis) for part in parts])


@rule("ConcatFromSequence", folds=False)
def concat(node: Node) -> ol.Value:
    parts = list(map(node.scope.model.value_of, node.sequence(0)))
    if not parts:
        node.fail("the sequence is empty")
    return (ol.stack if node["new_axis"] else ol.concat)(parts, node["axis"])
