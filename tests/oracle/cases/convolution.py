"""Convolutions, and the stored-only primitives that convolution and pooling decompose into."""

from functools import partial

import torch
from torch.nn import functional as fn

from op_cases import case, normal, stored_case

for op_type, x, weight, settings in [
    ("conv1d", (3, 4, 19), (6, 4, 3), {}),
    ("conv1d", (2, 6, 700), (4, 3, 5), {"stride": 3, "padding": 4, "dilation": 2, "groups": 2}),
    ("conv2d", (2, 3, 9, 11), (5, 3, 3, 3), {"padding": 1}),
    ("conv2d", (2, 17, 8, 7), (19, 17, 3, 3), {"padding": 1}),
    ("conv2d", (3, 3, 17, 13), (70, 3, 5, 5), {"stride": 2, "padding": 2}),
    ("conv2d", (2, 6, 9, 8), (4, 3, 2, 3), {"stride": (1, 3), "dilation": (3, 1), "groups": 2}),
    ("conv2d", (2, 20, 6, 6), (20, 1, 3, 3), {"padding": (2, 0), "groups": 20}),
    ("conv_transpose1d", (3, 4, 9), (4, 5, 4), {"stride": 3, "padding": 2, "output_padding": 2}),
    ("conv_transpose2d", (2, 5, 7, 6), (5, 3, 4, 4), {"stride": 2, "padding": 1}),
    ("conv_transpose2d", (2, 6, 4, 5), (6, 2, 3, 1), {"stride": 2, "dilation": 2, "groups": 3}),
]:
    channels = weight[1] * settings.get("groups", 1) if "transpose" in op_type else weight[0]
    expected = partial(getattr(fn, op_type), **settings)
    case(op_type, expected, normal(*x), normal(*weight), normal(channels), **settings)

case(
    "conv2d",
    lambda x, weight: fn.conv2d(fn.pad(x, (1, 3, 0, 2)), weight, stride=2),
    normal(2, 3, 6, 7),
    normal(4, 3, 3, 3),
    padding=[0, 1, 2, 3],
    stride=2,
    bias=False,
)


def channels_first(x):
    return x.permute(0, 3, 1, 2)


def channels_last(x):
    return x.permute(0, 2, 3, 1)


stored_case(
    "window_dot",
    lambda x, weights: channels_last(
        fn.conv2d(channels_first(x), weights.permute(3, 2, 0, 1), padding=(1, 0))
    ),
    normal(1, 5, 6, 3),
    normal(3, 2, 3, 4),
    shape=[1, 5, 5, 4],
    padding=[1, 0],
)
stored_case(
    "window_outer",
    lambda x, y: torch.einsum("nyxcij,nyxk->ijck", x.unfold(1, 3, 2).unfold(2, 2, 1), y),
    normal(2, 5, 6, 3),
    normal(2, 2, 5, 4),
    shape=[3, 2, 3, 4],
    stride=[2, 1],
)
stored_case(
    "window_sum",
    lambda x: channels_last(fn.avg_pool2d(channels_first(x), 2, 1, divisor_override=1)),
    normal(1, 5, 6, 3),
    shape=[1, 4, 5, 3],
    kernel_size=[2, 2],
)
stored_case(
    "window_argmax",
    lambda x: x.unfold(1, 2, 1).unfold(2, 3, 1).flatten(-2).argmax(-1).int(),
    normal(1, 5, 6, 3),
    shape=[1, 4, 4, 3],
    kernel_size=[2, 3],
)
