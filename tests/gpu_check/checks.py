"""The parts of the check.

A part, such as `api` or `training`, is a generator. Before its `yield` it queues the processes that
it needs, and after that it waits for them. So the parts of one command share the cores, and the
earlier parts' processes start first.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from commands import Outcome, Runner
from results import FAIL, PASS, SKIP, UNFINISHED, Result

HERE = Path(__file__).resolve().parent
DEVICE = "cuda:0"
TWO_RANKS, SEVERAL_GPUS = "two_ranks_test", ["replicas_test", "batch_rules_test"]
RANDOM_GRAPHS, GRAPHS_PER_CASE = 100, 10
ACCURACY = 0.87

Cases = list[Future[Outcome]]


@dataclass(frozen=True)
class Context:
    """What a part is given: a runner for its processes, and `note` to record each result."""

    runner: Runner
    note: Callable[[str, Result], None]
    gpus: int
    simulated: bool
    patience: float

    @property
    def oarlock(self) -> Path:
        """The path of the `oarlock` command, which has the test suites linked in."""
        return self.runner.scratch / "cli/oarlock"


# ---- Test suites ---------------------------------------------------------------------------------


def start_suite(c: Context, suite: str, name: str = "", wrapper: Sequence[object] = ()) -> Cases:
    """Queue each case of a suite that is linked into the command."""
    name = name or suite
    c.note(name, Result(UNFINISHED, "not started"))
    listing = c.runner.run(name, c.oarlock, "--suite", suite, OARLOCK_TEST_DEVICES=DEVICE)
    if listing.problem:
        raise OSError(f"{suite} cannot be listed: {listing.problem}")
    seeds = range(0, RANDOM_GRAPHS if suite == "random_graph_test" else 1, GRAPHS_PER_CASE)
    cases = [(*case, seed) for case in enumerate(listing.text.split()) for seed in seeds]
    return [
        c.runner.start(
            f"{name}.{count}.{case}",
            *[*wrapper, c.oarlock, "--suite", suite, number],
            OARLOCK_TEST_DEVICES=DEVICE,
            OARLOCK_TEST_REPLICAS=str(c.gpus),
            OARLOCK_TEST_GRAPHS=str(GRAPHS_PER_CASE),
            OARLOCK_TEST_SEED=str(seed),
        )
        for count, (number, case, seed) in enumerate(cases)
    ]


def judge_cases(ended: list[Outcome], count: int) -> Result:
    """Return a suite's result so far. One failed case makes it a failure."""
    failed = [outcome for outcome in ended if outcome.status]
    good = [outcome for outcome in ended if outcome.status == 0]
    if failed:
        others = (
            f", and {len(failed) - 1} more of {count}" if failed[1:] and len(ended) == count else ""
        )
        return Result(FAIL, failed[0].problem + others)
    skipped = sum("[  SKIPPED ]" in outcome.text for outcome in good)
    detail = f"{len(good) - skipped} of {count} passed" + (
        f", {skipped} with skips" if skipped else ""
    )
    return Result(PASS if len(good) == count else UNFINISHED, detail)


def await_suites(c: Context, suites: dict[str, Cases]) -> None:
    """Note each suite's result as its cases end."""
    names = {case: name for name, cases in suites.items() for case in cases}
    ended: dict[str, list[Outcome]] = {name: [] for name in suites}
    for case in as_completed(names):
        name = names[case]
        ended[name].append(case.result())
        c.note(name, judge_cases(ended[name], len(suites[name])))


def api(c: Context) -> Iterator[None]:
    """Check what Oarlock and its simulator assume of the driver, NVRTC and cuBLAS."""
    case = c.runner.start("api_test", HERE / "tests/api_test")
    yield
    await_suites(c, {"api_test": [case]})


def replicas(c: Context) -> Iterator[None]:
    """Test two NCCL ranks on one GPU and, if there are several GPUs, replicas across them."""
    names = [TWO_RANKS, *SEVERAL_GPUS] if c.gpus > 1 else [TWO_RANKS]
    suites = {name: start_suite(c, name) for name in names}
    yield
    await_suites(c, suites)
    if c.gpus == 1:
        c.note("several GPUs", Result(SKIP, "there is one GPU"))


def conformance(c: Context) -> Iterator[None]:
    """Run the suites that every device must pass, and the GPU's own."""
    names = (HERE / "tests/suites.txt").read_text().split()
    suites = {
        name: start_suite(c, name) for name in names if name not in [TWO_RANKS, *SEVERAL_GPUS]
    }
    yield
    await_suites(c, suites)


def sanitizer(c: Context) -> Iterator[None]:
    """Run every kind of kernel under compute-sanitizer."""
    folders = [os.environ.get("PATH", ""), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
    program = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    flags = ["--error-exitcode", 1, "--report-api-errors", "no"]
    suites = {
        tool: start_suite(c, "kernels_test", tool, [program, "--tool", tool, *flags])
        for tool in (["memcheck", "racecheck", "synccheck"] if program else [])
    }
    yield
    await_suites(c, suites)
    if not program:
        c.note("compute-sanitizer", Result(SKIP, "it is neither on PATH nor under CUDA_HOME"))


# ---- Training ------------------------------------------------------------------------------------


class Run:
    """A run of the example classifier on Fashion-MNIST."""

    def __init__(self, c: Context, name: str, *flags: object) -> None:
        self.folder = c.runner.scratch / name
        command = [
            c.oarlock,
            "train",
            HERE / "examples/fashion_mlp.pbtxt",
            "--data-dir",
            HERE / "data",
        ]
        self.outcome = c.runner.start(f"train-{name}", *command, "--out", self.folder, *flags)

    def read(self, file: str) -> bytes:
        """Return the contents of one of the run's files."""
        return (self.folder / file).read_bytes()

    def metrics(self, key: str, split: str | None = None) -> list[float]:
        """Return the figure `key` from each line of metrics, or from each line of one split."""
        lines = map(json.loads, self.read("metrics.jsonl").splitlines())
        return [line[key] for line in lines if split in (None, line["split"])]


def losses_match(limit: float) -> Callable[[Run, Run], Result]:
    """Return a function that checks that two runs' losses agree within a relative `limit`.

    The limits allow for a rounding error that flips a ReLU, after which two correct runs drift
    apart by some tenths of a percent. The strict comparisons are in the conformance suites.
    """

    def judge(run: Run, reference: Run) -> Result:
        pairs = zip(run.metrics("loss"), reference.metrics("loss"), strict=True)
        gaps = [abs(own / wanted - 1) for own, wanted in pairs]
        verdict = PASS if all(gap < limit for gap in gaps) else FAIL
        return Result(verdict, f"losses within {max(gaps):.1e} of the CPU's (limit {limit:g})")

    return judge


def is_identical(run: Run, other: Run) -> Result:
    """Whether two runs have written the same bytes."""
    files = ["checkpoint.safetensors", "metrics.jsonl"]
    differing = [file for file in files if run.read(file) != other.read(file)]
    return Result(FAIL, f"{differing[0]} differs") if differing else Result(PASS, "byte for byte")


def is_accurate(run: Run) -> Result:
    """Whether a whole run reaches the example's accuracy on the test set."""
    accuracies = run.metrics("accuracy", "eval")
    detail = f"test accuracy {accuracies[-1]:.2%} at the end, and {max(accuracies):.2%} at best"
    return Result(PASS if max(accuracies) >= ACCURACY else FAIL, detail)


def training(c: Context) -> Iterator[None]:
    """Train examples/fashion_mlp.pbtxt: 50 steps to compare with the CPU's, and a whole run."""

    def short(name: str, device: str, *flags: str) -> Run:
        return Run(c, name, "--steps", 50, "--eval-every", 25, "--devices", device, *flags)

    mixed = "--precision", "bfloat16"
    cpu, gpu = short("cpu", "cpu"), short("gpu", DEVICE)
    checks: dict[str, tuple[Callable[..., Result], list[Run]]] = {
        "50 steps": (losses_match(0.01), [gpu, cpu]),
        "50 steps again": (is_identical, [short("again", DEVICE), gpu]),
        "50 steps in TF32": (losses_match(0.03), [short("tf32", DEVICE, "--tf32"), cpu]),
        "50 steps in bfloat16": (
            losses_match(0.03),
            [short("bfloat16", DEVICE, *mixed), short("cpu-bfloat16", "cpu", *mixed)],
        ),
    }
    whole = f"5 epochs, to {ACCURACY:.0%}"
    if not c.simulated:
        checks[whole] = is_accurate, [Run(c, "whole", "--devices", DEVICE)]
    yield
    for check, (judge, runs) in checks.items():
        outcomes = [run.outcome.result() for run in runs]
        bad = next((outcome for outcome in outcomes if outcome.problem), None)
        c.note(check, failure(bad) if bad else judge(*runs))
    if c.simulated:
        c.note(whole, Result(SKIP, "the simulator is too slow"))


def failure(outcome: Outcome) -> Result:
    """The result of a command that has not succeeded."""
    return Result(UNFINISHED if outcome.status is None else FAIL, outcome.problem)


# ---- Benchmarks, which queue nothing, since they need the machine to themselves ------------------


def judge_figures(summary: dict[str, Any], simulated: bool) -> Result:
    """A row of a benchmark passes if Oarlock has run. No speed fails it."""
    missing = summary["missing"]
    verdict = FAIL if "oarlock" in missing else PASS
    absences = [f"no {peer}: {cause[:120]}" for peer, cause in missing.items()]
    if simulated:
        return Result(verdict, "; ".join(["the simulator's times are not kept", *absences]))
    figures = [f"{who} {us:.1f} us" for who, us in summary["step_us"].items()]
    if "speedup" in summary:
        figures.insert(0, f"{summary['speedup']:.2f}x {summary['fastest_peer']}")
    if "share_of_copy" in summary:
        figures.append(
            f"{summary['share_of_copy']:.0%} of a copy's {summary['copy_gbps']:.0f} GB/s"
        )
    for gpus, gain in summary.get("gains", {}).items():
        figures.append(f"{gain:.2f}x the samples a second on {gpus}")
    return Result(verdict, "; ".join([*figures, *absences]), summary)


def compare(c: Context, name: str, workloads: list[str], *flags: object) -> None:
    """Run bench/compare_gpu.py, and note each row as it comes."""

    def on_line(line: str) -> None:
        if line.startswith("{"):
            summary = json.loads(line)
            c.note(
                f"{summary['workload']}, {summary['precision']}",
                judge_figures(summary, c.simulated),
            )

    command = [sys.executable, HERE / "bench/compare_gpu.py", "--built", c.runner.scratch, "--json"]
    command += ["--rounds", 1 if c.simulated else 3, "--seconds", 0.25]
    command += ["--time-limit", c.runner.deadline - time.monotonic()]
    outcome = c.runner.run(name, *command, "--workloads", *workloads, *flags, on_line=on_line)
    if outcome.problem:
        c.note(f"the rest of {name}", failure(outcome))


def benchmark(c: Context) -> Iterator[None]:
    """Time dropout against a copy, and the small networks against PyTorch and JAX."""
    yield
    if c.simulated:
        flags = "--dropout-size", 1 << 16, "--peers", "jax", "--peers-device", "cpu"
        compare(c, "benchmark", ["dropout", "mlp-tiny"], *flags)
    else:
        workloads = ["dropout", "mlp-tiny", "mlp", "cnn", "gpt", "gru"]
        compare(c, "benchmark", workloads, "--patience", 120 * c.patience)


def large(c: Context) -> Iterator[None]:
    """Time the mlp on more and more GPUs, and ResNet-18 and GPT-2 against PyTorch and JAX."""
    yield
    if c.gpus > 1:
        compare(c, "scaling", ["scaling"])
    else:
        c.note("scaling", Result(SKIP, "there is one GPU"))
    if c.simulated:
        c.note("resnet18 and gpt2", Result(SKIP, "the simulator is too slow"))
    else:
        compare(c, "large", ["resnet18", "gpt2"], "--patience", 180 * c.patience)
