"""The package's exceptions. `BY_CODE` maps each `oar_error_code` of the library to one."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\udc80-\udc9f]")


def printable(text: str) -> str:
    """Replace each control character with "?", as `oar_make_printable` does in C."""
    return _CONTROL.sub("?", text)


class Error(Exception):
    """The base class of Oarlock's errors. The message names the place and the cause."""

    def __str__(self) -> str:
        return "\n".join(map(printable, Exception.__str__(self).split("\n")))


class ArgumentError(Error, ValueError):
    """An argument is invalid, such as an option out of range or an unknown name."""


class UnknownNameError(ArgumentError, KeyError):
    """A program or an executor's state was indexed by a name that it does not have."""


class ProgramError(Error, ValueError):
    """The model is malformed, or its shapes or types do not fit."""


class DataError(Error, ValueError):
    """A feed, data file or checkpoint does not match the model, or is damaged."""


class FileError(Error, OSError):
    """The system refused to read or write a file."""


class StepError(Error, RuntimeError):
    """A run-time check failed in a step, for example on a bad label. No state has changed."""


class OutOfMemoryError(Error, MemoryError):
    """Memory ran out."""


class DeviceError(Error, RuntimeError):
    """A device is missing or has failed."""


BY_CODE: dict[int, type[Error]] = {
    1: ArgumentError,
    2: ProgramError,
    3: DataError,
    4: FileError,
    5: StepError,
    6: OutOfMemoryError,
    7: DeviceError,
}

for _kind in (Error, UnknownNameError, *BY_CODE.values()):
    _kind.__module__ = "oarlock"  # Tracebacks then show the public name, such as oarlock.Error.
