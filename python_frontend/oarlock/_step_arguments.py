"""The C arguments of a step: its arrays of `oar_feed` and `oar_fetch`.

Building them takes longer than a small model's whole step, so an executor caches them and updates
only the pointers and shapes that change.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from ctypes import addressof, c_char, c_int64
from typing import Any

from numpy import ndarray

from oarlock import _arrays
from oarlock._arrays import Array
from oarlock._library import array_of, encode
from oarlock._structs import oar_feed, oar_fetch

# This finds a writable array's address three times as fast as `array.ctypes` does.
_first_byte: Callable[[Any], c_char] = c_char.from_buffer


class _Feed:
    """One reusable `oar_feed`."""

    __slots__ = "_dtype", "_what", "ready_dtype", "shape", "struct"

    def __init__(self, struct: oar_feed, name: str, dtype: str) -> None:
        struct.name, struct.dtype = encode(name), _arrays.CODES[dtype]
        self.struct = struct
        self._dtype = dtype
        self._what = f'input "{name}"'
        # An array of this NumPy type needs no conversion.
        self.ready_dtype = None if dtype == "bfloat16" else _arrays.STORAGE[dtype]
        self.shape: tuple[int, ...] | None = None  # The struct's, unless it has no elements.

    def convert(self, data: Any) -> Array:
        """Point the struct at the data, converted if necessary, and return the array used."""
        struct, array = self.struct, _arrays.convert(data, self._dtype, self._what)
        self.shape = None  # If Ctrl-C interrupts these lines, the next call redoes them.
        struct.data = array.ctypes.data
        struct.rank, struct.shape = array.ndim, array_of(c_int64, array.shape)
        self.shape = array.shape if array.size else None
        return array


class StepArguments:
    """The arguments for one set of feed and fetch names."""

    def __init__(self, inputs: dict[str, str], fed: Sequence[str], fetched: Sequence[str]) -> None:
        structs = (oar_feed * len(fed))()
        # The library reports a name that is not an input, so its type here does not matter.
        self._feeds = [
            _Feed(struct, name, inputs.get(name, "float64"))
            for struct, name in zip(structs, fed, strict=True)
        ]
        self._fetches = array_of(oar_fetch, [(encode(name),) for name in fetched])
        # The bytes of the fetch structs at the last step, and a function to copy each result.
        self._copiers: tuple[bytes, list[Callable[[], Array]]] = b"", []
        self.arguments = structs, len(fed), self._fetches, len(fetched)

    def point_at(self, data: Iterable[Any]) -> list[Array]:
        """Point the feeds at the data. The caller must hold the result until the step ends."""
        arrays = []
        for feed, array in zip(self._feeds, data):  # noqa: B905 (A keyword slows the call.)
            if (
                type(array) is ndarray
                and array.dtype is feed.ready_dtype
                and array.shape == feed.shape
                and array.flags.carray
            ):
                feed.struct.data = addressof(_first_byte(array))
            else:
                array = feed.convert(array)
            arrays.append(array)
        return arrays

    def results(self) -> list[Array]:
        """Copy the results. Their addresses, types and shapes rarely change between steps."""
        described = bytes(self._fetches)
        if described != self._copiers[0]:
            self._copiers = described, [_arrays.copier_of(fetch) for fetch in self._fetches]
        return [copy() for copy in self._copiers[1]]
