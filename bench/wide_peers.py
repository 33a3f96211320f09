"""Time one network's training step in one framework, for wide.py.

It talks as peers.py does. The first step counts from when the model and its weights are in memory.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path

from peers import keep_freed_memory, limit_threads, serve

PEERS = ["torch-eager", "torch-compile"]
MIN_STEPS = 5


def main() -> None:
    """Serve measurements. Each framework's process imports that framework alone."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=[*PEERS, "oarlock"])
    parser.add_argument("network")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--folder", type=Path, required=True, help="holds Oarlock's program")
    args = parser.parse_args()
    limit_threads(args.threads)

    if args.peer == "oarlock":
        import oarlock as ol
        import wide_oarlock

        program, state, recipe = wide_oarlock.read_network(args.folder)
        start = time.perf_counter()
        executor = ol.Executor(program, state=state, threads=args.threads)
        del state
        step = wide_oarlock.training_step(executor, program, recipe)
        serve(step, ol.__version__, start, MIN_STEPS)
    else:
        keep_freed_memory()
        import torch

        import networks
        import wide_torch

        torch.set_num_threads(args.threads)
        torch.set_flush_denormal(True)  # As Oarlock does.
        case, _ = networks.build(args.network, args.seed)
        start = time.perf_counter()
        step = wide_torch.fastest_step(case, compiled=args.peer == "torch-compile")
        serve(step, torch.__version__, start, MIN_STEPS)


if __name__ == "__main__":
    main()
