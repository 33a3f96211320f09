"""The symbolic objects that ops take and return: `Value`, `Size` and `Update`."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from oarlock import _build, _indexing
from oarlock._arrays import DTYPES, DType
from oarlock._errors import ArgumentError, ProgramError, printable
from oarlock._library import lib

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from oarlock._program import Program

# What an op takes as an input. A number or an array becomes a constant.
Operand: TypeAlias = "Value | Size | ArrayLike"


def _binary(op_type: str, *, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        return _build.op(op_type, other, self) if reflected else _build.op(op_type, self, other)

    return method


def _unary(op_type: str) -> Callable[[Value], Value]:
    return lambda self: _build.op(op_type, self)


class Value:
    """A symbolic tensor in a program. It holds no numbers: fetch it in a step to get those.

    Arithmetic, comparisons, `@`, `&`, `|`, `~` and indexing add ops to the program, with the
    meaning that they have in NumPy.

    Attributes:
        program: The program that the value belongs to.
        name: The name by which it can be fetched.
        dtype: The element type.
        ndim: The number of axes.
    """

    __array_ufunc__ = None  # Makes NumPy leave `array * value` to our __rmul__.
    __hash__ = object.__hash__  # Identity suffices: each tensor has only one Value object.

    def __init__(self, program: Program, handle: int) -> None:
        """Values come from a program and from ops, not from this constructor."""
        self._handle = handle
        self.program = program
        self.name: str = (lib.oar_value_name(handle) or b"").decode()
        self.dtype: DType = DTYPES[lib.oar_value_dtype(handle)]
        self.ndim: int = lib.oar_value_rank(handle)

    @property
    def shape(self) -> tuple[int | Size, ...]:
        """The size of each axis: an int, or a `Size` if it is dynamic."""
        with self.program._lock:
            return tuple(self._size(axis) for axis in range(self.ndim))

    def _size(self, axis: int) -> int | Size:
        name = lib.oar_value_size_name(self._handle, axis)
        if name:
            return Size(name.decode(), self.program, lambda: _build.op("size", self, axis=axis))
        return int(lib.oar_value_size(self._handle, axis))

    @property
    def T(self) -> Value:
        """This value with its axes reversed."""
        return _build.op("transpose", self)

    def __repr__(self) -> str:
        return f"<Value {self.name!r}: {self.dtype}[{', '.join(map(repr, self.shape))}]>"

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self.program, self.name)

    def __bool__(self) -> NoReturn:
        raise ProgramError(
            f"{self!r} is neither true nor false until it is computed; use where, &, | or ~"
        )

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self!r} is not iterable; index or split it")

    def __getitem__(self, index: Any) -> Value:
        return _indexing.get_item(self, index)

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        if other is None or isinstance(other, str):
            return NotImplemented
        return _build.op("equal", self, other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        if other is None or isinstance(other, str):
            return NotImplemented
        return _build.op("not_equal", self, other)

    def __pos__(self) -> Value:
        return self

    __neg__ = _unary("negative")
    __abs__ = _unary("abs")
    __invert__ = _unary("logical_not")
    __lt__ = _binary("less")
    __le__ = _binary("less_equal")
    __gt__ = _binary("greater")
    __ge__ = _binary("greater_equal")
    __add__ = _binary("add")
    __radd__ = _binary("add", reflected=True)
    __sub__ = _binary("subtract")
    __rsub__ = _binary("subtract", reflected=True)
    __mul__ = _binary("multiply")
    __rmul__ = _binary("multiply", reflected=True)
    __truediv__ = _binary("divide")
    __rtruediv__ = _binary("divide", reflected=True)
    __floordiv__ = _binary("floor_divide")
    __rfloordiv__ = _binary("floor_divide", reflected=True)
    __mod__ = _binary("remainder")
    __rmod__ = _binary("remainder", reflected=True)
    __pow__ = _binary("power")
    __rpow__ = _binary("power", reflected=True)
    __matmul__ = _binary("matmul")
    __rmatmul__ = _binary("matmul", reflected=True)
    __and__ = _binary("logical_and")
    __rand__ = _binary("logical_and", reflected=True)
    __or__ = _binary("logical_or")
    __ror__ = _binary("logical_or", reflected=True)


def _size_arithmetic(
    op_type: str, sign: str, *, reflected: bool = False
) -> Callable[[Size, int | Size], Size]:
    def method(self: Size, other: int | Size) -> Size:
        if not isinstance(other, Size | numbers.Integral):
            return NotImplemented  # type: ignore[no-any-return]
        x, y = (other, self) if reflected else (self, other)
        return Size(f"({x} {sign} {y})", self._program, lambda: _build.op(op_type, x, y))

    return method


class Size:
    """A dynamic size: an entry of `Value.shape` that the feeds decide, such as the batch size.

    Use it like an integer: in shapes, slices and `arange`, and with `+`, `-`, `*` and `//`. In
    arithmetic with a value, it takes that value's type. It adds no op to the program until an op
    uses it. It prints as its name, and compares equal to that string.
    """

    __array_ufunc__ = None

    def __init__(self, name: str, program: Program, build: Callable[[], Value]) -> None:
        """Sizes come from `Value.shape`, not from this constructor."""
        self._name = name
        self._program = program
        self._build = build

    def __repr__(self) -> str:
        return printable(self._name)

    def __str__(self) -> str:
        return self._name

    def __eq__(self, other: object) -> bool:
        return self._name == str(other) if isinstance(other, Size | str) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._name)

    def __neg__(self) -> Size:
        return 0 - self

    __add__ = _size_arithmetic("add", "+")
    __radd__ = _size_arithmetic("add", "+", reflected=True)
    __sub__ = _size_arithmetic("subtract", "-")
    __rsub__ = _size_arithmetic("subtract", "-", reflected=True)
    __mul__ = _size_arithmetic("multiply", "*")
    __rmul__ = _size_arithmetic("multiply", "*", reflected=True)
    __floordiv__ = _size_arithmetic("floor_divide", "//")
    __rfloordiv__ = _size_arithmetic("floor_divide", "//", reflected=True)


@dataclass(frozen=True)
class Update:
    """A handle for an optimizer or an `update` op, to pass to `Executor.step(updates=...)`."""

    name: str


def listed(items: Any) -> list[Any]:
    """Return the items of a collection as a list. A single item becomes a list of one."""
    if isinstance(items, str | Value) or not isinstance(items, Iterable):
        return [items]
    return list(items)


def name_of(item: str | Value | Update) -> str:
    if isinstance(item, str):
        return item
    if isinstance(item, Value | Update):
        return item.name
    raise ArgumentError(f"expected a value, an update or a name, not {type(item).__name__}")
