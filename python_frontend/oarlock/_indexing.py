"""`value[index]`, with NumPy's meaning, as slice, gather and reshaping ops."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from oarlock import _arrays, _build, _program, _value
from oarlock._errors import DataError, ProgramError

if TYPE_CHECKING:
    from oarlock._value import Value

_UNBOUNDED = 2**60  # Beyond either end of any axis.
_WHOLE = slice(None)


def get_item(x: Value, index: Any) -> Value:
    given = [_normalized(x, item) for item in (index if isinstance(index, tuple) else [index])]
    items = _without_ellipsis(x, given)
    arrays = [item for item in items if _rank(item)]
    if len(arrays) > 1:
        _raise_bad_index(
            x, "only one index can be an array; gather twice, or flatten the axes first"
        )

    result = _sliced(x, [item for item in items if item is not None])
    # From the last axis back, so that those still to come keep their places.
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
    return item is None or item is Ellipsis or isinstance(item, slice)


def _rank(item: object) -> int:
    return getattr(item, "ndim", 0)


def _normalized(x: Value, item: Any) -> Any:
    """The item, as an int if it is one number and as an array if it is several."""
    if _is_basic(item) or isinstance(item, _value.Size):
        return item
    if not isinstance(item, _value.Value):
        try:
            item = _arrays.as_numbers(item, "an index")
        except DataError as error:
            _raise_bad_index(x, str(error))
        item = item if item.size else item.astype("int64")
    if "int" not in str(item.dtype):
        _raise_bad_index(x, f"an index must be an integer, not {item.dtype}; for a mask, use where")
    return item if isinstance(item, _value.Value) or item.ndim else int(item)


def _without_ellipsis(x: Value, items: list[Any]) -> list[Any]:
    """An item for each axis of `x`, and None for each new one."""
    ellipses = [i for i, item in enumerate(items) if item is Ellipsis]
    missing = x.ndim - sum(item is not None and item is not Ellipsis for item in items)
    if missing < 0 or len(ellipses) > 1:
        _raise_bad_index(x, "too many indices" if missing < 0 else "only one ... is allowed")
    at = ellipses[0] if ellipses else len(items)
    return [*items[:at], *[_WHOLE] * missing, *items[at + 1 :]]


def _is_static_index(x: Value, axis: int, item: object) -> bool:
    """Whether an index can be checked now. Otherwise `gather` checks it at each step."""
    return isinstance(item, int) and isinstance(x.shape[axis], int)


def _sliced(x: Value, items: list[Any]) -> Value:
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
    """NumPy puts an array's axes first if anything stands between it and an integer index."""
    picks = [i for i, item in enumerate(given) if not _is_basic(item)]
    at = next(i for i, item in enumerate(items) if _rank(item))
    first = sum(map(_is_basic, items[:at]))
    if not first or picks[-1] - picks[0] < len(picks):
        return result
    moved = range(first, first + _rank(items[at]))
    return _build.op("transpose", result, [*moved, *range(first), *range(moved.stop, result.ndim)])
