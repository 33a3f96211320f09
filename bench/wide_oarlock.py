"""Oarlock's side of wide.py: it imports a network that PyTorch exported, and trains it."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import losses
import oarlock as ol
from peers import Step
from workloads import Adam, Sgd

MODEL_FILE, RECIPE_FILE = "model.onnx", "recipe.pickle"
PROGRAM_FILE, WEIGHTS_FILE = "program.pbtxt", "weights.safetensors"


@dataclass(frozen=True)
class Recipe:
    """What training needs that ONNX does not hold."""

    batches: list[dict[str, Any]]  # The model's inputs, and then "target".
    loss: str
    optimizer: Adam | Sgd


def read_recipe(folder: Path) -> Recipe:
    """Read the recipe that was exported to the folder."""
    recipe: Recipe = pickle.loads((folder / RECIPE_FILE).read_bytes())
    return recipe


def oarlock_optimizer(settings: Adam | Sgd) -> ol.Optimizer:
    """Return the optimizer with these settings."""
    rate, decay = settings.learning_rate, settings.weight_decay
    if isinstance(settings, Sgd):
        return ol.SGD(rate, momentum=settings.momentum, weight_decay=decay)
    kind = ol.AdamW if decay else ol.Adam
    return kind(rate, weight_decay=decay, clip_norm=settings.clip_norm)


def import_network(folder: Path) -> float:
    """Turn the ONNX file into a training program and weights, and return the FLOPs of a step."""
    recipe = read_recipe(folder)
    program, state = ol.onnx.load(folder / MODEL_FILE)
    target = recipe.batches[0]["target"]
    program.input("target", target.shape, target.dtype.name)
    loss = getattr(losses, recipe.loss)(ol, program["y"], program.inputs)
    oarlock_optimizer(recipe.optimizer).minimize(loss)
    program.training = ol.Training(loss=loss)
    program.save(folder / PROGRAM_FILE)
    ol.Executor(program, state=state).save(folder / WEIGHTS_FILE)
    return float(program.inspect("plan", json=True)["flops"])


def training_step(folder: Path, **options: Any) -> tuple[Step, ol.Executor]:
    """Return a function that trains the imported program on the next batch, and its executor."""
    program = ol.load(folder / PROGRAM_FILE)
    executor = ol.Executor(program, **options)
    executor.load(folder / WEIGHTS_FILE)
    batches, fetch = cycle(read_recipe(folder).batches), [program.training.loss or ""]
    return lambda: float(executor.step(next(batches), fetch)[0]), executor
