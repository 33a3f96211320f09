"""Weights of a file without metadata."""

from __future__ import annotations

from oarlock.onnx.importers.weights.graph_editor import (
    Assignment,
    GraphEditor,
    WeightUse,
    is_uniform,
)


def unshare_layer_weights(editor: GraphEditor, *, is_deduplicated: bool) -> None:
    """Each batch norm gets statistics of its own. If the exporter stores equal tensors once, a
    weight that holds one number throughout is each layer's own too."""
    for weight, uses in editor.uses_by_weight().items():
        is_fresh = is_deduplicated and weight.array.size > 1 and is_uniform(weight.array)
        assignments: dict[WeightUse, Assignment] = {
            use: (use, use.private_copy())
            if is_fresh or use.is_running_statistic
            else (weight, weight)
            for use in uses
        }
        editor.unshare(weight, assignments)
