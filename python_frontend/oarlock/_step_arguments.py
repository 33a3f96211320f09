"""The C arguments of a step. Making them costs more than a small model's step, so they are kept."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from ctypes import addressof, c_char, c_int64
from typing import Any

import numpy as np

from oarlock import _arrays
from oarlock._arrays import Array
from oarlock._library import array_of, encode
from oarlock._structs import oar_feed, oar_fetch

_first_byte = c_char.from_buffer  # Three times as fast as `array.ctypes`, for writable arrays.


class _Feed:
    def __init__(self, struct: oar_feed, name: str, dtype: str) -> None:
        struct.name, struct.dtype = encode(name), _arrays.CODES[dtype]
        self._struct = struct
        self._dtype = dtype
        self._what = f'input "{name}"'
        self._ready_dtype = None if dtype == "bfloat16" else _arrays.STORAGE[dtype]
        self._shape: tuple[int, ...] | None = None

    def point_at(self, array: Any) -> Array:
        struct = self._struct
        is_typed = type(array) is np.ndarray and array.dtype is self._ready_dtype
        if is_typed and array.flags.carray and array.size:
            struct.data = addressof(_first_byte(array))
        else:
            array = _arrays.convert(array, self._dtype, self._what)
            struct.data = array.ctypes.data
        if array.shape != self._shape:
            self._shape = None  # In case Ctrl-C comes between these lines.
            struct.rank, struct.shape = array.ndim, array_of(c_int64, array.shape)
            self._shape = array.shape
        return array  # type: ignore[no-any-return]


class StepArguments:
    """The arguments for one set of feed and fetch names."""

    def __init__(self, inputs: dict[str, str], fed: Sequence[str], fetched: Sequence[str]) -> None:
        structs = (oar_feed * len(fed))()
        # The library refuses a name that is no input, so any type serves for that.
        self._feeds = [
            _Feed(struct, name, inputs.get(name, "float64"))
            for struct, name in zip(structs, fed, strict=True)
        ]
        self._fetches = array_of(oar_fetch, [(encode(name),) for name in fetched])
        self._copiers: tuple[bytes, list[Callable[[], Array]]] = b"", []
        self.arguments = structs, len(fed), self._fetches, len(fetched)

    def point_at(self, data: Iterable[Any]) -> list[Array]:
        """Point the feeds at arrays, which the caller keeps alive until the step is over."""
        return list(map(_Feed.point_at, self._feeds, data))

    def results(self) -> list[Array]:
        """Copy the fetches, whose places, types and shapes are usually those of the last step."""
        answer = bytes(self._fetches)
        if answer != self._copiers[0]:
            self._copiers = answer, [_arrays.copier_of(fetch) for fetch in self._fetches]
        return [copy() for copy in self._copiers[1]]
