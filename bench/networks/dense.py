"""Networks of linear layers."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn

from networks.case import ADAM, ADAMW, Case, Sizes, image_classifier
from networks.convolutional import Residual
from workloads import Adam


class Siren(nn.Module):
    """A narrow MLP with sines, which maps coordinates to colours."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(m, n) for m, n in pairwise([2, *[width] * depth]))
        self.head = nn.Linear(width, 3)
        for layer in self.layers[1:]:
            bound = (6 / width) ** 0.5 / 30
            nn.init.uniform_(layer.weight, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = torch.sin(30 * layer(x))
        return self.head(x)


def siren(sizes: Sizes) -> Case:
    """A narrow MLP with sines, on a large batch."""
    width, depth = sizes.between("width", 48, 96, 8), sizes.between("depth", 4, 5)
    batch = sizes.batch(1.5e6 / width)
    return Case(
        Siren(width, depth),
        lambda: (2 * torch.rand(batch, 2) - 1, torch.rand(batch, 3)),
        "squared_error",
        Adam(learning_rate=1e-4),
    )


class Field(nn.Sequential):
    """A function of a place and a time."""

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return super().forward(torch.cat([x, t], 1))


def pinn(sizes: Sizes) -> Case:
    """A physics-informed network. torch.compile cannot differentiate a gradient."""
    width, depth = sizes.between("width", 32, 100, 2), sizes.between("depth", 4, 6)
    batch = sizes.batch(4e5 / width)
    hidden = [(nn.Linear(m, n), nn.Tanh()) for m, n in pairwise([2, *[width] * depth])]
    return Case(
        Field(*[layer for pair in hidden for layer in pair], nn.Linear(width, 1)),
        lambda: (*(torch.rand(batch, 1, requires_grad=True) for _ in "xt"), torch.randn(batch, 1)),
        "burgers_residual",
        ADAM,
        compiles=False,
    )


def tabular(sizes: Sizes) -> Case:
    """A ResNet for tables, with batch norm and dropout."""
    features, width = sizes.between("features", 20, 130), sizes.between("width", 160, 384, 16)
    classes, p = sizes.between("classes", 2, 9), sizes.dropout(0.15)
    batch = sizes.batch(8e7 / width**2)

    def block() -> nn.Module:
        up = nn.BatchNorm1d(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Dropout(p)
        return Residual(*up, nn.Linear(2 * width, width), nn.Dropout(p))

    head = nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, classes)
    return Case(
        nn.Sequential(nn.Linear(features, width), *[block() for _ in range(4)], *head),
        lambda: (torch.randn(batch, features), torch.randint(classes, (batch,))),
        "cross_entropy",
        ADAMW,
    )


class MixerBlock(nn.Module):
    """An MLP across the tokens, and then one across the channels."""

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.token_norm, self.channel_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.token_mlp, self.channel_mlp = (
            nn.Sequential(nn.Linear(n, hidden), nn.GELU(), nn.Linear(hidden, n))
            for n, hidden in [(tokens, width // 2), (width, 4 * width)]
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.token_mlp(self.token_norm(x).transpose(1, 2)).transpose(1, 2)
        return x + self.channel_mlp(self.channel_norm(x))


class Mixer(nn.Module):
    """Classifies the mean of an image's mixed patches."""

    def __init__(self, grid: int, width: int, classes: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 4, 4)
        blocks = [MixerBlock(grid**2, width) for _ in range(4)]
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(width))
        self.head = nn.Linear(width, classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.blocks(self.patches(images).flatten(2).transpose(1, 2)).mean(1))


def mixer(sizes: Sizes) -> Case:
    """An MLP-Mixer."""
    grid, width = sizes.between("grid", 7, 12), sizes.between("width", 96, 224, 16)
    classes, batch = sizes.between("classes", 10, 100), sizes.batch(4e7 / (grid * width) ** 2)
    return image_classifier(Mixer(grid, width, classes), batch, 4 * grid, classes, ADAMW)


NETWORKS = [siren, pinn, tabular, mixer]
