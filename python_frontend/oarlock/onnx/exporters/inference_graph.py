"""The ops that inference needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import oarlock as ol
from oarlock import _walk
from oarlock._registry import schema_of
from oarlock._walk import Op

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
    """What a `where` gives in inference, if it chooses by the form."""
    if op.type != "where":
        return None
    condition, _, otherwise = _walk.operands(op)
    is_settled = Op.of(condition).type == "is_training" and otherwise.shape == op.outputs[0].shape
    return otherwise if is_settled else None


def inference_inputs(op: Op) -> list[ol.Value]:
    """The inputs that an op's ONNX form needs."""
    if (branch := inference_branch(op)) is not None:
        return [branch]
    if op.type in ("normal", "random_bits", "uniform"):  # A runtime has its own generator.
        return [shape for shape in [named_input(op, "shape")] if shape is not None]
    if op.type == "is_training":
        return []
    if op.type == "check":
        return _walk.operands(op)[:2]
    if op.type == "fence":
        return _walk.operands(op)[:1]
    return _walk.operands(op)


def inference_ops(values: Sequence[ol.Value], given: Sequence[ol.Value] = ()) -> Iterator[Op]:
    """In order, the ops that compute `values` in inference, from those that are `given`."""
    known = set(given)
    return _walk.ancestry(
        [value for value in values if value not in known],
        lambda op: [value for value in inference_inputs(op) if value not in known],
    )
