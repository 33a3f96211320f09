"""Weights of a file without metadata."""

from __future__ import annotations

from oarlock.onnx.importers.weights.graph_editor import Claim, Read, Rewiring, is_filled


def follow_layers(graph: Rewiring, *, stores_equals_once: bool) -> None:
    """Each batch norm gets statistics of its own. If the exporter stores equal tensors once, a
    weight that holds one number throughout is each layer's own too."""
    for weight, reads in graph.reads_by_weight().items():
        is_fresh = stores_equals_once and weight.array.size > 1 and is_filled(weight.array)
        claims: dict[Read, Claim] = {
            read: (read, read.own_copy()) if is_fresh or read.is_statistic else (weight, weight)
            for read in reads
        }
        graph.untie(weight, claims)
