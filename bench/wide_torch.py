"""PyTorch's side of wide.py: it trains a network, and exports it."""

from __future__ import annotations

import copy
import dataclasses
import logging
import pickle
import warnings
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn import functional as fn

import losses
from networks.case import Case
from peers import Step, measure
from torch_models import torch_optimizer
from wide_oarlock import MODEL_FILE, RECIPE_FILE, Recipe

BATCH_COUNT = 4

EXPORT_OPTIONS = {"optimize": False, "verbose": False}  # As docs/onnx.md recommends for training.

OPS = SimpleNamespace(
    reshape=torch.reshape,
    mean=torch.mean,
    cross_entropy=fn.cross_entropy,
    mse_loss=fn.mse_loss,
    binary_cross_entropy_with_logits=fn.binary_cross_entropy_with_logits,
    gradients=lambda y, xs: torch.autograd.grad(y.sum(), xs, create_graph=True),
)

Batches = list[tuple[Any, ...]]


def draw_batches(case: Case) -> Batches:
    """Return batches to use in rotation.

    The inputs recur with different targets, so the loss cannot reach zero and a long run cannot
    drift into subnormal gradients. Ids differ too, so that a table's rows do not stay in the cache.
    """
    first = case.batch()
    return [
        (*(a if a.is_floating_point() else b for a, b in zip(first, inputs, strict=False)), target)
        for *inputs, target in (case.batch() for _ in range(BATCH_COUNT))
    ]


def training_step(case: Case, batches: Batches, compiled: bool = False) -> Step:
    """Return a function that trains the model on the next batch."""
    parameters = list(case.model.parameters())
    if any(getattr(module, "sparse", False) for module in case.model.modules()):
        optimizer = torch.optim.SGD(parameters, case.optimizer.learning_rate)  # Fused SGD is dense.
    else:
        optimizer = torch_optimizer(case.optimizer, case.model)
    loss, rotation = getattr(losses, case.loss), cycle(batches)

    def forward(*batch: Any) -> Any:
        return loss(OPS, case.model(*batch[:-1]), batch)

    loss_of = torch.compile(forward) if compiled else forward

    def step() -> float:
        optimizer.zero_grad(set_to_none=True)
        value = loss_of(*next(rotation))
        value.backward(inputs=parameters)
        if case.optimizer.clip_norm:
            torch.nn.utils.clip_grad_norm_(parameters, case.optimizer.clip_norm, foreach=True)
        optimizer.step()
        return float(value.item())

    return step


def fastest_step(case: Case, compiled: bool) -> Step:
    """Return the training step, with images in the layout that runs faster.

    torch.compile chooses its convolutions' layout itself, so only eager mode tries both.
    """
    batches = draw_batches(case)
    if batches[0][0].ndim != 4:
        return training_step(case, batches, compiled)
    layout = {"memory_format": torch.channels_last}
    channels_last = training_step(
        dataclasses.replace(case, model=copy.deepcopy(case.model).to(**layout)),
        [tuple(x.to(**layout) if x.ndim == 4 else x for x in batch) for batch in batches],
        compiled,
    )
    if compiled:
        return channels_last
    steps = channels_last, training_step(case, batches)
    return min(steps, key=lambda step: min(measure(step, 0, 3)))


def export(case: Case, batches: Batches, folder: Path) -> None:
    """Write the model as ONNX, in training mode, and beside it what else Oarlock needs."""
    inputs = batches[0][:-1]
    names = [f"x{i}" for i in range(len(inputs))]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        model = copy.deepcopy(case.model)  # Tracing would move a batch norm's averages.
        torch.onnx.export(
            model,
            inputs,
            folder / MODEL_FILE,
            input_names=names,
            output_names=["y"],
            **EXPORT_OPTIONS,
        )
    feeds = [
        {name: x.detach().numpy() for name, x in zip([*names, "target"], batch, strict=True)}
        for batch in batches
    ]
    (folder / RECIPE_FILE).write_bytes(pickle.dumps(Recipe(feeds, case.loss, case.optimizer)))
