"""What each op must compute, said with PyTorch: the means for the files in cases/."""

import functools
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import oarlock as ol

NAME = "op"  # Of the op under test, which selects a random op's stream.
rng = np.random.default_rng(0)


@dataclass
class Case:
    type: str
    expected: Callable  # Of tensors.
    inputs: tuple  # Arrays. Floating ones are cast to the type under test.
    build: Callable  # Of values.


CASES = []


@functools.cache
def all_cases():
    for path in sorted(Path(__file__).with_name("cases").glob("*.py")):
        rng.bit_generator.state = np.random.PCG64(0).state  # A file's data depend on it alone.
        runpy.run_path(str(path))
    return CASES


def case(op_type, expected, *inputs, build=None, **attributes):
    def call_op(*values):
        return getattr(ol, op_type)(*values, **attributes, name=NAME)

    CASES.append(Case(op_type, expected, inputs, build or call_op))


def normal(*shape):
    return rng.standard_normal(shape)


def positive(*shape):
    return rng.uniform(0.2, 3, shape)


def small_integers(*shape):
    """Floats among which there are zeros and ties."""
    return rng.integers(-2, 3, shape).astype(float)


def integers(low, high, *shape, dtype=np.int64):
    return rng.integers(low, high, shape).astype(dtype)


def bools(*shape):
    return rng.random(shape) < 0.5
