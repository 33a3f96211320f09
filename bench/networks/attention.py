"""Transformers, with attention in each of the spellings that people use."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as fn

from networks.case import (
    ADAMW,
    CLIPPED_ADAMW,
    Case,
    Sizes,
    image_classifier,
    language_model,
    text_classifier,
)
from torch_models import Block, Embedding
from workloads import Gpt


def encoder_layers(count: int, width: int, heads: int, p: float, norm_first: bool) -> nn.Module:
    """PyTorch's own encoder layers, with GELU."""
    return nn.ModuleList(
        nn.TransformerEncoderLayer(
            width, heads, 4 * width, p, "gelu", batch_first=True, norm_first=norm_first
        )
        for _ in range(count)
    )


class VisionTransformer(nn.Module):
    """Classifies an image's patches from a class token."""

    def __init__(self, patch: int, grid: int, width: int, heads: int, classes: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch, patch)
        self.token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, grid**2 + 1, width))
        self.layers = nn.Sequential(*encoder_layers(4, width, heads, 0, norm_first=True))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(len(x), -1, -1), x], 1) + self.positions
        return self.head(self.layers(x)[:, 0])


def vit(sizes: Sizes) -> Case:
    """A vision transformer."""
    patch, grid = sizes.among("patch", [4, 8]), sizes.between("grid", 7, 14)
    heads = sizes.between("heads", 3, 6)
    width = heads * sizes.among("head_width", [32, 48, 64])
    classes, batch = sizes.between("classes", 10, 200), sizes.batch(4e7 / (grid * width) ** 2)
    model = VisionTransformer(patch, grid, width, heads, classes)
    return image_classifier(model, batch, patch * grid, classes, ADAMW)


def gpt(sizes: Sizes) -> Case:
    """A GPT with a long context and a large vocabulary."""
    heads, length = sizes.between("heads", 2, 4), sizes.between("length", 384, 768, 32)
    width = heads * sizes.among("head_width", [32, 48])
    vocabulary, batch = sizes.between("vocabulary", 6000, 14000), sizes.batch(1100 / length)
    config = Gpt(length, width, heads, p=0, classes=vocabulary, embedding_std=0.02)
    head = nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False)
    model = nn.Sequential(Embedding(config), Block(config), Block(config), *head)
    return language_model(model, batch, length, vocabulary, ADAMW)


class Bert(nn.Module):
    """Classifies a padded sequence from its first token."""

    def __init__(self, vocabulary: int, length: int, width: int, heads: int, p: float) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width, padding_idx=0)
        self.positions = nn.Embedding(length, width)
        self.norm = nn.Sequential(nn.LayerNorm(width), nn.Dropout(p))
        self.layers = encoder_layers(3, width, heads, p, norm_first=False)
        self.head = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 3))

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        x = self.norm(self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1])))
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=mask == 0)
        return self.head(x[:, 0])


def bert(sizes: Sizes) -> Case:
    """A post-norm encoder with a padding mask and dropout."""
    heads, length = sizes.between("heads", 4, 6), sizes.between("length", 60, 160)
    width, vocabulary = (
        heads * sizes.among("head_width", [32, 64]),
        sizes.between("vocabulary", 3000, 9000),
    )
    batch = sizes.batch(5e7 / (length * width**2))
    model = Bert(vocabulary, length, width, heads, sizes.dropout(0.1))
    return text_classifier(model, batch, length, vocabulary, 3)


class RmsNorm(nn.Module):
    """RMS norm, written out as in Llama."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * self.weight


class LlamaBlock(nn.Module):
    """Attention with rotary positions and two queries for each key, and then SwiGLU."""

    def __init__(self, length: int, heads: int, head_width: int) -> None:
        super().__init__()
        width, self.head_width = heads * head_width, head_width
        hidden = 8 * width // 3 // 16 * 16
        self.attention_norm, self.mlp_norm = RmsNorm(width), RmsNorm(width)
        self.q, self.k, self.v, self.out, self.gate, self.up = (
            nn.Linear(width, n, bias=False)
            for n in (width, width // 2, width // 2, width, hidden, hidden)
        )
        self.down = nn.Linear(hidden, width, bias=False)
        frequencies = 1e4 ** -(torch.arange(0, head_width, 2) / head_width)
        angles = torch.outer(torch.arange(length), frequencies).repeat(1, 2)
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def rotate(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * self.cos + torch.cat([-second, first], -1) * self.sin

    def forward(self, x: Tensor) -> Tensor:
        h = self.attention_norm(x)
        q, k, v = (
            layer(h).unflatten(-1, (-1, self.head_width)).transpose(1, 2)
            for layer in (self.q, self.k, self.v)
        )
        y = fn.scaled_dot_product_attention(
            self.rotate(q), self.rotate(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.out(y.transpose(1, 2).flatten(2))
        h = self.mlp_norm(x)
        return x + self.down(fn.silu(self.gate(h)) * self.up(h))


def llama(sizes: Sizes) -> Case:
    """A Llama-style decoder."""
    heads, head_width = sizes.among("heads", [4, 6, 8]), sizes.among("head_width", [32, 48, 64])
    length, vocabulary = sizes.between("length", 96, 256, 8), sizes.between("vocabulary", 500, 3000)
    width = heads * head_width
    batch = sizes.batch(7e7 / (length * width**2))
    blocks = [LlamaBlock(length, heads, head_width) for _ in range(3)]
    head = RmsNorm(width), nn.Linear(width, vocabulary, bias=False)
    model = nn.Sequential(nn.Embedding(vocabulary, width), *blocks, *head)
    return language_model(model, batch, length, vocabulary, CLIPPED_ADAMW)


class HandwrittenNorm(nn.Module):
    """Layer norm, as tutorials write it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale, self.shift = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = x.mean(-1, keepdim=True), x.var(-1, keepdim=True, unbiased=False)
        return self.scale * ((x - mean) / torch.sqrt(variance + 1e-5)) + self.shift


class HandwrittenBlock(nn.Module):
    """A GPT's layer, whose attention, norms and GELU are all written out."""

    def __init__(self, length: int, width: int, heads: int, p: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(p)
        self.qkv = nn.Sequential(HandwrittenNorm(width), nn.Linear(width, 3 * width))
        self.up = nn.Sequential(HandwrittenNorm(width), nn.Linear(width, 4 * width))
        self.out, self.down = nn.Linear(width, width), nn.Linear(4 * width, width)
        self.visible = nn.Buffer(torch.ones(length, length).tril())

    def forward(self, x: Tensor) -> Tensor:
        b, t, c = x.shape
        q, k, v = (z.view(b, t, self.heads, -1).transpose(1, 2) for z in self.qkv(x).split(c, 2))
        scores = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
        weights = fn.softmax(scores.masked_fill(self.visible == 0, -math.inf), dim=-1)
        y = (self.dropout(weights) @ v).transpose(1, 2).contiguous().view(b, t, c)
        x = x + self.dropout(self.out(y))
        h = self.up(x)
        h = 0.5 * h * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (h + 0.044715 * h.pow(3.0))))
        return x + self.dropout(self.down(h))


def handwritten(sizes: Sizes) -> Case:
    """A character-level GPT from primitives."""
    heads, length = sizes.between("heads", 3, 6), sizes.between("length", 80, 200)
    width = heads * sizes.among("head_width", [24, 32, 48])
    vocabulary, p = sizes.between("vocabulary", 60, 260), sizes.dropout(0.1)
    batch = sizes.batch(2.2e5 / (length * width))
    embedding = Embedding(Gpt(length, width, classes=vocabulary, embedding_std=0.02))
    blocks = [HandwrittenBlock(length, width, heads, p) for _ in range(3)]
    model = nn.Sequential(embedding, *blocks, HandwrittenNorm(width), nn.Linear(width, vocabulary))
    return language_model(model, batch, length, vocabulary, ADAMW)


NETWORKS = [vit, gpt, bert, llama, handwritten]
