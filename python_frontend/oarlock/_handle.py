"""Locks that make executors and programs safe to use across threads and forks."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from oarlock._errors import ArgumentError, Error
from oarlock._library import lib

# The objects that a forked child must repair.
_live: weakref.WeakSet[ExecutorHandle | ProgramLock] = weakref.WeakSet()


class ExecutorHandle:
    """Owns an `oar_executor`. `with handle as pointer` gives one thread at a time its address."""

    def __init__(self, pointer: int) -> None:
        self._pointer: int | None = pointer
        self._lock = threading.RLock()  # Reentrant, because callbacks of `fit` use the executor.
        _live.add(self)

    def __enter__(self) -> int:
        if self._pointer is None:
            raise ArgumentError("this executor was made before a fork; make another in the child")
        self._lock.acquire()
        return self._pointer

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    # `free` is bound here because `lib` may be gone when the interpreter shuts down.
    def __del__(self, free: Any = lib.oar_executor_free) -> None:
        free(self._pointer)

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Executor cannot be copied; make another with state=executor.state")

    def after_fork(self) -> None:
        """Disown the executor. A child lacks its worker threads, so cannot run or free it."""
        self._pointer = None


class ProgramLock:
    """`with lock` gives one thread at a time the use of a program, also in a forked child.

    The C calls that change a program hold the GIL, so a fork cannot interrupt one. The exception is
    an op with a block, such as `scan`, which calls back into Python while it is half built.
    """

    def __init__(self, pointer: int) -> None:
        self._pointer = pointer
        self._lock = threading.RLock()
        self._open_blocks = 0
        self._is_half_built = False
        _live.add(self)

    def __enter__(self) -> None:
        if self._is_half_built:
            raise ArgumentError(
                "another thread was building a branch or loop of this program when the process "
                "forked; fork once it is built, or build it again in the child"
            )
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @contextmanager
    def opening_blocks(self) -> Iterator[None]:
        """Hold the lock for an op that calls back into Python as it is built."""
        with self:
            self._open_blocks += 1
            try:
                yield
            finally:
                self._open_blocks -= 1

    def after_fork(self) -> None:
        """Replace the lock if it is held by a thread that does not exist in the child."""
        if self._lock.acquire(blocking=False):
            self._lock.release()
            return
        self._lock = threading.RLock()
        self._is_half_built = self._open_blocks > 0
        with suppress(Error):  # Discard any error that the lost thread left in the builder.
            lib.oar_builder_take_error(lib.oar_program_builder(self._pointer))


def _after_fork() -> None:
    for item in _live:
        item.after_fork()


os.register_at_fork(after_in_child=_after_fork)
