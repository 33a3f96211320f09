"""Time whole runs of the Fashion-MNIST MLP, from start to exit, on two CPUs.

Each round times one Oarlock run, two Oarlock runs at once, and one PyTorch run. Run this with a
Python that has PyTorch (bench/requirements.txt). It builds Oarlock first.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

from compare import BUILT, ROOT, output_of

THREADS = "2"


def seconds_for(commands: list[list[str]]) -> float:
    """Run the commands in parallel, and return the seconds until the last one ends."""
    start = time.perf_counter()
    quiet = subprocess.DEVNULL
    running = [subprocess.Popen(command, stdout=quiet, stderr=quiet) for command in commands]
    for process, command in zip(running, commands, strict=True):
        if process.wait():
            raise SystemExit(f"this failed: {' '.join(command)}")
    return time.perf_counter() - start


def contenders(data: str, out: str) -> dict[str, list[list[str]]]:
    """Return the commands of each contender. The first contender is the baseline."""
    train = [str(BUILT / "cli/oarlock"), "train", "examples/fashion_mlp.pbtxt", "--overwrite"]
    train += ["--data-dir", data, "--threads", THREADS, "--out"]
    return {
        "oarlock": [[*train, f"{out}/a"]],
        "oarlock, two at once": [[*train, f"{out}/a"], [*train, f"{out}/b"]],
        "torch": [[sys.executable, "bench/fashion_peer.py", data, f"{out}/torch.pt", THREADS]],
    }


def main() -> None:
    """Build, pin the process to two CPUs, and compare."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each contender")
    args = parser.parse_args()
    data = os.path.abspath(args.data_dir)
    os.chdir(ROOT)
    output_of("bazel", "build", "--noshow_progress", "//cli:oarlock")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(THREADS)])
    with tempfile.TemporaryDirectory() as out:
        commands = contenders(data, out)
        rounds = [list(map(seconds_for, commands.values())) for _ in range(args.rounds)]
    for i, name in enumerate(commands):
        seconds = statistics.median(times[i] for times in rounds)
        ratio = statistics.median(times[i] / times[0] for times in rounds)
        print(f"{name:<22}{seconds:6.1f} s{ratio:7.2f} times as long")


if __name__ == "__main__":
    main()
