"""The networks of wide.py. Each is written once, in PyTorch, with sizes that a seed decides."""

from __future__ import annotations

import torch

from networks import attention, convolutional, dense, published, recurrent, sparse
from networks.case import Case, Sizes

_FAMILIES = convolutional, attention, recurrent, dense, sparse, published
_BUILDERS = {build.__name__: build for family in _FAMILIES for build in family.NETWORKS}
NAMES = list(_BUILDERS)


def build(name: str, seed: int, dropout: bool = True) -> tuple[Case, Sizes]:
    """Build a network. Its sizes, weights and batches depend only on its name and the seed."""
    torch.manual_seed(seed)
    sizes = Sizes(f"{name} {seed}", dropout)
    case = _BUILDERS[name](sizes)
    case.model.train()
    return case, sizes
