"""Sums, products and extremes along axes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from onnx import helper

import oarlock as ol
from oarlock._arrays import is_floating
from oarlock._walk import Op, operands
from oarlock.onnx._dtypes import CODES
from oarlock.onnx.exporters.writer import HALVES, Name, Writer, rule

_LONGEST_FLOAT32_SUM = 1024  # A runtime may add term by term, and then the error grows with each.
_DIGIT = 2**22  # Up to 2^31 such digits have a sum that a double holds exactly.


def _axes(op: Op) -> list[int]:
    rank = operands(op)[0].ndim
    return list(range(rank)) if op["axis"] is None else [axis % rank for axis in op["axis"]]


def _is_short(x: ol.Value, axes: Iterable[int]) -> bool:
    """Whether a sum along these axes is known to have some terms, but few."""
    sizes = [x.shape[axis] for axis in axes]
    count = math.prod(size if isinstance(size, int) else math.inf for size in sizes)
    return 0 < count <= _LONGEST_FLOAT32_SUM


# ---- Sums and products --------------------------------------------------------------------------


def _total(w: Writer, op: Op, axes: Name | list[int], is_short: bool, keepdims: bool) -> Name:
    x, dtype = operands(op)[0], op.outputs[0].dtype

    def reduced(terms: Name) -> Name:
        return w.node("ReduceSum", terms, axes, keepdims=keepdims, noop_with_empty_axes=1)

    if is_floating(dtype) and (is_short or dtype == "float64"):
        return reduced(w.cast(x, dtype))
    if is_floating(dtype):
        return w.cast(reduced(w.cast(x, "float64")), dtype)
    # ONNX Runtime adds integers as doubles, and saturates. So each digit is summed apart.
    rest, low_digits = w.cast(x, "int64"), []
    for _ in range({"int64": 2, "int32": 1}.get(x.dtype, 0)):
        low_digits.append(w.node("Mod", rest, _DIGIT))
        rest = w.node("Div", w.node("Sub", rest, low_digits[-1]), _DIGIT)
    total = reduced(rest)
    for digit in reversed(low_digits):
        total = w.node("Add", w.node("Mul", total, _DIGIT), reduced(digit))
    return total if dtype == "int64" else w.cast(total, dtype)


@rule("sum", widens=HALVES)
def sum_(w: Writer, op: Op) -> Name:
    axes = _axes(op)
    return _total(w, op, axes, _is_short(operands(op)[0], axes), op["keepdims"])


@rule("sum_to", widens=HALVES)
def sum_to(w: Writer, op: Op) -> Name:
    """An open size that turns out to be 1 is summed over too, so the runtime finds the axes."""
    x, (y,), shape = operands(op)[0], op.outputs, w.setting(op, "shape")
    extra = x.ndim - y.ndim
    pairs = list(enumerate(zip(x.shape, [1] * extra + list(y.shape), strict=True)))
    if all(new in (1, old) for _, (old, new) in pairs):
        axes = [axis for axis, (_, new) in pairs if new == 1]
        total = _total(w, op, axes, _is_short(x, axes), keepdims=True)
    else:
        is_single = w.node("Equal", w.node("Concat", [1] * extra, shape, axis=0), 1)
        found = w.node("Reshape", w.node("NonZero", is_single), [-1])
        total = _total(w, op, found, is_short=False, keepdims=True)
    return w.node("Reshape", total, shape, allowzero=1)


@rule("mean", when=lambda op: _is_short(operands(op)[0], _axes(op)), widens=HALVES)
def mean(w: Writer, op: Op) -> Name:
    (x,), axes = operands(op), _axes(op)
    return w.node("ReduceMean", x, axes, keepdims=op["keepdims"]) if axes else w[x]


@rule("cumsum", widens=HALVES)
def cumsum(w: Writer, op: Op) -> Name:
    (x,), dtype, axis = operands(op), op.outputs[0].dtype, op["axis"]
    if not is_floating(dtype):
        wide = "int64"
    else:
        wide = dtype if _is_short(x, range(x.ndim) if axis is None else [axis]) else "float64"
    terms = w.node("Reshape", w.cast(x, wide), [-1]) if axis is None else w.cast(x, wide)
    sums = w.node("CumSum", terms, axis or 0, reverse=op["reverse"])
    return sums if wide == dtype else w.cast(sums, dtype)


@rule("cumprod", widens=HALVES)
def cumprod(w: Writer, op: Op) -> Name:
    """This opset has no CumProd. ONNX Runtime cannot scan nothing, so ones are put around x."""
    (x,), (y,) = operands(op), op.outputs
    wide, axis = "float64" if is_floating(y.dtype) else "int64", (op["axis"] or 0) % y.ndim
    terms = w.node("Reshape", w.cast(x, wide), [-1]) if op["axis"] is None else w.cast(x, wide)
    padded = [i for i, n in enumerate(y.shape) if i == axis or not isinstance(n, int) or not n]
    ones = [1] * len(padded)
    factors = w.node("Pad", terms, ones * 2, w.constant(1, wide), padded)
    so_far, factor, product, copy = (w.fresh("Argument") for _ in range(4))
    arguments, results = [
        [helper.make_tensor_value_info(name, CODES[wide], [None] * (y.ndim - 1)) for name in names]
        for names in ([so_far, factor], [product, copy])
    ]
    nodes = [
        helper.make_node("Mul", [so_far, factor], [product]),
        helper.make_node("Identity", [product], [copy]),
    ]
    _, products = w.several(
        2,
        "Scan",
        w.node("Gather", factors, 0, axis=axis),
        factors,
        body=helper.make_graph(nodes, "body", arguments, results),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[int(op["reverse"])],
        scan_output_axes=[axis],
        scan_output_directions=[int(op["reverse"])],
    )
    products = w.node("Slice", products, ones, [-1] * len(padded), padded)
    return products if wide == y.dtype else w.cast(products, y.dtype)


# ---- Extremes. ONNX Runtime's may pass over a NaN. ----------------------------------------------


@rule("max", "min", widens=HALVES)
def extreme(w: Writer, op: Op) -> Name:
    (x,), axes, keepdims = operands(op), _axes(op), op["keepdims"]
    if not axes:
        return w[x]
    op_type = "ReduceMax" if op.type == "max" else "ReduceMin"
    if x.dtype == "bool":
        return w.cast(w.node(op_type, w.cast(x, "uint8"), axes, keepdims=keepdims), "bool")
    y = w.node(op_type, x, axes, keepdims=keepdims)
    if not is_floating(x.dtype):
        return y
    return w.node("Where", w.has_nan(x, axes, keepdims), w.constant(math.nan, x.dtype), y)


@rule("argmax", "argmin", when=lambda op: op["axis"] is not None, widens=HALVES)
def index_of_extreme(w: Writer, op: Op) -> Name:
    (x,) = operands(op)
    along: dict[str, Any] = {"axis": op["axis"] % x.ndim, "keepdims": op["keepdims"]}
    index = w.node("ArgMax" if op.type == "argmax" else "ArgMin", x, **along)
    if not is_floating(x.dtype):
        return index
    first_nan = w.node("ArgMax", w.cast(w.node("IsNaN", x), "uint8"), **along)
    return w.node("Where", w.has_nan(x, [along["axis"]], op["keepdims"]), first_nan, index)
