"""The ctypes binding of liboarlock.so: its functions, and conversions for their arguments.

A function that returns an `oar_error` in C raises an exception here. Calls release the GIL, except
those that change a program. Holding the GIL keeps other threads from forking in the middle of one.
"""

from __future__ import annotations

import ctypes
import numbers
import operator
import os
from collections.abc import Callable, Sequence
from ctypes import c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from oarlock._errors import BY_CODE, ArgumentError, Error

FilePath = str | os.PathLike[str]

INT64 = range(-(2**63), 2**63)
UINT64 = range(2**64)

PATH = os.path.join(os.path.dirname(__file__), "liboarlock.so.1")
lib = ctypes.CDLL(PATH)

_ERROR = object()  # Stands for the return type `oar_error *`.
_PTR = c_void_p
_STEP = (_ERROR, _PTR, _PTR, c_size_t, _PTR, c_size_t)
# Each function's return type, followed by the types of its arguments.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "oar_version": (c_char_p,),
    "oar_free": (None, _PTR),
    "oar_error_get_code": (c_int, _PTR),
    "oar_error_message": (c_char_p, _PTR),
    "oar_error_free": (None, _PTR),
    "oar_convert": (_ERROR, c_int, _PTR, c_int, _PTR, c_size_t),
    "oar_program_create": (_ERROR, c_char_p, _PTR),
    "oar_program_load": (_ERROR, c_char_p, _PTR),
    "oar_program_load_checkpoint": (_ERROR, c_char_p, _PTR),
    "oar_find_checkpoint": (_ERROR, c_char_p, c_bool, _PTR),
    "oar_program_add_source": (_ERROR, _PTR, c_char_p),
    "oar_program_save": (_ERROR, _PTR, c_char_p),
    "oar_program_parse": (_ERROR, _PTR, c_size_t, c_int, c_char_p, _PTR),
    "oar_program_serialize": (_ERROR, _PTR, c_int, _PTR, _PTR),
    "oar_program_for_inference": (_ERROR, _PTR, _PTR),
    "oar_program_decompose": (_ERROR, _PTR, _PTR, c_size_t, _PTR),
    "oar_program_free": (None, _PTR),
    "oar_program_name": (c_char_p, _PTR),
    "oar_program_find": (_ERROR, _PTR, c_char_p, _PTR),
    "oar_program_list": (c_size_t, _PTR, c_int, _PTR, c_size_t),
    "oar_program_inspect": (_ERROR, _PTR, _PTR, _PTR),
    "oar_program_builder": (_PTR, _PTR),
    "oar_program_warning": (c_char_p, _PTR, c_size_t),
    "oar_program_get_training": (_ERROR, _PTR, _PTR),
    "oar_value_name": (c_char_p, _PTR),
    "oar_value_dtype": (c_int, _PTR),
    "oar_value_rank": (c_int, _PTR),
    "oar_value_size": (c_int64, _PTR, c_int),
    "oar_value_size_name": (c_char_p, _PTR, c_int),
    "oar_builder_output": (_PTR, _PTR, c_size_t),
    "oar_ops_describe": (_ERROR, c_char_p, c_int, _PTR),
    "oar_op_input_count": (c_size_t, _PTR),
    "oar_op_input": (_PTR, _PTR, c_size_t),
    "oar_op_attribute": (_PTR, _PTR, c_char_p),
    "oar_value_op": (_PTR, _PTR),
    "oar_op_type": (c_char_p, _PTR),
    "oar_op_output": (_PTR, _PTR, c_size_t),
    "oar_op_block_argument": (_PTR, _PTR, c_char_p, c_size_t),
    "oar_op_block_result": (_PTR, _PTR, c_char_p, c_size_t),
    "oar_executor_create": (_ERROR, _PTR, _PTR, _PTR),
    "oar_nccl_id_create": (_ERROR, _PTR),
    "oar_executor_free": (None, _PTR),
    "oar_executor_replica_count": (c_int, _PTR),
    "oar_executor_rank": (c_int, _PTR),
    "oar_executor_world_size": (c_int, _PTR),
    "oar_executor_step": _STEP,
    "oar_executor_step_with": (*_STEP, _PTR, c_size_t),
    "oar_executor_infer": _STEP,
    "oar_executor_profile": (_ERROR, _PTR, _PTR),
    "oar_executor_save_trace": (_ERROR, _PTR, c_char_p),
    "oar_executor_state_at": (c_bool, _PTR, c_size_t, _PTR),
    "oar_executor_read_state": (_ERROR, _PTR, _PTR),
    "oar_executor_write_state": (_ERROR, _PTR, _PTR),
    "oar_executor_get_generator": (_ERROR, _PTR, c_int, c_char_p, _PTR),
    "oar_executor_set_generator": (_ERROR, _PTR, c_int, c_char_p, _PTR),
    "oar_executor_save": (_ERROR, _PTR, c_char_p),
    "oar_executor_load": (_ERROR, _PTR, c_char_p),
    "oar_executor_load_weights": (_ERROR, _PTR, c_char_p, c_bool, _PTR),
    "oar_executor_copy_data_record": (_ERROR, _PTR, _PTR),
    "oar_executor_check_output": (_ERROR, _PTR, c_char_p),
    "oar_executor_write_file": (_ERROR, _PTR, c_char_p, c_char_p, c_size_t),
    "oar_executor_fit": (_ERROR, _PTR, _PTR),
    "oar_executor_evaluate": (_ERROR, _PTR, _PTR),
    "oar_executor_predict": (_ERROR, _PTR, _PTR, _PTR),
    "oar_executor_describe_prediction": (_ERROR, _PTR, c_char_p, _PTR),
    "oar_draft_model": (_ERROR, _PTR, _PTR),
}
# The functions that change a program. They are called through PyDLL, which keeps the GIL.
_BUILDING_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "oar_program_set_training": (_ERROR, _PTR, _PTR),
    "oar_builder_take_error": (_ERROR, _PTR),
    "oar_builder_fail": (None, _PTR, c_char_p),
    "oar_builder_set_location": (None, _PTR, c_char_p, c_int),
    "oar_input": (_PTR, _PTR, c_char_p, c_int, c_int, _PTR, _PTR),
    "oar_output": (None, _PTR, _PTR),
    "oar_parameter": (_PTR, _PTR, _PTR, _PTR, c_bool),
    "oar_set_pretrained": (None, _PTR, _PTR, c_bool),
    "oar_initialize": (None, _PTR, c_char_p, _PTR),
    "oar_build": (_PTR, _PTR, _PTR),
    "oar_scalar_like": (_PTR, _PTR, _PTR, c_double),
    "oar_rename": (None, _PTR, _PTR, c_char_p),
    "oar_gradients": (None, _PTR, _PTR, _PTR, _PTR, c_size_t, _PTR, c_size_t, _PTR),
    "oar_minimize": (None, _PTR, _PTR, _PTR),
}


def _raise_error(error: int | None, *_: object) -> None:
    if not error:
        return
    kind = BY_CODE.get(lib.oar_error_get_code(error), Error)
    message = lib.oar_error_message(error).decode(errors="backslashreplace")
    lib.oar_error_free(error)
    raise kind(message)


def _declare_functions(source: ctypes.CDLL, prototypes: dict[str, tuple[Any, ...]]) -> None:
    for name, (result, *arguments) in prototypes.items():
        function: Any = source[name]
        setattr(lib, name, function)
        function.argtypes = arguments
        function.restype = _PTR if result is _ERROR else result
        if result is _ERROR:
            function.errcheck = _raise_error


_declare_functions(lib, _PROTOTYPES)
_declare_functions(ctypes.PyDLL(PATH), _BUILDING_PROTOTYPES)


def created(function: Callable[..., None], *arguments: object) -> int:
    """Call a function whose last argument receives a pointer, and return the pointer."""
    pointer = c_void_p()
    function(*arguments, ctypes.byref(pointer))
    assert pointer.value
    return pointer.value


def take_bytes(pointer: int, size: int = -1) -> bytes:
    """Copy and free memory that the library allocated: `size` bytes, or by default a C string."""
    try:
        return ctypes.string_at(pointer, size)
    finally:
        lib.oar_free(pointer)


def text_from(function: Callable[..., None], *arguments: object) -> str:
    """Call a function whose last argument receives text, and return the text."""
    return take_bytes(created(function, *arguments)).decode(errors="backslashreplace")


def array_of(element: Any, items: Sequence[object]) -> Any:
    """Return a C array that keeps its items alive. Its address is not NULL, even if it is empty."""
    return (element * len(items))(*items)


# The functions below validate arguments, because ctypes would silently cut a string at a NUL and
# wrap an integer that is out of range. `what` names the argument in the error message.


def encode(text: str, what: str = "a name") -> bytes:
    if not isinstance(text, str):
        raise ArgumentError(f"{what} must be a string, not {type(text).__name__}")
    if "\0" in text:
        raise ArgumentError(f"{what} has a NUL character: {text!r}")
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise ArgumentError(f"{what} is not valid Unicode: {text!r}") from None


def encode_optional(text: str | None, what: str = "a name") -> bytes | None:
    return None if text is None else encode(text, what)


def encode_path(path: FilePath) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ArgumentError(f"the path {path!r} has a NUL character")
    return encoded


def encode_devices(devices: str | Sequence[str]) -> bytes:
    if not devices:
        raise ArgumentError("devices is empty")
    listed = [devices] if isinstance(devices, str) else devices
    return b",".join(encode(device, "a device") for device in listed)


def integer(number: Any, what: str, within: range = INT64) -> int:
    try:
        whole = operator.index(number)
    except TypeError:
        raise ArgumentError(f"{what} must be an integer, not {number!r}") from None
    if whole not in within:
        raise ArgumentError(f"{what} is {whole}, outside [{within.start}, {within.stop})")
    return whole


def real(number: object, what: str) -> float:
    if not isinstance(number, numbers.Real):
        raise ArgumentError(f"{what} must be a number, not {number!r}")
    return float(number)
