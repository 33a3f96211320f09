"""Recurrent networks."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from networks.case import ADAM, Case, Sizes, language_model


class Tagger(nn.Module):
    """Gives class scores at each position of a recurrent layer's output."""

    def __init__(self, embedding: nn.Module, recurrent: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.embedding, self.recurrent, self.head = embedding, recurrent, head

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.recurrent(self.embedding(x))[0])


def lstm(sizes: Sizes) -> Case:
    """A character-level language model with a two-layer LSTM."""
    width, hidden = sizes.between("width", 48, 128, 16), sizes.between("hidden", 128, 320, 8)
    length, vocabulary = sizes.between("length", 50, 120), sizes.between("vocabulary", 60, 260)
    batch = sizes.between("batch", 16, 40)
    layers = nn.LSTM(width, hidden, num_layers=2, batch_first=True)
    model = Tagger(nn.Embedding(vocabulary, width), layers, nn.Linear(hidden, vocabulary))
    return language_model(model, batch, length, vocabulary, ADAM)


def bigru(sizes: Sizes) -> Case:
    """A bidirectional GRU that labels each frame of a signal."""
    features, hidden = sizes.between("features", 13, 80), sizes.between("hidden", 80, 200, 4)
    shape = sizes.between("batch", 16, 48), sizes.between("length", 60, 150)
    classes = sizes.between("classes", 10, 50)
    layer = nn.GRU(features, hidden, batch_first=True, bidirectional=True)
    return Case(
        Tagger(nn.Identity(), layer, nn.Linear(2 * hidden, classes)),
        lambda: (torch.randn(*shape, features), torch.randint(classes, shape)),
        "cross_entropy",
        ADAM,
    )


NETWORKS = [lstm, bigru]
