"""The op cases: small uses of each op, each with the PyTorch code that says what it must compute.

The files in cases/ declare them with `case` and `stored_case`. The tests here and in
tests/python_frontend/onnx run them.
"""

import functools
import json
import runpy
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import oarlock as ol

NAME = "op"  # The name of the op under test. A random op's name selects its random stream.
rng = np.random.default_rng(0)


@dataclass
class Case:
    """One use of an op.

    Attributes:
        type: The op type.
        expected: Computes the results from PyTorch tensors.
        inputs: The input arrays. Tests cast the floating ones to the type under test.
        build: Builds the op on a program's input values, and returns its results. These may belong
            to a copy of that program, so callers take the program from a result, and feed by name.
    """

    type: str
    expected: Callable
    inputs: tuple
    build: Callable


CASES = []


@functools.cache
def all_cases():
    for path in sorted(Path(__file__).with_name("cases").glob("*.py")):
        # Each file starts from the same seed, so that its data do not depend on the other files.
        rng.bit_generator.state = np.random.PCG64(0).state
        runpy.run_path(str(path))
    return CASES


def case(op_type, expected, *inputs, build=None, **attributes):
    """Declare a case. Unless `build` is given, it calls the op's function with `attributes`."""

    def call_op(*values):
        return getattr(ol, op_type)(*values, **attributes, name=NAME)

    CASES.append(Case(op_type, expected, inputs, build or call_op))


def stored_case(op_type, expected, *inputs, **attributes):
    """Declare a case of a stored-only op, which has no function and only a model file can hold.

    Each attribute is a bool, a string or a list of integers.
    """

    def append_to_model_file(*values):
        fields = [f'type: "{op_type}"', f"input: {json.dumps([x.name for x in values])}"]
        for name, setting in attributes.items():
            field = {bool: "b", str: "s"}.get(type(setting), "ints")
            fields.append(f'attr {{ name: "{name}" {field}: {json.dumps(setting)} }}')
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.pbtxt")
            values[0].program.save(path)
            with path.open("a") as file:
                print(f'op {{ output: "{NAME}" {" ".join(fields)} }}', file=file)
            return ol.load(path)[NAME]

    CASES.append(Case(op_type, expected, inputs, append_to_model_file))


def normal(*shape):
    return rng.standard_normal(shape)


def positive(*shape):
    return rng.uniform(0.2, 3, shape)


def small_integers(*shape):
    """Floats from -2 to 2 without fractions, so that there are zeros and ties among them."""
    return rng.integers(-2, 3, shape).astype(float)


def integers(low, high, *shape, dtype=np.int64):
    return rng.integers(low, high, shape).astype(dtype)


def bools(*shape):
    return rng.random(shape) < 0.5
