"""Does arithmetic on shapes at load time, symbolically.

Exporters compute a Reshape's target with chains such as Shape, Gather, Mul and Concat. Folding
these with NumPy, on arrays of integers and dynamic sizes, leaves no ops in the program and lets
shapes be inferred while a size such as the batch stays dynamic.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock._arrays import Array
from oarlock.onnx._dtypes import from_onnx_type
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.shapes import reshape_target, slice_ranges
from oarlock.onnx.importers.tensors import dtype_of, has_dynamic_sizes, static_array


class _UndecidedError(Exception):
    """The node cannot be folded here, and is left to its importer."""


def fold_shape_arithmetic(node: Node) -> Array | None:
    """Return the result of a node that computes with static integers, or None for any other."""
    if node.op_type not in _FOLDERS:
        return None
    arrays = [tensor for tensor in node.inputs if tensor is not None]
    if not all(isinstance(each, np.ndarray) and each.dtype.kind in "ibO" for each in arrays):
        return None
    try:
        return static_array(_FOLDERS[node.op_type](node, *arrays))
    except _UndecidedError:
        return None


def _require_numbers(array: Array) -> Array:
    """Return the array, or give up folding if it holds dynamic sizes."""
    if has_dynamic_sizes(array):
        raise _UndecidedError
    return array


def _wrap_to_int64(number: Any) -> Any:
    """Wrap a Python integer around, as int64 arithmetic does on overflow."""
    return (number + 2**63) % 2**64 - 2**63 if isinstance(number, int) else number


def _elementwise(function: Callable[[Any, Any], Any]) -> Callable[[Node, Array, Array], Array]:
    """Make a folder from a function of two elements, each a Python integer or a dynamic size."""

    def fold(node: Node, x: Array, y: Array) -> Array:
        results = np.frompyfunc(lambda a, b: _wrap_to_int64(function(a, b)), 2, 1)(x, y)
        results = static_array(np.asarray(results, object))
        if node.op_type in _COMPARISONS:
            return results.astype(bool)
        return results if has_dynamic_sizes(results) else results.astype(dtype_of(x))

    return fold


def _multiply(x: Any, y: Any) -> Any:
    if x == 1:
        return y
    if y == 1:
        return x
    return x * y


def _divide(x: Any, y: Any) -> Any:
    if y == 0 or any(isinstance(each, int) and each < 0 for each in (x, y)):
        raise _UndecidedError  # The importer handles negative operands and a zero divisor.
    return x if y == 1 else x // y


def _modulo(x: Any, y: Any) -> Any:
    return x - _divide(x, y) * y


def _equal(x: Any, y: Any) -> bool:
    """Compare two sizes, or give up if the answer depends on a dynamic size.

    Exporters often test whether a size is -1. A dynamic size whose formula has no minus sign cannot
    be negative, so that test can be decided.
    """
    if x == y or (isinstance(x, int) and isinstance(y, int)):
        return bool(x == y)
    number, size = (x, y) if isinstance(x, int) else (y, x)
    if isinstance(number, int) and number < 0 and "-" not in str(size):
        return False
    raise _UndecidedError


def _cast(node: Node, x: Array) -> Array:
    if from_onnx_type(node["to"]) != dtype_of(x):
        raise _UndecidedError
    return x


def _slice(node: Node, x: Array, *bounds: Array) -> Array:
    for bound in bounds:
        _require_numbers(bound)
    index = [slice(None)] * x.ndim
    for start, end, axis, step in slice_ranges(node):
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


def _gather(node: Node, x: Array, indices: Array) -> Any:
    return np.asarray(np.take(x, _require_numbers(indices), node["axis"]), x.dtype)


def _reduce_prod(node: Node, x: Array, *axes: Array) -> Array:
    if not has_dynamic_sizes(x) or node["noop_with_empty_axes"]:
        raise _UndecidedError
    return np.asarray(np.prod(x, tuple(node.axes(1)) or None, keepdims=bool(node["keepdims"])))


def _reshape(node: Node, x: Array, shape: Array) -> Array:
    _require_numbers(shape)
    return x.reshape(node.require_static(reshape_target(node)))


_COMPARISONS = {"Equal": _equal}
_ARITHMETIC = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": _multiply,
    "Div": _divide,
    "Mod": _modulo,
}
_FOLDERS: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(function) for name, function in (_ARITHMETIC | _COMPARISONS).items()},
    "Cast": _cast,
    "Concat": lambda node, *parts: np.concatenate(parts, node["axis"]),
    "Gather": _gather,
    "ReduceProd": _reduce_prod,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda node, x, *_: np.squeeze(x, tuple(node.axes(1)) or None),
    "Unsqueeze": lambda node, x, *_: np.expand_dims(x, tuple(node.axes(1))),
    "Where": lambda node, condition, x, y: np.where(condition, x, y),
}
