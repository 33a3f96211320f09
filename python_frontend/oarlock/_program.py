"""Programs: their inputs and parameters, their files, and the builder that ops go through."""

from __future__ import annotations

import ctypes
import math
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from oarlock import _arrays, _library, _structs, _training, _value
from oarlock._errors import ArgumentError, Error, UnknownNameError
from oarlock._handle import ProgramLock
from oarlock._library import FilePath, array_of, created, encode, encode_path, integer, lib

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from oarlock._training import Training
    from oarlock._value import Size, Value

# In the order of `oar_initializer_type`.
InitializerType = Literal[
    "constant", "uniform", "normal", "fan_in_uniform", "xavier_uniform", "kaiming_normal"
]

_OUR_MODULES = "oarlock.", "contextlib"
_this_thread = threading.local()


def current() -> Program:
    """The program that this thread last created or built on."""
    program: Program | None = getattr(_this_thread, "program", lambda: None)()
    if program is None:
        raise ArgumentError("no operand is a value of a program; create a Program first")
    return program


def _user_frame() -> tuple[FrameType, int]:
    """The innermost frame outside this package, and its depth as seen by our caller."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OUR_MODULES):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def caller() -> tuple[str, int]:
    """The file and line of the user's code that is building."""
    frame, _ = _user_frame()
    return frame.f_code.co_filename, frame.f_lineno


@dataclass(frozen=True)
class Initializer:
    """How a parameter starts. Its values depend on the executor's seed and its name alone.

    "constant" takes `value`, "uniform" `low` and `high`, and "normal" `mean` and `std`.
    "fan_in_uniform", "xavier_uniform" and "kaiming_normal" follow from the shape.
    """

    type: InitializerType
    _: KW_ONLY
    value: float = 0.0
    low: float = 0.0
    high: float = 1.0
    mean: float = 0.0
    std: float = 1.0


def _encode_initializer(init: Initializer | InitializerType | float) -> Any:
    if not isinstance(init, Initializer):
        init = Initializer(init) if isinstance(init, str) else Initializer("constant", value=init)
    types = get_args(InitializerType)
    if init.type not in types:
        raise ArgumentError(f'initializer "{init.type}" is not one of {", ".join(types)}')
    numbers = {name: _library.real(x, name) for name, x in vars(init).items() if name != "type"}
    return ctypes.byref(_structs.oar_initializer(type=types.index(init.type) + 1, **numbers))


class Program:
    """A model: inputs, parameters, ops and optimizers. `program[name]` is a value by its name."""

    _handle: int | None = None

    def __init__(self, name: str | None = None) -> None:
        self._adopt(created(lib.oar_program_create, _library.encode_optional(name)))

    def _adopt(self, handle: int) -> Program:
        self._handle = handle
        self._lock = ProgramLock(handle)
        self._values: weakref.WeakValueDictionary[int, Value] = weakref.WeakValueDictionary()
        self._warning_count = 0
        _this_thread.program = weakref.ref(self)
        return self

    def __del__(self, free: Any = lib.oar_program_free) -> None:
        free(self._handle)

    # ---- Declaring ------------------------------------------------------------------------------

    def input(
        self, name: str, shape: Sequence[int | str | Size | None], dtype: DTypeLike = "float32"
    ) -> Value:
        """Declare a value that is fed at each step.

        A size that the feed decides is a name, such as "batch", or -1 or None. Sizes of one name
        must agree. A leading one with no name is "batch".
        """
        if shape is None:
            raise ArgumentError(f'input "{name}" needs a shape, with -1 for each open size')
        items = _value.listed(shape)
        names = [encode(str(s)) if isinstance(s, str | _value.Size) else None for s in items]
        sizes = [
            -1 if size is None or named else integer(size, f'a size of input "{name}"')
            for size, named in zip(items, names, strict=True)
        ]
        code = _arrays.CODES[_arrays.dtype_name(dtype)]
        described = len(items), array_of(ctypes.c_int64, sizes), array_of(ctypes.c_char_p, names)
        with self._building() as builder:
            handle = lib.oar_input(builder, encode(name), code, *described)
        return self._value(handle)

    def parameter(
        self,
        name: str,
        array: ArrayLike | None = None,
        *,
        shape: Sequence[int | Size] | None = None,
        dtype: DTypeLike | None = None,
        init: Initializer | InitializerType | float | None = None,
        trainable: bool = True,
        pretrained: bool = False,
    ) -> Value:
        """Declare state that lasts from step to step.

        It starts as `array`, whose type it keeps. Or it has a `shape` and starts as `init` says: a
        number, an `Initializer` or the name of one, by default "fan_in_uniform". Optimizers leave
        it alone unless it is `trainable`, but `update` can always write it. If it is `pretrained`,
        an executor refuses to run until it has been given that parameter's weights.
        """
        what = f'parameter "{name}"'
        if array is not None and shape is None and init is None:
            kind = _arrays.dtype_name(
                _arrays.natural_dtype(array, what) if dtype is None else dtype
            )
            tensor = _arrays.as_feed(encode(name), _arrays.convert(array, kind, what), kind)
        elif array is None and shape is not None:
            sizes = [integer(size, f"a size of {what}") for size in _value.listed(shape)]
            code = _arrays.CODES[_arrays.dtype_name("float32" if dtype is None else dtype)]
            value = init.value if isinstance(init, Initializer) else init
            if _arrays.DTYPES[code] == "int64" and isinstance(value, Integral):
                start = integer(value, f"the start of {what}")
                if start != float(start):  # An initializer holds a double.
                    return self.parameter(name, np.full(sizes, start), pretrained=pretrained)
            tensor = _structs.oar_feed(
                encode(name), code, len(sizes), array_of(ctypes.c_int64, sizes)
            )
        else:
            raise ArgumentError(f"{what} takes either an array, or shape= and perhaps init=")
        initializer = None if init is None else _encode_initializer(init)
        with self._building() as builder:
            handle = lib.oar_parameter(builder, ctypes.byref(tensor), initializer, bool(trainable))
            lib.oar_set_pretrained(builder, handle, bool(pretrained))
        return self._value(handle)

    def initialize(self, pattern: str, init: Initializer | InitializerType | float) -> None:
        """Set how the parameters that match a shell pattern start. The last match wins."""
        with self._building() as builder:
            lib.oar_initialize(builder, encode(pattern, "a pattern"), _encode_initializer(init))

    def output(self, *values: Value | str) -> None:
        """List the values that inference is for. Any other can be fetched too."""
        with self._building() as builder:
            for value in [self._own(value) for value in values]:
                lib.oar_output(builder, value._handle)

    @property
    def training(self) -> Training:
        """The settings that are saved with the model, for `oarlock train` and `Executor.fit`."""
        struct = _structs.oar_training()
        with self._lock:
            lib.oar_program_get_training(self._handle, ctypes.byref(struct))
            return _training.from_struct(struct)

    @training.setter
    def training(self, training: Training) -> None:
        if not isinstance(training, _training.Training):
            raise ArgumentError(f"training must be an ol.Training, not {type(training).__name__}")
        with self._lock:
            lib.oar_program_set_training(self._handle, ctypes.byref(_training.to_struct(training)))

    # ---- Reading --------------------------------------------------------------------------------

    @property
    def name(self) -> str:
        return str(lib.oar_program_name(self._handle).decode())

    @property
    def inputs(self) -> list[Value]:
        return [self[name] for name in self._list(_structs.OAR_LIST_INPUTS)]

    @property
    def outputs(self) -> list[Value]:
        return [self[name] for name in self._list(_structs.OAR_LIST_OUTPUTS)]

    def parameters(self, prefix: str = "") -> list[Value]:
        """The trainable parameters whose names begin with `prefix`, in the order of declaration."""
        names = self._list(_structs.OAR_LIST_TRAINABLE_PARAMETERS)
        return [self[name] for name in names if name.startswith(prefix)]

    def op_types(self) -> list[str]:
        """The type of each op, in order."""
        return self._list(_structs.OAR_LIST_OP_TYPES)

    def __getitem__(self, key: str | Value) -> Value:
        with self._lock:
            encoded = encode(_value.name_of(key))
            try:
                return self._value(created(lib.oar_program_find, self._handle, encoded))
            except Error as error:
                raise UnknownNameError(*error.args) from None

    def __contains__(self, key: object) -> bool:
        return key.program is self if isinstance(key, _value.Value) else key in list(self)

    def __iter__(self) -> Iterator[str]:
        """Every name that can be fetched."""
        return iter(self._list(_structs.OAR_LIST_VALUES))

    def summary(
        self, *, batch_size: int | None = None, sizes: Mapping[str, int] | None = None
    ) -> str:
        """The layers, with their shapes, parameters and FLOPs, and a step's planned memory."""
        return self.inspect("summary", batch_size=batch_size, sizes=sizes)

    def inspect(
        self,
        stage: Literal["summary", "forward", "backward", "passes", "optimized", "plan"] = "forward",
        *,
        devices: str | Sequence[str] = "cpu",
        batch_size: int | None = None,
        sizes: Mapping[str, int] | None = None,
        micro_batches: int = 1,
        inference: bool = False,
        dot: bool = False,
    ) -> str:
        """Describe the program at a stage of its compilation, as `oarlock inspect` does.

        `sizes` gives numbers to other open sizes than the batch, such as `{"time": 64}`.
        """
        named = [
            _structs.oar_named_size(encode(name), integer(size, f'size "{name}"'))
            for name, size in (sizes or {}).items()
        ]
        options = _structs.oar_inspect_options(
            stage=encode(stage, "stage"),
            devices=_library.encode_devices(devices),
            batch_size=integer(batch_size or 0, "batch_size"),
            micro_batches=integer(micro_batches, "micro_batches"),
            inference=bool(inference),
            dot=bool(dot),
            sizes=array_of(_structs.oar_named_size, named),
            size_count=len(named),
        )
        with self._lock:
            return _library.text_from(lib.oar_program_inspect, self._handle, ctypes.byref(options))

    def __repr__(self) -> str:
        shapes: list[Any] = [parameter.shape for parameter in self.parameters()]
        weights = sum(map(math.prod, shapes))
        counts = {"input": len(self.inputs), "op": len(self.op_types()), "parameter": weights}
        parts = [f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items()]
        return f"<Program{f' {self.name!r}' if self.name else ''}: {', '.join(parts)}>"

    # ---- Other programs -------------------------------------------------------------------------

    def for_inference(self) -> Program:
        """A new program with the same names, no updates, and ops that behave as in inference."""
        with self._lock:
            return _wrap(created(lib.oar_program_for_inference, self._handle))

    def decompose(self, types: str | Iterable[str] | None = None) -> Program:
        """A new program with the same names, in which simpler ops replace the composites.

        That is all of them, down to primitives, or those of `types`. Gradients that are appended
        afterwards, an optimizer's too, go through the simpler ops.
        """
        names = [] if types is None else [encode(t, "an op type") for t in _value.listed(types)]
        chosen = None if types is None else array_of(ctypes.c_char_p, names)
        with self._lock:
            return _wrap(created(lib.oar_program_decompose, self._handle, chosen, len(names)))

    def save(self, path: FilePath) -> None:
        """Write the model file: binary if the path ends in ".pb", and otherwise text."""
        with self._lock:
            lib.oar_program_save(self._handle, encode_path(path))

    def __reduce__(self) -> tuple[Any, ...]:
        data, size = ctypes.c_void_p(), ctypes.c_size_t()
        with self._lock:
            lib.oar_program_serialize(
                self._handle, _structs.OAR_FORMAT_BINARY, ctypes.byref(data), ctypes.byref(size)
            )
        return _parse, (_library.take_bytes(data.value or 0, size.value),)

    # ---- For the rest of the package ------------------------------------------------------------

    @contextmanager
    def _building(self) -> Iterator[int]:
        """Lend the builder, placed at the user's line, and raise whatever error it then holds."""
        file, line = caller()
        _this_thread.program = weakref.ref(self)
        with self._lock:
            builder = lib.oar_program_builder(self._handle)
            lib.oar_builder_set_location(builder, os.fsencode(file), line)
            try:
                yield builder
            finally:
                lib.oar_builder_take_error(builder)

    def _add_source(self, path: FilePath) -> None:
        """Name a file that the program was made from, so that nothing replaces it."""
        with self._lock:
            lib.oar_program_add_source(self._handle, encode_path(path))

    def _warn(self) -> None:
        """Issue the library's new warnings."""
        with self._lock:
            while warning := lib.oar_program_warning(self._handle, self._warning_count):
                self._warning_count += 1
                warnings.warn(warning.decode(), stacklevel=_user_frame()[1])

    def _value(self, handle: int) -> Value:
        with self._lock:
            value = self._values.get(handle)
            if value is None:
                value = self._values[handle] = _value.Value(self, handle)
            return value

    def _own(self, item: Value | str) -> Value:
        """A value of this program, given as itself or by name."""
        if isinstance(item, _value.Value) and item not in self:
            raise ArgumentError(f"{item!r} belongs to another program")
        return self[item]

    def _list(self, listing: int) -> list[str]:
        with self._lock:
            names = (ctypes.c_char_p * lib.oar_program_list(self._handle, listing, None, 0))()
            lib.oar_program_list(self._handle, listing, names, len(names))
            return [name.decode() for name in names]


def _wrap(handle: int) -> Program:
    return Program.__new__(Program)._adopt(handle)


def _parse(data: bytes) -> Program:
    return _wrap(created(lib.oar_program_parse, data, len(data), _structs.OAR_FORMAT_BINARY, None))


def find_checkpoint(run: FilePath, *, last: bool = False) -> str:
    """The best checkpoint in a run's folder, or else its last. A file stands for itself."""
    found = created(lib.oar_find_checkpoint, encode_path(run), bool(last))
    return os.fsdecode(_library.take_bytes(found))


def load_checkpoint(path: FilePath) -> Program:
    """The model in a checkpoint or a run's folder. `Executor.load` then gives it its weights."""
    return _wrap(created(lib.oar_program_load_checkpoint, encode_path(path)))


def load(path: FilePath) -> Program:
    """Read a model file: binary if the path ends in ".pb", and otherwise text."""
    program = _wrap(created(lib.oar_program_load, encode_path(path)))
    program._warn()
    return program
