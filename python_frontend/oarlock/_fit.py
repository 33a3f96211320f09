"""The Python side of `oar_executor_fit`: progress, callbacks, history and Ctrl-C."""

from __future__ import annotations

import contextlib
import ctypes
import json
import math
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from oarlock._errors import ArgumentError
from oarlock._library import FilePath, lib
from oarlock._progress import Progress
from oarlock._structs import oar_fit_options, oar_note_callback, oar_report, oar_report_callback

Line = dict[str, Any]
Callback = Callable[[Line], object]


def _report_handler(
    handle: Callable[[oar_report], bool], caught: list[BaseException]
) -> Generator[bool, Any, None]:
    """Wrap `handle` as a C callback: the generator's `send` takes a report and returns a bool.

    An exception cannot pass through the library. It is appended to `caught`, and from then on the
    callback returns False, which stops training.

    This is a generator because of Ctrl-C. If a signal arrives during C code, Python runs the
    handler as soon as Python code resumes. A plain function would resume before entering its
    `try`, so ctypes would swallow the KeyboardInterrupt. A generator resumes inside its `try`.
    """
    keep_going = True
    try:
        while True:
            report = yield keep_going
            keep_going = handle(report.contents)
    except GeneratorExit:
        return
    except BaseException as error:
        caught.append(error)
    while True:
        yield False


@contextlib.contextmanager
def _exiting_on_signals(saves: bool) -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into SystemExit, so that a run with a folder saves before it exits.

    A signal that the application already handles or ignores is left alone.
    """
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGHUP) if saves and is_main else ()
    fatal = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _collect_notes(options: oar_fit_options) -> list[bytes]:
    """Return a list that will receive the library's notes, such as those on skipped rows."""
    notes: list[bytes] = []
    options.on_note = oar_note_callback(notes.append)
    return notes


def _warn_of(notes: list[bytes]) -> None:
    for note in notes:
        warnings.warn(os.fsdecode(note), stacklevel=4)  # Blame the caller of the Executor method.


def _line_of(report: oar_report) -> Line:
    line: Line = {"step": report.step, "epoch": report.epoch, "split": report.split.decode()}
    line["samples"] = report.samples
    return line | {report.names[i].decode(): report.values[i] for i in range(report.count)}


def read_history(folder: FilePath) -> list[Line]:
    """Read a run's metrics.jsonl. It has null for a number that is not finite, returned as NaN."""
    with open(os.path.join(os.fsdecode(folder), "metrics.jsonl"), "rb") as file:
        lines = [json.loads(line) for line in file]
    return [{key: math.nan if x is None else x for key, x in line.items()} for line in lines]


def run(
    executor: int, options: oar_fit_options, callbacks: list[Callback], show: bool | None
) -> list[Line]:
    """Train, and return the lines of metrics."""
    if not all(map(callable, callbacks)):
        raise ArgumentError("callbacks must be functions")
    progress = Progress.choose(show)
    history: list[Line] = []
    caught: list[BaseException] = []

    def on_progress(report: oar_report) -> bool:
        progress.update(report)
        return True

    def on_metrics(report: oar_report) -> bool:
        progress.print_metrics(report)
        history.append(_line_of(report))
        if caught:
            return False
        answers = [callback(dict(history[-1])) for callback in callbacks]
        return not any(answer is False or answer is np.False_ for answer in answers)

    handlers = _report_handler(on_progress, caught), _report_handler(on_metrics, caught)
    for handler in handlers:
        next(handler)
    options.on_progress = oar_report_callback(handlers[0].send)
    options.on_metrics = oar_report_callback(handlers[1].send)
    notes = _collect_notes(options)
    try:
        with _exiting_on_signals(bool(options.out_dir)):
            if not caught:
                lib.oar_executor_fit(executor, ctypes.byref(options))
    finally:
        progress.clear()
    if caught:
        raise caught[0]
    _warn_of(notes)
    return history


def evaluate(executor: int, options: oar_fit_options) -> Line:
    """Evaluate, and return the one line of metrics without its step and epoch."""
    lines: list[Line] = []
    caught: list[BaseException] = []

    def on_metrics(report: oar_report) -> bool:
        lines.append(_line_of(report))
        return True

    handler = _report_handler(on_metrics, caught)
    next(handler)
    options.on_metrics = oar_report_callback(handler.send)
    notes = _collect_notes(options)
    lib.oar_executor_evaluate(executor, ctypes.byref(options))
    if caught:
        raise caught[0]
    _warn_of(notes)
    return {key: value for key, value in lines[0].items() if key not in ("step", "epoch")}
