"""Generates text, one character at a time, from a run of char_gpt.pbtxt."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import oarlock as ol

CONTEXT = 64  # The longest context, which is the number of rows in position_table.


def read_vocabulary(checkpoint: Path) -> str:
    """Read the characters, in the order of their tokens, from the checkpoint's header."""
    with checkpoint.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return str(json.loads(header["__metadata__"]["oarlock_data"])["vocabulary"])


def next_scores(executor: ol.Executor, tokens: list[int]) -> NDArray[np.float64]:
    """Return the logits of the next token."""
    (logits,) = executor.infer({"tokens": np.array([tokens[-CONTEXT:]])}, ["logits"])
    return np.asarray(logits[0, -1], np.float64)


def sample(
    executor: ol.Executor, vocabulary: str, prompt: str, temperature: float, seed: int
) -> Iterator[str]:
    tokens, rng = [vocabulary.index(c) for c in prompt], np.random.default_rng(seed)
    while True:
        # The Gumbel-max trick: the argmax of the scores plus noise is a draw from their softmax.
        scores = next_scores(executor, tokens)[: len(vocabulary)]
        tokens.append(int(np.argmax(scores + temperature * rng.gumbel(size=len(scores)))))
        yield vocabulary[tokens[-1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the folder that `oarlock train` wrote")
    parser.add_argument("--prompt", default="\n", help="the text to continue")
    parser.add_argument("--length", type=int, default=400, help="in characters")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 is greedy decoding")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    checkpoint = args.run / "checkpoint.safetensors"
    try:
        executor = ol.Executor(ol.load(args.run / "program.pbtxt"))
        executor.load_weights(checkpoint)
    except ol.Error as error:
        raise SystemExit(error) from None
    vocabulary = read_vocabulary(checkpoint)
    if not args.prompt:
        parser.error("--prompt needs at least one character")
    if unknown := set(args.prompt) - set(vocabulary):
        parser.error(f"the training text has none of {''.join(sorted(unknown))!r}")

    characters = sample(executor, vocabulary, args.prompt, args.temperature, args.seed)
    print(args.prompt, end="")
    for _ in range(args.length):
        print(next(characters), end="", flush=True)
    print()


if __name__ == "__main__":
    main()
