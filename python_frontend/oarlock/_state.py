"""`State` and `Generators`: views of what an executor keeps from step to step."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from oarlock import _arrays
from oarlock._arrays import Array
from oarlock._errors import ArgumentError, DataError, UnknownNameError, printable
from oarlock._handle import ExecutorHandle
from oarlock._library import UINT64, encode, encode_optional, integer, lib
from oarlock._structs import oar_feed, oar_fetch, oar_generator
from oarlock._value import Value, name_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class State(Mapping[str, Array]):
    """An executor's parameters, optimizer moments, step counts and learning rates, by name.

    `state[name]` returns a copy, so changing that array in place has no effect on the executor.
    Write with `state[name] = array` or `state.update(arrays)`.
    """

    def __init__(self, handle: ExecutorHandle) -> None:
        self._handle = handle
        self._types: dict[str, tuple[str, tuple[int, ...]]] = {}
        entry = oar_feed()
        with handle as executor:
            while lib.oar_executor_state_at(executor, len(self._types), ctypes.byref(entry)):
                shape = tuple(entry.shape[: entry.rank])
                self._types[entry.name.decode()] = _arrays.DTYPES[entry.dtype], shape

    def __getitem__(self, key: str | Value) -> Array:
        fetch = oar_fetch(encode(name_of(key)))
        with self._handle as executor:
            try:
                lib.oar_executor_read_state(executor, ctypes.byref(fetch))
            except ArgumentError as error:
                raise UnknownNameError(*error.args) from None
            return _arrays.copier_of(fetch)()

    def __setitem__(self, key: str | Value, data: ArrayLike) -> None:
        self.update({key: data})

    def update(self, arrays: Mapping[Any, ArrayLike]) -> None:
        """Write several entries, converted as feeds are. If one does not fit, none is written.

        If `arrays` is another executor's `state`, its record of the training data is copied too.
        That includes the preprocessing state, such as a table's categories and means.
        """
        feeds = [self._as_feed(name_of(key), data) for key, data in arrays.items()]
        with self._handle as executor:
            for feed in feeds:
                lib.oar_executor_write_state(executor, ctypes.byref(feed))
            if isinstance(arrays, State):
                with arrays._handle as source:
                    lib.oar_executor_copy_data_record(executor, source)

    def _as_feed(self, name: str, data: ArrayLike) -> oar_feed:
        if name not in self._types:
            self[name]  # This raises UnknownNameError, which suggests the closest name.
        dtype, shape = self._types[name]
        array = _arrays.convert(data, dtype, f'state "{name}"')
        if array.shape != shape:
            raise DataError(f'state "{name}" has shape {list(shape)}, not {list(array.shape)}')
        return _arrays.as_feed(encode(name), array, dtype)

    def __contains__(self, key: object) -> bool:
        return (key.name if isinstance(key, Value) else key) in self._types

    def __iter__(self) -> Iterator[str]:
        return iter(self._types)

    def __len__(self) -> int:
        return len(self._types)

    def __repr__(self) -> str:
        lines = [
            f"  {printable(name)}: {dtype}{list(shape)}\n"
            for name, (dtype, shape) in self._types.items()
        ]
        return f"<State\n{''.join(lines)}>"


class _Field:
    """A descriptor for one field of a `Generator`, which reads and writes the executor's copy."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, generator: Generator, owner: type | None = None) -> int:
        if generator is None:
            return self
        return int(getattr(generator._read(), self._name))

    def __set__(self, generator: Generator, number: int) -> None:
        with generator._handle as executor:
            state = generator._read()
            setattr(state, self._name, integer(number, self._name, UINT64))
            lib.oar_executor_set_generator(executor, *generator._key, ctypes.byref(state))


class Generator:
    """The state of a counter-based random generator. Assigning to a field changes the executor.

    Attributes:
        seed: The key of the generator.
        offset: The counter for training. Each training step adds 1.
        inference_offset: The counter for inference. It starts at 2**63, and advances only in an
            inference step that draws random numbers.
    """

    __slots__ = ("_handle", "_key")

    seed = _Field()
    offset = _Field()
    inference_offset = _Field()

    def __init__(self, handle: ExecutorHandle, replica: int, name: str | None) -> None:
        """Generators come from `Executor.generators`, not from this constructor."""
        self._handle = handle
        self._key = integer(replica, "the replica", range(2**31)), encode_optional(name)
        self._read()

    def _read(self) -> oar_generator:
        state = oar_generator()
        with self._handle as executor:
            lib.oar_executor_get_generator(executor, *self._key, ctypes.byref(state))
        return state

    def __repr__(self) -> str:
        return (
            f"<Generator seed={self.seed} offset={self.offset} "
            f"inference_offset={self.inference_offset}>"
        )


class Generators:
    """An executor's generators: `[replica]` is the default one, `[replica, name]` a named one."""

    def __init__(self, handle: ExecutorHandle, replica_count: int) -> None:
        self._handle = handle
        self._replica_count = replica_count

    def __getitem__(self, key: int | tuple[int, str]) -> Generator:
        replica, name = key if isinstance(key, tuple) else (key, None)
        return Generator(self._handle, replica, name)

    def __len__(self) -> int:
        return self._replica_count

    def __iter__(self) -> Iterator[Generator]:
        return (self[replica] for replica in range(len(self)))

    def __repr__(self) -> str:
        return repr(list(self))
