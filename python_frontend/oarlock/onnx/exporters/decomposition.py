"""Decomposes the ops that have no exporter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import oarlock as ol
from oarlock.onnx.exporters.inference_graph import BLOCK_ATTRIBUTES, inference_ops
from oarlock.onnx.exporters.writer import has_exporter


def _unsupported_op_types(
    values: Sequence[ol.Value], given: Sequence[ol.Value] = ()
) -> Iterator[str]:
    for op in inference_ops(values, given):
        if not has_exporter(op):
            yield op.type
        for arguments, results in map(op.block, BLOCK_ATTRIBUTES.get(op.type, [])):
            yield from _unsupported_op_types(results, arguments)


def decompose_unsupported(program: ol.Program, outputs: list[str]) -> ol.Program:
    """A program in which every op that the outputs need has a rule."""
    primitives: set[str] = set()
    while (
        composites := set(_unsupported_op_types([program[name] for name in outputs])) - primitives
    ):
        for op_type in sorted(composites):
            try:
                program = program.decompose(op_type)
            except ol.ArgumentError:
                primitives.add(op_type)
    lacking = set(_unsupported_op_types([program[name] for name in outputs]))
    if lacking:
        raise ol.ProgramError(f"ONNX has nothing for these ops: {', '.join(sorted(lacking))}")
    return program
