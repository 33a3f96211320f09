"""The networks of workloads.py in PyTorch."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional as fn

from workloads import Adam, Cnn, Gpt, Gru, Mlp, Network, ResNet, Sgd


def mlp_model(mlp: Mlp) -> Any:
    """Build an Mlp."""
    blocks = [(nn.Linear(*sizes), nn.ReLU(), nn.Dropout(mlp.p)) for sizes in pairwise(mlp.sizes)]
    return nn.Sequential(*[layer for block in blocks for layer in block][:-2])


def cnn_model(cnn: Cnn) -> Any:
    """Build a Cnn, in the layout that PyTorch runs fastest."""
    layers = []
    for sizes in pairwise(cnn.channels):
        layers.append(nn.Conv2d(*sizes, cnn.kernel_size, cnn.stride, cnn.kernel_size // 2))
        layers += [nn.MaxPool2d(2), nn.ReLU()] if cnn.stride == 1 else [nn.ReLU()]
    hidden = nn.Dropout(cnn.dropouts[0]), nn.Linear(cnn.features, cnn.units), nn.ReLU()
    head = nn.Dropout(cnn.dropouts[1]), nn.Linear(cnn.units, cnn.classes)
    model = nn.Sequential(*layers, nn.Flatten(), *hidden, *head)
    return model.to(memory_format=torch.channels_last)


class Embedding(nn.Module):  # type: ignore[misc]
    """The sum of token and position embeddings."""

    def __init__(self, gpt: Gpt) -> None:
        super().__init__()
        self.token = nn.Embedding(gpt.classes, gpt.width)
        self.positions = nn.Parameter(gpt.embedding_std * torch.randn(gpt.context, gpt.width))
        nn.init.normal_(self.token.weight, std=gpt.embedding_std)

    def forward(self, tokens: Any) -> Any:
        return self.token(tokens) + self.positions


class Block(nn.Module):  # type: ignore[misc]
    """A layer of a Gpt."""

    def __init__(self, gpt: Gpt) -> None:
        super().__init__()
        self.heads, self.p, width = gpt.heads, gpt.p, gpt.width
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Sequential(nn.Linear(width, width), nn.Dropout(gpt.p))
        self.up = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU())
        self.down = nn.Sequential(nn.Linear(4 * width, width), nn.Dropout(gpt.p))

    def forward(self, x: Any) -> Any:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        y = fn.scaled_dot_product_attention(
            q, k, v, dropout_p=self.p if self.training else 0, is_causal=True
        )
        x = x + self.out(y.transpose(1, 2).flatten(2))
        return x + self.down(self.up(x))


def gpt_model(gpt: Gpt) -> Any:
    """Build a Gpt."""
    blocks = [Block(gpt) for _ in range(gpt.layers)]
    embedding, head = Embedding(gpt), nn.Linear(gpt.width, gpt.classes, bias=not gpt.tied)
    if gpt.tied:
        head.weight = embedding.token.weight
    norm = nn.LayerNorm(gpt.width)
    return nn.Sequential(embedding, nn.Dropout(gpt.p), *blocks, norm, head, nn.Flatten(0, 1))


class GruClassifier(nn.Module):  # type: ignore[misc]
    """The Gru workload: a GRU, and a linear layer on its last state."""

    def __init__(self, gru: Gru) -> None:
        super().__init__()
        self.gru = nn.GRU(gru.features, gru.hidden, batch_first=True)
        self.head = nn.Linear(gru.hidden, gru.classes)

    def forward(self, x: Any) -> Any:
        return self.head(self.gru(x)[1][0])


def conv_bn(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> Any:
    """A padded convolution and its batch norm."""
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


class BasicBlock(nn.Module):  # type: ignore[misc]
    """A block of a ResNet."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = 1 if in_channels == out_channels else 2
        self.shortcut = (
            nn.Identity() if stride == 1 else conv_bn(in_channels, out_channels, 1, stride)
        )
        self.first, self.second = (
            conv_bn(in_channels, out_channels, 3, stride),
            conv_bn(out_channels, out_channels, 3),
        )

    def forward(self, x: Any) -> Any:
        return fn.relu(self.second(fn.relu(self.first(x))) + self.shortcut(x))


def resnet_model(resnet: ResNet) -> Any:
    """Build a ResNet, in the layout that PyTorch runs fastest."""
    stem = conv_bn(3, resnet.widths[0], 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    blocks = [BasicBlock(*sizes) for sizes in resnet.blocks]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(resnet.widths[-1], resnet.classes)
    return nn.Sequential(*stem, *blocks, *head).to(memory_format=torch.channels_last)


def torch_model(network: Network) -> Any:
    """Build the module that gives a row of class scores for each label."""
    match network:
        case Mlp():
            return mlp_model(network)
        case Gru():
            return GruClassifier(network)
        case Cnn():
            return cnn_model(network)
        case Gpt():
            return gpt_model(network)
        case ResNet():
            return resnet_model(network)


def torch_optimizer(settings: Adam | Sgd, model: Any, capturable: bool = False) -> Any:
    """Build the fused optimizer. Clipping is left to the caller."""
    options = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay, "fused": True}
    if isinstance(settings, Sgd):
        return torch.optim.SGD(model.parameters(), momentum=settings.momentum, **options)
    kind = torch.optim.AdamW if settings.weight_decay else torch.optim.Adam
    return kind(model.parameters(), capturable=capturable, **options)


def torch_compiled(f: Any, network: Network | None, mode: str | None = None) -> Any:
    """Apply torch.compile. Only nn.GRU, which it runs in eager mode, may break the graph."""
    return torch.compile(f, mode=mode, fullgraph=not isinstance(network, Gru))


def torch_batches(network: Network, device: str) -> list[list[Any]]:
    """Return the batches on the device, with their labels flattened."""
    return [[torch.from_numpy(a).to(device) for a in (x, y.ravel())] for x, y in network.batches()]
