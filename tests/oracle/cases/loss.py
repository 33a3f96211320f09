"""Losses."""

from functools import partial

from torch.nn import functional as fn

import oarlock as ol
from op_cases import case, integers, normal, positive, rng, small_integers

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
    *(small_integers(50, 4), integers(0, 4, 50)),
    ignore_index=2,
)

for reduction in "mean", "sum", "none":
    for labels, ignored in (integers(0, 5, 33), 2), (rng.dirichlet([1] * 5, 33), -100):
        for weights in [], positive(5):
            settings = {"reduction": reduction, "ignore_index": ignored, "label_smoothing": 0.2}
            case(
                "cross_entropy",
                lambda x, y, w=weights, s=settings: fn.cross_entropy(
                    x, y, x.new_tensor(w) if len(w) else None, **s
                ),
                *(3 * normal(33, 5), labels),
                build=lambda x, y, w=weights, s=settings: ol.cross_entropy(
                    x, y, w if len(w) else None, **s
                ),
            )
    for name, settings in ("l1_loss", {}), ("huber_loss", {"delta": 0.7}):
        expected = partial(getattr(fn, name), reduction=reduction, **settings)
        case(name, expected, normal(5, 37), normal(5, 37), reduction=reduction, **settings)
    case(
        "binary_cross_entropy_with_logits",
        partial(fn.binary_cross_entropy_with_logits, reduction=reduction),
        *(5 * normal(5, 37), rng.random((5, 37))),
        reduction=reduction,
    )
weight, pos_weight = positive(5, 1), positive(3)
case(
    "binary_cross_entropy_with_logits",
    lambda x, y: fn.binary_cross_entropy_with_logits(
        x, y, x.new_tensor(weight), pos_weight=x.new_tensor(pos_weight)
    ),
    *(small_integers(5, 3), rng.random((5, 3)).round()),
    build=lambda x, y: ol.binary_cross_entropy_with_logits(x, y, weight, pos_weight=pos_weight),
)
for reduction, log_target in ("batchmean", False), ("none", False), ("sum", True):
    settings = {"reduction": reduction, "log_target": log_target}
    case("kl_div", partial(fn.kl_div, **settings), -positive(5, 7), positive(5, 7) / 3, **settings)
