"""Sources, shapes and data movement."""

from __future__ import annotations

import math

from onnx import TensorProto

from oarlock._arrays import is_floating
from oarlock._walk import Op, operands
from oarlock.onnx.exporters.inference_graph import port
from oarlock.onnx.exporters.writer import HALVES, NARROW, Name, Writer, rule, typed

# ---- Sources ------------------------------------------------------------------------------------


@rule("input")
def fed(w: Writer, op: Op) -> Name:
    w.inputs += op.outputs
    return w.own_name(op.outputs[0])


@rule("state")
def weight(w: Writer, op: Op) -> Name:
    (value,) = op.outputs
    name = w.own_name(value)
    w.weights[name] = typed(w.state[value.name], value.dtype)
    return name


@rule("constant")
def constant(w: Writer, op: Op) -> Name:
    return w.constant(op["value"], op.outputs[0].dtype)


@rule("is_training")
def is_training(w: Writer, op: Op) -> Name:
    return w.constant(False, "bool")


@rule("shape")
def shape(w: Writer, op: Op) -> Name:
    return w.node("Shape", *op.inputs)


@rule("size")
def size(w: Writer, op: Op) -> Name:
    if op["factor"] is None:
        return _element_count(w, op)
    count = w.cast(_element_count(w, op), "float64")
    return w.cast(w.node("Mul", count, w.constant(op["factor"], "float64")), "int64")


def _element_count(w: Writer, op: Op) -> Name:
    (x,) = operands(op)
    axes = range(x.ndim) if op["axis"] is None else op["axis"]
    sizes = [x.shape[axis] for axis in axes]
    if all(isinstance(each, int) for each in sizes):
        return w.constant(math.prod(sizes), "int64")
    if len(axes) == 1:
        return w.node("Gather", w.node("Shape", x), axes[0])
    return w.node("ReduceProd", w.node("Gather", w.node("Shape", x), list(axes)), keepdims=0)


@rule("arange")
def arange(w: Writer, op: Op) -> Name:
    start, stop = w.setting(op, "start", rank=0), w.setting(op, "stop", rank=0)
    return w.node("Range", *((start, stop) if stop else (0, start)), op["step"])


@rule("random_bits")
def random_bits(w: Writer, op: Op) -> Name:
    like, bound = w.node("ConstantOfShape", w.setting(op, "shape")), float(2**31)
    drawn = w.node("RandomUniformLike", like, dtype=TensorProto.DOUBLE, low=-bound, high=bound)
    return w.cast(w.node("Floor", drawn), "int32")


@rule("uniform", "normal", when=lambda op: op["dtype"] == "float32")
def distribution(w: Writer, op: Op) -> Name:
    like = w.node("ConstantOfShape", w.setting(op, "shape"))
    if op.type == "uniform":
        return w.node("RandomUniformLike", like, low=op["low"], high=op["high"])
    return w.node("RandomNormalLike", like, mean=op["mean"], scale=op["std"])


# ---- Views --------------------------------------------------------------------------------------


@rule("identity", "stop_gradient", "fence")
def unchanged(w: Writer, op: Op) -> Name:
    return w[operands(op)[0]]


@rule("check")
def check(w: Writer, op: Op) -> Name:
    x, condition = operands(op)[:2]
    complaint = op["complaint"].replace("{limit}", str(op["limit"] or "size"))
    return w.checked(x, condition, f"{op['subject']} {complaint}")


@rule("reshape")
def reshape(w: Writer, op: Op) -> Name:
    return w.node("Reshape", op.inputs[0], w.setting(op, "shape"), allowzero=1)


@rule("flatten")
def flatten(w: Writer, op: Op) -> Name:
    (x,), (y,) = operands(op), op.outputs
    start = op["start_axis"] + x.ndim * (op["start_axis"] < 0)
    if start == 1 and y.ndim == 2:
        return w.node("Flatten", x)
    end = start + 1 + x.ndim - y.ndim
    merged = w.node("ReduceProd", w.node("Shape", x, start=start, end=end))
    sizes = w.node("Shape", x, end=start), merged, w.node("Shape", x, start=end)
    return w.node("Reshape", x, w.node("Concat", *sizes, axis=0), allowzero=1)


@rule("expand_dims", "squeeze")
def unit_axes(w: Writer, op: Op) -> Name:
    (x,) = operands(op)
    op_type = "Squeeze" if op.type == "squeeze" else "Unsqueeze"
    return w.node(op_type, x, op["axis"]) if op["axis"] else w[x]


@rule("transpose")
def transpose(w: Writer, op: Op) -> Name:
    (x,) = operands(op)
    return w.node("Transpose", x, perm=[axis % x.ndim for axis in op["axes"] or []] or None)


@rule("broadcast_to", widens={"bfloat16": "float32"})
def broadcast_to(w: Writer, op: Op) -> Name:
    return w.node("Expand", op.inputs[0], w.setting(op, "shape"))


def _sliced(w: Writer, op: Op, x: Name) -> Name:
    starts, ends, steps = w.setting(op, "starts"), w.setting(op, "ends"), op["steps"]
    axes = op["axes"] or (list(range(len(steps))) if steps else None)
    if axes and _may_start_before_the_axis(op, axes):
        # Going backward from there gives nothing, but ONNX gives the first element.
        sizes = w.node("Gather", w.node("Shape", x), axes)
        is_before = w.node("Less", starts, w.node("Neg", sizes))
        is_empty = w.node("And", is_before, w.constant([step < 0 for step in steps], "bool"))
        ends = w.node("Where", is_empty, 0, ends)
    return w.node("Slice", x, starts, ends, axes, steps)


def _may_start_before_the_axis(op: Op, axes: list[int]) -> bool:
    """Of a slice that goes backward."""
    whole = operands(op)[0] if op.type == "slice" else op.outputs[0]
    sizes = [whole.shape[axis] for axis in axes]
    starts = op["starts"] if port(op, "starts") is None else [-math.inf] * len(axes)
    return any(
        step < 0 and start < -(size if isinstance(size, int) else 1)
        for step, start, size in zip(op["steps"] or [], starts, sizes, strict=False)
    )


@rule("slice")
def slice_(w: Writer, op: Op) -> Name:
    return _sliced(w, op, w[operands(op)[0]])


# ---- Copies -------------------------------------------------------------------------------------


@rule("unslice", widens=HALVES)
def unslice(w: Writer, op: Op) -> Name:
    """Slices the result's own flat indices, to learn where the elements go."""
    x, shape = operands(op)[0], w.setting(op, "shape")
    count = w.node("ReduceProd", shape, keepdims=0)
    places = w.node("Reshape", w.node("Range", 0, count, 1), shape, allowzero=1)
    zeros = w.node("Expand", w.constant(0, x.dtype), w.node("Unsqueeze", count, [0]))
    flat = [w.node("Reshape", each, [-1]) for each in (_sliced(w, op, places), x)]
    return w.node("Reshape", w.node("ScatterElements", zeros, *flat), shape, allowzero=1)


@rule("concat")
def concat(w: Writer, op: Op) -> Name:
    return w.node("Concat", *op.inputs, axis=op["axis"])


@rule("gather")
def gather(w: Writer, op: Op) -> Name:
    x, indices = operands(op)
    return w.node("Gather", x, w.cast(indices, "int64"), axis=op["axis"])


@rule("scatter_add", widens=NARROW)
def scatter_add(w: Writer, op: Op) -> Name:
    """With the indices' axes made one, and spread over the others."""
    x, indices, updates = operands(op)
    axis = op["axis"] % x.ndim
    count = w.node("Unsqueeze", w.node("Size", indices), [0])
    sizes = w.node("Shape", x, end=axis), count, w.node("Shape", x, start=axis + 1)
    shape = w.node("Concat", *sizes, axis=0)
    column = w.node("Reshape", w.cast(indices, "int64"), [-1, *[1] * (x.ndim - 1 - axis)])
    spread, terms = w.node("Expand", column, shape), w.node("Reshape", updates, shape, allowzero=1)
    return w.node("ScatterElements", x, spread, terms, axis=axis, reduction="add")


def _pads_alike(op: Op) -> bool:
    """Runtimes differ on copies from a cropped axis, or from further off than an axis is long."""
    (x,), widths = operands(op), op["pad_width"]
    if op["mode"] == "constant":
        return is_floating(x.dtype)
    sizes = [size for size in x.shape[x.ndim - len(widths) // 2 :] for _ in range(2)]
    return all(
        width == 0 or (isinstance(size, int) and 0 < width < size)
        for width, size in zip(widths, sizes, strict=True)
    )


@rule("pad", when=_pads_alike, widens=HALVES)
def pad(w: Writer, op: Op) -> Name:
    (x,), widths = operands(op), op["pad_width"]
    widths = [0] * (2 * x.ndim - len(widths)) + widths
    fill = w.constant(op["value"], x.dtype) if op["mode"] == "constant" else None
    return w.node("Pad", x, widths[::2] + widths[1::2], fill, mode=op["mode"])
