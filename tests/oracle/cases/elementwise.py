"""Elementwise ops. A row of 37 elements leaves a remainder for every vector width."""

import numpy as np
import torch

import oarlock as ol
from op_cases import bools, case, integers, normal, positive, rng, small_integers

for name in ["negative", "abs", "sign", "floor", "exp", "tanh", "erf", "sin", "cos", "relu"]:
    case(name, getattr(torch, name), 3 * normal(5, 37))
    case(name, getattr(torch, name), small_integers(3, 2, 4))
for name in "sqrt", "log":
    case(name, getattr(torch, name), positive(5, 37) ** 8)
for name in "negative", "abs", "sign", "relu":
    case(name, getattr(torch, name), integers(-9, 9, 5, 37, dtype=np.int32))

BROADCASTS = [((5, 37), (5, 37)), ((5, 37), (37,)), ((4, 1, 3), (5, 1)), ((), (6,)), ((0, 3), (3,))]
for left, right in BROADCASTS:
    for name in "add", "subtract", "multiply":
        case(name, getattr(torch, name), normal(*left), normal(*right))
    case("divide", torch.divide, normal(*left), positive(*right))
    case("power", torch.pow, positive(*left), normal(*right))
    case("fmod", torch.fmod, 5 * normal(*left), positive(*right))
    for name in "maximum minimum greater greater_equal less less_equal not_equal".split():
        case(name, getattr(torch, name), small_integers(*left), small_integers(*right))
    case("equal", torch.eq, small_integers(*left), small_integers(*right))
    case("where", torch.where, bools(*right), normal(*left), normal(*right))
    for name in "logical_and", "logical_or":
        case(name, getattr(torch, name), bools(*left), bools(*right))
for name in "add", "subtract", "multiply", "maximum", "minimum", "floor_divide", "remainder":
    divisors = integers(1, 9, 37) * rng.choice([-1, 1], 37)
    case(name, getattr(torch, name), integers(-99, 99, 5, 37), divisors)
case("power", lambda x: x**3, small_integers(5, 37), build=lambda x: ol.power(x, 3))
case(
    "shift_right_logical",
    lambda x, y: ((x.long() & 0xFFFFFFFF) >> y).int(),
    integers(-(2**31), 2**31, 5, 32, dtype=np.int32),
    np.arange(32, dtype=np.int32),
)
case("logical_not", torch.logical_not, bools(5, 37))
case("isfinite", torch.isfinite, np.array([0, 1, -np.inf, np.inf, np.nan]))
case("scale", lambda x: x * 0.3 - 2, normal(5, 37), factor=0.3, bias=-2)
case("add_n", lambda x, y, z: x + y + z, normal(5, 37), normal(37), normal(5, 37))
for dtype in "float64", "int32", "int64", "uint8", "bool":
    case(
        "cast",
        lambda x, to=dtype: x.to(getattr(torch, to)),
        9 * abs(small_integers(5, 37)) / 4,
        dtype=dtype,
    )
case("cast", lambda x: x.float(), integers(-(2**40), 2**40, 37), dtype="float32")
