"""Randomness. PyTorch's own stream differs, so the masks come from philox.py."""

import numpy as np
import torch
from torch.nn import functional as fn

import oarlock as ol
import philox
from op_cases import NAME, case, normal


def dropped(x, p, shape=None, drawn=None):
    """Return dropout's result and its mask."""
    drawn = philox.draw(NAME) if drawn is None else drawn
    mask = torch.from_numpy(philox.kept(drawn, shape or x.shape, p))
    return x * mask / (1 - p), mask.to(torch.uint8)


case("dropout", lambda x: dropped(x, 0.3), normal(33, 37), p=0.3, return_mask=True)
case("dropout", lambda x: dropped(x, 0.5, (5, 1, 37))[0], normal(5, 3, 37), axis=[0, 2])
case("dropout", lambda x: dropped(x, 0.25)[0] * 0.75, normal(37), p=0.25, mode="downscale_in_infer")
case("dropout", lambda x: fn.dropout(x, 1.0), normal(37), p=1)
case("dropout", lambda x: fn.dropout(x, 0.5, training=False), normal(37), training=False)
case(
    "dropout",
    lambda x: dropped(x, 0.5, drawn=philox.philox((7, 0), (0, 0, 0, 0)))[0],
    normal(37),
    seed=7,
)
case("draw", lambda: tuple(torch.from_numpy(philox.draw(NAME).view(np.int64))))
case(
    "random_bits",
    lambda: torch.from_numpy(philox.words(philox.draw(NAME), (5, 37)).view(np.int32)),
    build=lambda: ol.random_bits(*ol.draw(name=NAME), [5, 37]),
)
