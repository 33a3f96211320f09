"""From an executor's inference form and weights to an ONNX file."""

from __future__ import annotations

import json
from collections.abc import Sequence

import oarlock as ol
from oarlock._library import FilePath, encode, lib, text_from
from oarlock._value import listed, name_of
from oarlock.onnx.exporters.decomposition import decompose_unsupported
from oarlock.onnx.exporters.model import build_graph, build_model
from oarlock.onnx.exporters.model_file import check_output_path, save_model
from oarlock.onnx.exporters.table.outputs import PredictionDescription
from oarlock.onnx.exporters.writer import GraphWriter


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
    check_output_path(executor, path)
    descriptions = {name: _describe_prediction(executor, name) for name in map(name_of, chosen)}
    program = decompose_unsupported(program, list(descriptions))
    writer = GraphWriter(executor.state, taken=set(program))
    graph = build_graph(writer, program, descriptions, were_named=outputs is not None)
    model = build_model(graph, next(iter(descriptions.values())))
    save_model(executor, model, writer.weights, path)


def _describe_prediction(executor: ol.Executor, output: str) -> PredictionDescription:
    """How `predict` would read data for an output, and write it."""
    with executor._handle as handle:
        text = text_from(lib.oar_executor_describe_prediction, handle, encode(output))
    description: PredictionDescription = json.loads(text)
    return description
