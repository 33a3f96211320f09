"""Time Oarlock's training step against PyTorch's, on many networks that are written in PyTorch.

Each network of networks/ gets its sizes from a seed, and reaches Oarlock through ONNX. The two
frameworks must first agree on the losses of a few steps, with dropout off. They are then timed
through Python, in rounds, as in compare.py.

Run it with a Python that has the oarlock package and those in bench/requirements.txt.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import networks
import oarlock as ol
import wide_oarlock
import wide_torch
from compare import ROOT, output_of, parse_arguments, peer, run_rounds, summarize
from wide_peers import PEERS

# The relative tolerance of each step's loss. Updates amplify the first step's rounding errors.
LOSS_TOLERANCES = 1e-5, 1e-4, 1e-4

AVX2_ONLY = {
    "OARLOCK_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}

LINE = "{:<19}{:>9}{:>9}{:>9}{:>8}{:>9}{:>12}{:>12}{:>11}".format
HEADINGS = (
    LINE("", "step, ms", "", "", "", "", "first step,", "memory, MB", ""),
    LINE(
        "network", "oarlock", "eager", "compile", "ratio", "of peak", "ms", "oarlock", "best peer"
    ),
)


def prepare(name: str, folder: Path, args: argparse.Namespace) -> tuple[bool, float, Any]:
    """Import a network into the folder, and check its losses.

    Returns whether torch.compile supports it, the FLOPs of a step, and the sizes that it drew.
    """
    case, sizes = networks.build(name, args.seed, dropout=False)
    batches = wide_torch.draw_batches(case)
    wide_torch.export(case, batches, folder)
    flops = wide_oarlock.import_network(folder)
    program, state, recipe = wide_oarlock.read_network(folder)
    ours = wide_oarlock.training_step(ol.Executor(program, state=state), program, recipe)
    theirs = wide_torch.training_step(case, batches)
    for step, tolerance in enumerate(LOSS_TOLERANCES, 1):
        loss, expected = ours(), theirs()
        if not math.isclose(loss, expected, rel_tol=tolerance):
            raise SystemExit(f"{name}: the loss of step {step} is {loss}, and PyTorch's {expected}")
    if "dropout" in sizes.drawn:
        wide_torch.export(networks.build(name, args.seed)[0], batches, folder)
        wide_oarlock.import_network(folder)
    return case.compiles, flops, sizes.drawn


def compare(name: str, args: argparse.Namespace) -> dict[str, Any]:
    """Measure one network, and return its summary."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        compiles, flops, sizes = prepare(name, folder, args)
        peers = args.peers if compiles or not args.peers else ["torch-eager"]
        flags = "--seed", args.seed, "--threads", args.threads, "--folder", folder
        contenders = [
            stack.enter_context(peer("wide_peers.py", contender, name, *flags))
            for contender in ["oarlock", *peers]
        ]
        peak = run_rounds(contenders, args)
    return summarize(name, contenders, peak, flops) | {"seed": args.seed, "sizes": sizes}


def format_line(summary: dict[str, Any]) -> str:
    """Format a network's figures for a person."""
    ours, *peers = summary["contenders"]
    times = {c["name"]: f"{c['step_us'] / 1e3:.1f}" for c in summary["contenders"]}
    return LINE(
        summary["workload"],
        *(times.get(name, "-") for name in ["oarlock", *PEERS]),
        f"{summary['speedup']:.2f}" if peers else "-",
        f"{ours['share_of_peak']:.0%}",
        f"{ours['first_step_ms']:.0f}",
        f"{ours['peak_memory_mb']:.0f}",
        f"{min(c['peak_memory_mb'] for c in peers):.0f}" if peers else "-",
    )


def print_totals(summaries: list[dict[str, Any]]) -> None:
    """Print the geometric mean of the ratios, and the worst of them."""
    mean = statistics.geometric_mean(summary["speedup"] for summary in summaries)
    worst = min(summaries, key=lambda summary: summary["speedup"])
    print(f"\ngeometric mean {mean:.2f}x, worst case {worst['speedup']:.2f}x ({worst['workload']})")
    print(f"FMA peak {max(summary['fma_peak_gflops'] for summary in summaries):.0f} GFLOP/s")


def main() -> None:
    """Pin every contender to the same CPUs, and compare them on each network."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=networks.NAMES, default=networks.NAMES)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--seed", type=int, default=0, help="decides the networks' sizes")
    parser.add_argument(
        "--isa", choices=["avx2"], help="hold every contender to these instructions"
    )
    args = parse_arguments(parser, rounds=3, seconds=0.6)
    os.chdir(ROOT)
    output_of("bazel", "build", "--noshow_progress", "//bench:fma_peak")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    if args.isa:
        os.environ.update(AVX2_ONLY)

    if not args.json:
        print(*HEADINGS, sep="\n")
    summaries, failures = [], []
    for name in args.networks:
        try:
            summaries.append(summary := compare(name, args))
        except SystemExit as failure:  # The other networks are still worth measuring.
            failures.append(str(failure))
            continue
        print(json.dumps(summary) if args.json else format_line(summary), flush=True)
    if failures:
        raise SystemExit("\n".join(failures))
    if args.peers and not args.json:
        print_totals(summaries)


if __name__ == "__main__":
    main()
