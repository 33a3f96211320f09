"""Networks that gather and scatter: large embedding tables, and graphs."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as fn

from networks.case import ADAM, Case, Sizes
from workloads import Sgd


class ClickModel(nn.Module):
    """Looks up each field of a sample in one table, and gives the logit of a click."""

    def __init__(self, rows: int, fields: int, width: int, sparse: bool) -> None:
        super().__init__()
        self.table = nn.Embedding(rows, width, sparse=sparse)
        hidden = nn.Linear(fields * width, 256), nn.ReLU(), nn.Linear(256, 64), nn.ReLU()
        self.mlp = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(64, 1))

    def forward(self, ids: Tensor) -> Tensor:
        return self.mlp(self.table(ids))


def click_case(sizes: Sizes, rows: int, sparse: bool) -> Case:
    """Train a ClickModel: by plain SGD if its gradient is sparse, and otherwise by Adam."""
    fields, width = sizes.between("fields", 12, 30), sizes.among("width", [16, 24, 32, 48])
    batch = sizes.batch(2e6 / (fields * width))
    return Case(
        ClickModel(rows, fields, width, sparse),
        lambda: (torch.randint(rows, (batch, fields)), torch.rand(batch, 1).round()),
        "binary_cross_entropy",
        Sgd(learning_rate=0.05, momentum=0) if sparse else ADAM,
        compiles=not sparse,
    )


def table_sgd(sizes: Sizes) -> Case:
    """A large table, of which both frameworks update only the rows that a step reads.

    torch.compile has no sparse gradients.
    """
    return click_case(sizes, sizes.between("rows", 800_000, 1_500_000), sparse=True)


def table_adam(sizes: Sizes) -> Case:
    """A large table, of which Adam updates every row."""
    return click_case(sizes, sizes.between("rows", 200_000, 500_000), sparse=False)


class SageLayer(nn.Module):
    """GraphSAGE: a node's own features, and the mean of its neighbours'."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own, self.neighbours = nn.Linear(width, width), nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, source: Tensor, target: Tensor) -> Tensor:
        total = torch.zeros_like(x).index_add(0, target, x[source])
        degree = torch.zeros(len(x)).index_add(0, target, torch.ones(len(target)))
        return self.own(x) + self.neighbours(total / degree.clamp(min=1)[:, None])


class GraphAttentionLayer(nn.Module):
    """Attention over a node's edges, with four heads. It scatters as PyTorch Geometric does."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, width, bias=False)
        self.left, self.right = (nn.Parameter(0.1 * torch.randn(4, width // 4)) for _ in range(2))

    def forward(self, x: Tensor, source: Tensor, target: Tensor) -> Tensor:
        def sum_at_targets(edges: Tensor) -> Tensor:
            index = target.view(-1, 1, 1).expand_as(edges)
            return edges.new_zeros(len(x), *edges.shape[1:]).scatter_add(0, index, edges)

        h = self.project(x).view(len(x), 4, -1)
        left, right = ((h * weight).sum(-1, keepdim=True) for weight in (self.left, self.right))
        scores = fn.leaky_relu(
            left.index_select(0, source) + right.index_select(0, target), 0.2
        ).exp()
        weights = scores / sum_at_targets(scores).index_select(0, target)
        return sum_at_targets(weights * h.index_select(0, source)).flatten(1)


class GraphNetwork(nn.Module):
    """Classifies the nodes of a graph."""

    def __init__(self, layers: list[nn.Module], features: int, width: int, classes: int) -> None:
        super().__init__()
        self.stem, self.head = nn.Linear(features, width), nn.Linear(width, classes)
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        x = self.stem(x)
        for layer in self.layers:
            x = fn.relu(layer(x, edges[0], edges[1]))
        return self.head(x)


def graph_case(sizes: Sizes, layer: type[nn.Module], depth: int) -> Case:
    """Train a GraphNetwork on random graphs."""
    nodes, width = sizes.between("nodes", 4000, 9000), sizes.between("width", 64, 128, 16)
    edges, features = sizes.between("edges", 30_000, 60_000), sizes.between("features", 30, 130)
    classes = sizes.between("classes", 5, 40)

    def draw() -> tuple[Tensor, ...]:
        labels = torch.randint(classes, (nodes,))
        return torch.randn(nodes, features), torch.randint(nodes, (2, edges)), labels

    model = GraphNetwork([layer(width) for _ in range(depth)], features, width, classes)
    return Case(model, draw, "cross_entropy", ADAM)


def graphsage(sizes: Sizes) -> Case:
    """A graph network that averages neighbours."""
    return graph_case(sizes, SageLayer, 3)


def gat(sizes: Sizes) -> Case:
    """A graph attention network."""
    return graph_case(sizes, GraphAttentionLayer, 2)


NETWORKS = [table_sgd, table_adam, graphsage, gat]
