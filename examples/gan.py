"""Trains a small GAN, with two alternating optimizers, to generate points from a ring."""

import numpy as np
from numpy.typing import NDArray

import oarlock as ol

NOISE_SIZE, WIDTH, BATCH_SIZE = 4, 64, 256
RADIUS, THICKNESS = 2.0, 0.1


def mlp(x: ol.Value, outputs: int, name: str, reuse: bool = False) -> ol.Value:
    for i in range(2):
        x = ol.linear(x, units=WIDTH, name=f"{name}.{i}", reuse=reuse)
        x = ol.maximum(x, 0.2 * x)  # A leaky ReLU.
    return ol.linear(x, units=outputs, name=f"{name}.head", reuse=reuse)


def build(dtype: str = "float32") -> ol.Program:
    """A least-squares GAN: the critic scores real points 1 and generated ones 0."""
    program = ol.Program("gan")
    noise = program.input("noise", ["batch", NOISE_SIZE], dtype)
    real = program.input("real", ["batch", 2], dtype)

    fake = ol.identity(mlp(noise, 2, "generator"), name="fake")
    real_score = mlp(real, 1, "critic")
    fake_score = mlp(fake, 1, "critic", reuse=True)
    losses = {
        "critic": ol.mean((real_score - 1) ** 2 + fake_score**2, name="critic_loss"),
        "generator": ol.mean((fake_score - 1) ** 2, name="generator_loss"),
    }
    adam = ol.Adam(learning_rate=1e-3, betas=(0.5, 0.999))
    for player, loss in losses.items():
        adam.minimize(loss, program.parameters(f"{player}."), name=f"train_{player}")
    return program


def draw_noise(rng: np.random.Generator, count: int) -> NDArray[np.float64]:
    return rng.standard_normal((count, NOISE_SIZE))


def draw_ring(rng: np.random.Generator, count: int) -> NDArray[np.float64]:
    angle, radius = rng.uniform(0, 2 * np.pi, count), rng.normal(RADIUS, THICKNESS, count)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)


def train_round(executor: ol.Executor, rng: np.random.Generator) -> tuple[float, float]:
    """Take a step of the critic and then of the generator, which needs no real points."""
    feeds = {"noise": draw_noise(rng, BATCH_SIZE), "real": draw_ring(rng, BATCH_SIZE)}
    (critic_loss,) = executor.step(feeds, ["critic_loss"], updates=["train_critic"])
    feeds = {"noise": draw_noise(rng, BATCH_SIZE)}
    (generator_loss,) = executor.step(feeds, ["generator_loss"], updates=["train_generator"])
    return float(critic_loss), float(generator_loss)


def train(rounds: int = 3000, seed: int = 0) -> NDArray[np.float32]:
    """Train, and return generated points."""
    executor, rng = ol.Executor(build(), seed=seed), np.random.default_rng(seed)
    for done in range(1, rounds + 1):
        critic_loss, generator_loss = train_round(executor, rng)
        if done % 500 == 0:
            print(f"round {done:4}  critic {critic_loss:.3f}  generator {generator_loss:.3f}")
    return executor.infer({"noise": draw_noise(rng, 4000)}, ["fake"])[0]


def plot(points: NDArray[np.float32]) -> str:
    counts, _, _ = np.histogram2d(-points[:, 1], points[:, 0], (21, 43), [(-3, 3), (-3, 3)])
    shades = np.ceil(4 * counts / counts.max()).astype(int)
    return "\n".join("".join(" .:*#"[shade] for shade in row).rstrip() for row in shades)


if __name__ == "__main__":
    samples = train()
    radii = np.linalg.norm(samples, axis=1)
    print(plot(samples))
    print(f"radius {radii.mean():.2f} +- {radii.std():.2f}; the ring's is {RADIUS} +- {THICKNESS}")
