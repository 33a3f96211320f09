"""Time Oarlock's training step against PyTorch and JAX on the same CPUs.

The other frameworks are called peers, and all the frameworks together contenders. In each round,
every contender is measured once, one after another, so that drift in the machine's speed affects
all of them alike.

Run it with a Python that has the peers (bench/requirements.txt). It builds Oarlock first.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from peers import PEERS
from workloads import MODELS, NETWORKS, WORKLOADS

ROOT = Path(__file__).resolve().parent.parent
BUILT = ROOT / "bazel-bin"
# The pause after a measurement, in which that contender's threads stop spinning.
SETTLING_SECONDS = 0.25

Sample = dict[str, Any]  # One measurement: median_us, first_step_ms and peak_rss_mib.


@dataclass
class Contender:
    """One framework on one workload, and what each round has measured."""

    name: str
    version: str
    measure: Callable[[float], Sample]  # Times steps for the given number of seconds.
    samples: list[Sample] = field(default_factory=list)

    def figures(self, key: str) -> list[float]:
        """Return the figure named `key` from each round."""
        return [sample[key] for sample in self.samples]

    @property
    def step_us(self) -> float:
        """The median over the rounds of each round's median step time, in microseconds."""
        return statistics.median(self.figures("median_us"))


def output_of(*command: object) -> str:
    """Run a command that must succeed, and return its standard output."""
    finished = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    if finished.returncode:
        raise SystemExit(f"{command[0]} failed with status {finished.returncode}")
    return finished.stdout


def oarlock(workload: str, args: argparse.Namespace) -> Contender:
    """Make the contender that runs `oarlock bench`. Each round starts a new process."""
    command: list[object] = [BUILT / "cli/oarlock", "bench", MODELS / f"{workload}.pbtxt"]
    command += ["--json", "--threads", args.threads]
    network = NETWORKS.get(workload)
    command += ["--classes", network.classes] if network else ["--fetch", "dx", "--fetch", "y"]

    def measure(seconds: float) -> Sample:
        return dict(json.loads(output_of(*command, "--seconds", seconds)))

    return Contender("oarlock", output_of(command[0], "--version").split()[-1], measure)


@contextmanager
def peer(script: str, name: str, workload: str, *flags: object) -> Iterator[Contender]:
    """Start a peer's process, which compiles once and then sleeps between its measurements."""
    command = [sys.executable, str(ROOT / "bench" / script), name, workload, *map(str, flags)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as process:

        def reply() -> Sample:
            assert process.stdout
            line = process.stdout.readline()
            if not line:
                raise SystemExit(f"{name} failed on {workload}; --peers can leave it out")
            return dict(json.loads(line))

        def measure(seconds: float) -> Sample:
            print(seconds, file=process.stdin)
            return reply()

        yield Contender(name, reply()["version"], measure)


def fma_peak() -> float:
    """Measure the peak GFLOP/s of the CPUs in use, by running fma_peak on all of them at once."""
    copies = [
        subprocess.Popen(
            ["taskset", "--cpu-list", str(cpu), BUILT / "bench/fma_peak"], stdout=subprocess.PIPE
        )
        for cpu in os.sched_getaffinity(0)
    ]
    return sum(float(copy.communicate()[0]) for copy in copies)


def run_rounds(contenders: list[Contender], args: argparse.Namespace) -> float:
    """Measure the contenders in turn, and return the best FMA peak between rounds."""
    peak = 0.0
    for _ in range(args.rounds):
        for contender in contenders:
            contender.samples.append(contender.measure(args.seconds))
            time.sleep(SETTLING_SECONDS)
        peak = max(peak, fma_peak())
    return peak


def compare(workload: str, args: argparse.Namespace) -> dict[str, Any]:
    """Measure one workload, and return its summary."""
    with ExitStack() as stack:
        in_python = args.python and workload in NETWORKS
        contenders = [] if in_python else [oarlock(workload, args)]
        for name in ["oarlock", *args.peers] if in_python else args.peers:
            process = peer("peers.py", name, workload, "--threads", args.threads)
            contenders.append(stack.enter_context(process))
        peak = run_rounds(contenders, args)
    flops = NETWORKS[workload].flops if workload in NETWORKS else None
    return summarize(workload, contenders, peak, flops)


def summarize(
    workload: str, contenders: list[Contender], peak: float, flops: float | None
) -> dict[str, Any]:
    """Collect one workload's figures, of which Oarlock's come first.

    The speed-up is the median of each round's own ratio.
    """
    summary: dict[str, Any] = {"workload": workload, "fma_peak_gflops": peak}
    summary["contenders"] = [
        {
            "name": c.name,
            "version": c.version,
            "step_us": c.step_us,
            "rounds_us": c.figures("median_us"),
            "share_of_peak": flops and flops / c.step_us / 1e3 / peak,
            "first_step_ms": statistics.median(c.figures("first_step_ms")),
            "peak_memory_mb": max(c.figures("peak_rss_mib")) * 2**20 / 1e6,
        }
        for c in contenders
    ]
    ours, *peers = contenders
    if peers:
        fastest = min(peers, key=lambda c: c.step_us)
        pairs = zip(fastest.figures("median_us"), ours.figures("median_us"), strict=True)
        summary["fastest_peer"] = fastest.name
        summary["speedup"] = statistics.median(theirs / own for theirs, own in pairs)
    return summary


def print_table(summary: dict[str, Any]) -> None:
    """Print a workload's figures for a person."""
    line = "{:<28}{:>10}{:>20}{:>9}{:>16}{:>12}".format
    print(
        line(summary["workload"], "step, us", "rounds", "of peak", "first step, ms", "memory, MB")
    )
    for c in summary["contenders"]:
        print(
            line(
                f"  {c['name']} {c['version']}",
                f"{c['step_us']:.1f}",
                f"{min(c['rounds_us']):.1f} to {max(c['rounds_us']):.1f}",
                f"{c['share_of_peak']:.0%}" if c["share_of_peak"] else "-",
                f"{c['first_step_ms']:.1f}",
                f"{c['peak_memory_mb']:.0f}",
            )
        )
    if "speedup" in summary:
        print(f"  {summary['speedup']:.2f}x the fastest peer, {summary['fastest_peer']}")
    print(f"  FMA peak {summary['fma_peak_gflops']:.0f} GFLOP/s\n", flush=True)


def parse_arguments(
    parser: argparse.ArgumentParser, rounds: int, seconds: float
) -> argparse.Namespace:
    """Add the flags that every comparison has, with these defaults, and read the command line."""
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=rounds, help="measurements of each contender")
    parser.add_argument(
        "--seconds", type=float, default=seconds, help="the length of a measurement"
    )
    parser.add_argument("--json", action="store_true", help="print a line for each workload")
    args = parser.parse_args()
    if not 1 <= args.threads <= len(os.sched_getaffinity(0)):
        parser.error("--threads must be between 1 and the number of available CPUs")
    if args.rounds < 1 or not args.seconds > 0:
        parser.error("--rounds and --seconds must be positive")
    return args


def main() -> None:
    """Build, pin every contender to the same CPUs, and compare them on each workload."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--python", action="store_true", help="train through the oarlock package")
    args = parse_arguments(parser, rounds=5, seconds=1)
    os.chdir(ROOT)
    output_of("bazel", "build", "--noshow_progress", "//cli:oarlock", "//bench:fma_peak")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    for workload in args.workloads:
        summary = compare(workload, args)
        if args.json:
            print(json.dumps(summary), flush=True)
        else:
            print_table(summary)


if __name__ == "__main__":
    main()
