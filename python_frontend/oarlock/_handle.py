"""The ownership of an `oar_executor`, across threads and forks."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any, NoReturn

from oarlock._errors import ArgumentError
from oarlock._library import lib

_live: weakref.WeakSet[ExecutorHandle] = weakref.WeakSet()


class ExecutorHandle:
    """`with handle as pointer` lends the executor to one thread at a time."""

    def __init__(self, pointer: int) -> None:
        self._pointer: int | None = pointer
        self._lock = threading.RLock()  # Callbacks of `fit` come back in.
        _live.add(self)

    def __enter__(self) -> int:
        if self._pointer is None:
            raise ArgumentError("this executor was made before a fork; make another in the child")
        self._lock.acquire()
        return self._pointer

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __del__(self, free: Any = lib.oar_executor_free) -> None:
        free(self._pointer)

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Executor cannot be copied; make another with state=executor.state")


def _disown_all() -> None:
    """A child has none of its parent's threads, so it can neither run nor free their executors."""
    for handle in _live:
        handle._pointer = None


os.register_at_fork(after_in_child=_disown_all)
