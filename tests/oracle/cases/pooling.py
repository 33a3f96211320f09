"""Pooling. Small integers make ties for the maximum, where the first must get the gradient."""

from functools import partial

from torch.nn import functional as fn

from op_cases import case, normal, small_integers

for op_type, x, settings in [
    ("max_pool1d", small_integers(3, 4, 19), {"kernel_size": 3, "stride": 2, "dilation": 2}),
    ("max_pool2d", small_integers(2, 19, 7, 9), {"kernel_size": 2}),
    ("max_pool2d", small_integers(2, 3, 8, 7), {"kernel_size": 3, "stride": 2, "padding": 1}),
    ("max_pool2d", normal(2, 3, 5, 8), {"kernel_size": (2, 3), "padding": 1, "ceil_mode": True}),
    ("avg_pool1d", normal(3, 4, 19), {"kernel_size": 2, "stride": 3}),
    ("avg_pool2d", normal(2, 19, 7, 9), {"kernel_size": 2}),
    ("avg_pool2d", normal(2, 3, 5, 8), {"kernel_size": (2, 4), "padding": 1, "ceil_mode": True}),
    (
        "avg_pool2d",
        normal(2, 3, 5, 8),
        {"kernel_size": 3, "padding": 1, "count_include_pad": False},
    ),
]:
    case(op_type, partial(getattr(fn, op_type), **settings), x, **settings)

case("global_avg_pool", lambda x: fn.adaptive_avg_pool2d(x, 1), normal(2, 3, 4, 5), keepdims=True)
case(
    "global_max_pool", lambda x: fn.adaptive_max_pool2d(x, 1).flatten(1), small_integers(2, 3, 4, 5)
)
