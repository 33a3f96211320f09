"""The public `export` function. The `exporters` package does the work."""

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
    """Write what the executor computes in inference mode, with its weights, as an ONNX file.

    The file keeps the program's names, and has only the inputs that its outputs need. A model that
    was trained on a table takes the table's columns instead, and gives what `predict` does.

    Args:
        executor: Holds the program and the weights.
        path: The file to write. Weights of more than 1 GiB in all go beside it, in PATH.data.
        outputs: The values to export. By default, the program's outputs.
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
    """Ask the library how `predict` would read the data for an output and decode the result."""
    with executor._handle as handle:
        text = text_from(lib.oar_executor_describe_prediction, handle, encode(output))
    description: PredictionDescription = json.loads(text)
    return description
