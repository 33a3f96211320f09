"""What a network's builder is given, and what it returns."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from workloads import Adam, Sgd

ADAM = Adam()
ADAMW = Adam(learning_rate=3e-4, weight_decay=0.01)
CLIPPED_ADAMW = Adam(learning_rate=3e-4, weight_decay=0.1, clip_norm=1)
SGD = Sgd(learning_rate=0.01, momentum=0.9, weight_decay=1e-4)


class Sizes:
    """Draws a network's sizes, and remembers them by name."""

    def __init__(self, seed: str, dropout: bool) -> None:
        self._random = random.Random(seed)
        self._allows_dropout = dropout
        self.drawn: dict[str, float] = {}

    def between(self, name: str, low: int, high: int, step: int = 1) -> int:
        """Draw one of low, low + step, ... high."""
        return self.among(name, range(low, high + 1, step))

    def among(self, name: str, choices: Sequence[int]) -> int:
        """Draw one of the choices."""
        self.drawn[name] = size = self._random.choice(choices)
        return size

    def batch(self, samples: float) -> int:
        """Draw a batch size near `samples`, which a builder scales to keep a step's time alike."""
        return self.between("batch", max(2, round(0.8 * samples)), max(2, round(1.25 * samples)))

    def dropout(self, p: float) -> float:
        """Return the probability to use. It is 0 when the frameworks' losses are compared."""
        self.drawn["dropout"] = p
        return p if self._allows_dropout else 0


@dataclass(frozen=True)
class Case:
    """A model, and how it is trained."""

    model: nn.Module
    batch: Callable[[], tuple[Tensor, ...]]  # Draws the model's inputs, and then the target.
    loss: str  # A function of losses.py.
    optimizer: Adam | Sgd
    compiles: bool = True  # False if torch.compile does not support it.


def image_classifier(
    model: nn.Module, batch: int, size: int, classes: int, optimizer: Adam | Sgd
) -> Case:
    """Train a model to classify square colour images."""
    return Case(
        model,
        lambda: (torch.randn(batch, 3, size, size), torch.randint(classes, (batch,))),
        "cross_entropy",
        optimizer,
    )


def language_model(
    model: nn.Module, batch: int, length: int, vocabulary: int, optimizer: Adam | Sgd
) -> Case:
    """Train a model to give a token for each token."""
    shape = 2, batch, length
    return Case(model, lambda: tuple(torch.randint(vocabulary, shape)), "cross_entropy", optimizer)


def text_classifier(
    model: nn.Module, batch: int, length: int, vocabulary: int, classes: int
) -> Case:
    """Train a model to classify padded sequences, from their tokens and a mask of the real ones."""

    def draw() -> tuple[Tensor, ...]:
        mask = (torch.arange(length) < torch.randint(length // 2, length + 1, (batch, 1))).long()
        return (
            torch.randint(1, vocabulary, mask.shape) * mask,
            mask,
            torch.randint(classes, (batch,)),
        )

    return Case(model, draw, "cross_entropy", ADAMW)
