"""Exporters for ops that make tensors, change their shapes or move their elements."""

from __future__ import annotations

import math

from onnx import TensorProto

from oarlock._arrays import is_floating
from oarlock._walk import Op, operands
from oarlock.onnx._dtypes import as_dtype
from oarlock.onnx.exporters.inference_graph import named_input
from oarlock.onnx.exporters.writer import (
    UPCAST_HALVES,
    UPCAST_NARROW_TYPES,
    GraphWriter,
    Name,
    exporter,
)

# ---- Sources ------------------------------------------------------------------------------------


@exporter("input")
def program_input(g: GraphWriter, op: Op) -> Name:
    g.inputs += op.outputs
    return g.own_name(op.outputs[0])


@exporter("state")
def weight(g: GraphWriter, op: Op) -> Name:
    (value,) = op.outputs
    name = g.own_name(value)
    g.weights[name] = as_dtype(g.state[value.name], value.dtype)
    return name


@exporter("constant")
def constant(g: GraphWriter, op: Op) -> Name:
    return g.constant(op["value"], op.outputs[0].dtype)


@exporter("is_training")
def is_training(g: GraphWriter, op: Op) -> Name:
    return g.constant(False, "bool")


@exporter("shape")
def shape(g: GraphWriter, op: Op) -> Name:
    return g.node("Shape", *op.inputs)


@exporter("size")
def size(g: GraphWriter, op: Op) -> Name:
    if op["factor"] is None:
        return _element_count(g, op)
    count = g.cast(_element_count(g, op), "float64")
    return g.cast(g.node("Mul", count, g.constant(op["factor"], "float64")), "int64")


def _element_count(g: GraphWriter, op: Op) -> Name:
    """Return the product of the sizes that a `size` op asks for, as a constant if possible."""
    (x,) = operands(op)
    axes = range(x.ndim) if op["axis"] is None else op["axis"]
    sizes = [x.shape[axis] for axis in axes]
    if all(isinstance(each, int) for each in sizes):
        return g.constant(math.prod(sizes), "int64")
    if len(axes) == 1:
        return g.node("Gather", g.node("Shape", x), axes[0])
    return g.node("ReduceProd", g.node("Gather", g.node("Shape", x), list(axes)), keepdims=0)


@exporter("arange")
def arange(g: GraphWriter, op: Op) -> Name:
    start = g.input_or_attribute(op, "start", rank=0)
    stop = g.input_or_attribute(op, "stop", rank=0)
    if not stop:  # As in Python's `range`, a single bound is the stop.
        return g.node("Range", 0, start, op["step"])
    return g.node("Range", start, stop, op["step"])


@exporter("random_bits")
def random_bits(g: GraphWriter, op: Op) -> Name:
    like = g.node("ConstantOfShape", g.input_or_attribute(op, "shape"))
    bound = float(2**31)
    drawn = g.node("RandomUniformLike", like, dtype=TensorProto.DOUBLE, low=-bound, high=bound)
    return g.cast(g.node("Floor", drawn), "int32")


@exporter("uniform", "normal", when=lambda op: op["dtype"] == "float32")
def distribution(g: GraphWriter, op: Op) -> Name:
    like = g.node("ConstantOfShape", g.input_or_attribute(op, "shape"))
    if op.type == "uniform":
        return g.node("RandomUniformLike", like, low=op["low"], high=op["high"])
    return g.node("RandomNormalLike", like, mean=op["mean"], scale=op["std"])


# ---- Views --------------------------------------------------------------------------------------


@exporter("identity", "stop_gradient", "fence")
def unchanged(g: GraphWriter, op: Op) -> Name:
    return g[operands(op)[0]]


@exporter("check")
def check(g: GraphWriter, op: Op) -> Name:
    x, condition = operands(op)[:2]
    message = op["complaint"].replace("{limit}", str(op["limit"] or "size"))
    return g.with_assertion(x, condition, f"{op['subject']} {message}")


@exporter("reshape")
def reshape(g: GraphWriter, op: Op) -> Name:
    return g.node("Reshape", op.inputs[0], g.input_or_attribute(op, "shape"), allowzero=1)


@exporter("flatten")
def flatten(g: GraphWriter, op: Op) -> Name:
    (x,), (y,) = operands(op), op.outputs
    start = op["start_axis"]
    if start < 0:
        start += x.ndim
    if start == 1 and y.ndim == 2:
        return g.node("Flatten", x)
    end = start + 1 + x.ndim - y.ndim
    merged = g.node("ReduceProd", g.node("Shape", x, start=start, end=end))
    sizes = g.node("Shape", x, end=start), merged, g.node("Shape", x, start=end)
    return g.node("Reshape", x, g.node("Concat", *sizes, axis=0), allowzero=1)


@exporter("expand_dims", "squeeze")
def squeeze_or_unsqueeze(g: GraphWriter, op: Op) -> Name:
    (x,) = operands(op)
    op_type = "Squeeze" if op.type == "squeeze" else "Unsqueeze"
    return g.node(op_type, x, op["axis"]) if op["axis"] else g[x]


@exporter("transpose")
def transpose(g: GraphWriter, op: Op) -> Name:
    (x,) = operands(op)
    return g.node("Transpose", x, perm=[axis % x.ndim for axis in op["axes"] or []] or None)


@exporter("broadcast_to", upcasts={"bfloat16": "float32"})
def broadcast_to(g: GraphWriter, op: Op) -> Name:
    return g.node("Expand", op.inputs[0], g.input_or_attribute(op, "shape"))


def _sliced(g: GraphWriter, op: Op, x: Name) -> Name:
    """Apply the ranges of a `slice` or `unslice` op to `x`."""
    starts = g.input_or_attribute(op, "starts")
    ends = g.input_or_attribute(op, "ends")
    steps = op["steps"]
    axes = op["axes"] or (list(range(len(steps))) if steps else None)
    if axes and _may_start_before_the_axis(op, axes):
        # A backward slice that starts before the axis is empty, but ONNX gives the first element.
        sizes = g.node("Gather", g.node("Shape", x), axes)
        is_before = g.node("Less", starts, g.node("Neg", sizes))
        is_empty = g.node("And", is_before, g.constant([step < 0 for step in steps], "bool"))
        ends = g.node("Where", is_empty, 0, ends)
    return g.node("Slice", x, starts, ends, axes, steps)


def _may_start_before_the_axis(op: Op, axes: list[int]) -> bool:
    """Whether a slice with a negative step may start before the first element of an axis."""
    whole = operands(op)[0] if op.type == "slice" else op.outputs[0]
    sizes = [whole.shape[axis] for axis in axes]
    starts = op["starts"] if named_input(op, "starts") is None else [-math.inf] * len(axes)
    return any(
        step < 0 and start < -(size if isinstance(size, int) else 1)
        for step, start, size in zip(op["steps"] or [], starts, sizes, strict=False)
    )


@exporter("slice")
def slice_(g: GraphWriter, op: Op) -> Name:
    return _sliced(g, op, g[operands(op)[0]])


# ---- Copies -------------------------------------------------------------------------------------


@exporter("unslice", upcasts=UPCAST_HALVES)
def unslice(g: GraphWriter, op: Op) -> Name:
    """Export the gradient of a slice, which places `x` within a tensor of zeros.

    Slicing a tensor of the result's flat indices tells where to scatter each element.
    """
    x, shape = operands(op)[0], g.input_or_attribute(op, "shape")
    count = g.node("ReduceProd", shape, keepdims=0)
    flat_indices = g.node("Reshape", g.node("Range", 0, count, 1), shape, allowzero=1)
    zeros = g.node("Expand", g.constant(0, x.dtype), g.node("Unsqueeze", count, [0]))
    flat = [g.node("Reshape", each, [-1]) for each in (_sliced(g, op, flat_indices), x)]
    return g.node("Reshape", g.node("ScatterElements", zeros, *flat), shape, allowzero=1)


@exporter("concat")
def concat(g: GraphWriter, op: Op) -> Name:
    return g.node("Concat", *op.inputs, axis=op["axis"])


@exporter("gather")
def gather(g: GraphWriter, op: Op) -> Name:
    x, indices = operands(op)
    return g.node("Gather", x, g.cast(indices, "int64"), axis=op["axis"])


@exporter("scatter_add", upcasts=UPCAST_NARROW_TYPES)
def scatter_add(g: GraphWriter, op: Op) -> Name:
    """Use ScatterElements, with the indices flattened and broadcast to the updates' shape."""
    x, indices, updates = operands(op)
    axis = op["axis"] % x.ndim
    count = g.node("Unsqueeze", g.node("Size", indices), [0])
    sizes = g.node("Shape", x, end=axis), count, g.node("Shape", x, start=axis + 1)
    shape = g.node("Concat", *sizes, axis=0)
    column = g.node("Reshape", g.cast(indices, "int64"), [-1, *[1] * (x.ndim - 1 - axis)])
    spread = g.node("Expand", column, shape)
    terms = g.node("Reshape", updates, shape, allowzero=1)
    return g.node("ScatterElements", x, spread, terms, axis=axis, reduction="add")


@exporter("scatter")
def scatter(g: GraphWriter, op: Op) -> Name:
    """Gather each slice from x or from the updates, since ONNX's scatters leave duplicates open.

    The updates are numbered after the slices of x, so the highest number for a slice is its source.
    """
    x, indices, updates = operands(op)
    axis = op["axis"] % x.ndim
    flat = g.node("Reshape", g.cast(indices, "int64"), [-1])
    sizes = g.node("Shape", x, end=axis), g.node("Shape", flat), g.node("Shape", x, start=axis + 1)
    slices = g.node("Reshape", updates, g.node("Concat", *sizes, axis=0), allowzero=1)
    length = g.node("Gather", g.node("Shape", x), axis)
    numbers = g.node("Range", length, g.node("Add", length, g.node("Size", flat)), 1)
    own = g.node("Range", 0, length, 1)
    sources = g.node("ScatterElements", own, flat, numbers, reduction="max")
    return g.node("Gather", g.node("Concat", x, slices, axis=axis), sources, axis=axis)


def _pad_agrees(op: Op) -> bool:
    """Whether ONNX's Pad gives the same result as `pad` in every runtime.

    Runtimes differ when they copy from a cropped axis, or when a width is as large as its axis.
    """
    (x,), widths = operands(op), op["pad_width"]
    if op["mode"] == "constant":
        return is_floating(x.dtype)
    sizes = [size for size in x.shape[x.ndim - len(widths) // 2 :] for _ in range(2)]
    return all(
        width == 0 or (isinstance(size, int) and 0 < width < size)
        for width, size in zip(widths, sizes, strict=True)
    )


@exporter("pad", when=_pad_agrees, upcasts=UPCAST_HALVES)
def pad(g: GraphWriter, op: Op) -> Name:
    (x,), widths = operands(op), op["pad_width"]
    widths = [0] * (2 * x.ndim - len(widths)) + widths
    fill = g.constant(op["value"], x.dtype) if op["mode"] == "constant" else None
    return g.node("Pad", x, widths[::2] + widths[1::2], fill, mode=op["mode"])
