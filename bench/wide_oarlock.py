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
PROGRAM_FILE, WEIGHTS_FILE = "program.pbtxt", "weights.pickle"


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
    (folder / WEIGHTS_FILE).write_bytes(pickle.dumps(state, protocol=5))
    return float(program.inspect("plan", json=True)["flops"])


def read_network(folder: Path) -> tuple[ol.Program, dict[str, Any], Recipe]:
    """Read back the program and the weights that were imported, and their recipe."""
    with (folder / WEIGHTS_FILE).open("rb") as file:
        state = pickle.load(file)
    return ol.load(folder / PROGRAM_FILE), state, read_recipe(folder)


def training_step(executor: ol.Executor, program: ol.Program, recipe: Recipe) -> Step:
    """Return a function that trains on the next batch."""
    batches, fetch = cycle(recipe.batches), [program.training.loss or ""]
    return lambda: float(executor.step(next(batches), fetch)[0])
