"""Time one float32 training step in PyTorch, JAX or Oarlock's package, for compare.py.

A step is forward, backward and optimizer update with dropout active, on random inputs, with the
loss read back. The `dropout` workload is dropout forward and backward alone.

The script prints a line of JSON after the first step. Then, for each number of seconds that it
reads from standard input, it measures for that long and prints another line. Frameworks are
imported late, so that their import counts toward the first step and their thread pools see the
settings.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from itertools import cycle, pairwise
from pathlib import Path
from typing import Any

from workloads import DROPOUT_P, DROPOUT_SIZE, MODELS, NETWORKS, WORKLOADS

Step = Callable[[], float]

PEERS = ["torch-eager", "torch-compile", "jax"]
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # From <malloc.h>.


def torch_step(args: argparse.Namespace) -> tuple[Step, str]:
    """Return PyTorch's step function and version."""
    import torch
    from torch.nn import functional as fn

    from torch_models import torch_batches, torch_compiled, torch_model, torch_optimizer

    torch.set_num_threads(args.threads)
    torch.manual_seed(0)

    def prepare(f: Callable[..., Any]) -> Callable[..., Any]:
        return f if args.peer == "torch-eager" else torch_compiled(f, NETWORKS.get(args.workload))

    if args.workload == "dropout":
        x = torch.randn(DROPOUT_SIZE, requires_grad=True)
        dy, drop = torch.randn_like(x), prepare(lambda t: fn.dropout(t, DROPOUT_P))
        return lambda: torch.autograd.grad(drop(x), x, dy)[0][0].item(), torch.__version__

    network = NETWORKS[args.workload]
    model = torch_model(network)
    optimizer = torch_optimizer(network.optimizer, model)
    loss_of = prepare(lambda x, y: fn.cross_entropy(model(x), y))
    batches = cycle(torch_batches(network, "cpu"))

    def step() -> float:
        optimizer.zero_grad(set_to_none=True)
        loss = loss_of(*next(batches))
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step, torch.__version__


def jax_step(args: argparse.Namespace) -> tuple[Step, str]:
    """Return JAX's step function and version."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax

    from jax_models import dropout_workload, jitted_step, training_workload

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    network = NETWORKS.get(args.workload)
    if network:
        return jitted_step(*training_workload(network)), jax.__version__
    return jitted_step(*dropout_workload(DROPOUT_SIZE, DROPOUT_P)), jax.__version__


def oarlock_step(args: argparse.Namespace) -> tuple[Step, str]:
    """Return the step function of Oarlock's Python package, and its version."""
    import oarlock as ol

    program = ol.load(MODELS / f"{args.workload}.pbtxt")
    executor = ol.Executor(program, threads=args.threads)
    names = [value.name for value in program.inputs]
    batches = cycle([dict(zip(names, b, strict=True)) for b in NETWORKS[args.workload].batches()])
    return lambda: float(executor.step(next(batches), ["loss"])[0]), ol.__version__


def measure(step: Step, seconds: float, min_steps: int) -> list[float]:
    """Run for at least `seconds` and `min_steps`, and return each step's microseconds."""
    ticks = [time.perf_counter()]
    while len(ticks) <= min_steps or ticks[-1] - ticks[0] < seconds:
        if not math.isfinite(step()):
            raise SystemExit("the loss is not finite")
        ticks.append(time.perf_counter())
    return [(b - a) * 1e6 for a, b in pairwise(ticks)]


def peak_memory_mib() -> float:
    """Return the peak resident memory. getrusage() would also count that of the parent process."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def serve(step: Step, version: str, start: float, min_steps: int = 20) -> None:
    """Take the first step, then measure for as long as each line of input says."""
    step()
    first_step_ms = 1e3 * (time.perf_counter() - start)
    print(json.dumps({"version": version}), flush=True)
    for line in sys.stdin:
        measure(step, float(line) / 5, min_steps // 4)  # Warm up.
        result = {
            "median_us": statistics.median(measure(step, float(line), min_steps)),
            "first_step_ms": first_step_ms,
            "peak_rss_mib": peak_memory_mib(),
        }
        print(json.dumps(result), flush=True)


def limit_threads(count: int) -> None:
    """Set the size of the thread pools of the libraries that have yet to be loaded."""
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[name] = str(count)


def keep_freed_memory() -> None:
    """Stop glibc from unmapping freed tensors, which costs page faults on every step."""
    for option in (M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD):
        ctypes.CDLL(None).mallopt(option, 1 << 30)


def main() -> None:
    """Serve measurements of one peer on one workload."""
    start = time.perf_counter()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=[*PEERS, "oarlock"])
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    limit_threads(args.threads)
    keep_freed_memory()

    make_step = {"jax": jax_step, "oarlock": oarlock_step}.get(args.peer, torch_step)
    step, version = make_step(args)
    serve(step, version, start)


if __name__ == "__main__":
    main()
