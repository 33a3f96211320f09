"""Lowers `value[index]`, with NumPy's meaning, to slice, gather and reshaping ops."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from oarlock import _arrays, _build, _program, _value
from oarlock._errors import DataError, ProgramError

if TYPE_CHECKING:
    from oarlock._value import Value

_UNBOUNDED = 2**60  # A slice bound that lies beyond the end of any axis.
_WHOLE = slice(None)


def get_item(x: Value, index: Any) -> Value:
    """Build `x[index]`: one slice op, and then an op for each axis that is added or indexed."""
    given = [_normalized(x, item) for item in (index if isinstance(index, tuple) else [index])]
    items = _without_ellipsis(x, given)
    arrays = [item for item in items if _rank(item)]
    if len(arrays) > 1:
        _raise_bad_index(
            x, "only one index can be an array; gather twice, or flatten the axes first"
        )

    result = _sliced(x, [item for item in items if item is not None])
    # Work from the last axis to the first, so that the remaining axes keep their numbers.
    axis = x.ndim
    for item in reversed(items):
        if item is None:
            result = _build.op("expand_dims", result, axis)
            continue
        axis -= 1
        if _is_static_index(x, axis, item):
            result = _build.op("squeeze", result, axis)
        elif not isinstance(item, slice):
            result = _build.op("gather", result, item, axis)
    return _in_numpy_order(result, given, items) if arrays else result


def _raise_bad_index(x: Value, cause: str) -> NoReturn:
    file, line = _program.caller()
    raise ProgramError(f"{file}:{line}: indexing {x!r}: {cause}") from None


def _is_basic(item: object) -> bool:
    """Whether an item is None, an ellipsis or a slice, rather than an integer or an array."""
    return item is None or item is Ellipsis or isinstance(item, slice)


def _rank(item: object) -> int:
    return getattr(item, "ndim", 0)


def _normalized(x: Value, item: Any) -> Any:
    """Validate one item of an index. A literal becomes an int, or an array if it has axes."""
    if _is_basic(item) or isinstance(item, _value.Size):
        return item
    if not isinstance(item, _value.Value):
        try:
            item = _arrays.as_numbers(item, "an index")
        except DataError as error:
            _raise_bad_index(x, str(error))
        if not item.size:  # NumPy gives an empty list the type float64.
            item = item.astype("int64")
    if "int" not in str(item.dtype):
        _raise_bad_index(x, f"an index must be an integer, not {item.dtype}; for a mask, use where")
    return item if isinstance(item, _value.Value) or item.ndim else int(item)


def _without_ellipsis(x: Value, items: list[Any]) -> list[Any]:
    """Expand the ellipsis, so that there is an item for each axis and None for each new axis."""
    ellipses = [i for i, item in enumerate(items) if item is Ellipsis]
    indexed = [item for item in items if item is not None and item is not Ellipsis]
    missing = x.ndim - len(indexed)
    if missing < 0:
        _raise_bad_index(x, "too many indices")
    if len(ellipses) > 1:
        _raise_bad_index(x, "only one ... is allowed")
    at = ellipses[0] if ellipses else len(items)
    return [*items[:at], *[_WHOLE] * missing, *items[at + 1 :]]


def _is_static_index(x: Value, axis: int, item: object) -> bool:
    """Whether an integer index can be checked now. If not, `gather` checks it at each step."""
    return isinstance(item, int) and isinstance(x.shape[axis], int)


def _sliced(x: Value, items: list[Any]) -> Value:
    """Apply all the slices in one op. A static index becomes a slice of length 1."""
    ranges = []
    for axis, (item, size) in enumerate(zip(items, x.shape, strict=True)):
        if isinstance(item, int) and isinstance(size, int):
            if not -size <= item < size:
                _raise_bad_index(x, f"index {item} is outside axis {axis}, of size {size}")
            item = slice(item % size, item % size + 1)
        if not isinstance(item, slice) or item.start is item.stop is item.step is None:
            continue
        step = 1 if item.step is None else _normalized(x, item.step)
        if not isinstance(step, int):
            _raise_bad_index(x, f"a slice's step must be a number, not {step!r}")
        first, beyond = (0, _UNBOUNDED) if step > 0 else (-1, -_UNBOUNDED)
        start = first if item.start is None else _normalized(x, item.start)
        end = beyond if item.stop is None else _normalized(x, item.stop)
        ranges.append((start, end, axis, step))
    if not ranges:
        return x
    starts, ends, axes, steps = zip(*ranges, strict=True)
    return _build.op("slice", x, starts, ends, axes, None if set(steps) == {1} else steps)


def _in_numpy_order(result: Value, given: list[Any], items: list[Any]) -> Value:
    """Move an array index's axes to the front where NumPy's advanced indexing would.

    NumPy does so if a slice, None or an ellipsis stands between the array and an integer index.
    `given` is the index as it was written, and `items` has its ellipsis expanded.
    """
    advanced = [i for i, item in enumerate(given) if not _is_basic(item)]
    are_adjacent = advanced[-1] - advanced[0] == len(advanced) - 1
    array_at = next(i for i, item in enumerate(items) if _rank(item))
    axes_before = len([item for item in items[:array_at] if _is_basic(item)])
    if axes_before == 0 or are_adjacent:
        return result
    moved = range(axes_before, axes_before + _rank(items[array_at]))
    order = [*moved, *range(axes_before), *range(moved.stop, result.ndim)]
    return _build.op("transpose", result, order)
