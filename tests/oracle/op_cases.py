"""What each op must compute, said with PyTorch. Every op type in the registry needs a case."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional as fn

import oarlock as ol
import philox

NAME = "op"  # Of the op under test, which selects a random op's stream.
rng = np.random.default_rng(0)


@dataclass
class Case:
    type: str
    expected: Callable  # Of tensors.
    inputs: tuple  # Arrays. Floating ones are cast to the type under test.
    build: Callable  # Of values.


CASES = []


def case(op_type, expected, *inputs, build=None, **attributes):
    def plainly(*values):
        return getattr(ol, op_type)(*values, **attributes, name=NAME)

    CASES.append(Case(op_type, expected, inputs, build or plainly))


def normal(*shape):
    return rng.standard_normal(shape)


def positive(*shape):
    return rng.uniform(0.2, 3, shape)


def whole(*shape):
    """Floats among which there are zeros and ties."""
    return rng.integers(-2, 3, shape).astype(float)


def integers(low, high, *shape, dtype=np.int64):
    return rng.integers(low, high, shape).astype(dtype)


def truths(*shape):
    return rng.random(shape) < 0.5


# ---- Elementwise. 37 columns leave a tail after any width of vector. -----------------------------

for name in ["negative", "abs", "sign", "floor", "exp", "tanh", "erf", "sin", "cos", "relu"]:
    case(name, getattr(torch, name), 3 * normal(5, 37))
    case(name, getattr(torch, name), whole(3, 2, 4))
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
    for name in "maximum minimum greater greater_equal less less_equal not_equal".split():
        case(name, getattr(torch, name), whole(*left), whole(*right))
    case("equal", torch.eq, whole(*left), whole(*right))
    case("where", torch.where, truths(*right), normal(*left), normal(*right))
    for name in "logical_and", "logical_or":
        case(name, getattr(torch, name), truths(*left), truths(*right))
for name in "add", "subtract", "multiply", "maximum", "minimum", "floor_divide", "remainder":
    divisors = integers(1, 9, 37) * rng.choice([-1, 1], 37)
    case(name, getattr(torch, name), integers(-99, 99, 5, 37), divisors)
case("power", lambda x: x**3, whole(5, 37), build=lambda x: ol.power(x, 3))
case(
    "shift_right_logical",
    lambda x, y: ((x.long() & 0xFFFFFFFF) >> y).int(),
    integers(-(2**31), 2**31, 5, 32, dtype=np.int32),
    np.arange(32, dtype=np.int32),
)
case("logical_not", torch.logical_not, truths(5, 37))
case("isfinite", torch.isfinite, np.array([0, 1, -np.inf, np.inf, np.nan]))
case("scale", lambda x: x * 0.3 - 2, normal(5, 37), factor=0.3, bias=-2)
case("add_n", lambda x, y, z: x + y + z, normal(5, 37), normal(37), normal(5, 37))
for dtype in "float64", "int32", "int64", "uint8", "bool":
    case(
        "cast", lambda x, to=dtype: x.to(getattr(torch, to)), 9 * abs(whole(5, 37)) / 4, dtype=dtype
    )
case("cast", lambda x: x.float(), integers(-(2**40), 2**40, 37), dtype="float32")

# ---- Reductions ---------------------------------------------------------------------------------

REDUCTIONS = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}
for name, reduce in REDUCTIONS.items():
    for axis, keepdims in [(None, False), (0, False), (-1, True), (1, False), ((0, 2), True)]:
        dims = (0, 1, 2) if axis is None else axis
        expected = lambda x, f=reduce, d=dims, k=keepdims: f(x, d, k)  # noqa: E731
        for x in normal(4, 5, 37), whole(4, 5, 3):
            case(name, expected, x, axis=axis, keepdims=keepdims)
case("sum", lambda x: x.sum(0), integers(-9, 9, 5, 37), axis=0)
case("sum", lambda x: x.sum(0), normal(0, 3), axis=0)
case("sum_to", lambda x: x.sum_to_size(5, 1), normal(4, 5, 37), shape=[5, 1])
for axis in None, 0, -1:
    case("argmax", lambda x, axis=axis: x.argmax(axis), whole(4, 5, 37), axis=axis)
for name in "softmax", "log_softmax":
    case(name, lambda x, f=name: getattr(torch, f)(x, -1), 5 * normal(5, 37))
    case(name, lambda x, f=name: getattr(torch, f)(x, 1), normal(3, 4, 5) + 200, axis=1)

# ---- Matrix products ----------------------------------------------------------------------------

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

# ---- Shapes and data movement -------------------------------------------------------------------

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
case("unslice", lambda x: fn.pad(x, (2, 1)), normal(3, 4), starts=2, ends=6, axes=1, shape=[3, 7])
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

# ---- Losses -------------------------------------------------------------------------------------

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

# ---- Sources and effects ------------------------------------------------------------------------

case("constant", lambda: torch.tensor([[1.5], [-2]]), value=[[1.5], [-2]])
case("arange", lambda: torch.arange(7), start=7)
case("arange", lambda: torch.arange(9, -3, -4), start=9, stop=-3, step=-4)
case("size", lambda x: torch.tensor(x.numel()), normal(3, 4, 5))
case("size", lambda x: torch.tensor(x.size(-1)), normal(3, 4, 5), axis=-1)
case("shape", lambda x: torch.tensor(x.shape), normal(3, 4, 5))
case("is_training", lambda: torch.tensor(torch.nn.Module().training))
case("check", lambda x, _: x, normal(5, 37), np.ones((5, 37), bool))

# ---- Randomness. PyTorch's own stream differs, so the masks come from philox.py. -----------------


def dropped(x, p, shape=None, drawn=None):
    """The result and the mask."""
    drawn = philox.draw(NAME) if drawn is None else drawn
    mask = torch.from_numpy(philox.kept(drawn, shape or x.shape, p))
    return x * mask / (1 - p), mask.to(torch.uint8)


case("dropout", lambda x: dropped(x, 0.3), normal(33, 37), p=0.3, return_mask=True)
case("dropout", lambda x: dropped(x, 0.5, (5, 1, 37))[0], normal(5, 3, 37), axis=[0, 2])
case("dropout", lambda x: dropped(x, 0.25)[0] * 0.75, normal(37), p=0.25, mode="downscale_in_infer")
case("dropout", lambda x: fn.dropout(x, 1.0), normal(37), p=1)
case("dropout", lambda x: fn.dropout(x, 0.5, training=False), normal(37), training=False)
case(
    "dropout",
    lambda x: dropped(x, 0.5, drawn=philox.philox((7, 0), (0, 0, 0, 0)))[0],
    normal(37),
    seed=7,
)
case("draw", lambda: tuple(torch.from_numpy(philox.draw(NAME).view(np.int64))))
case(
    "random_bits",
    lambda: torch.from_numpy(philox.words(philox.draw(NAME), (5, 37)).view(np.int32)),
    build=lambda: ol.random_bits(*ol.draw(name=NAME), [5, 37]),
)
