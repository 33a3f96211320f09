"""`Program`, the graph of a model: declaring its values, describing it, saving and loading it."""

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
from json import loads as parse_json
from numbers import Integral
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal, get_args, overload

import numpy as np

from oarlock import _arrays, _library, _structs, _training, _value
from oarlock._errors import ArgumentError, Error, UnknownNameError
from oarlock._handle import ProgramLock
from oarlock._library import FilePath, array_of, created, encode, encode_path, integer, lib

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from oarlock._training import Training
    from oarlock._value import Size, Value

# These are in the order of the C enum `oar_initializer_type`, which starts at 1.
InitializerType = Literal[
    "constant", "uniform", "normal", "fan_in_uniform", "xavier_uniform", "kaiming_normal"
]

Stage = Literal["summary", "forward", "backward", "passes", "optimized", "plan"]

_OUR_MODULES = "oarlock.", "contextlib"
_this_thread = threading.local()


def current() -> Program:
    """Return the program that this thread last created or added to."""
    reference = getattr(_this_thread, "program", None)  # A weak reference.
    program: Program | None = None if reference is None else reference()
    if program is None:
        raise ArgumentError("no operand is a value of a program; create a Program first")
    return program


def _user_frame() -> tuple[FrameType, int]:
    """Return the innermost frame outside this package, and its `stacklevel` for our caller."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OUR_MODULES):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def caller() -> tuple[str, int]:
    """Return the file and line of the user's code that called into this package."""
    frame, _ = _user_frame()
    return frame.f_code.co_filename, frame.f_lineno


@dataclass(frozen=True)
class Initializer:
    """How a parameter gets its initial values, such as `Initializer("normal", std=0.02)`.

    "constant" takes `value`, "uniform" takes `low` and `high`, and "normal" takes `mean` and `std`.
    "fan_in_uniform", "xavier_uniform" and "kaiming_normal" derive their scale from the parameter's
    shape. The random numbers depend only on the executor's seed and the parameter's name.
    """

    type: InitializerType
    _: KW_ONLY
    value: float = 0.0
    low: float = 0.0
    high: float = 1.0
    mean: float = 0.0
    std: float = 1.0


def _encode_initializer(init: Initializer | InitializerType | float) -> Any:
    if isinstance(init, str):
        init = Initializer(init)
    elif not isinstance(init, Initializer):
        init = Initializer("constant", value=init)
    types = get_args(InitializerType)
    if init.type not in types:
        raise ArgumentError(f'initializer "{init.type}" is not one of {", ".join(types)}')
    numbers = {name: _library.real(x, name) for name, x in vars(init).items() if name != "type"}
    return ctypes.byref(_structs.oar_initializer(type=types.index(init.type) + 1, **numbers))


class Program:
    """A model as a static graph of inputs, parameters, ops and optimizers.

    Declare inputs with `input`, and then call op functions such as `ol.linear` on them. Each call
    adds an op to the program and computes nothing: an `Executor` runs the program and holds its
    weights. `program[name]` looks up a value by its name.
    """

    _handle: int | None = None

    _next_update_number = 0  # For default names. `op_types` omits the updates in blocks.

    def __init__(self, name: str | None = None) -> None:
        self._adopt(created(lib.oar_program_create, _library.encode_optional(name)))

    def _adopt(self, handle: int) -> Program:
        """Take ownership of an `oar_program`, and make it this thread's current program."""
        self._handle = handle
        self._lock = ProgramLock(handle)
        self._values: weakref.WeakValueDictionary[int, Value] = weakref.WeakValueDictionary()
        self._warning_count = 0
        _this_thread.program = weakref.ref(self)
        return self

    # `free` is bound here because `lib` may be gone when the interpreter shuts down.
    def __del__(self, free: Any = lib.oar_program_free) -> None:
        free(self._handle)

    # ---- Declaring ------------------------------------------------------------------------------

    def input(
        self, name: str, shape: Sequence[int | str | Size | None], dtype: DTypeLike = "float32"
    ) -> Value:
        """Declare a value that is fed at each step.

        Args:
            name: The name to feed it by.
            shape: An integer for each fixed size. A dynamic size, which each feed decides, is a
                name such as "batch", or -1 or None. Sizes with the same name must be equal in a
                step. A dynamic first size with no name is named "batch".
            dtype: The element type.
        """
        if shape is None:
            raise ArgumentError(f'input "{name}" needs a shape, with -1 for each dynamic size')
        items = _value.listed(shape)
        names = [encode(str(s)) if isinstance(s, str | _value.Size) else None for s in items]
        sizes = [
            -1 if size is None or named else integer(size, f'a size of input "{name}"')
            for size, named in zip(items, names, strict=True)
        ]
        code = _arrays.CODES[_arrays.dtype_name(dtype)]
        c_sizes = array_of(ctypes.c_int64, sizes)
        c_names = array_of(ctypes.c_char_p, names)
        with self._building() as builder:
            handle = lib.oar_input(builder, encode(name), code, len(items), c_sizes, c_names)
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
        """Declare a parameter: a tensor that the executor keeps from step to step.

        Give either `array`, or `shape` and optionally `init`.

        Args:
            name: Its name in `executor.state` and in checkpoints.
            array: Its initial values.
            shape: Its shape, if there is no `array`.
            dtype: Its element type. The default is the type of `array`, or else float32.
            init: A number, an `Initializer` or the name of one. The default is "fan_in_uniform".
            trainable: Whether optimizers train it. An `update` op can write it either way.
            pretrained: If True, an executor refuses to run until it is given this parameter.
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
                if start != float(start):  # An initializer holds a double, which would round it.
                    return self.parameter(name, np.full(sizes, start), pretrained=pretrained)
            tensor = _structs.oar_feed(
                name=encode(name),
                dtype=code,
                rank=len(sizes),
                shape=array_of(ctypes.c_int64, sizes),
            )
        else:
            raise ArgumentError(f"{what} takes either an array, or shape= and perhaps init=")
        initializer = None if init is None else _encode_initializer(init)
        with self._building() as builder:
            handle = lib.oar_parameter(builder, ctypes.byref(tensor), initializer, bool(trainable))
            lib.oar_set_pretrained(builder, handle, bool(pretrained))
        return self._value(handle)

    def initialize(self, pattern: str, init: Initializer | InitializerType | float) -> None:
        """Set the initializer of the parameters whose names match a shell pattern.

        This includes the parameters that layers create. If several patterns match, the last wins.
        """
        with self._building() as builder:
            lib.oar_initialize(builder, encode(pattern, "a pattern"), _encode_initializer(init))

    def output(self, *values: Value | str) -> None:
        """Mark values as the model's outputs, which `predict` and ONNX export use by default.

        A step can fetch any value, whether or not it is an output.
        """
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
        """The name that the program was created with."""
        return str(lib.oar_program_name(self._handle).decode())

    @property
    def inputs(self) -> list[Value]:
        """The inputs, in the order of declaration."""
        return [self[name] for name in self._list(_structs.OAR_LIST_INPUTS)]

    @property
    def outputs(self) -> list[Value]:
        """The values that `output` has marked."""
        return [self[name] for name in self._list(_structs.OAR_LIST_OUTPUTS)]

    def parameters(self, prefix: str = "") -> list[Value]:
        """Return the trainable parameters whose names begin with `prefix`, in declaration order."""
        names = self._list(_structs.OAR_LIST_TRAINABLE_PARAMETERS)
        return [self[name] for name in names if name.startswith(prefix)]

    def op_types(self) -> list[str]:
        """Return the type of each op, in order."""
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
        """Iterate over the names of all the values that can be fetched."""
        return iter(self._list(_structs.OAR_LIST_VALUES))

    def summary(
        self, *, batch_size: int | None = None, sizes: Mapping[str, int] | None = None
    ) -> str:
        """Return a table of the layers' shapes, parameters and FLOPs, and of a step's memory.

        `batch_size` and `sizes` are as for `inspect`.
        """
        return self.inspect("summary", batch_size=batch_size, sizes=sizes)

    @overload
    def inspect(
        self,
        stage: Stage = "forward",
        *,
        devices: str | Sequence[str] = "cpu",
        batch_size: int | None = None,
        sizes: Mapping[str, int] | None = None,
        micro_batches: int = 1,
        inference: bool = False,
        dot: bool = False,
        json: Literal[False] = False,
    ) -> str: ...

    @overload
    def inspect(
        self,
        stage: Literal["plan"],
        *,
        devices: str | Sequence[str] = "cpu",
        batch_size: int | None = None,
        sizes: Mapping[str, int] | None = None,
        micro_batches: int = 1,
        inference: bool = False,
        json: Literal[True],
    ) -> dict[str, Any]: ...

    def inspect(
        self,
        stage: Stage = "forward",
        *,
        devices: str | Sequence[str] = "cpu",
        batch_size: int | None = None,
        sizes: Mapping[str, int] | None = None,
        micro_batches: int = 1,
        inference: bool = False,
        dot: bool = False,
        json: bool = False,
    ) -> str | dict[str, Any]:
        """Describe the program at a stage of its compilation, as `oarlock inspect` does.

        Args:
            stage: "summary" is a table of the layers, "forward" the ops as they were built, and
                "backward" adds the gradients and optimizers. "passes" shows what each compiler pass
                does, "optimized" the resulting graph, and "plan" the kernels and memory of a step.
            devices: The devices to compile for, as in `Executor`.
            batch_size: The batch size to compile for. The default is `training.batch_size`, or 1.
            sizes: Numbers for the other dynamic sizes, such as `{"time": 64}`.
            micro_batches: The number of micro-batches, as in `Executor`.
            inference: Describe an inference step instead of a training step.
            dot: Return the graph in Graphviz's DOT language.
            json: Return the plan as a dict. Only the "plan" stage supports this.

        Returns:
            Text that is meant for people, or with `json` the parsed output of
            `oarlock inspect --stage plan --json`. Its keys include "kernels", "arena_bytes",
            "bytes_moved", "state_bytes" and "waves", and for a GPU "launches".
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
            json=bool(json),
        )
        with self._lock:
            text = _library.text_from(lib.oar_program_inspect, self._handle, ctypes.byref(options))
        return dict(parse_json(text)) if json else text

    def __repr__(self) -> str:
        shapes: list[Any] = [parameter.shape for parameter in self.parameters()]
        weights = sum(map(math.prod, shapes))
        counts = {"input": len(self.inputs), "op": len(self.op_types()), "parameter": weights}
        parts = [f"{count:,} {noun}{'' if count == 1 else 's'}" for noun, count in counts.items()]
        title = f"Program {self.name!r}" if self.name else "Program"
        return f"<{title}: {', '.join(parts)}>"

    # ---- Copying and saving ---------------------------------------------------------------------

    def for_inference(self) -> Program:
        """Return a copy with no optimizers or updates, whose ops always run in inference mode."""
        with self._lock:
            return _wrap(created(lib.oar_program_for_inference, self._handle))

    def decompose(self, types: str | Iterable[str] | None = None) -> Program:
        """Return a copy in which composite ops are replaced by simpler ops.

        Values keep their names. Gradients that are appended to the copy, including those of its
        optimizers, differentiate the simpler ops.

        Args:
            types: The op types to replace. By default all composites are replaced, down to
                primitives.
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
        """Lock and yield the C builder, set to the user's line. On exit, raise its first error."""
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
        """Record a file that the program was made from, so that Oarlock never overwrites it."""
        with self._lock:
            lib.oar_program_add_source(self._handle, encode_path(path))

    def _warn(self) -> None:
        """Issue the library's warnings that have not been issued yet."""
        with self._lock:
            while True:
                warning = lib.oar_program_warning(self._handle, self._warning_count)
                if not warning:
                    return
                self._warning_count += 1
                warnings.warn(warning.decode(), stacklevel=_user_frame()[1])

    def _value(self, handle: int) -> Value:
        """Return the one `Value` object for an `oar_value`, so that values can be dict keys."""
        with self._lock:
            value = self._values.get(handle)
            if value is None:
                value = _value.Value(self, handle)
                self._values[handle] = value
            return value

    def _own(self, item: Value | str) -> Value:
        """Look up a value or a name, and refuse a value of another program."""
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
    """Unpickle a program. Stored pickles refer to this function by its module and name."""
    return _wrap(created(lib.oar_program_parse, data, len(data), _structs.OAR_FORMAT_BINARY, None))


def find_checkpoint(run: FilePath, *, last: bool = False) -> str:
    """Return the path of the best checkpoint in a run's folder.

    The result is the last checkpoint if `last` is set or the run has no best one. If `run` is a
    file, the result is that file.
    """
    found = created(lib.oar_find_checkpoint, encode_path(run), bool(last))
    return os.fsdecode(_library.take_bytes(found))


def load_checkpoint(path: FilePath) -> Program:
    """Read the program that is stored in a checkpoint or a run's folder.

    The program has no weights. Make an executor for it, and call `executor.load(path)`.
    """
    return _wrap(created(lib.oar_program_load_checkpoint, encode_path(path)))


def load(path: FilePath) -> Program:
    """Read a model file: binary if the path ends in ".pb", and otherwise text."""
    program = _wrap(created(lib.oar_program_load, encode_path(path)))
    program._warn()
    return program
