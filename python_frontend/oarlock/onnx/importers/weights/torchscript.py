"""Weights from PyTorch's older exporter."""

from __future__ import annotations

from oarlock.onnx.importers import pytorch_metadata
from oarlock.onnx.importers.tensors import Weight
from oarlock.onnx.importers.weights.graph_editor import Rewiring, is_filled, is_transpose


def follow_modules(graph: Rewiring) -> None:
    """It stores one of several equal tensors, and names the others by an Identity of no module."""
    others = []
    for node in graph.nodes:
        original = graph.tensors.get(node.input[0]) if node.op_type == "Identity" else None
        if isinstance(original, Weight) and not node.name.startswith("/"):
            graph.add(node.output[0], original)
        else:
            others.append(node)
    graph.nodes = others

    reads = graph.reads_by_weight()
    originals = [weight for weight in reads if not pytorch_metadata.is_folded(weight.name)]
    for weight in originals:
        weight.origins = (weight.name,)
    names = {weight.name for weight in originals}
    for weight, (read, *_) in reads.items():
        if weight.origins:
            continue
        name = read.copy("bias" if read.index == 2 else "weight").name
        name = pytorch_metadata.stem_of(name) if pytorch_metadata.stem_of(name) in names else name
        names.add(name)
        tied = (each.name for each in originals if is_transpose(weight.array, each.array))
        weight.origins = (name if is_filled(weight.array) else next(tied, name),)
    graph.retie()
