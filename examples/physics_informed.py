"""Solves a differential equation with no data, by minimizing the equation's residual.

A damped spring, u'' + 2 DAMPING u' + FREQUENCY^2 u = 0, is released at u = 1. The loss holds
second derivatives, so each training step differentiates three times.
"""

import numpy as np
from numpy.typing import NDArray

import oarlock as ol

DAMPING, FREQUENCY, DURATION = 0.3, 2.0, 5.0
WIDTH, BATCH_SIZE, STEPS = 32, 64, 4000


def build(dtype: str = "float32") -> ol.Program:
    program = ol.Program("spring")
    t = program.input("t", ["batch", 1], dtype)
    h = t - DURATION / 2
    for i in range(2):
        h = ol.tanh(ol.linear(h, units=WIDTH, name=f"hidden.{i}"))
    # Whatever the weights are, u(0) = 1 and u'(0) = 0.
    u = ol.add(1, ol.tanh(t) ** 2 * ol.linear(h, units=1, name="head"), name="u")

    # Each row of u depends only on its own t, so the gradient of their sum gives each row's du/dt.
    (velocity,) = ol.gradients(u, [t])
    (acceleration,) = ol.gradients(velocity, [t])
    residual = acceleration + 2 * DAMPING * velocity + FREQUENCY**2 * u
    loss = ol.mean(residual**2, name="loss")
    ol.Adam(learning_rate=0.01, schedule=ol.Schedule("cosine", steps=STEPS)).minimize(loss)
    return program


def exact(t: NDArray[np.float64]) -> NDArray[np.float64]:
    w = np.sqrt(FREQUENCY**2 - DAMPING**2)
    return np.asarray(np.exp(-DAMPING * t) * (np.cos(w * t) + DAMPING / w * np.sin(w * t)))


def train(seed: int = 0) -> ol.Executor:
    executor, rng = ol.Executor(build(), seed=seed), np.random.default_rng(seed)
    for done in range(1, STEPS + 1):
        (loss,) = executor.step({"t": rng.uniform(0, DURATION, (BATCH_SIZE, 1))}, ["loss"])
        if done % 500 == 0:
            print(f"step {done:4}  mean squared residual {loss:.2e}")
    return executor


def largest_error(executor: ol.Executor) -> float:
    t = np.linspace(0, DURATION, 501)[:, None]
    return float(abs(executor.infer({"t": t}, ["u"])[0] - exact(t)).max())


if __name__ == "__main__":
    print(f"largest error against the exact solution: {largest_error(train()):.1e}")
