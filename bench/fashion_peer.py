"""Train the model of examples/fashion_mlp.pbtxt in PyTorch, for whole_runs.py.

Usage: fashion_peer.py DATA_DIR OUT_FILE THREADS

It holds the data in memory as floats and uses no DataLoader, which is PyTorch's fastest way.
"""

from __future__ import annotations

import gzip
import sys
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional as fn

from peers import keep_freed_memory
from torch_models import torch_model, torch_optimizer
from workloads import MLPS

EPOCHS = 5
MLP = MLPS["mlp"]


def read_split(folder: Path, name: str) -> tuple[Any, Any]:
    """Return the images, flattened and scaled to [0, 1], and their labels."""

    def read(part: str, header: int) -> Any:
        content = gzip.decompress((folder / f"{name}-{part}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=header)

    return read("images-idx3", 16).view(-1, MLP.sizes[0]) / 255, read("labels-idx1", 8).long()


def main() -> None:
    """Train, evaluate after each epoch, and save."""
    folder, out, threads = sys.argv[1:]
    keep_freed_memory()
    torch.set_num_threads(int(threads))
    (x, y), (test_x, test_y) = (read_split(Path(folder), name) for name in ("train", "t10k"))
    model = torch_model(MLP)
    optimizer = torch_optimizer(MLP.optimizer, model)
    for _ in range(EPOCHS):
        model.train()
        for rows in torch.randperm(len(x)).split(MLP.batch_size):
            optimizer.zero_grad(set_to_none=True)
            fn.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            print(model.eval()(test_x).argmax(1).eq(test_y).float().mean().item())
    torch.save([model.state_dict(), optimizer.state_dict()], out)


if __name__ == "__main__":
    main()
