"""Check that a step's cost follows its work, on one thread: loops, any length, and rows of tables.

Each case compares Oarlock with a baseline, which is a peer or Oarlock on an easier job. Both are
processes of their own, and are measured in turn. The script reports the median of the rounds'
ratios with the lowest and the highest, and each process's peak memory.

Run it with a Python that has the package and the peers (bench/requirements.txt). It needs GNU
time.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cliff_cases as cases
from peers import keep_freed_memory


@dataclass(frozen=True)
class Case:
    """The contenders by name, with the baseline last, and the steps that make one round."""

    steps: int
    contenders: Mapping[str, Callable[[], cases.Step]]
    is_self_timed: bool = False  # Each step returns the seconds of the part that counts.


def against(steps: int, ours: Any, peer: str, theirs: Any, *arguments: Any) -> Case:
    return Case(steps, {"oarlock": partial(ours, *arguments), peer: partial(theirs, *arguments)})


def growth(spelling: str) -> Case:
    sizes = {f"{n:,} rows": partial(cases.row_gradients, n, spelling) for n in (2000, 8000)}
    return Case(20, sizes)


CASES = {
    "bilstm": against(150, cases.lstm, "torch", cases.torch_lstm, cases.RANDOM_LENGTHS, 2, True),
    "new-length": Case(5, {"oarlock": cases.new_length}, is_self_timed=True),
    "long-lstm": against(2, cases.lstm, "torch", cases.torch_lstm, (10_000,), 1, False),
    "small-scan": against(3, cases.small_scan, "jax", cases.jax_small_scan, 1_000_000),
    "solver": against(10, cases.solver, "jax", cases.jax_solver),
    "tables-sgd": against(500, cases.tables, "torch", cases.torch_tables, False),
    "tables-adam": against(200, cases.tables, "torch", cases.torch_tables, True),
    "write-row": Case(10_000, {"oarlock": cases.write_row}),
    "rows-python": growth("python"),
    "rows-scan": growth("scan"),
    "rows-embedding": growth("embedding"),
    "attention": Case(
        1,
        {
            "4,095 keys": partial(cases.attention, 4095),
            "4,096 keys": partial(cases.attention, 4096),
            "torch": partial(cases.torch_attention, 4095),
        },
    ),
    "shapes": Case(2000, {f"{n} shapes": partial(cases.shapes, n) for n in (33, 200, 32)}),
}
CATEGORIES = "categories"


def peak_memory_mb(status: str) -> float:
    """Read the peak from the text of a process's status file in /proc."""
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def serve(case: Case, contender: str) -> None:
    """Run a round for each line of standard input, and print its seconds per step."""
    if contender in ("torch", "jax"):
        keep_freed_memory()
    step = case.contenders[contender]()
    print("ready", flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        seconds = 0.0
        for _ in range(case.steps):
            result = step()
            seconds = seconds + result if case.is_self_timed else time.perf_counter() - start
        print(seconds / case.steps, flush=True)


def measure(name: str, rounds: int) -> list[dict[str, Any]]:
    """Return each contender's figures. The first round, which plans, is reported apart."""
    seconds: dict[str, list[float]] = {contender: [] for contender in CASES[name].contenders}
    with ExitStack() as stack:
        pipe, command = subprocess.PIPE, [sys.executable, __file__, "--cases", name, "--serve"]
        processes = {
            contender: stack.enter_context(
                subprocess.Popen([*command, contender], stdin=pipe, stdout=pipe, text=True)
            )
            for contender in seconds
        }
        for process in processes.values():
            assert process.stdout
            process.stdout.readline()
        for _ in range(1 + rounds):
            for contender, process in processes.items():
                assert process.stdout
                print(file=process.stdin, flush=True)
                seconds[contender].append(float(process.stdout.readline()))
        statuses = {c: Path(f"/proc/{p.pid}/status").read_text() for c, p in processes.items()}

    figures, (*_, baseline) = [], seconds.values()
    for contender, own in seconds.items():
        ratios = [theirs / ours for theirs, ours in zip(baseline[1:], own[1:], strict=True)]
        figures.append(
            {
                "contender": contender,
                "first_round_ms": 1e3 * own[0],
                "best_round_ms": 1e3 * min(own),
                "step_ms": 1e3 * statistics.median(own[1:]),
                "speed": [min(ratios), statistics.median(ratios), max(ratios)],
                "peak_memory_mb": peak_memory_mb(statuses[contender]),
            }
        )
    return figures


def measure_categories() -> list[dict[str, Any]]:
    """Train the command's own model for an epoch, on 100,000 rows with 3,000 categories."""
    import oarlock as ol

    command = Path(ol.__file__).parent / "oarlock-command"
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "shops.csv").open("w", newline="") as file:
            shops, prices = cases.rng.integers(3000, size=100_000), cases.normal(100_000)
            rows = ([f"shop {s}", p, s % 7 + p] for s, p in zip(shops, prices, strict=True))
            csv.writer(file).writerows([["shop", "price", "sales"], *rows])
        run = partial(subprocess.run, cwd=folder, check=True, capture_output=True, text=True)
        run([command, "init", "shops.csv", "--target", "sales", "--out", "model.pbtxt"])
        train = [command, "train", "model.pbtxt", "--epochs", "1", "--threads", "1", "--out", "run"]
        kibibytes = run(["time", "--format", "%M", *train]).stderr.split()[-1]
    return [{"contender": "oarlock", "peak_memory_mb": int(kibibytes) * 1024 / 1e6}]


def print_figures(name: str, figures: list[dict[str, Any]]) -> None:
    print(name)
    for each in figures:
        line = f"  {each['contender']:<12}{each['peak_memory_mb']:6.0f} MB"
        if "step_ms" in each:
            line += (
                "{step_ms:10.3f} ms (first {first_round_ms:.3f}, best {best_round_ms:.3f})".format(
                    **each
                )
            )
        if each is not figures[-1]:
            line += "; {1:.2f}x the speed of the last ({0:.2f} to {2:.2f})".format(*each["speed"])
        print(line, flush=True)


def main() -> None:
    names = [*CASES, CATEGORIES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", action="store_true", help="print a line for each case")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be positive")
    if args.serve:
        serve(CASES[args.cases[0]], args.serve)
        return

    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", JAX_PLATFORMS="cpu")
    for name in args.cases:
        figures = measure_categories() if name == CATEGORIES else measure(name, args.rounds)
        if args.json:
            print(json.dumps({"case": name, "contenders": figures}), flush=True)
        else:
            print_figures(name, figures)


if __name__ == "__main__":
    main()
