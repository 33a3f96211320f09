"""Losses."""

from torch.nn import functional as fn

from op_cases import case, integers, normal, whole

for reduction in "mean", "sum", "none":
    case(
        "cross_entropy",
        lambda x, y, r=reduction: fn.cross_entropy(x, y, reduction=r),
        *(4 * normal(33, 10), integers(0, 10, 33)),
        reduction=reduction,
    )
    case(
        "cross_entropy",
        lambda x, y, r=reduction: fn.cross_entropy(x.mT, y, ignore_index=1, reduction=r),
        *(normal(4, 6, 3), integers(0, 3, 4, 6)),
        ignore_index=1,
        reduction=reduction,
    )
    case(
        "mse_loss",
        lambda x, y, r=reduction: fn.mse_loss(x, y, reduction=r),
        *(normal(5, 37), normal(5, 37)),
        reduction=reduction,
    )
case(
    "accuracy",
    lambda x, y: (x.argmax(-1) == y)[y != 2].to(x.dtype).mean().detach(),
    *(whole(50, 4), integers(0, 4, 50)),
    ignore_index=2,
)
