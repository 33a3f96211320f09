"""Time one training step of a peer on GPU 0, for compare_gpu.py, in the way that peers.py does.

All matrix products are in float32, without TF32, as Oarlock's are by default.
"""

from __future__ import annotations

import argparse
import os
import time
from itertools import cycle
from typing import Any

from peers import Step, jax_step, serve, torch_step
from workloads import NETWORKS

WARM_UP_STEPS = 3


def compiled_torch_step(args: argparse.Namespace) -> tuple[Step, str]:
    """Return the step function of torch.compile, which on a GPU is in mode reduce-overhead."""
    import torch

    torch.set_float32_matmul_precision("highest")
    return torch_step(args)


def captured_torch_step(args: argparse.Namespace) -> tuple[Step, str]:
    """Return a step function that replays forward, backward and update as one CUDA graph."""
    import torch

    from torch_models import torch_batches, torch_model, torch_optimizer

    torch.set_float32_matmul_precision("highest")
    torch.manual_seed(0)
    network = NETWORKS[args.workload]
    model = torch_model(network).cuda()
    optimizer = torch_optimizer(network.optimizer, model, capturable=True)
    batches = cycle(torch_batches(network, "cuda"))
    x, y = (tensor.clone() for tensor in next(batches))

    def train() -> Any:
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(WARM_UP_STEPS):
            train()
            optimizer.zero_grad(set_to_none=True)  # Then the graph's backward overwrites them.
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = train()

    def step() -> float:
        next_x, next_y = next(batches)
        x.copy_(next_x)
        y.copy_(next_y)
        graph.replay()
        return float(loss.item())

    return step, torch.__version__


GPU_PEERS = {
    "jax": jax_step,
    "torch-compile": compiled_torch_step,
    "torch-graph": captured_torch_step,
}


def main() -> None:
    """Serve measurements of one peer on one workload."""
    start = time.perf_counter()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=GPU_PEERS)
    parser.add_argument("workload", choices=NETWORKS)
    parser.set_defaults(device="cuda", threads=1)
    args = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The GPU is shared with the others.
    os.environ["JAX_TRACEBACK_FILTERING"] = "off"  # So that a failure ends with its cause.
    serve(*GPU_PEERS[args.peer](args), start)


if __name__ == "__main__":
    main()
