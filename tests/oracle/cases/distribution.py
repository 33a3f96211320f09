"""Random tensors, by their documented formulas."""

import torch

import philox
from op_cases import NAME, case, rng

SHAPE = 33, 37


def fractions(shape=SHAPE, start=0):
    return torch.from_numpy(philox.uniform(philox.draw(NAME), shape, start))


def standard_normal():
    radius = (-2 * torch.log(1 - fractions())).sqrt()
    return radius * torch.cos(2 * torch.pi * fractions(start=2**60))


case("uniform", lambda: fractions().float(), shape=SHAPE)
case("uniform", lambda: 5 * fractions() - 2, shape=SHAPE, low=-2, high=3, dtype="float64")
case("normal", lambda: 3 * standard_normal() + 1, shape=SHAPE, mean=1, std=3, dtype="float64")
case("bernoulli", lambda p: (fractions() < p.float()).to(p.dtype), rng.random(SHAPE))
case("bernoulli", lambda p: (fractions() < p.float()).to(p.dtype), rng.random(37), shape=SHAPE)
