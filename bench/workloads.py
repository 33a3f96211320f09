"""The benchmarks' workloads. The peers are built from these, and Oarlock from models/NAME.pbtxt."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

MODELS = Path(__file__).parent / "models"
CLASSES = 10
LEARNING_RATE = 1e-3
DROPOUT_SIZE, DROPOUT_P = 1 << 22, 0.1
BATCH_COUNT = 16


@dataclass(frozen=True)
class Adam:
    """Adam, or AdamW if there is a weight decay."""

    learning_rate: float = LEARNING_RATE
    weight_decay: float = 0
    clip_norm: float = 0


@dataclass(frozen=True)
class Sgd:
    """Gradient descent with momentum."""

    learning_rate: float
    momentum: float
    weight_decay: float = 0
    clip_norm: ClassVar = 0


def noise_batches(shape: tuple[int, ...], classes: int) -> list[tuple[Any, Any]]:
    """Return (input, label) arrays to use in rotation, as `oarlock bench` makes them.

    Each input recurs with different labels, so the loss cannot reach zero and a long run cannot
    drift into subnormal gradients.
    """
    import numpy as np

    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape, dtype=np.float32)
    return [(x.copy(), rng.integers(classes, size=len(x))) for _ in range(BATCH_COUNT)]


@dataclass(frozen=True)
class Mlp:
    """Linear layers with ReLU and dropout between them, trained by Adam on cross-entropy."""

    sizes: tuple[int, ...]
    p: float
    batch_size: int
    classes: ClassVar = CLASSES
    optimizer: ClassVar = Adam()

    @property
    def flops(self) -> int:
        """The FLOPs of a step's matmuls. The input needs no gradient."""
        matmuls = [2 * self.batch_size * m * n for m, n in pairwise(self.sizes)]
        return 3 * sum(matmuls) - matmuls[0]

    def batches(self) -> list[tuple[Any, Any]]:
        """Return (input, label) arrays to use in rotation."""
        return noise_batches((self.batch_size, self.sizes[0]), self.classes)


@dataclass(frozen=True)
class Gpt:
    """A causal pre-norm transformer with GELU and dropout, trained by AdamW."""

    context: int
    width: int = 128
    heads: int = 4
    layers: int = 4
    p: float = 0.1
    batch_size: int = 12
    classes: int = 65
    tied: bool = False  # If True, the head has no bias and shares the token embedding's weight.
    embedding_std: float = 1
    optimizer: Adam = Adam(weight_decay=0.01)

    @property
    def flops(self) -> int:
        """The FLOPs of a step's matmuls, without attention's masked half."""
        layer = self.width * (12 * self.width + self.context + 1)
        per_token = self.layers * layer + self.width * self.classes
        return 6 * self.batch_size * self.context * per_token

    def batches(self) -> list[tuple[Any, Any]]:
        """Return (tokens, targets) arrays to use in rotation."""
        import numpy as np

        shape = BATCH_COUNT, 2, self.batch_size, self.context
        return [(x, y) for x, y in np.random.default_rng(0).integers(self.classes, size=shape)]


@dataclass(frozen=True)
class Gru:
    """A GRU, and a linear layer on its last state, trained by Adam on cross-entropy."""

    sequence_length: int = 28
    features: int = 28
    hidden: int = 128
    batch_size: int = 128
    classes: ClassVar = CLASSES
    optimizer: ClassVar = Adam()

    @property
    def flops(self) -> int:
        """The FLOPs of a step's matmuls. The input needs no gradient."""
        gates = self.sequence_length * 3 * (2 * self.features + 3 * self.hidden)
        return 2 * self.batch_size * self.hidden * (gates + 3 * self.classes)

    def batches(self) -> list[tuple[Any, Any]]:
        """Return (input, label) arrays to use in rotation."""
        return noise_batches((self.batch_size, self.sequence_length, self.features), self.classes)


@dataclass(frozen=True)
class Cnn:
    """Padded convolutions that each halve the image, then two linear layers, trained by SGD.

    A convolution of stride 1 is followed by max pooling. ReLU comes after the pooling, which
    gives the same result for less work.
    """

    image_size: int
    channels: tuple[int, ...]
    kernel_size: int
    stride: int
    units: int
    batch_size: int
    dropouts: ClassVar = 0.25, 0.5
    classes: ClassVar = CLASSES
    optimizer: ClassVar = Sgd(learning_rate=0.01, momentum=0.9)

    def image_size_after(self, layers: int) -> int:
        """Return the image's height and width after this many convolutions."""
        if layers == 0:
            return self.image_size
        return (self.image_size_after(layers - 1) + self.stride - 1) // 2

    @property
    def features(self) -> int:
        """The size of the first linear layer's input."""
        return self.channels[-1] * self.image_size_after(len(self.channels) - 1) ** 2

    @property
    def flops(self) -> int:
        """The FLOPs of a step's matmuls and convolutions, counted as for direct convolution."""
        terms = []  # Multiply-adds for one sample in each layer's forward pass.
        for i, (m, n) in enumerate(pairwise(self.channels)):
            output_size = math.ceil(self.image_size_after(i) / self.stride)
            terms.append(m * n * (self.kernel_size * output_size) ** 2)
        terms += [self.features * self.units, self.units * self.classes]
        return 2 * self.batch_size * (3 * sum(terms) - terms[0])

    def batches(self) -> list[tuple[Any, Any]]:
        """Return (images, label) arrays to use in rotation."""
        shape = self.batch_size, self.channels[0], self.image_size, self.image_size
        return noise_batches(shape, self.classes)


@dataclass(frozen=True)
class ResNet:
    """A stem, then two basic blocks for each width, and a linear layer, trained by SGD."""

    image_size: int = 224
    widths: tuple[int, ...] = (64, 128, 256, 512)
    batch_size: int = 256
    classes: int = 1000
    optimizer: ClassVar = Sgd(learning_rate=0.1, momentum=0.9, weight_decay=1e-4)

    @property
    def blocks(self) -> list[tuple[int, int]]:
        """Each block's input and output channels. A block that changes them halves the image."""
        return list(pairwise([self.widths[0], *sorted(2 * self.widths)]))

    def batches(self) -> list[tuple[Any, Any]]:
        """Return (images, label) arrays to use in rotation."""
        return noise_batches((self.batch_size, 3, self.image_size, self.image_size), self.classes)


Network = Cnn | Mlp | Gpt | Gru | ResNet

MLPS = {
    "mlp-tiny": Mlp((64, 64, 64, CLASSES), p=0.1, batch_size=32),
    "mlp": Mlp((784, 512, 256, CLASSES), p=0.2, batch_size=128),
    "mlp-odd": Mlp((100, 100, 100, CLASSES), p=0.2, batch_size=37),
    "mlp-wide": Mlp((784, 2048, 2048, CLASSES), p=0.2, batch_size=256),
}
CNNS = {
    "cnn": Cnn(28, (1, 32, 64), kernel_size=3, stride=1, units=128, batch_size=64),
    "cnn-odd": Cnn(45, (3, 20, 50), kernel_size=5, stride=2, units=100, batch_size=37),
}
NETWORKS: dict[str, Cnn | Mlp | Gpt | Gru] = {
    **MLPS,
    **CNNS,
    "gpt": Gpt(context=64),
    "gpt-50": Gpt(context=50),
    "gru": Gru(),
}
WORKLOADS = [*NETWORKS, "dropout"]

# Only compare_gpu.py runs these.
LARGE_NETWORKS: dict[str, Network] = {
    "resnet18": ResNet(),
    "gpt2": Gpt(
        context=1024,
        width=768,
        heads=12,
        layers=12,
        p=0,
        batch_size=16,
        classes=50257,
        tied=True,
        embedding_std=0.02,
        optimizer=Adam(learning_rate=6e-4, weight_decay=0.1, clip_norm=1),
    ),
}
GPU_NETWORKS = {**NETWORKS, **LARGE_NETWORKS}
