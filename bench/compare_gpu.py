"""Time Oarlock's training step against PyTorch and JAX on GPU 0, in rounds as compare.py does.

Every contender reads the loss back at each step. The peers' batches are on the GPU already, while
Oarlock copies each batch from the host. A contender that cannot run is reported and left out.

Two workloads have no peers. `dropout` is compared with a plain copy in GPU memory, and `scaling`
runs Oarlock alone on 1, 2, 4 and 8 GPUs, as far as there are that many.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from compare import BUILT, ROOT, Sample, output_of
from gpu_peers import GPU_PEERS, PRECISIONS
from workloads import CLASSES, DROPOUT_P, GPU_NETWORKS, LARGE_NETWORKS, MODELS

T = TypeVar("T")
Summary = dict[str, Any]

DEFAULT_WORKLOADS = ["dropout", "mlp-tiny", "mlp", "cnn", "gpt", "gru", *LARGE_NETWORKS]
# How many peers may share the GPU with Oarlock, which alone takes 38 GiB for gpt2.
PEERS_AT_ONCE = {"gpt2": 2}
SAMPLES_FOR_EACH_GPU = 256
# Peers must finish compiling this long before --time-limit, to leave time for the measurements.
MEASURING_SECONDS = 60
START = time.monotonic()
CORES = len(os.sched_getaffinity(0))

# Both tensors are state, so a step moves nothing to or from the host but one number.
DROPOUT_MODEL = """
parameter {{ name: "x" shape: {size} initializer {{ type: CONSTANT value: 1 }} }}
parameter {{ name: "y" shape: {size} initializer {{ type: CONSTANT value: 0 }} }}
parameter {{ name: "one" initializer {{ type: CONSTANT value: 1 }} }}
op {{ type: "dropout" input: "x" output: "dropped" attr {{ name: "p" f: {p} }} }}
op {{ type: "update" name: "store" input: ["y", "dropped"] }}
"""


class CannotRunError(Exception):
    """A contender has failed. The message is its whole error output."""


def run_program(args: argparse.Namespace, program: str, *arguments: object) -> str:
    """Run one of Oarlock's built programs, and return its standard output."""
    command = list(map(str, [args.built / program, *arguments]))
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=measurement_timeout(args)
        )
    except subprocess.TimeoutExpired as error:
        raise CannotRunError("it has not answered in time") from error
    if done.returncode:
        raise CannotRunError(done.stderr.strip() or f"exit status {done.returncode}")
    return done.stdout


def measurement_timeout(args: argparse.Namespace) -> float:
    """Return the seconds after which a measurement counts as hung."""
    return float(2 * args.seconds + args.patience)


def time_oarlock(args: argparse.Namespace, model: Path, *flags: object, gpus: int = 1) -> float:
    """Measure Oarlock once, in a new process, and return its median step in microseconds."""
    devices = ",".join(f"cuda:{ordinal}" for ordinal in range(gpus))
    flags = "--json", "--devices", devices, "--seconds", args.seconds, *flags
    return float(json.loads(run_program(args, "cli/oarlock", "bench", model, *flags))["median_us"])


class Peer:
    """A peer's process. It compiles as soon as it starts, and sleeps between measurements."""

    def __init__(self, command: list[str], compile_threads: int, stack: ExitStack) -> None:
        self.log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, str(ROOT / "bench/gpu_peers.py"), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,  # So that select() sees all that has not been read.
            env=os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": str(compile_threads)},
        )
        stack.enter_context(self.process)
        stack.callback(self.process.kill)

    def reply(self, deadline: float) -> Sample:
        """Wait until the deadline for the peer's next line of JSON, and return it."""
        out = self.process.stdout
        assert out
        while select.select([out], [], [], max(0, deadline - time.monotonic()))[0]:
            line = out.readline()
            if line.startswith(b"{"):
                return dict(json.loads(line))
            if not line:
                status = self.process.wait()
                self.log.seek(0)
                raise CannotRunError(self.log.read().strip() or f"exit status {status}")
        self.process.kill()
        raise CannotRunError("it has not answered in time")

    def measure(self, args: argparse.Namespace) -> float:
        """Measure the peer once, and return its median step in microseconds."""
        assert self.process.stdin
        with suppress(BrokenPipeError):  # If the peer has exited, `reply` reports why.
            self.process.stdin.write(f"{args.seconds}\n".encode())
        return float(self.reply(time.monotonic() + measurement_timeout(args))["median_us"])


@dataclass
class Row:
    """A row of the results: one workload in one precision, with its measurements so far."""

    workload: str
    precision: str
    rounds: list[dict[str, float]] = field(default_factory=list)  # Microseconds, by contender.
    versions: dict[str, str] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)

    def time_oarlock(self, args: argparse.Namespace) -> float:
        """Measure Oarlock once on this row."""
        flags = ["--precision", "bfloat16" if self.precision == "bfloat16" else "float32"]
        flags += [] if self.precision == "float32" else ["--tf32"]
        classes = GPU_NETWORKS[self.workload].classes
        return time_oarlock(args, MODELS / f"{self.workload}.pbtxt", "--classes", classes, *flags)

    def leave_out(self, name: str, error: CannotRunError) -> None:
        """Record and report that a contender cannot run this row."""
        print(f"{name} cannot run {self.workload} in {self.precision}:\n{error}", file=sys.stderr)
        self.missing[name] = str(error).splitlines()[-1]

    def await_first_steps(self, peers: dict[str, Peer], deadline: float) -> None:
        """Wait until the peers have compiled."""
        for name, peer in peers.items():
            try:
                self.versions[name] = peer.reply(deadline)["version"]
            except CannotRunError as error:
                self.leave_out(name, error)

    def run_rounds(self, peers: dict[str, Peer], rounds: int, args: argparse.Namespace) -> None:
        """Measure Oarlock and the peers in each round. One that fails skips the later rounds."""
        timers = {"oarlock": self.time_oarlock}
        timers |= {name: peer.measure for name, peer in peers.items() if name not in self.missing}
        for _ in range(rounds):
            self.rounds.append({})
            for name, timer in list(timers.items()):
                try:
                    self.rounds[-1][name] = timer(args)
                except CannotRunError as error:
                    self.leave_out(name, error)
                    del timers[name]

    def summary(self) -> Summary:
        """Collect the figures so far. A speed-up is the median of each round's own ratio."""
        step_us, speedups = {}, []
        for name in ["oarlock", *self.versions]:
            own = [times for times in self.rounds if name in times]
            if own:
                step_us[name] = statistics.median(times[name] for times in own)
            ratios = [times[name] / times["oarlock"] for times in own if "oarlock" in times]
            if ratios and name != "oarlock":
                speedups.append((statistics.median(ratios), name))
        summary: Summary = {
            "workload": self.workload,
            "precision": self.precision,
            "step_us": step_us,
            "versions": dict(self.versions),
            "missing": dict(self.missing),
        }
        if speedups:
            summary["speedup"], summary["fastest_peer"] = min(speedups)
        return summary


def in_groups(items: Sequence[T], size: int) -> list[Sequence[T]]:
    """Cut the items into groups of `size`. An empty sequence gives one empty group."""
    size = max(1, size)
    return [items[first : first + size] for first in range(0, max(1, len(items)), size)]


def compare_group(
    rows: Sequence[Row], names: Sequence[str], args: argparse.Namespace
) -> Iterator[Summary]:
    """Compare the named peers on a group of rows. All compile in parallel before any is timed."""
    deadline = min(time.monotonic() + args.patience, START + args.time_limit - MEASURING_SECONDS)
    # Only the torch.compile peers, about half of all, use these compiler threads.
    threads = max(1, 2 * CORES // max(2, len(rows) * len(names)))
    with ExitStack() as stack:
        peers_by_row = [
            {
                name: Peer(
                    [name, row.workload, row.precision, "--device", args.peers_device],
                    threads,
                    stack,
                )
                for name in names
            }
            for row in rows
        ]
        for row, peers in zip(rows, peers_by_row, strict=True):
            row.await_first_steps(peers, deadline)
        for row, peers in zip(rows, peers_by_row, strict=True):
            row.run_rounds(peers, args.rounds, args)
            yield row.summary()


def compare_networks(args: argparse.Namespace) -> Iterator[Summary]:
    """Compare the small networks in groups, and then each large network by itself.

    A group has about one peer process for each core, so that they compile in parallel. For a large
    network, Oarlock is first measured alone, in case there is no memory for it beside the peers.
    That row is reported then and again after each group of peers, with all that is known so far.
    """
    small = [name for name in args.workloads if name in GPU_NETWORKS.keys() - LARGE_NETWORKS.keys()]
    rows = [Row(name, precision) for precision in args.precisions or PRECISIONS for name in small]
    for group in in_groups(rows, CORES // max(1, len(args.peers))):
        yield from compare_group(group, args.peers, args)
    for name in [name for name in args.workloads if name in LARGE_NETWORKS]:
        for row in [Row(name, precision) for precision in args.precisions or ["bfloat16"]]:
            row.run_rounds({}, 1, args)
            yield row.summary()
            for peers in in_groups(args.peers, PEERS_AT_ONCE.get(name, len(args.peers))):
                yield from compare_group([row], peers, args)


def stream_dropout(args: argparse.Namespace) -> Summary:
    """Compare dropout's memory bandwidth with that of the driver's device-to-device copy."""
    size = 4 * args.dropout_size
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "dropout.pbtxt")
        model.write_text(DROPOUT_MODEL.format(size=args.dropout_size, p=DROPOUT_P))
        step_us = time_oarlock(args, model, "--fetch", "one")
    copy_gbps = float(run_program(args, "bench/copy_peak", size))
    return {
        "step_us": {"oarlock": step_us},
        "copy_gbps": copy_gbps,
        "share_of_copy": 2 * size / step_us / 1e3 / copy_gbps,
    }


def scale(args: argparse.Namespace) -> Summary:
    """Measure weak scaling: mlp's throughput with a fixed shard per GPU, relative to one GPU."""
    # Each line starts with the name of a device.
    devices = run_program(args, "cli/oarlock", "devices").splitlines()
    visible = len([line for line in devices if line.startswith("cuda:")])
    step_us = {}
    for gpus in sorted({count for count in (1, 2, 4, 8) if count < visible} | {max(visible, 1)}):
        flags = ["--classes", CLASSES, "--batch-size", gpus * SAMPLES_FOR_EACH_GPU]
        step_us[gpus] = time_oarlock(args, MODELS / "mlp.pbtxt", *flags, gpus=gpus)
    return {
        "step_us": {f"oarlock on {gpus}": us for gpus, us in step_us.items()},
        "gains": {gpus: gpus * step_us[1] / us for gpus, us in step_us.items()},
    }


def summaries(args: argparse.Namespace) -> Iterator[Summary]:
    """Measure each workload."""
    for workload, measure in {"dropout": stream_dropout, "scaling": scale}.items():
        if workload not in args.workloads:
            continue
        row = Row(workload, "float32")
        try:
            figures = measure(args)
        except CannotRunError as error:
            row.leave_out("oarlock", error)
            figures = {"step_us": {}}
        yield {"workload": workload, "precision": row.precision, "missing": row.missing, **figures}
    yield from compare_networks(args)


def print_table(summary: Summary) -> None:
    """Print a row's figures for a person."""
    print(f"{summary['workload'] + ', ' + summary['precision']:<40}{'step, us':>10}")
    for name, step_us in summary["step_us"].items():
        print(f"  {name + ' ' + summary.get('versions', {}).get(name, ''):<38}{step_us:>10.1f}")
    for name, failure in summary["missing"].items():
        print(f"  {name} cannot run: {failure}")
    if "speedup" in summary:
        print(f"  {summary['speedup']:.2f}x the fastest peer, {summary['fastest_peer']}")
    if "share_of_copy" in summary:
        print(f"  {summary['share_of_copy']:.0%} of a copy's {summary['copy_gbps']:.0f} GB/s")
    for gpus, gain in summary.get("gains", {}).items():
        print(f"  {gain:.2f}x the samples a second on {gpus}")
    print(flush=True)


def parse_arguments() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--workloads",
        nargs="+",
        choices=[*GPU_NETWORKS, "dropout", "scaling"],
        default=DEFAULT_WORKLOADS,
    )
    add(
        "--precisions",
        nargs="+",
        choices=PRECISIONS,
        help="default: all, and bfloat16 for large networks",
    )
    add("--peers", nargs="*", choices=GPU_PEERS, default=list(GPU_PEERS))
    add("--rounds", type=int, default=5, help="measurements of each contender")
    add("--seconds", type=float, default=0.5, help="the length of a measurement")
    add("--patience", type=float, default=600, help="the seconds that a peer has to compile")
    add(
        "--time-limit",
        type=float,
        default=math.inf,
        help="in seconds; peers get less time to compile as it approaches",
    )
    add("--dropout-size", type=int, default=1 << 28, help="in elements")
    add(
        "--peers-device",
        choices=["cuda", "cpu"],
        default="cuda",
        help="cpu tries this script without a GPU",
    )
    add("--built", type=Path, help="a folder to use in place of bazel-bin")
    add("--json", action="store_true", help="print a line for each workload and precision")
    args = parser.parse_args()
    if args.rounds < 1 or not args.seconds > 0 or args.dropout_size < 1:
        parser.error("--rounds, --seconds and --dropout-size must be positive")
    return args


def main() -> int:
    """Build unless --built is given, and compare. The exit status is 1 if Oarlock failed."""
    args = parse_arguments()
    if not args.built:
        os.chdir(ROOT)
        output_of("bazel", "build", "--noshow_progress", "//cli:oarlock", "//bench:copy_peak")
        args.built = BUILT
    has_failed = False
    for summary in summaries(args):
        has_failed |= "oarlock" in summary["missing"]
        if args.json:
            print(json.dumps(summary), flush=True)
        else:
            print_table(summary)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
