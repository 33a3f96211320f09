"""Convolutional networks."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as fn

from networks.case import ADAM, ADAMW, SGD, Case, Sizes, image_classifier
from torch_models import BasicBlock, conv_bn


class Residual(nn.Sequential):
    """Adds its input to the result of its layers."""

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def pooled_head(channels: int, classes: int) -> list[nn.Module]:
    """Global average pooling and a linear layer."""
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]


def tcn(sizes: Sizes) -> Case:
    """A temporal convolutional network: causal, dilated 1-D convolutions."""
    width, length = sizes.between("width", 40, 96, 8), sizes.between("length", 300, 700)
    features, kernel = sizes.between("features", 3, 12), sizes.among("kernel", [3, 5])
    batch = sizes.batch(1.5e8 / (length * width**2 * kernel))

    def causal(dilation: int) -> list[nn.Module]:
        pad = nn.ConstantPad1d(((kernel - 1) * dilation, 0), 0)
        return [pad, nn.Conv1d(width, width, kernel, dilation=dilation), nn.ReLU()]

    blocks = [Residual(*causal(2**level), *causal(2**level)) for level in range(4)]
    model = nn.Sequential(nn.Conv1d(features, width, 1), *blocks, nn.Conv1d(width, 1, 1))
    return Case(
        model,
        lambda: (torch.randn(batch, features, length), torch.randn(batch, 1, length)),
        "squared_error",
        ADAM,
    )


def resnet(sizes: Sizes) -> Case:
    """A ResNet for small images, with batch norm."""
    width, size = sizes.between("width", 16, 40, 8), sizes.between("image", 28, 44)
    classes = sizes.between("classes", 10, 100)
    batch = sizes.batch(2.5e7 / (size * width) ** 2)
    blocks = [BasicBlock(width * m, width * n) for m, n in pairwise([1, 1, 1, 2, 2, 4, 4])]
    model = nn.Sequential(
        conv_bn(3, width, 3), nn.ReLU(), *blocks, *pooled_head(4 * width, classes)
    )
    return image_classifier(model, batch, size, classes, SGD)


def mobilenet(sizes: Sizes) -> Case:
    """Inverted residual blocks with depthwise convolutions and ReLU6, as in MobileNetV2."""
    width, size = sizes.between("width", 16, 24, 4), sizes.between("image", 56, 96, 4)
    expansion, classes = sizes.among("expansion", [4, 6]), sizes.between("classes", 10, 200)
    batch = sizes.batch(8e6 / (size**2 * width * expansion))

    def block(channels: int, out_channels: int) -> nn.Module:
        wide, keeps_shape = expansion * channels, channels == out_channels
        depthwise = nn.Conv2d(wide, wide, 3, 1 if keeps_shape else 2, 1, groups=wide, bias=False)
        layers = conv_bn(channels, wide, 1), nn.ReLU6(), depthwise, nn.BatchNorm2d(wide), nn.ReLU6()
        return (Residual if keeps_shape else nn.Sequential)(*layers, conv_bn(wide, out_channels, 1))

    blocks = [block(width * m, width * n) for m, n in pairwise([1, 1, 2, 2, 4, 4])]
    stem = conv_bn(3, width, 3, 2), nn.ReLU6()
    model = nn.Sequential(*stem, *blocks, *pooled_head(4 * width, classes))
    return image_classifier(model, batch, size, classes, SGD)


class DiffusionBlock(nn.Module):
    """Two convolutions after group norm and SiLU, and a time step's embedding between them."""

    def __init__(self, channels: int, out_channels: int, time_width: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(8, n), nn.SiLU(), nn.Conv2d(n, out_channels, 3, padding=1))
            for n in (channels, out_channels)
        )
        self.time = nn.Linear(time_width, out_channels)
        keeps_shape = channels == out_channels
        self.shortcut = nn.Identity() if keeps_shape else nn.Conv2d(channels, out_channels, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return self.shortcut(x) + self.second(self.first(x) + self.time(time)[:, :, None, None])


class UNet(nn.Module):
    """A denoiser with three resolutions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.time = nn.Sequential(nn.Linear(1, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU())
        self.stem = nn.Conv2d(3, width, 3, padding=1)
        self.down = nn.ModuleList(DiffusionBlock(width, n * width, 64) for n in (1, 2))
        self.middle = DiffusionBlock(2 * width, 2 * width, 64)
        self.up = nn.ModuleList(
            DiffusionBlock(m * width, n * width, 64) for m, n in [(4, 2), (3, 1)]
        )
        self.head = nn.Sequential(
            nn.GroupNorm(8, width), nn.SiLU(), nn.Conv2d(width, 3, 3, padding=1)
        )

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        x, time, skips = self.stem(x), self.time(t), []
        for block in self.down:
            skips.append(block(x, time))
            x = fn.avg_pool2d(skips[-1], 2)
        x = self.middle(x, time)
        for block in self.up:
            x = block(torch.cat([fn.interpolate(x, scale_factor=2), skips.pop()], 1), time)
        return self.head(x)


def unet(sizes: Sizes) -> Case:
    """A diffusion model's U-Net, with group norm and SiLU."""
    width, size = sizes.between("width", 24, 48, 8), sizes.between("image", 28, 48, 4)
    shape = sizes.batch(1.4e7 / (size * width) ** 2), 3, size, size
    return Case(
        UNet(width),
        lambda: (torch.randn(shape), torch.rand(shape[0], 1), torch.randn(shape)),
        "squared_error",
        ADAMW,
    )


class ChannelNorm(nn.Module):
    """Layer norm over an image's channels, written out as ConvNeXt's authors do."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        mean = x.mean(1, keepdim=True)
        variance = (x - mean).pow(2).mean(1, keepdim=True)
        x = (x - mean) / torch.sqrt(variance + 1e-6)
        return self.weight[:, None, None] * x + self.bias[:, None, None]


class ConvNextBlock(nn.Module):
    """A 7x7 depthwise convolution, and then a scaled MLP at each pixel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.scale = nn.Parameter(torch.full((width,), 0.1))

    def forward(self, x: Tensor) -> Tensor:
        y = self.scale * self.mlp(self.depthwise(x).permute(0, 2, 3, 1))
        return x + y.permute(0, 3, 1, 2)


def convnext(sizes: Sizes) -> Case:
    """A ConvNeXt of three stages."""
    width, size = sizes.between("width", 40, 80, 8), sizes.between("image", 64, 112, 16)
    classes = sizes.between("classes", 10, 200)
    batch = sizes.batch(4e8 / (size * width) ** 2)
    layers = [nn.Conv2d(3, width, 4, 4), ChannelNorm(width), ConvNextBlock(width)]
    for n in (width, 2 * width):
        layers += [ChannelNorm(n), nn.Conv2d(n, 2 * n, 2, 2)]
        layers += [ConvNextBlock(2 * n), ConvNextBlock(2 * n)]
    model = nn.Sequential(*layers, *pooled_head(4 * width, classes))
    return image_classifier(model, batch, size, classes, ADAMW)


class Vae(nn.Module):
    """A variational autoencoder with DCGAN's layers. It returns each sample's loss."""

    def __init__(self, width: int, size: int, latent: int) -> None:
        super().__init__()
        channels, grid = [3, width, 2 * width, 4 * width], (4 * width, size // 8, size // 8)
        features = grid[0] * grid[1] * grid[2]
        down, up = [], []
        for m, n in pairwise(channels):
            down += [nn.Conv2d(m, n, 4, 2, 1), nn.LeakyReLU(0.2)]
        for m, n in pairwise(reversed(channels)):
            up += [nn.BatchNorm2d(m), nn.ReLU(), nn.ConvTranspose2d(m, n, 4, 2, 1, bias=n == 3)]
        self.encoder = nn.Sequential(*down, nn.Flatten(), nn.Linear(features, 2 * latent))
        self.decoder = nn.Sequential(nn.Linear(latent, features), nn.Unflatten(1, grid), *up)

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        mean, log_variance = self.encoder(x).chunk(2, 1)
        decoded = torch.sigmoid(self.decoder(mean + noise * torch.exp(0.5 * log_variance)))
        divergence = -0.5 * (1 + log_variance - mean.pow(2) - log_variance.exp()).sum(1)
        return ((decoded - x) ** 2).sum((1, 2, 3)) + divergence


def vae(sizes: Sizes) -> Case:
    """Strided and transposed convolutions."""
    width, size = sizes.between("width", 24, 64, 8), sizes.between("image", 32, 64, 8)
    latent = sizes.between("latent", 20, 100)
    batch = sizes.batch(1.6e8 / (size * width) ** 2)
    return Case(
        Vae(width, size, latent),
        lambda: (torch.rand(batch, 3, size, size), torch.randn(batch, latent), torch.zeros(batch)),
        "own",
        ADAM,
    )


NETWORKS = [tcn, resnet, mobilenet, unet, convnext, vae]
