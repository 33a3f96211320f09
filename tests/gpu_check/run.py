#!/usr/bin/env python3
"""Check Oarlock on this machine's GPUs, going on past failures, and end with one table.

Each part has a time limit, and together they stay under 8 minutes. The benchmark's peers run if
this Python has PyTorch and JAX.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
OARLOCK = HERE / "cli/oarlock"
DEVICE = "cuda:0"
PASS, FAIL, SKIP = "pass", "FAIL", "skip"
UNJUDGED = SKIP, "it ran, but a simulator's timings mean nothing"
TWO_RANKS, SEVERAL_GPUS = "two_ranks_test", ["replicas_test", "batch_rules_test"]
SPEEDUP_TARGETS = {"mlp-tiny": 2, "mlp": 2, "cnn": 1.2, "gpt": 1.2}
COPY_TARGET = 0.85


@dataclass
class Row:
    """A line of the table."""

    check: str
    verdict: str
    detail: str = ""


@dataclass
class Outcome:
    """How a command ended."""

    out: str
    problem: str  # Empty after success.

    def row(self, check: str) -> Row:
        """Its line, if the exit status says it all."""
        return Row(check, FAIL if self.problem else PASS, self.problem)


@dataclass
class Part:
    """What the checks of one part share."""

    logs: Path
    scratch: Path
    deadline: float
    simulated: bool
    gpus: int

    def run(self, name: str, *command: object, **variables: str) -> Outcome:
        """Run a command until the part's deadline, and keep all that it prints in NAME.log."""
        log = self.logs / f"{name}.log"
        scratch = tempfile.mkdtemp(dir=self.scratch)
        environment = os.environ | variables | {"TEST_TMPDIR": scratch}
        environment["OARLOCK_CACHE_DIR"] = str(self.scratch / "cache")
        with tempfile.TemporaryFile("w+", errors="replace") as out, log.open("w") as errors:
            process = subprocess.Popen(
                list(map(str, command)),
                stdout=out,
                stderr=errors,
                cwd=HERE,
                env=environment,
                start_new_session=True,
            )
            try:
                status = process.wait(max(0, self.deadline - time.monotonic()))
                problem = f"exit status {status}; see {log.name}" if status else ""
            except subprocess.TimeoutExpired:
                problem = f"out of time; see {log.name}"
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            out.seek(0)
            text = out.read()
            errors.write(text)
        return Outcome(text, problem)

    def run_suite(self, name: str, suite: str, *wrapper: object) -> Row:
        """Run one of the test suites that are linked into the command."""
        variables = {
            "OARLOCK_TEST_DEVICES": DEVICE,
            "OARLOCK_TEST_GRAPHS": "10" if suite in SEVERAL_GPUS else "100",
            "OARLOCK_TEST_REPLICAS": str(self.gpus),
        }
        return self.run(name, *wrapper, OARLOCK, "--suite", suite, **variables).row(name)


def side_by_side(check: Callable[[str], Row], names: list[str]) -> Iterator[Row]:
    """Most of a suite's time goes to compiling, on one CPU."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        yield from pool.map(check, names)


# ---- The parts -----------------------------------------------------------------------------------


def api(part: Part) -> Iterator[Row]:
    """What Oarlock and its simulator assume of the driver, NVRTC and cuBLAS."""
    yield part.run("api_test", HERE / "tests/api_test").row("api_test")


def conformance(part: Part) -> Iterator[Row]:
    """The suites that every device must pass, and the GPU's own."""
    suites = (HERE / "tests/suites.txt").read_text().split()
    suites = [suite for suite in suites if suite not in [TWO_RANKS, *SEVERAL_GPUS]]
    yield from side_by_side(lambda suite: part.run_suite(suite, suite), suites)


def sanitizer(part: Part) -> Iterator[Row]:
    """Every kind of kernel under compute-sanitizer."""
    folders = [os.environ.get("PATH", ""), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
    program = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    if not program:
        yield Row("compute-sanitizer", SKIP, "it is neither on PATH nor under CUDA_HOME")
        return

    def check(tool: str) -> Row:
        wrapper = [program, "--tool", tool, "--error-exitcode", 1, "--report-api-errors", "no"]
        return part.run_suite(tool, "kernels_test", *wrapper)

    yield from side_by_side(check, ["memcheck", "racecheck", "synccheck"])


def write_pictures(folder: Path, split: str, count: int) -> list[str]:
    """Write noisy pictures whose class is a slightly brighter band. Return the flags for them."""
    chance = random.Random(split)
    labels = bytes(chance.randrange(10) for _ in range(count))
    dim, bright = (bytes(lift + x // 2 for x in range(256)) for lift in (0, 40))
    pixels = b"".join(
        chance.randbytes(28).translate(bright if row // 2 == label else dim)
        for label in labels
        for row in range(28)
    )
    images, answers = folder / f"{split}-images.idx", folder / f"{split}-labels.idx"
    images.write_bytes(struct.pack(">4I", 0x803, count, 28, 28) + pixels)
    answers.write_bytes(struct.pack(">2I", 0x801, count) + labels)
    return [f"--{split}", f"image={images}", f"--{split}", f"label={answers}"]


def training(part: Part) -> Iterator[Row]:
    """The example classifier: beside the CPU, run again, and with TF32."""
    flags = write_pictures(part.scratch, "train", 2000) + write_pictures(part.scratch, "eval", 500)
    runs = {"cpu": ["cpu"], "gpu": [DEVICE], "again": [DEVICE], "tf32": [DEVICE, "--tf32"]}
    for name, placement in runs.items():
        command = [OARLOCK, "train", HERE / "examples/fashion_mlp.pbtxt", "--epochs", 3, *flags]
        command += ["--out", part.scratch / name, "--devices", *placement]
        if (outcome := part.run(f"train-{name}", *command)).problem:
            yield outcome.row(f"train on {' '.join(placement)}")

    def read(run: str, file: str) -> bytes:
        return (part.scratch / run / file).read_bytes()

    def metrics(run: str, key: str) -> list[float]:
        return [json.loads(line)[key] for line in read(run, "metrics.jsonl").splitlines()]

    def follows_cpu(check: str, run: str, limit: float) -> Row:
        pairs = zip(metrics(run, "loss"), metrics("cpu", "loss"), strict=True)
        gap = max(abs(own / wanted - 1) for own, wanted in pairs)
        accuracy = metrics(run, "accuracy")[-1]
        detail = f"losses within {gap:.1e} (limit {limit:g}), accuracy {accuracy:.3f}"
        return Row(check, PASS if gap < limit and accuracy > 0.9 else FAIL, detail)

    yield follows_cpu("follows the CPU", "gpu", 0.01)
    files = ["checkpoint.safetensors", "metrics.jsonl"]
    same = all(read("gpu", file) == read("again", file) for file in files)
    yield Row("repeats byte for byte", PASS if same else FAIL)
    yield follows_cpu("TF32 follows the CPU", "tf32", 0.1)


def replicas(part: Part) -> Iterator[Row]:
    """Two NCCL ranks on one GPU and, if there are several, replicas on them and their scaling."""
    yield part.run_suite(TWO_RANKS, TWO_RANKS)
    if part.gpus < 2:
        yield Row("several GPUs", SKIP, f"it takes 2, not {part.gpus}")
        return
    command = [sys.executable, HERE / "bench/compare_gpu.py", "--built", HERE, "--json"]
    outcome = part.run("scaling", *command, "--workloads", "scaling")
    if outcome.problem:
        yield outcome.row("scaling")
    for summary in map(json.loads, outcome.out.splitlines()):
        times = summary["step_us"].values()
        for (gpus, gain), us in zip(summary["gains"].items(), times, strict=True):
            timed = PASS, f"{us:.1f} us a step, {gain:.2f}x one GPU's samples a second"
            yield Row(f"scaling: mlp on {gpus}", *(UNJUDGED if part.simulated else timed))
    for suite in SEVERAL_GPUS:
        yield part.run_suite(suite, suite)


def judge(summary: dict[str, Any]) -> tuple[str, str]:
    """The verdict on a workload's figures, and the figures."""
    times = ", ".join(f"{who} {us:.1f} us" for who, us in summary["step_us"].items())
    if share := summary.get("share_of_copy"):
        detail = f"{share:.0%} of a copy's {summary['copy_gbps']:.0f} GB/s"
        verdict = PASS if share >= COPY_TARGET else FAIL
        return verdict, f"{detail} (target {COPY_TARGET:.0%}): {times}"
    if speedup := summary.get("speedup"):
        target = SPEEDUP_TARGETS[summary["workload"]]
        # Beating only some of the peers does not meet the target.
        verdict = FAIL if speedup < target else SKIP if summary["missing"] else PASS
        detail = f"{speedup:.2f}x {summary['fastest_peer']}"
        return verdict, f"{detail} (target {target}x): {times}"
    return SKIP, f"no peer ran: {times}"


def benchmark(part: Part) -> Iterator[Row]:
    """Dropout beside a copy, and training steps beside the peers."""
    command = [sys.executable, HERE / "bench/compare_gpu.py", "--built", HERE, "--json"]
    command += ["--rounds", 1, "--dropout-size", 1 << 20] if part.simulated else ["--rounds", 3]
    networks = ["mlp-tiny", "mlp"] if part.simulated else list(SPEEDUP_TARGETS)
    for workloads in ["dropout"], networks:
        outcome = part.run(f"benchmark-{workloads[-1]}", *command, "--workloads", *workloads)
        for summary in map(json.loads, outcome.out.splitlines()):
            name = summary["workload"]
            yield Row(name, *(UNJUDGED if part.simulated else judge(summary)))
            for peer, failure in summary.get("missing", {}).items():
                yield Row(f"{name}, {peer}", SKIP, failure[:100])
        if outcome.problem:
            yield outcome.row(", ".join(workloads))


# With the seconds that each may take. What one leaves over goes to the next.
PARTS = {
    "api": (api, 15),
    "conformance": (conformance, 170),
    "sanitizer": (sanitizer, 50),
    "training": (training, 20),
    "benchmark": (benchmark, 120),
    "replicas": (replicas, 100),
}


def run_parts(args: argparse.Namespace, devices: str) -> Iterator[tuple[str, Row]]:
    """Give each row with the name of its part."""
    deadline = time.monotonic()
    simulated, gpus = "Simulated GPU" in devices, devices.count("\ncuda:")
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.parts:
            function, seconds = PARTS[name]
            deadline += seconds * args.patience
            print(f"{name}: {function.__doc__}", file=sys.stderr, flush=True)
            try:
                for row in function(Part(args.logs, Path(scratch), deadline, simulated, gpus)):
                    yield name, row
            except (OSError, ValueError, KeyError) as error:
                yield name, Row("the rest", FAIL, f"{type(error).__name__}: {error}")


def main() -> int:
    """Run the parts, and fail if any check does."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--logs", type=Path, default="logs", help="a folder (default: logs)")
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time limits")
    args = parser.parse_args()
    args.parts = args.parts or list(PARTS)
    for name in set(args.parts) - set(PARTS):
        parser.error(f"{name} is none of {', '.join(PARTS)}")
    args.logs.mkdir(parents=True, exist_ok=True)

    folders = [str(HERE / "lib"), os.environ.get("LD_LIBRARY_PATH")]  # For cmocka.
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))

    start = time.monotonic()
    devices = subprocess.run([OARLOCK, "devices"], stdout=subprocess.PIPE, text=True).stdout
    rows = list(run_parts(args, devices))
    failures = sum(row.verdict == FAIL for _, row in rows)
    skips = sum(row.verdict == SKIP for _, row in rows)
    lines = [
        f"{name:<13}{row.check:<26}{row.verdict:<6}{row.detail}".rstrip() for name, row in rows
    ]
    lines.append(
        f"\n{len(rows) - failures - skips} passed, {failures} failed and {skips} skipped"
        f" in {time.monotonic() - start:.0f} s. The logs are in {args.logs}."
    )
    table = "\n".join([devices, *lines])
    (args.logs / "table.txt").write_text(table + "\n")
    print(f"\n{table}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
