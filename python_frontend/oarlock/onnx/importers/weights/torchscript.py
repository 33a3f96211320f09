"""Weights from PyTorch's older exporter."""

from __future__ import annotations

from oarlock.onnx.importers import pytorch_metadata
from oarlock.onnx.importers.tensors import Weight
from oarlock.onnx.importers.weights.graph_editor import GraphEditor, is_transpose, is_uniform


def restore_torchscript_parameters(editor: GraphEditor) -> None:
    """It stores one of several equal tensors, and names the others by an Identity of no module."""
    others = []
    for node in editor.nodes:
        original = editor.tensors.get(node.input[0]) if node.op_type == "Identity" else None
        if isinstance(original, Weight) and not node.name.startswith("/"):
            editor.add(node.output[0], original)
        else:
            others.append(node)
    editor.nodes = others

    uses = editor.uses_by_weight()
    originals = [weight for weight in uses if not pytorch_metadata.is_folded(weight.name)]
    for weight in originals:
        weight.origins = (weight.name,)
    names = {weight.name for weight in originals}
    for weight, (use, *_) in uses.items():
        if weight.origins:
            continue
        name = use.copy("bias" if use.index == 2 else "weight").name
        name = pytorch_metadata.stem_of(name) if pytorch_metadata.stem_of(name) in names else name
        names.add(name)
        tied = (each.name for each in originals if is_transpose(weight.array, each.array))
        weight.origins = (name if is_uniform(weight.array) else next(tied, name),)
    editor.reshare()
