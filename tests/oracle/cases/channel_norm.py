"""Batch and group norms. training_test.py checks the running statistics."""

from torch.nn import functional as fn

import oarlock as ol
from op_cases import NAME, case, normal, positive

for shape in (9, 5), (3, 5, 7), (3, 5, 4, 6):
    case(
        "batch_norm",
        lambda x, weight, bias: fn.batch_norm(x, None, None, weight, bias, training=True),
        normal(*shape),
        normal(5),
        normal(5),
    )
case(
    "batch_norm",
    lambda x, mean, var: fn.batch_norm(x, mean.detach(), var.detach(), eps=0.1),
    normal(3, 5, 7),
    normal(5),
    positive(5),
    build=lambda x, mean, var: ol.batch_norm(
        x, None, None, mean, var, eps=0.1, affine=False, training=False, name=NAME
    ),
)
for groups in 1, 3:
    case(
        "group_norm",
        lambda x, weight, bias, groups=groups: fn.group_norm(x, groups, weight, bias),
        normal(2, 6, 4, 5),
        normal(6),
        normal(6),
        num_groups=groups,
    )
