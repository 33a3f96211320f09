"""Walks over the nodes of an ONNX graph and of its subgraphs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx
from onnx import AttributeProto


def subgraphs(proto: onnx.NodeProto) -> list[onnx.GraphProto]:
    """Return the graphs in a node's attributes, such as the branches of an If."""
    return [each.g for each in proto.attribute if each.type == AttributeProto.GRAPH]


def _names_read(proto: onnx.NodeProto) -> Iterator[str]:
    """Yield a node's inputs, and every name that its subgraphs read."""
    yield from proto.input
    for graph in subgraphs(proto):
        yield from (output.name for output in graph.output)
        for node in graph.node:
            yield from _names_read(node)


def prune_nodes(nodes: Iterable[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """Return the nodes that `outputs` depend on, in their order (dead-code elimination)."""
    names = set(outputs)
    kept = []
    for proto in reversed(list(nodes)):
        if not names.isdisjoint(proto.output):
            names.update(filter(None, _names_read(proto)))
            kept.append(proto)
    return kept[::-1]
