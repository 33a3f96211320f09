"""Padding and upsampling."""

from functools import partial

from torch.nn import functional as fn

from op_cases import case, normal

for mode, torch_mode in [("reflect", "reflect"), ("edge", "replicate"), ("wrap", "circular")]:
    expected = partial(fn.pad, pad=(3, 0, 1, 2), mode=torch_mode)
    case("pad", expected, normal(2, 3, 4, 5), pad_width=[1, 2, 3, 0], mode=mode)
case(
    "pad",
    lambda x: fn.pad(x, (-1, 2, 1, -2), value=3),
    normal(4, 5),
    pad_width=[1, -2, -1, 2],
    value=3,
)

for x, settings in [
    ((2, 3, 4, 5), {"scale_factor": (2, 3)}),
    ((2, 3, 4, 5), {"scale_factor": 1.5}),
    ((2, 3, 7), {"size": 4}),
    ((2, 1, 2, 3, 2), {"scale_factor": 2}),
    ((2, 3, 7), {"scale_factor": 1.6, "mode": "linear"}),
    ((2, 3, 4, 5), {"scale_factor": 2, "mode": "bilinear"}),
    ((2, 3, 4, 5), {"size": (7, 3), "mode": "bilinear", "align_corners": True}),
]:
    case("upsample", partial(fn.interpolate, **settings), normal(*x), **settings)
