"""Exporters for sums, products, maxima and minima along axes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from onnx import helper

import oarlock as ol
from oarlock._arrays import is_floating
from oarlock._walk import Op, operands
from oarlock.onnx._dtypes import ONNX_TYPES
from oarlock.onnx.exporters.writer import UPCAST_HALVES, GraphWriter, Name, exporter

# A runtime may add term by term, so that the error grows with each. Longer sums use float64.
_MAX_FLOAT32_TERMS = 1024
# Integers are summed digit by digit in this base. A double holds a sum of 2^31 digits exactly.
_DIGIT_BASE = 2**22
_LOW_DIGIT_COUNTS = {"int64": 2, "int32": 1}  # Narrower types fit in a single digit.


def _axes(op: Op) -> list[int]:
    """Return the axes that an op reduces, counted from the start."""
    rank = operands(op)[0].ndim
    return list(range(rank)) if op["axis"] is None else [axis % rank for axis in op["axis"]]


def _is_short(x: ol.Value, axes: Iterable[int]) -> bool:
    """Whether a sum along these axes is known to be non-empty and short enough for float32."""
    sizes = [x.shape[axis] for axis in axes]
    count = math.prod(size if isinstance(size, int) else math.inf for size in sizes)
    return 0 < count <= _MAX_FLOAT32_TERMS


# ---- Sums and products --------------------------------------------------------------------------


def _sum(g: GraphWriter, op: Op, axes: Name | list[int], is_short: bool, keepdims: bool) -> Name:
    """Sum the op's input along `axes`: integers exactly, and many floats in float64."""
    x, dtype = operands(op)[0], op.outputs[0].dtype

    def reduced(terms: Name) -> Name:
        return g.node("ReduceSum", terms, axes, keepdims=keepdims, noop_with_empty_axes=1)

    if is_floating(dtype) and (is_short or dtype == "float64"):
        return reduced(g.cast(x, dtype))
    if is_floating(dtype):
        return g.cast(reduced(g.cast(x, "float64")), dtype)
    # ONNX Runtime adds integers as doubles, and saturates. So sum each digit separately.
    rest, low_digits = g.cast(x, "int64"), []
    for _ in range(_LOW_DIGIT_COUNTS.get(x.dtype, 0)):
        low_digits.append(g.node("Mod", rest, _DIGIT_BASE))
        rest = g.node("Div", g.node("Sub", rest, low_digits[-1]), _DIGIT_BASE)
    total = reduced(rest)
    for digit in reversed(low_digits):
        total = g.node("Add", g.node("Mul", total, _DIGIT_BASE), reduced(digit))
    return total if dtype == "int64" else g.cast(total, dtype)


@exporter("sum", upcasts=UPCAST_HALVES)
def sum_(g: GraphWriter, op: Op) -> Name:
    axes = _axes(op)
    return _sum(g, op, axes, _is_short(operands(op)[0], axes), op["keepdims"])


@exporter("sum_to", upcasts=UPCAST_HALVES)
def sum_to(g: GraphWriter, op: Op) -> Name:
    """Sum a gradient down to the shape that was broadcast.

    A dynamic size that turns out to be 1 must be summed over too. The axes are then found at run
    time.
    """
    x, (y,) = operands(op)[0], op.outputs
    shape = g.input_or_attribute(op, "shape")
    extra = x.ndim - y.ndim
    pairs = list(enumerate(zip(x.shape, [1] * extra + list(y.shape), strict=True)))
    if all(new in (1, old) for _, (old, new) in pairs):
        axes = [axis for axis, (_, new) in pairs if new == 1]
        total = _sum(g, op, axes, _is_short(x, axes), keepdims=True)
    else:
        is_single = g.node("Equal", g.node("Concat", [1] * extra, shape, axis=0), 1)
        found = g.node("Reshape", g.node("NonZero", is_single), [-1])
        total = _sum(g, op, found, is_short=False, keepdims=True)
    return g.node("Reshape", total, shape, allowzero=1)


@exporter("mean", when=lambda op: _is_short(operands(op)[0], _axes(op)), upcasts=UPCAST_HALVES)
def mean(g: GraphWriter, op: Op) -> Name:
    (x,), axes = operands(op), _axes(op)
    return g.node("ReduceMean", x, axes, keepdims=op["keepdims"]) if axes else g[x]


@exporter("cumsum", upcasts=UPCAST_HALVES)
def cumsum(g: GraphWriter, op: Op) -> Name:
    (x,) = operands(op)
    dtype, axis = op.outputs[0].dtype, op["axis"]
    if not is_floating(dtype):
        wide = "int64"
    else:
        wide = dtype if _is_short(x, range(x.ndim) if axis is None else [axis]) else "float64"
    terms = g.node("Reshape", g.cast(x, wide), [-1]) if axis is None else g.cast(x, wide)
    sums = g.node("CumSum", terms, axis or 0, reverse=op["reverse"])
    return sums if wide == dtype else g.cast(sums, dtype)


@exporter("cumprod", upcasts=UPCAST_HALVES)
def cumprod(g: GraphWriter, op: Op) -> Name:
    """Export a Scan, since this opset has no CumProd.

    ONNX Runtime cannot scan an empty tensor. So the scanned axis, and any axis that may be empty,
    is padded with ones, which are sliced off afterwards.
    """
    (x,), (y,) = operands(op), op.outputs
    wide = "float64" if is_floating(y.dtype) else "int64"
    axis = (op["axis"] or 0) % y.ndim
    terms = g.node("Reshape", g.cast(x, wide), [-1]) if op["axis"] is None else g.cast(x, wide)
    padded = [i for i, n in enumerate(y.shape) if i == axis or not isinstance(n, int) or not n]
    ones = [1] * len(padded)
    factors = g.node("Pad", terms, ones * 2, g.constant(1, wide), padded)
    so_far, factor, product, copy = (g.unique_name("Argument") for _ in range(4))
    arguments, results = [
        [
            helper.make_tensor_value_info(name, ONNX_TYPES[wide], [None] * (y.ndim - 1))
            for name in names
        ]
        for names in ([so_far, factor], [product, copy])
    ]
    nodes = [
        helper.make_node("Mul", [so_far, factor], [product]),
        helper.make_node("Identity", [product], [copy]),
    ]
    _, products = g.multi_output_node(
        2,
        "Scan",
        g.node("Gather", factors, 0, axis=axis),
        factors,
        body=helper.make_graph(nodes, "body", arguments, results),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[int(op["reverse"])],
        scan_output_axes=[axis],
        scan_output_directions=[int(op["reverse"])],
    )
    products = g.node("Slice", products, ones, [-1] * len(padded), padded)
    return products if wide == y.dtype else g.cast(products, y.dtype)


# ---- Maxima and minima --------------------------------------------------------------------------


@exporter("max", "min", upcasts=UPCAST_HALVES)
def extremum(g: GraphWriter, op: Op) -> Name:
    """Propagate NaN explicitly, because ONNX Runtime's reductions may skip it."""
    (x,) = operands(op)
    axes, keepdims = _axes(op), op["keepdims"]
    if not axes:
        return g[x]
    op_type = "ReduceMax" if op.type == "max" else "ReduceMin"
    if x.dtype == "bool":
        return g.cast(g.node(op_type, g.cast(x, "uint8"), axes, keepdims=keepdims), "bool")
    y = g.node(op_type, x, axes, keepdims=keepdims)
    if not is_floating(x.dtype):
        return y
    return g.node("Where", g.has_nan(x, axes, keepdims), g.constant(math.nan, x.dtype), y)


@exporter("argmax", "argmin", when=lambda op: op["axis"] is not None, upcasts=UPCAST_HALVES)
def arg_extremum(g: GraphWriter, op: Op) -> Name:
    """Give the index of the first NaN if there is one, which ONNX Runtime's operators may skip."""
    (x,) = operands(op)
    along: dict[str, Any] = {"axis": op["axis"] % x.ndim, "keepdims": op["keepdims"]}
    index = g.node("ArgMax" if op.type == "argmax" else "ArgMin", x, **along)
    if not is_floating(x.dtype):
        return index
    first_nan = g.node("ArgMax", g.cast(g.node("IsNaN", x), "uint8"), **along)
    return g.node("Where", g.has_nan(x, [along["axis"]], op["keepdims"]), first_nan, index)
