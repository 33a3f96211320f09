"""Ops that make values from attributes or shapes, and the run-time `check`."""

import numpy as np
import torch

from op_cases import case, normal

case("constant", lambda: torch.tensor([[1.5], [-2]]), value=[[1.5], [-2]])
case("arange", lambda: torch.arange(7), start=7)
case("arange", lambda: torch.arange(9, -3, -4), start=9, stop=-3, step=-4)
case("size", lambda x: torch.tensor(x.numel()), normal(3, 4, 5))
case("size", lambda x: torch.tensor(x.size(-1)), normal(3, 4, 5), axis=-1)
case("shape", lambda x: torch.tensor(x.shape), normal(3, 4, 5))
case("is_training", lambda: torch.tensor(torch.nn.Module().training))
case("check", lambda x, _: x, normal(5, 37), np.ones((5, 37), bool))
