"""Time mlp's step under PyTorch's DistributedDataParallel on Gloo, for compare_replicas.py.

Each rank has one thread. With a single rank, the model is plain PyTorch. The script prints the
median step in microseconds.
"""

from __future__ import annotations

import argparse
import dataclasses
import os
import statistics
from itertools import cycle

from peers import keep_freed_memory, measure
from workloads import LEARNING_RATE, MLPS


def run_rank(rank: int, args: argparse.Namespace) -> None:
    """Train on this rank's own batches. Rank 0 reports."""
    import torch
    from torch import distributed
    from torch.nn import functional as fn

    from torch_models import torch_model

    torch.set_num_threads(1)
    mlp = dataclasses.replace(MLPS["mlp"], batch_size=args.samples)
    model = torch_model(mlp)
    if args.ranks > 1:
        distributed.init_process_group(
            "gloo", f"file://{args.store}", world_size=args.ranks, rank=rank
        )
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)
    batches = cycle([list(map(torch.from_numpy, batch)) for batch in mlp.batches()])

    def step() -> float:
        x, label = next(batches)
        optimizer.zero_grad(set_to_none=True)
        loss = fn.cross_entropy(model(x), label)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    measure(step, 0, 5 + args.steps // 5)  # Warm up.
    median = statistics.median(measure(step, 0, args.steps))
    if rank == 0:
        print(median, flush=True)
    if args.ranks > 1:
        distributed.destroy_process_group()


def main() -> None:
    """Start the ranks."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ranks", type=int)
    parser.add_argument("samples", type=int, help="the size of each rank's batch")
    parser.add_argument("steps", type=int)
    parser.add_argument("store", help="a new file, for the ranks' rendezvous")
    args = parser.parse_args()
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
    keep_freed_memory()
    from torch import multiprocessing

    multiprocessing.start_processes(run_rank, (args,), args.ranks, start_method="fork")


if __name__ == "__main__":
    main()
