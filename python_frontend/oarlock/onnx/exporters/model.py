"""Builds the ONNX model."""

from __future__ import annotations

import json
from collections.abc import Mapping

import onnx
from onnx import helper

import oarlock as ol
from oarlock.onnx._traversal import prune_nodes
from oarlock.onnx.exporters import ops  # noqa: F401
from oarlock.onnx.exporters.table.inputs import TableInputs, vocabulary_of
from oarlock.onnx.exporters.table.outputs import PredictionDescription, TableOutputs
from oarlock.onnx.exporters.writer import ML_DOMAIN, ML_OPSET, OPSET, GraphWriter, value_info


def _is_prediction(value: ol.Value, description: PredictionDescription) -> bool:
    """Whether a value has to be put in the terms of a table."""
    if value.ndim < (2 if description["meaning"] == "class" else 1):
        return False
    columns = description["columns"] or []
    if not description["inputs"]:
        return any("std" in column or vocabulary_of(column) for column in columns)
    is_main = any(value is first for first in value.program.outputs[:1])
    return is_main or bool(columns) or description["meaning"] != "numbers"


def build_graph(
    writer: GraphWriter,
    program: ol.Program,
    descriptions: Mapping[str, PredictionDescription],
    were_named: bool,
) -> onnx.GraphProto:
    described = {program[name]: description for name, description in descriptions.items()}
    tables = {program[n]: table for d in described.values() for n, table in d["inputs"].items()}
    columns = TableInputs(writer, tables)
    predictions = {
        value: TableOutputs(writer, value, description)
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
            name = name if written == name else writer.reserve_unique(name)
            if written != name:
                writer.nodes.append(helper.make_node("Identity", [written], [name]))
            outputs.append(value_info(value, name))
    others = set(writer.inputs)
    return helper.make_graph(
        prune_nodes(writer.nodes, [output.name for output in outputs]),
        program.name or "model",
        columns.inputs() + [value_info(x, writer[x]) for x in program.inputs if x in others],
        outputs,
    )


def build_model(graph: onnx.GraphProto, description: PredictionDescription) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", OPSET)]
    if any(node.domain == ML_DOMAIN for node in graph.node):
        opsets.append(helper.make_opsetid(ML_DOMAIN, ML_OPSET))
    model = helper.make_model_gen_version(
        graph, opset_imports=opsets, producer_name="oarlock", producer_version=ol.__version__
    )
    if "vocabulary" in description:
        model.metadata_props.add(key="vocabulary", value=description["vocabulary"])
    target = (description["columns"] or [{}])[0]
    if description["meaning"] == "class" and (classes := vocabulary_of(target)):
        model.metadata_props.add(key="classes", value=json.dumps(classes, ensure_ascii=False))
    return model
