"""Fixtures for the tests of the Python package."""

import numpy as np
import pytest

import oarlock as ol


@pytest.fixture
def classifier():
    program = ol.Program("classifier")
    x = program.input("x", ["batch", 4])
    label = program.input("label", ["batch"], "int64")
    hidden = ol.dropout(ol.relu(ol.linear(x, units=16, name="fc")), p=0.1, name="hidden")
    logits = ol.linear(hidden, units=2, name="logits")
    ol.accuracy(logits, label, name="accuracy")
    ol.Adam(learning_rate=0.02).minimize(ol.cross_entropy(logits, label, name="loss"))
    return program


@pytest.fixture
def data():
    x = np.random.default_rng(0).standard_normal((100, 4), np.float32)
    return {"x": x, "label": (x[:, 0] > x[:, 1]).astype(np.int64)}


@pytest.fixture
def compute():
    """Build `function` on an input for each array, and run it. First sizes are dynamic."""

    def compute(function, *arrays):
        program = ol.Program()
        inputs = [
            program.input(f"x{i}", [f"n{a.shape[0]}", *a.shape[1:]] if a.ndim else [], a.dtype)
            for i, a in enumerate(arrays)
        ]
        result = function(*inputs)
        fetched = ol.Executor(program, threads=1).step(
            dict(zip(inputs, arrays, strict=True)), result
        )
        return fetched[0] if isinstance(result, ol.Value) else fetched

    return compute


@pytest.fixture
def state_bytes():
    return lambda executor: {name: array.tobytes() for name, array in executor.state.items()}
