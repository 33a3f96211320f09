"""Read-only traversal of a program's graph, from values back to the ops that compute them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import Any

from oarlock import _arrays, _structs
from oarlock._library import encode, lib
from oarlock._program import Program
from oarlock._value import Value


@dataclass(frozen=True)
class Op:
    """An op in a program. `op[name]` is an attribute, or None if it is not set."""

    _handle: int
    _program: Program = field(compare=False)

    @staticmethod
    def of(value: Value) -> Op:
        """Return the op that computes a value."""
        return Op(lib.oar_value_op(value._handle), value.program)

    @property
    def type(self) -> str:
        """The op's type. It is "input" for an input, and "state" for a parameter."""
        return str(lib.oar_op_type(self._handle).decode())

    @property
    def inputs(self) -> list[Value | None]:
        """The inputs in the order of the op's schema, with None for those left out."""
        indices = range(lib.oar_op_input_count(self._handle))
        handles = [lib.oar_op_input(self._handle, i) for i in indices]
        return [self._program._value(handle) if handle else None for handle in handles]

    @property
    def outputs(self) -> list[Value]:
        return self._values(lib.oar_op_output)

    def block(self, name: str) -> tuple[list[Value], list[Value]]:
        """Return the arguments and the results of the block in attribute `name`."""
        return (
            self._values(lib.oar_op_block_argument, encode(name)),
            self._values(lib.oar_op_block_result, encode(name)),
        )

    def _values(self, at: Callable[..., int], *key: bytes) -> list[Value]:
        """Call a C accessor with the indices 0, 1 and so on, until it returns NULL."""
        handles = takewhile(bool, (at(self._handle, *key, i) for i in count()))
        return list(map(self._program._value, handles))

    def __getitem__(self, name: str) -> Any:
        address = lib.oar_op_attribute(self._handle, encode(name))
        if not address:
            return None
        attribute = _structs.oar_attribute.from_address(address)
        match attribute.type:
            case _structs.OAR_ATTRIBUTE_INT:
                return attribute.i
            case _structs.OAR_ATTRIBUTE_FLOAT:
                return attribute.f
            case _structs.OAR_ATTRIBUTE_BOOL:
                return attribute.b
            case _structs.OAR_ATTRIBUTE_STRING:
                return attribute.s.decode()
            case _structs.OAR_ATTRIBUTE_INTS:
                return attribute.ints[: attribute.count]
            case _structs.OAR_ATTRIBUTE_FLOATS:
                return attribute.floats[: attribute.count]
        tensor = attribute.tensor.contents
        fetch = _structs.oar_fetch(dtype=tensor.dtype, rank=tensor.rank, result=tensor.data)
        fetch.shape[: tensor.rank] = tensor.shape[: tensor.rank]
        return _arrays.copier_of(fetch)()


def operands(op: Op) -> list[Value]:
    """Return the inputs that the op was given."""
    return [value for value in op.inputs if value is not None]


def ancestry(
    values: Iterable[Value], reads: Callable[[Op], Iterable[Value]] = operands
) -> Iterator[Op]:
    """Yield the ops that `values` depend on in topological order, by a depth-first search.

    `reads` gives the inputs of an op that the search follows.
    """
    seen: set[Op] = set()
    stack = [(Op.of(value), False) for value in reversed(list(values))]
    while stack:
        op, is_ready = stack.pop()
        if is_ready:
            yield op
        elif op not in seen:
            seen.add(op)
            stack.append((op, True))
            stack.extend((Op.of(value), False) for value in reversed(list(reads(op))))
