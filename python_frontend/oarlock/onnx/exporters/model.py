"""Builds the ONNX graph and model, with the nodes for a table around the program's own."""

from __future__ import annotations

import json
from collections.abc import Mapping

import onnx
from onnx import helper

import oarlock as ol
from oarlock.onnx._traversal import prune_nodes
from oarlock.onnx.exporters import ops  # noqa: F401 (registers the exporters)
from oarlock.onnx.exporters.table.inputs import TableInput, TableInputs, labels_of
from oarlock.onnx.exporters.table.outputs import PredictionDescription, TableOutputs
from oarlock.onnx.exporters.writer import ML_DOMAIN, ML_OPSET, OPSET, GraphWriter, value_info


def _is_prediction(value: ol.Value, description: PredictionDescription) -> bool:
    """Whether an output is to be decoded into a table's units or class names."""
    least_rank = 2 if description["meaning"] == "class" else 1
    if value.ndim < least_rank:
        return False
    target_columns = description["columns"] or []
    if not description["inputs"]:  # The model reads arrays, though its target may be a table's.
        return any("std" in column or labels_of(column) for column in target_columns)
    is_first_output = any(value is first for first in value.program.outputs[:1])
    return is_first_output or bool(target_columns) or description["meaning"] != "numbers"


def build_graph(
    writer: GraphWriter,
    program: ol.Program,
    descriptions: Mapping[str, PredictionDescription],
    were_named: bool,
) -> onnx.GraphProto:
    """Build the graph of the outputs in `descriptions`. The weights are left in `writer.weights`.

    A table model's output is normally replaced by its decoded predictions. If the user chose the
    outputs (`were_named`), the raw values are kept as well.
    """
    described = {program[name]: description for name, description in descriptions.items()}
    tables: dict[ol.Value, TableInput] = {}
    for description in descriptions.values():
        tables |= {program[name]: table for name, table in description["inputs"].items()}

    # These constructors reserve the names of the graph's inputs and outputs, so they come first.
    table_inputs = TableInputs(writer, tables)
    table_outputs = {
        value: TableOutputs(writer, value, description)
        for value, description in described.items()
        if _is_prediction(value, description)
    }
    is_dropped = table_inputs.write()
    writer.write(list(described))

    outputs = []
    for decoder in table_outputs.values():
        outputs += decoder.write(is_dropped)
    for name in descriptions:
        value = program[name]
        if were_named or not tables or value not in table_outputs:
            outputs.append(_raw_output(writer, value, name))

    used_inputs = set(writer.inputs)
    inputs = table_inputs.inputs()
    inputs += [value_info(x, writer[x]) for x in program.inputs if x in used_inputs]
    nodes = prune_nodes(writer.nodes, [output.name for output in outputs])
    return helper.make_graph(nodes, program.name or "model", inputs, outputs)


def _raw_output(writer: GraphWriter, value: ol.Value, name: str) -> onnx.ValueInfoProto:
    """Make a value an output of the graph, adding an Identity if its tensor has another name."""
    written = writer[value]
    if written != name:
        name = writer.reserve_unique(name)
        if written != name:
            writer.nodes.append(helper.make_node("Identity", [written], [name]))
    return value_info(value, name)


def build_model(graph: onnx.GraphProto, description: PredictionDescription) -> onnx.ModelProto:
    """Wrap a graph in a model, with the first output's vocabulary or classes as metadata."""
    opsets = [helper.make_opsetid("", OPSET)]
    if any(node.domain == ML_DOMAIN for node in graph.node):
        opsets.append(helper.make_opsetid(ML_DOMAIN, ML_OPSET))
    model = helper.make_model_gen_version(
        graph, opset_imports=opsets, producer_name="oarlock", producer_version=ol.__version__
    )
    if "vocabulary" in description:
        model.metadata_props.add(key="vocabulary", value=description["vocabulary"])
    target = (description["columns"] or [{}])[0]
    classes = labels_of(target) if description["meaning"] == "class" else None
    if classes:
        model.metadata_props.add(key="classes", value=json.dumps(classes, ensure_ascii=False))
    return model
