"""Time Oarlock's training step against PyTorch and JAX, taking turns on GPU 0.

Every contender reads the loss back at each step. The peers' batches are on the GPU already, while
Oarlock copies each from the host. The `dropout` workload is compared with a plain copy instead.
A peer that cannot run is reported and left out. The `scaling` workload is Oarlock alone, on more
and more GPUs.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from compare import BUILT, ROOT, Contender, Sample, output_of
from gpu_peers import GPU_PEERS
from workloads import CLASSES, DROPOUT_P, MODELS, NETWORKS, WORKLOADS

SAMPLES_FOR_EACH_GPU = 256

# Both tensors are state, so a step moves nothing to or from the host but one number.
DROPOUT_MODEL = """
parameter {{ name: "x" shape: {size} initializer {{ type: CONSTANT value: 1 }} }}
parameter {{ name: "y" shape: {size} initializer {{ type: CONSTANT value: 0 }} }}
parameter {{ name: "one" initializer {{ type: CONSTANT value: 1 }} }}
op {{ type: "dropout" input: "x" output: "dropped" attr {{ name: "p" f: {p} }} }}
op {{ type: "update" name: "store" input: ["y", "dropped"] }}
"""


def time_oarlock(args: argparse.Namespace, model: Path, *flags: object, gpus: int = 1) -> Sample:
    """One turn of Oarlock's, in a new process."""
    devices = ",".join(f"cuda:{ordinal}" for ordinal in range(gpus))
    command = [args.built / "cli/oarlock", "bench", model, "--json", "--devices", devices]
    return dict(json.loads(output_of(*command, "--seconds", args.seconds, *flags)))


class Peer:
    """A peer's process, which compiles as soon as it is made and then sleeps between its turns."""

    def __init__(self, name: str, workload: str, stack: ExitStack) -> None:
        self.name = name
        self.log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        command = [sys.executable, str(ROOT / "bench/gpu_peers.py"), name, workload]
        pipe = subprocess.PIPE
        self.process = stack.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self.log, text=True)
        )
        self.contender: Contender | None = None
        self.failure = ""

    def reply(self) -> Sample | None:
        """The next line of JSON. If there is none, the peer is out of the race."""
        assert self.process.stdout
        for line in self.process.stdout:
            if line.startswith("{"):
                return dict(json.loads(line))
        self.log.seek(0)
        log = self.log.read().strip() or f"exit status {self.process.wait()}"
        print(f"{self.name} cannot run:\n{log}", file=sys.stderr)
        self.contender, self.failure = None, log.splitlines()[-1]
        return None

    def await_first_step(self) -> None:
        """Wait until it has compiled."""
        if greeting := self.reply():
            self.contender = Contender(self.name, greeting["version"], self.measure)

    def measure(self, seconds: float) -> Sample:
        """Take a turn."""
        print(seconds, file=self.process.stdin, flush=True)
        return self.reply() or {}


def race(workload: str, peers: list[Peer], args: argparse.Namespace) -> dict[str, Any]:
    """The figures of one workload. The speed-up is the median of each round's own ratio."""
    model, classes = MODELS / f"{workload}.pbtxt", NETWORKS[workload].classes
    ours = Contender("oarlock", "", lambda _: time_oarlock(args, model, "--classes", classes))

    def rivals() -> list[Contender]:
        return [peer.contender for peer in peers if peer.contender]

    for _ in range(args.rounds):
        for contender in [ours, *rivals()]:
            contender.samples.append(contender.measure(args.seconds))
    summary: dict[str, Any] = {
        "workload": workload,
        "step_us": {f"{c.name} {c.version}".strip(): c.step_us for c in [ours, *rivals()]},
        "missing": {peer.name: peer.failure for peer in peers if peer.failure},
    }
    if rivals():
        fastest = min(rivals(), key=lambda c: c.step_us)
        pairs = zip(fastest.figures("median_us"), ours.figures("median_us"), strict=True)
        summary["fastest_peer"] = fastest.name
        summary["speedup"] = statistics.median(theirs / own for theirs, own in pairs)
    return summary


def stream_dropout(args: argparse.Namespace) -> dict[str, Any]:
    """Dropout's bytes read and written in a second, beside those of the driver's own copy."""
    size = 4 * args.dropout_size
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "dropout.pbtxt")
        model.write_text(DROPOUT_MODEL.format(size=args.dropout_size, p=DROPOUT_P))
        step_us = time_oarlock(args, model, "--fetch", "one")["median_us"]
    copy_gbps = float(output_of(args.built / "bench/copy_peak", size))
    return {
        "workload": "dropout",
        "step_us": {"oarlock": step_us},
        "copy_gbps": copy_gbps,
        "share_of_copy": 2 * size / step_us / 1e3 / copy_gbps,
    }


def scale(args: argparse.Namespace) -> dict[str, Any]:
    """The mlp's step with the same share for each GPU, and its samples a second over one GPU's."""
    visible = output_of(args.built / "cli/oarlock", "devices").count("\ncuda:")
    step_us = {}
    for gpus in sorted({count for count in (1, 2, 4, 8) if count < visible} | {max(visible, 1)}):
        flags = ["--classes", CLASSES, "--batch-size", gpus * SAMPLES_FOR_EACH_GPU]
        step_us[gpus] = time_oarlock(args, MODELS / "mlp.pbtxt", *flags, gpus=gpus)["median_us"]
    return {
        "workload": "scaling",
        "step_us": {f"oarlock on {gpus}": us for gpus, us in step_us.items()},
        "gains": {gpus: gpus * step_us[1] / us for gpus, us in step_us.items()},
    }


def summaries(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Measure each workload. The peers all compile at once, and all before any is timed."""
    if "dropout" in args.workloads:
        yield stream_dropout(args)
    if "scaling" in args.workloads:
        yield scale(args)
    with ExitStack() as stack:
        networks = [workload for workload in args.workloads if workload in NETWORKS]
        peers = {each: [Peer(name, each, stack) for name in args.peers] for each in networks}
        for network in networks:
            for peer in peers[network]:
                peer.await_first_step()
        for network in networks:
            yield race(network, peers[network], args)


def print_table(summary: dict[str, Any]) -> None:
    """Print a workload's figures for a person."""
    print(f"{summary['workload']:<36}{'step, us':>10}")
    for name, step_us in summary["step_us"].items():
        print(f"  {name:<34}{step_us:>10.1f}")
    for name, failure in summary.get("missing", {}).items():
        print(f"  {name} cannot run: {failure}")
    if "speedup" in summary:
        print(f"  {summary['speedup']:.2f}x the fastest peer, {summary['fastest_peer']}")
    if "share_of_copy" in summary:
        print(f"  {summary['share_of_copy']:.0%} of a copy's {summary['copy_gbps']:.0f} GB/s")
    for gpus, gain in summary.get("gains", {}).items():
        print(f"  {gain:.2f}x the samples a second on {gpus}")
    print(flush=True)


def main() -> None:
    """Build, unless told where the programs are, and race."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--workloads", nargs="+", choices=[*WORKLOADS, "scaling"], default=WORKLOADS
    )
    parser.add_argument("--peers", nargs="*", choices=GPU_PEERS, default=list(GPU_PEERS))
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender takes")
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a turn")
    parser.add_argument("--dropout-size", type=int, default=1 << 28, help="in elements")
    parser.add_argument("--built", type=Path, help="a folder to use in place of bazel-bin")
    parser.add_argument("--json", action="store_true", help="print a line for each workload")
    args = parser.parse_args()
    if args.rounds < 1 or not args.seconds > 0 or args.dropout_size < 1:
        parser.error("--rounds, --seconds and --dropout-size must be positive")
    if not args.built:
        os.chdir(ROOT)
        output_of("bazel", "build", "--noshow_progress", "//cli:oarlock", "//bench:copy_peak")
        args.built = BUILT
    for summary in summaries(args):
        if args.json:
            print(json.dumps(summary), flush=True)
        else:
            print_table(summary)


if __name__ == "__main__":
    main()
