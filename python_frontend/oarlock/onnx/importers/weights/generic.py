"""Separates shared weights in a file that records nothing about the model that it came from."""

from __future__ import annotations

from oarlock.onnx.importers.weights.graph_editor import Assignment, GraphEditor, is_uniform


def unshare_layer_weights(editor: GraphEditor, *, is_deduplicated: bool) -> None:
    """Give each batch norm its own running statistics, and each layer its own fresh weights.

    `is_deduplicated` says that the file's producer stores equal tensors once. A uniform weight,
    such as the ones of a freshly initialized norm, is then taken to be shared only by accident.
    """
    for weight, uses in editor.uses_by_weight().items():
        is_fresh = is_deduplicated and weight.array.size > 1 and is_uniform(weight.array)
        assignments = {}
        for use in uses:
            if is_fresh or use.is_running_statistic:
                assignments[use] = Assignment(owner=use, weight=use.private_copy())
            else:
                assignments[use] = Assignment(owner=weight, weight=weight)
        editor.unshare(weight, assignments)
