"""Time one float32 training step in PyTorch or JAX, for compare.py.

A step is forward, backward and optimizer update with dropout active, on random inputs already on
the device, with the loss read back. The `dropout` workload is dropout forward and backward alone.

Prints a line of JSON after the first step. Then, for each number of seconds on standard input, it
measures for that long and prints another. Frameworks are imported late, so that their import
counts toward the first step and their thread pools see the settings.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import math
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from itertools import cycle, pairwise
from typing import Any

from workloads import DROPOUT_P, DROPOUT_SIZE, LEARNING_RATE, MLPS, WORKLOADS, Mlp

Step = Callable[[], float]

PEERS = ["torch-eager", "torch-compile", "jax"]
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # From <malloc.h>.


def torch_model(mlp: Mlp) -> Any:
    """Build the workload's torch.nn.Module."""
    from torch import nn

    blocks = [(nn.Linear(*sizes), nn.ReLU(), nn.Dropout(mlp.p)) for sizes in pairwise(mlp.sizes)]
    return nn.Sequential(*[layer for block in blocks for layer in block][:-2])


def torch_step(args: argparse.Namespace) -> tuple[Step, str]:
    """Return PyTorch's step function and version."""
    import torch
    from torch.nn import functional as fn

    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    graphs = args.peer == "torch-compile" and args.device == "cuda"

    def prepare(f: Callable[..., Any]) -> Callable[..., Any]:
        mode = "reduce-overhead" if graphs else None
        return f if args.peer == "torch-eager" else torch.compile(f, mode=mode, fullgraph=True)

    if args.workload == "dropout":
        x = torch.randn(DROPOUT_SIZE, device=args.device, requires_grad=True)
        dy, drop = torch.randn_like(x), prepare(lambda t: fn.dropout(t, DROPOUT_P))
        return lambda: torch.autograd.grad(drop(x), x, dy)[0][0].item(), torch.__version__

    mlp = MLPS[args.workload]
    model = torch_model(mlp).to(args.device)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)
    loss_of = prepare(lambda x, y: fn.cross_entropy(model(x), y))
    batches = cycle([[torch.from_numpy(a).to(args.device) for a in b] for b in mlp.batches()])

    def step() -> float:
        if graphs:
            torch.compiler.cudagraph_mark_step_begin()
        optimizer.zero_grad(set_to_none=True)
        loss = loss_of(*next(batches))
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step, torch.__version__


def jax_dropout(key: Any, x: Any, p: float) -> Any:
    """Dropout in training."""
    import jax

    return jax.numpy.where(jax.random.bernoulli(key, 1 - p, x.shape), x * (1 / (1 - p)), 0)


def jax_dropout_workload() -> tuple[Callable[..., Any], Any, Any]:
    """Return `update(key, state, *batch)`, the first state, and the batches."""
    import jax
    import numpy as np

    def update(key: Any, _: Any, x: Any, dy: Any) -> tuple[Any, Any]:
        y, backward = jax.vjp(lambda t: jax_dropout(key, t, DROPOUT_P), x)
        (dx,) = backward(dy)
        return (y, dx), dx[0]

    x, dy, y, dx = np.random.default_rng(0).standard_normal((4, DROPOUT_SIZE), np.float32)
    return update, (y, dx), [(x, dy)]


def jax_mlp_workload(mlp: Mlp) -> tuple[Callable[..., Any], Any, Any]:
    """Return `update(key, state, *batch)`, the first state, and the batches."""
    import jax
    import jax.numpy as jnp
    import numpy as np

    tree, rng = jax.tree.map, np.random.default_rng(0)

    def layer(m: int, n: int) -> list[Any]:
        return [rng.uniform(-(m**-0.5), m**-0.5, s).astype(np.float32) for s in ((m, n), n)]

    def loss_of(layers: Any, key: Any, x: Any, y: Any) -> Any:
        *hidden, head = layers
        for (w, b), subkey in zip(hidden, jax.random.split(key, len(hidden)), strict=True):
            x = jax_dropout(subkey, jax.nn.relu(x @ w + b), mlp.p)
        log_probabilities = jax.nn.log_softmax(x @ head[0] + head[1])
        return -jnp.take_along_axis(log_probabilities, y.reshape(-1, 1), 1).mean()

    def update(key: Any, state: Any, x: Any, y: Any) -> tuple[Any, Any]:
        t, layers, m, v = state
        loss, grads = jax.value_and_grad(loss_of)(layers, key, x, y)
        t += 1
        m = tree(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
        v = tree(lambda v, g: 0.999 * v + 0.001 * g * g, v, grads)
        rate, scale = LEARNING_RATE / (1 - 0.9**t), 1 / (1 - 0.999**t)
        layers = tree(lambda w, m, v: w - rate * m / (jnp.sqrt(v * scale) + 1e-8), layers, m, v)
        return (t, layers, m, v), loss

    layers = [layer(*sizes) for sizes in pairwise(mlp.sizes)]
    state = np.float32(0), layers, tree(np.zeros_like, layers), tree(np.zeros_like, layers)
    return update, state, mlp.batches()


def jax_step(args: argparse.Namespace) -> tuple[Step, str]:
    """Return JAX's step function (one jit call with donated state) and version."""
    os.environ["JAX_PLATFORMS"] = args.device
    import jax

    jax.config.update("jax_default_matmul_precision", "float32" if args.device == "cuda" else None)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_threefry_partitionable", False)  # Half the hashing.
    mlp = MLPS.get(args.workload)
    update, first_state, data = jax_mlp_workload(mlp) if mlp else jax_dropout_workload()

    def advance(carried: Any, *batch: Any) -> tuple[Any, Any]:
        key, subkey = jax.random.split(carried[0])
        state, loss = update(subkey, carried[1], *batch)
        return (key, state), loss

    compiled = jax.jit(advance, donate_argnums=0, keep_unused=True)
    carried = jax.random.PRNGKey(0), jax.device_put(first_state)
    batches = cycle(jax.device_put(data))

    def step() -> float:
        nonlocal carried
        carried, loss = compiled(carried, *next(batches))
        return float(loss)

    return step, jax.__version__


def measure(step: Step, seconds: float, fewest_steps: int) -> list[float]:
    """Run for at least `seconds` and `fewest_steps`, and return each step's microseconds."""
    ticks = [time.perf_counter()]
    while len(ticks) <= fewest_steps or ticks[-1] - ticks[0] < seconds:
        if not math.isfinite(step()):
            raise SystemExit("the loss is not finite")
        ticks.append(time.perf_counter())
    return [(b - a) * 1e6 for a, b in pairwise(ticks)]


def serve(step: Step, version: str, start: float) -> None:
    """Take the first step, then measure for as long as each line of input says."""
    step()
    first_step_ms = 1e3 * (time.perf_counter() - start)
    print(json.dumps({"version": version}), flush=True)
    for line in sys.stdin:
        measure(step, float(line) / 5, 5)
        result = {
            "median_us": statistics.median(measure(step, float(line), 20)),
            "first_step_ms": first_step_ms,
            "peak_rss_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        }
        print(json.dumps(result), flush=True)


def keep_freed_memory() -> None:
    """Stop glibc from unmapping freed tensors, which costs page faults on every step."""
    for option in (M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD):
        ctypes.CDLL(None).mallopt(option, 1 << 30)


def main() -> None:
    """Serve measurements of one peer on one workload."""
    start = time.perf_counter()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[name] = str(args.threads)
    keep_freed_memory()

    serve(*(jax_step if args.peer == "jax" else torch_step)(args), start)


if __name__ == "__main__":
    main()
