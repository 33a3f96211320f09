"""Recovers parameters and buffers from a file of PyTorch's TorchScript exporter (`dynamo=False`).

The only clues in such a file are the names and the order of its nodes and initializers.
"""

from __future__ import annotations

from oarlock.onnx.importers import pytorch_metadata
from oarlock.onnx.importers.tensors import Tensor, Weight
from oarlock.onnx.importers.weights.graph_editor import GraphEditor, is_transpose, is_uniform


def restore_torchscript_parameters(editor: GraphEditor) -> None:
    """Give each parameter of the PyTorch model exactly one weight."""
    _undo_deduplication(editor)
    _assign_origins(editor)
    editor.reshare()


def _undo_deduplication(editor: GraphEditor) -> None:
    """Make separate weights of equal tensors that the exporter stored once.

    The exporter names each duplicate with an Identity node that belongs to no module.
    """
    kept = []
    for node in editor.nodes:
        original = editor.tensors.get(node.input[0]) if node.op_type == "Identity" else None
        if isinstance(original, Weight) and not node.name.startswith("/"):
            editor.add(node.output[0], original)
        else:
            kept.append(node)
    editor.nodes = kept


def _assign_origins(editor: GraphEditor) -> None:
    """Work out which PyTorch parameter each weight comes from.

    A weight that the exporter computed has lost its name. It comes from the weight that it is the
    transpose of, if there is one, and otherwise from the module of the first node that reads it.
    """
    uses = editor.uses_by_weight()
    originals = [weight for weight in uses if not pytorch_metadata.is_folded(weight.name)]
    for weight in originals:
        weight.origins = (weight.name,)
    names = {weight.name for weight in originals}
    for weight, (first_use, *_) in uses.items():
        if weight.origins:
            continue
        name = first_use.copy("bias" if first_use.index == 2 else "weight").name
        stem = pytorch_metadata.stem_of(name)
        if stem in names:  # The node is from a later call of the same module.
            name = stem
        names.add(name)
        if not is_uniform(weight.array):  # Uniform weights are equal without being shared.
            transposes = (each.name for each in originals if is_transpose(weight.array, each.array))
            name = next(transposes, name)
        weight.origins = (name,)


def mark_buffers(tensors: dict[str, Tensor], initializer_names: list[str]) -> None:
    """Stop training the weights that must have been buffers, which this exporter does not mark.

    Integers, masks and running statistics are buffers. So is whatever follows one of them in its
    module, because the exporter stores a module's parameters before its buffers.
    """
    for name, tensor in tensors.items():
        if isinstance(tensor, Weight) and name.rpartition(".")[2].startswith("running_"):
            tensor.trainable = False
    modules_past_parameters = set()
    for name in initializer_names:
        if pytorch_metadata.is_folded(name):
            continue
        tensor = tensors[name]
        module = name.rpartition(".")[0]
        if isinstance(tensor, Weight) and tensor.trainable:
            tensor.trainable = module not in modules_past_parameters
        else:
            modules_past_parameters.add(module)
