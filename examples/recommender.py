"""Predicts ratings by matrix factorization, with a million users.

The embeddings are sparse, so a step reads and writes only the rows of its own batch, and takes no
longer for a million users than for ten thousand. The ratings are made up: each user and each item
has hidden traits, and a rating is how well those agree, plus noise.
"""

import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import oarlock as ol

USERS, ITEMS, WIDTH = 1_000_000, 10_000, 8
TRAITS, NOISE = 3, 0.2
BATCH_SIZE, STEPS, LEARNING_RATE = 4096, 20_000, 0.02


@dataclass
class Ratings:
    """The source of the data, which never runs out."""

    users: NDArray[np.float64]
    items: NDArray[np.float64]
    rng: np.random.Generator

    @classmethod
    def invent(cls, users: int, items: int) -> "Ratings":
        rng = np.random.default_rng(0)
        return cls(rng.normal(0, 1, (users, TRAITS)), rng.normal(0, 0.6, (items, TRAITS)), rng)

    def draw(self, count: int) -> dict[str, NDArray[np.generic]]:
        user = self.rng.integers(len(self.users), size=count)
        item = self.rng.integers(len(self.items), size=count)
        agreement = np.einsum("ij,ij->i", self.users[user], self.items[item])
        return {"user": user, "item": item, "rating": self.rng.normal(agreement, NOISE)}


def build(dtype: str = "float32", users: int = USERS, items: int = ITEMS) -> ol.Program:
    program = ol.Program("recommender")

    def factors(name: str, rows: int) -> ol.Value:
        init = ol.Initializer("normal", std=0.1)
        table = program.parameter(f"{name}_table", shape=[rows, WIDTH], dtype=dtype, init=init)
        return ol.embedding(program.input(name, ["batch"], "int64"), table, sparse=True)

    predicted = ol.sum(factors("user", users) * factors("item", items), axis=1, name="predicted")
    program.output(predicted)
    loss = ol.mse_loss(predicted, program.input("rating", ["batch"], dtype), name="loss")
    ol.Adam(LEARNING_RATE).minimize(loss)
    return program


def error(executor: ol.Executor, ratings: Ratings) -> float:
    """Return the root mean squared error on new ratings."""
    return float(np.sqrt(executor.infer(ratings.draw(100_000), ["loss"])[0]))


def main() -> None:
    executor, ratings = ol.Executor(build()), Ratings.invent(USERS, ITEMS)
    print(f"before training: error {error(executor, ratings):.3f}, of which {NOISE} is noise")
    start = time.perf_counter()
    for step in range(1, STEPS + 1):
        executor.step(ratings.draw(BATCH_SIZE))
        if step % (STEPS // 5) == 0:
            seconds = time.perf_counter() - start
            print(f"step {step}: error {error(executor, ratings):.3f}, after {seconds:.0f} s")


if __name__ == "__main__":
    main()
