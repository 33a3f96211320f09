"""The losses of wide.py's networks, each written once for both PyTorch and Oarlock.

A loss takes `ops`, which holds a framework's functions under the names that both have, the
model's output, and the batch: the model's inputs, and then the target.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def cross_entropy(ops: Any, logits: Any, batch: Sequence[Any]) -> Any:
    """Classify along the last axis."""
    rows = ops.reshape(logits, [-1, logits.shape[-1]])
    return ops.cross_entropy(rows, ops.reshape(batch[-1], [-1]))


def squared_error(ops: Any, output: Any, batch: Sequence[Any]) -> Any:
    """Regress."""
    return ops.mse_loss(output, batch[-1])


def binary_cross_entropy(ops: Any, logits: Any, batch: Sequence[Any]) -> Any:
    """Answer yes or no."""
    return ops.binary_cross_entropy_with_logits(logits, batch[-1])


def own(ops: Any, losses: Any, batch: Sequence[Any]) -> Any:
    """Average the losses that the model itself computes."""
    return ops.mean(losses)


def burgers_residual(ops: Any, u: Any, batch: Sequence[Any]) -> Any:
    """Fit u(x, t) to Burgers' equation with a source term, which takes u's own derivatives."""
    x, t, source = batch
    u_x, u_t = ops.gradients(u, [x, t])
    (u_xx,) = ops.gradients(u_x, [x])
    return ops.mse_loss(u_t + u * u_x - 0.01 * u_xx, source)
