"""Time two single-thread replicas against one thread, on mlp at 256 samples a replica.

Oarlock's replicas run in one process and as MPI ranks, and are compared with PyTorch's
DistributedDataParallel on Gloo. Run this with a Python that has PyTorch (bench/requirements.txt),
on a machine with Open MPI. It builds Oarlock first.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable

from compare import BUILT, ROOT, SETTLING_SECONDS, output_of
from workloads import CLASSES, MODELS

SAMPLES = 256
MPIRUN = ROOT / "tests/executor/collective/mpi/mpirun"  # This wrapper uses only loopback.


def oarlock(steps: int, threads: int = 1, ranks: int = 1) -> float:
    """Return Oarlock's median step in microseconds, with `threads` replicas in each rank."""
    command: list[object] = [MPIRUN, "-n", ranks] if ranks > 1 else []
    command += [BUILT / "cli/oarlock", "bench", MODELS / "mlp.pbtxt", "--json", "--threads", 1]
    command += ["--devices", ",".join(["cpu"] * threads), "--classes", CLASSES, "--steps", steps]
    command += ["--batch-size", SAMPLES * threads * ranks]
    return float(json.loads(output_of(*command))["median_us"])


def torch(steps: int, ranks: int = 1) -> float:
    """Return PyTorch's median step in microseconds."""
    with tempfile.TemporaryDirectory() as folder:
        script = ROOT / "bench/ddp_peer.py"
        return float(output_of(sys.executable, script, ranks, SAMPLES, steps, f"{folder}/store"))


# For each contender: the function that times it, its number of replicas, and its baseline.
CONTENDERS: dict[str, tuple[Callable[[int], float], int, str]] = {
    "oarlock, one thread": (oarlock, 1, "oarlock, one thread"),
    "oarlock, two replicas": (lambda steps: oarlock(steps, threads=2), 2, "oarlock, one thread"),
    "oarlock, two MPI ranks": (lambda steps: oarlock(steps, ranks=2), 2, "oarlock, one thread"),
    "torch, one thread": (torch, 1, "torch, one thread"),
    "torch, DDP on two ranks": (lambda steps: torch(steps, ranks=2), 2, "torch, one thread"),
}


def run_rounds(rounds: int, steps: int) -> dict[str, list[float]]:
    """Return each contender's median step time in each round."""
    times: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    for _ in range(rounds):
        for name, (measure, _, _) in CONTENDERS.items():
            times[name].append(measure(steps))
            time.sleep(SETTLING_SECONDS)
    return times


def print_table(times: dict[str, list[float]]) -> None:
    """Print the results. Scaling is throughput over the baseline's, as a median over rounds."""
    line = "{:<26}{:>10}{:>18}{:>13}{:>9}".format
    print(line("", "step, us", "rounds", "samples/s", "scaling"))
    for name, (_, replicas, baseline) in CONTENDERS.items():
        own, step_us = times[name], statistics.median(times[name])
        scaling = statistics.median(
            replicas * alone / shared for alone, shared in zip(times[baseline], own, strict=True)
        )
        rate = replicas * SAMPLES / step_us * 1e6
        spread = f"{min(own):.0f} to {max(own):.0f}"
        print(line(name, f"{step_us:.0f}", spread, f"{rate:.0f}", f"{scaling:.2f}x"))


def main() -> None:
    """Build, pin the process to two CPUs, and compare."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="measurements of each contender")
    parser.add_argument("--steps", type=int, default=200, help="steps in each measurement")
    args = parser.parse_args()
    if args.rounds < 1 or args.steps < 20:
        parser.error("--rounds must be at least 1, and --steps at least 20")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("this benchmark needs two CPUs")
    os.chdir(ROOT)
    output_of("bazel", "build", "--noshow_progress", "//cli:oarlock")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    # Cross-memory attach is Open MPI's fastest transport within a machine, where it is permitted.
    os.environ.setdefault("OMPI_MCA_btl_vader_single_copy_mechanism", "cma")
    print_table(run_rounds(args.rounds, args.steps))


if __name__ == "__main__":
    main()
