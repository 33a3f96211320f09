"""Measure how the time to build, differentiate and plan a program grows with its op count.

The time runs from reading the model file to the end of the first training step, on tiny tensors.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from compare import BUILT, ROOT, output_of

COUNTS = (10_000, 100_000)
HEAD = """input { name: "h0" shape: [-1, 4] }
training { loss: "loss" batch_size: 2 optimizer { type: ADAM learning_rate: 0 } }
"""
SHARED = 'parameter { name: "w" shape: 4 }\n'
UNITS = 'attr { name: "units" i: 4 }'


def op(kind: str, inputs: list[str], output: str, rest: str = "") -> str:
    """Format one op for a model file."""
    return f'op {{ type: "{kind}" input: {json.dumps(inputs)} output: "{output}" {rest} }}\n'


def chain(count: int) -> Iterator[str]:
    """Elementwise ops in a row, which share one parameter."""
    yield SHARED
    for i in range(0, count, 2):
        yield op("multiply", [f"h{i}", "w"], f"h{i + 1}") + op("tanh", [f"h{i + 1}"], f"h{i + 2}")
    yield op("mean", [f"h{count}"], "loss")


def layers(count: int) -> Iterator[str]:
    """Residual blocks of four ops, each with weights of its own."""
    for i in range(count // 4):
        yield op("linear", [f"h{i}"], f"z{i}", UNITS) + op("tanh", [f"z{i}"], f"a{i}")
        yield op("scale", [f"a{i}"], f"s{i}", 'attr { name: "factor" f: 1e-5 }')
        yield op("add", [f"h{i}", f"s{i}"], f"h{i + 1}")
    yield op("mean", [f"h{count // 4}"], "loss")


def branches(count: int) -> Iterator[str]:
    """Layers side by side, which are summed."""
    yield SHARED
    for i in range(count // 4):
        yield op("linear", ["h0"], f"z{i}", UNITS) + op("tanh", [f"z{i}"], f"a{i}")
        yield op("multiply", [f"a{i}", "w"], f"m{i}") + op("sin", [f"m{i}"], f"b{i}")
    yield op("add_n", [f"b{i}" for i in range(count // 4)], "all") + op("mean", ["all"], "loss")


SHAPES: dict[str, Callable[[int], Iterator[str]]] = {
    shape.__name__: shape for shape in (chain, layers, branches)
}


def seconds_for(model: Path) -> float:
    """Start a process, and return its time to the end of the first step."""
    command = (BUILT / "cli/oarlock", "bench", model, "--json", "--steps", 20, "--threads", 1)
    return float(json.loads(output_of(*command))["first_step_ms"]) / 1e3


def main() -> None:
    """Print the median times and their ratio, for each shape of graph."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    output_of("env", "-C", ROOT, "bazel", "build", "--noshow_progress", "//cli:oarlock")
    with tempfile.TemporaryDirectory() as folder:
        models = [Path(folder, f"{count}.pbtxt") for count in COUNTS]
        for shape in args.shapes:
            for model, count in zip(models, COUNTS, strict=True):
                model.write_text(HEAD + "".join(SHAPES[shape](count)))
            rounds = [list(map(seconds_for, models)) for _ in range(args.rounds)]
            small, large = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"{shape:<10}{COUNTS[0]} ops: {small:.2f} s   {COUNTS[1]} ops: {large:.2f} s   "
                f"ratio {large / small:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
