"""Activations, and other elementwise composites."""

import torch
from torch.nn import functional as fn

from op_cases import case, integers, normal, positive, small_integers

for x in 3 * normal(5, 37), small_integers(3, 4):
    for name in "sigmoid", "silu", "gelu", "logsigmoid", "softplus", "elu", "leaky_relu":
        case(name, getattr(fn, name), x)
    for name in "expm1", "round", "ceil", "square":
        case(name, getattr(torch, name), x)
    case("gelu", lambda x: fn.gelu(x, approximate="tanh"), x, approximate="tanh")
    case("clip", lambda x: x.clip(-1, 2), x, min=-1, max=2)
case("softplus", lambda x: fn.softplus(x, 3), normal(5, 37), beta=3)
case("elu", lambda x: fn.elu(x, 0.3), 100 * normal(5, 37), alpha=0.3)
case("leaky_relu", lambda x: fn.leaky_relu(x, 0.2), normal(5, 37), negative_slope=0.2)
case("clip", lambda x: x.clip(max=2), integers(-9, 9, 37), max=2)
for name in "log1p", "reciprocal", "rsqrt":
    case(name, getattr(torch, name), positive(5, 37) ** 4)
