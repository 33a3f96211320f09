"""From an executor's inference form and weights to an ONNX file."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

import oarlock as ol
from oarlock._library import FilePath
from oarlock._value import listed, name_of
from oarlock.onnx import _opsets
from oarlock.onnx._ops.control import BLOCKS
from oarlock.onnx._writer import OPSET, Writer, describe, has_rule, ops_for

_MOST_INSIDE = 2**30  # Bytes of weights. A protobuf message must stay under twice that.


def export(
    executor: ol.Executor,
    path: FilePath,
    outputs: ol.Value | str | Sequence[ol.Value | str] | None = None,
) -> None:
    """Write the inference form, with the executor's weights, as an ONNX file.

    `outputs` are by default the program's. The file has the inputs that they need, and the
    program's names. Weights of more than 1 GiB go beside it, in PATH.data.
    """
    if not isinstance(executor, ol.Executor):
        raise ol.ArgumentError(f"expected an Executor, not {type(executor).__name__}")
    program = executor._program
    chosen = program.outputs if outputs is None else listed(outputs)
    if not chosen:
        raise ol.ArgumentError("there are no outputs: name some, or list them in the program")
    for output in chosen:
        program._own(output)
    names = list(dict.fromkeys(map(name_of, chosen)))
    model = _model(_decomposed(program, names), names, executor)
    try:
        _save(model, Path(path))
    except OSError as error:
        raise ol.FileError(f"{os.fsdecode(path)}: {error.strerror}") from None


def _without_rules(values: Sequence[ol.Value], given: Sequence[ol.Value] = ()) -> Iterator[str]:
    for op in ops_for(values, given):
        if not has_rule(op):
            yield op.type
        for arguments, results in map(op.block, BLOCKS.get(op.type, [])):
            yield from _without_rules(results, arguments)


def _decomposed(program: ol.Program, outputs: list[str]) -> ol.Program:
    """A program in which every op that the outputs need has a rule."""
    primitives: set[str] = set()
    while composites := set(_without_rules([program[name] for name in outputs])) - primitives:
        for op_type in sorted(composites):
            try:
                program = program.decompose(op_type)
            except ol.ArgumentError:
                primitives.add(op_type)
    lacking = set(_without_rules([program[name] for name in outputs]))
    if lacking:
        raise ol.ProgramError(f"ONNX has nothing for these ops: {', '.join(sorted(lacking))}")
    return program


def _model(program: ol.Program, outputs: list[str], executor: ol.Executor) -> onnx.ModelProto:
    writer = Writer(executor.state, taken=set(program))
    values = [program[name] for name in outputs]
    for name, written in zip(outputs, writer.write(values), strict=True):
        if written != name:
            writer.nodes.append(helper.make_node("Identity", [written], [name]))
    needed = set(writer.inputs)
    graph = helper.make_graph(
        _opsets.needed(writer.nodes, outputs),
        program.name or "model",
        [describe(value, value.name) for value in program.inputs if value in needed],
        list(map(describe, values, outputs)),
        [numpy_helper.from_array(array, name) for name, array in writer.weights.items()],
    )
    return helper.make_model_gen_version(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="oarlock",
        producer_version=ol.__version__,
    )


def _save(model: onnx.ModelProto, path: Path) -> None:
    """A write that fails leaves any earlier file as it was."""
    is_large = sum(len(each.raw_data) for each in model.graph.initializer) > _MOST_INSIDE
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft, data = Path(folder, path.name), f"{path.name}.data"
        onnx.save(model, draft, "protobuf", save_as_external_data=is_large, location=data)
        if is_large:
            draft.with_name(data).replace(path.with_name(data))
        draft.replace(path)
