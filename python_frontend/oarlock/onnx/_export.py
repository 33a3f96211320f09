"""From an executor's inference form and weights to an ONNX file."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence

import onnx
from onnx import helper

import oarlock as ol
from oarlock._library import FilePath, encode, lib, text_from
from oarlock._value import listed, name_of
from oarlock.onnx import _opsets, _saving
from oarlock.onnx._columns import Columns, words_of
from oarlock.onnx._ops.control import BLOCKS
from oarlock.onnx._predictions import Description, Prediction
from oarlock.onnx._writer import ML_DOMAIN, ML_OPSET, OPSET, Writer, describe, has_rule, ops_for


def export(
    executor: ol.Executor,
    path: FilePath,
    outputs: ol.Value | str | Sequence[ol.Value | str] | None = None,
) -> None:
    """Write the inference form, with the executor's weights, as an ONNX file.

    `outputs` are by default the program's. The file has the inputs that they need, and the
    program's names. A model that was trained on a table takes its columns instead, and gives what
    `predict` does. Weights of more than 1 GiB go beside the file, in PATH.data.
    """
    if not isinstance(executor, ol.Executor):
        raise ol.ArgumentError(f"expected an Executor, not {type(executor).__name__}")
    program = executor._program
    chosen = program.outputs if outputs is None else listed(outputs)
    if not chosen:
        raise ol.ArgumentError("there are no outputs: name some, or list them in the program")
    for output in chosen:
        program._own(output)
    _saving.check_destination(executor, path)
    descriptions = {name: _description(executor, name) for name in map(name_of, chosen)}
    program = _decomposed(program, list(descriptions))
    writer = Writer(executor.state, taken=set(program))
    graph = _graph(writer, program, descriptions, were_named=outputs is not None)
    model = _model(graph, next(iter(descriptions.values())))
    _saving.save(executor, model, writer.weights, path)


def _description(executor: ol.Executor, output: str) -> Description:
    """How `predict` would read data for an output, and write it."""
    with executor._handle as handle:
        text = text_from(lib.oar_executor_describe_prediction, handle, encode(output))
    description: Description = json.loads(text)
    return description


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


def _is_prediction(value: ol.Value, description: Description) -> bool:
    """Whether a value has to be put in the terms of a table."""
    if value.ndim < (2 if description["meaning"] == "class" else 1):
        return False
    columns = description["columns"] or []
    if not description["inputs"]:
        return any("std" in column or words_of(column) for column in columns)
    is_main = any(value is first for first in value.program.outputs[:1])
    return is_main or bool(columns) or description["meaning"] != "numbers"


def _graph(
    writer: Writer, program: ol.Program, descriptions: Mapping[str, Description], were_named: bool
) -> onnx.GraphProto:
    described = {program[name]: description for name, description in descriptions.items()}
    tables = {program[n]: table for d in described.values() for n, table in d["inputs"].items()}
    columns = Columns(writer, tables)
    predictions = {
        value: Prediction(writer, value, description)
        for value, description in described.items()
        if _is_prediction(value, description)
    }
    is_dropped = columns.write()
    writer.write(list(described))

    outputs = [each for prediction in predictions.values() for each in prediction.write(is_dropped)]
    for name in descriptions:
        value = program[name]
        if were_named or not tables or value not in predictions:
            written = writer[value]
            name = name if written == name else writer.claim(name)
            if written != name:
                writer.nodes.append(helper.make_node("Identity", [written], [name]))
            outputs.append(describe(value, name))
    others = set(writer.inputs)
    return helper.make_graph(
        _opsets.needed(writer.nodes, [output.name for output in outputs]),
        program.name or "model",
        columns.inputs() + [describe(x, writer[x]) for x in program.inputs if x in others],
        outputs,
    )


def _model(graph: onnx.GraphProto, description: Description) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", OPSET)]
    if any(node.domain == ML_DOMAIN for node in graph.node):
        opsets.append(helper.make_opsetid(ML_DOMAIN, ML_OPSET))
    model = helper.make_model_gen_version(
        graph, opset_imports=opsets, producer_name="oarlock", producer_version=ol.__version__
    )
    if "vocabulary" in description:
        model.metadata_props.add(key="vocabulary", value=description["vocabulary"])
    target = (description["columns"] or [{}])[0]
    if description["meaning"] == "class" and (classes := words_of(target)):
        model.metadata_props.add(key="classes", value=json.dumps(classes, ensure_ascii=False))
    return model
