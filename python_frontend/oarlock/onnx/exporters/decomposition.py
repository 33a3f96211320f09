"""Decomposes the ops that have no exporter, until only ops that have one are left."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import oarlock as ol
from oarlock.onnx.exporters.inference_graph import BLOCK_ATTRIBUTES, inference_ops
from oarlock.onnx.exporters.writer import has_exporter


def _unsupported_op_types(
    values: Sequence[ol.Value], given: Sequence[ol.Value] = ()
) -> Iterator[str]:
    """Yield the type of each op that `values` need and that has no exporter, in blocks too."""
    for op in inference_ops(values, given):
        if not has_exporter(op):
            yield op.type
        for arguments, results in map(op.block, BLOCK_ATTRIBUTES.get(op.type, [])):
            yield from _unsupported_op_types(results, arguments)


def decompose_unsupported(program: ol.Program, outputs: list[str]) -> ol.Program:
    """Return a program, with the same names, in which every op that `outputs` need has an exporter.

    Raises ProgramError if a primitive op has none.
    """

    def unsupported() -> set[str]:
        return set(_unsupported_op_types([program[name] for name in outputs]))

    primitives: set[str] = set()
    while composites := unsupported() - primitives:
        for op_type in sorted(composites):
            try:
                program = program.decompose(op_type)
            except ol.ArgumentError:  # The op has no decomposition.
                primitives.add(op_type)
    if remaining := unsupported():
        raise ol.ProgramError(f"ONNX has nothing for these ops: {', '.join(sorted(remaining))}")
    return program
