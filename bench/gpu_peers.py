"""Time one training step of a peer on GPU 0, for compare_gpu.py, in the way that peers.py does.

The precisions are set as the peers' users set them. In `float32`, no matmul or convolution rounds
its operands, and in `tf32` all do. `bfloat16` is autocast in PyTorch, and in JAX it computes on a
bfloat16 copy of the float32 weights.
"""

from __future__ import annotations

import argparse
import fcntl
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from peers import Step, serve
from workloads import GPU_NETWORKS, Network

PRECISIONS = ["float32", "bfloat16", "tf32"]
WARM_UP_STEPS = 3


@dataclass(frozen=True)
class Task:
    """What a peer is to train, and on which device. Tests use the CPU."""

    network: Network
    precision: str
    device: str = "cuda"


class TorchTrainer:
    """A network in PyTorch, with its optimizer and batches."""

    def __init__(self, task: Task, capturable: bool) -> None:
        import torch

        from torch_models import torch_batches, torch_model, torch_optimizer

        torch.manual_seed(0)
        torch.set_num_threads(1)
        torch.set_float32_matmul_precision("highest" if task.precision == "float32" else "high")
        torch.backends.cudnn.allow_tf32 = task.precision != "float32"
        torch.backends.cudnn.benchmark = True
        self.task, self.version = task, str(torch.__version__)
        self.model = torch_model(task.network).to(task.device)
        self.optimizer = torch_optimizer(task.network.optimizer, self.model, capturable)
        loss = torch.nn.functional.cross_entropy
        self.loss_of: Callable[[Any, Any], Any] = lambda x, y: loss(self.model(x), y)
        self.batches = cycle(
            (x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x, y)
            for x, y in torch_batches(task.network, task.device)
        )
        x, y = next(self.batches)
        if x.ndim == 4:
            # cuDNN chooses its kernels by timing them in the first step. The file lock keeps other
            # PyTorch peers from disturbing those timings.
            with open(__file__) as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                self.train(x, y).item()

    def compile(self, mode: str | None = None) -> None:
        """Put the forward pass and the loss, and so the backward pass, through torch.compile."""
        from torch_models import torch_compiled

        self.loss_of = torch_compiled(self.loss_of, self.task.network, mode)

    def train(self, x: Any, y: Any) -> Any:
        """Take a step without waiting for it, and return its loss."""
        import torch

        self.optimizer.zero_grad(set_to_none=True)
        mixed = self.task.precision == "bfloat16"
        # A captured graph must not keep the casts of an earlier step's weights.
        with torch.autocast(self.task.device, torch.bfloat16, enabled=mixed, cache_enabled=False):
            loss = self.loss_of(x, y)
        loss.backward()
        if limit := self.task.network.optimizer.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), limit)
        self.optimizer.step()
        return loss.detach()

    def captured_step(self) -> Step:
        """Return a step function that replays forward, backward and update as one CUDA graph."""
        import torch

        x, y = (tensor.clone() for tensor in next(self.batches))
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(WARM_UP_STEPS):
                self.train(x, y)
        torch.cuda.current_stream().wait_stream(side)
        # Free the gradients first, so that they are not freed during the capture.
        self.optimizer.zero_grad(set_to_none=True)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            loss = self.train(x, y)

        def step() -> float:
            next_x, next_y = next(self.batches)
            x.copy_(next_x)
            y.copy_(next_y)
            graph.replay()
            return float(loss.item())

        return step


def torch_compile_graph(task: Task) -> tuple[Step, str]:
    """torch.compile's kernels, with the whole step in one CUDA graph."""
    trainer = TorchTrainer(task, capturable=True)
    trainer.compile()
    return trainer.captured_step(), trainer.version


def torch_graph(task: Task) -> tuple[Step, str]:
    """Eager mode's kernels, with the whole step in one CUDA graph."""
    trainer = TorchTrainer(task, capturable=True)
    return trainer.captured_step(), trainer.version


def torch_compile(task: Task) -> tuple[Step, str]:
    """torch.compile in mode reduce-overhead, which makes graphs of forward and of backward."""
    import torch

    trainer = TorchTrainer(task, capturable=False)
    trainer.compile("reduce-overhead")

    def step() -> float:
        torch.compiler.cudagraph_mark_step_begin()
        return float(trainer.train(*next(trainer.batches)).item())

    return step, trainer.version


def jax_jit(task: Task) -> tuple[Step, str]:
    """JAX, with the whole step in one jit call."""
    os.environ["JAX_PLATFORMS"] = task.device
    import jax

    from jax_models import jitted_step, training_workload

    rounding = {"float32": "float32", "tf32": "tensorfloat32", "bfloat16": None}[task.precision]
    jax.config.update("jax_default_matmul_precision", rounding)
    dtype = "bfloat16" if task.precision == "bfloat16" else "float32"
    return jitted_step(*training_workload(task.network, dtype)), jax.__version__


# If the peers do not all fit on the GPU at once, they run in this order.
GPU_PEERS: dict[str, Callable[[Task], tuple[Step, str]]] = {
    "torch-compile-graph": torch_compile_graph,
    "jax": jax_jit,
    "torch-compile": torch_compile,
    "torch-graph": torch_graph,
}


def main() -> None:
    """Serve measurements of one peer on one workload."""
    start = time.perf_counter()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=GPU_PEERS)
    parser.add_argument("workload", choices=GPU_NETWORKS)
    parser.add_argument("precision", choices=PRECISIONS)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    args = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The other peers share the GPU.
    os.environ["JAX_TRACEBACK_FILTERING"] = "off"  # A failure's output must end with its cause.
    task = Task(GPU_NETWORKS[args.workload], args.precision, args.device)
    serve(*GPU_PEERS[args.peer](task), start)


if __name__ == "__main__":
    main()
