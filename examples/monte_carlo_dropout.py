"""Estimates a regression's uncertainty by leaving dropout on in inference.

Each prediction then uses a different dropout mask. The predictions agree near the training data,
and spread out far from it.
"""

import numpy as np
from numpy.typing import NDArray

import oarlock as ol

WIDTH, P, DATA_RANGE, NOISE = 128, 0.1, 3.0, 0.05
Array = NDArray[np.float64]


def build(dtype: str = "float32") -> ol.Program:
    program = ol.Program("monte_carlo_dropout")
    h = program.input("x", ["batch", 1], dtype)
    y = program.input("y", ["batch", 1], dtype)
    for i in range(2):
        h = ol.relu(ol.linear(h, units=WIDTH, name=f"hidden.{i}"))
        h = ol.dropout(h, p=P, training=True, name=f"drop.{i}")
    prediction = ol.linear(h, units=1, name="guess")
    ol.Adam(learning_rate=3e-3).minimize(ol.mse_loss(prediction, y, name="loss"))
    return program


def train(seed: int = 0) -> ol.Executor:
    """Train on a noisy sine between -DATA_RANGE and DATA_RANGE."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-DATA_RANGE, DATA_RANGE, (512, 1))
    executor = ol.Executor(build(), seed=seed)
    executor.fit({"x": x, "y": rng.normal(np.sin(x), NOISE)}, epochs=150, batch_size=64)
    return executor


def predict(executor: ol.Executor, x: Array, samples: int = 200) -> tuple[Array, Array]:
    """Return the mean and standard deviation at each x. Each row of a batch gets its own mask."""
    (predictions,) = executor.infer({"x": np.tile(x, samples)[:, None]}, ["guess"])
    predictions = predictions.reshape(samples, len(x))
    return predictions.mean(axis=0), predictions.std(axis=0)


if __name__ == "__main__":
    points = np.arange(-12.0, 13.0, 1.5)
    print("    x   sin x   prediction")
    for x, mean, std in zip(points, *predict(train(), points), strict=True):
        note = "" if abs(x) <= DATA_RANGE else "  no data"
        print(f"{x:5.1f}  {np.sin(x):6.2f}  {mean:6.2f} +- {std:.2f}{note}")
