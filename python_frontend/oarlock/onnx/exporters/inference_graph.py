"""Walks the part of a program that some values need in inference mode."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import oarlock as ol
from oarlock import _walk
from oarlock._registry import schema_of
from oarlock._walk import Op, operands

# The attributes in which each control-flow op holds its blocks.
BLOCK_ATTRIBUTES = {
    "if": ["then_branch", "else_branch"],
    "scan": ["body"],
    "while": ["condition", "body"],
}

# Gradients and decompositions contain internal ops, whose schemas the library does not publish.
# These lists follow the ops' definitions in ops/primitive.
_INTERNAL_INPUT_NAMES = {
    "unslice": ["x", "starts", "ends", "shape"],
    "window_sum": ["x", "positions", "shape"],
}


def named_input(op: Op, name: str) -> ol.Value | None:
    """Return the input that the op's schema calls `name`, or None if the op does not have it."""
    names = _INTERNAL_INPUT_NAMES.get(op.type) or list(schema_of(op.type).inputs)
    return dict(zip(names, op.inputs, strict=False)).get(name)


def inference_branch(op: Op) -> ol.Value | None:
    """If `op` is a `where` on `is_training`, return the operand that it gives in inference.

    Returns None for any other op, or if the `where` also broadcasts that operand.
    """
    if op.type != "where":
        return None
    condition, _, otherwise = operands(op)
    if Op.of(condition).type != "is_training":
        return None
    return otherwise if otherwise.shape == op.outputs[0].shape else None


def inference_inputs(op: Op) -> list[ol.Value]:
    """Return those inputs of an op that its exporter reads."""
    branch = inference_branch(op)
    if branch is not None:
        return [branch]
    if op.type in ("normal", "random_bits", "uniform"):  # The runtime has its own generator.
        shape = named_input(op, "shape")
        return [] if shape is None else [shape]
    if op.type == "is_training":
        return []
    if op.type == "check":  # Only the value and the condition matter.
        return operands(op)[:2]
    if op.type == "fence":  # A fence only orders kernels.
        return operands(op)[:1]
    return operands(op)


def inference_ops(values: Sequence[ol.Value], given: Sequence[ol.Value] = ()) -> Iterator[Op]:
    """Yield, in topological order, the ops that compute `values` from the `given` values."""
    known = set(given)
    return _walk.ancestry(
        [value for value in values if value not in known],
        lambda op: [value for value in inference_inputs(op) if value not in known],
    )
