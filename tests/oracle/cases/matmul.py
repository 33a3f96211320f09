"""Matmuls and linear layers."""

import torch
from torch.nn import functional as fn

from op_cases import case, normal

for left, right in [
    ((5, 7), (7, 3)),
    ((67, 130), (130, 75)),
    ((2, 5, 7), (7, 3)),
    ((5, 7), (2, 7, 3)),
    ((2, 1, 5, 7), (3, 7, 4)),
    ((7,), (7, 3)),
    ((2, 5, 7), (7,)),
    ((7,), (7,)),
    ((5, 0), (0, 3)),
]:
    case("matmul", torch.matmul, normal(*left), normal(*right))
for leading in (), (33,), (2, 5):
    case("linear", fn.linear, normal(*leading, 37), normal(19, 37), normal(19))
case("linear", fn.linear, normal(5, 37), normal(19, 37), bias=False)
