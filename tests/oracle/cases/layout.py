"""Shapes and data movement."""

import numpy as np
import torch
from torch.nn import functional as fn

from op_cases import case, integers, normal, stored_case

case("identity", lambda x: x, normal(3, 4))
case("stop_gradient", torch.detach, normal(3, 4))
case("reshape", lambda x: x.reshape(2, -1, 5), normal(3, 4, 5), shape=[2, -1, 5])
case("flatten", lambda x: x.flatten(1), normal(3, 4, 5))
case("flatten", lambda x: x.flatten(0, 1), normal(3, 4, 5), start_axis=0, end_axis=1)
case("expand_dims", lambda x: x[None, :, :, None], normal(3, 4), axis=[0, -1])
case("squeeze", lambda x: x.squeeze(1), normal(3, 1, 4), axis=1)
case("transpose", lambda x: x.permute(2, 1, 0), normal(3, 4, 5))
case("transpose", lambda x: x.permute(1, 2, 0), normal(3, 4, 37), axes=[1, 2, 0])
case("broadcast_to", lambda x: x.expand(2, 3, 37), normal(3, 1), shape=[2, 3, 37])
case("slice", lambda x: x[1:3, :-2], normal(4, 37), starts=[1, 0], ends=[3, -2])
case(
    "slice",
    lambda x: x.flip(1)[:, ::3],
    normal(4, 37),
    starts=[-1],
    ends=[-99],
    axes=[1],
    steps=[-3],
)
stored_case(
    "unslice",
    lambda x: fn.pad(x, (2, 1)),
    normal(3, 4),
    starts=[2],
    ends=[6],
    axes=[1],
    shape=[3, 7],
)
for axis, shapes in (0, [(2, 37), (0, 37), (3, 37)]), (-1, [(4, 3), (4, 37)]):
    case("concat", lambda *xs, a=axis: torch.cat(xs, a), *[normal(*s) for s in shapes], axis=axis)
case("split", lambda x: x.chunk(3), normal(6, 37), sections=3)
case("split", lambda x: x.tensor_split([2, 30], 1), normal(3, 37), indices=[2, 30], axis=1)
case("gather", lambda x, i: x[i], normal(4, 37), integers(-4, 4, 3, 5))
case("gather", lambda x, i: x[:, i], normal(4, 5, 3), integers(0, 5, 9, dtype=np.int32), axis=1)
case(
    "scatter_add",
    lambda x, i, updates: x.index_add(1, i, updates),
    *(normal(4, 5, 3), integers(0, 5, 9), normal(4, 9, 3)),
    axis=1,
)


def overwritten(x, indices, updates):
    x = x.clone()
    for index, update in zip(indices, updates, strict=True):
        x[index] = update
    return x


stored_case("scatter", overwritten, normal(5, 3), integers(-5, 5, 9), normal(9, 3))
case(
    "dynamic_slice",
    lambda x, start: x.narrow(1, int(start), 3),
    *(normal(4, 9, 3), np.array(-5)),
    size=3,
    axis=1,
)
case(
    "dynamic_update_slice",
    lambda x, update, start: x.slice_scatter(update, 0, int(start), int(start) + len(update)),
    *(normal(7, 3), normal(2, 3), np.array(4, np.int32)),
)
case("flip", lambda x: x.flip(0, 2), normal(3, 4, 5), axis=[0, -1])
case("stack", lambda *xs: torch.stack(xs, -1), normal(3, 4), normal(3, 4), axis=-1)
case("tile", lambda x: x.tile(2, 3, 1), normal(3, 4), reps=[2, 3, 1])
case("tril", lambda x: x.tril(1), normal(2, 4, 5), k=1)
case("triu", lambda x: x.triu(-1), normal(5, 4), k=-1)
case("full_like", lambda x: torch.full_like(x, 2.5), normal(3, 4), fill_value=2.5)
