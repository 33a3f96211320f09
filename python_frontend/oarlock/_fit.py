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
    """Handles each report that is sent to it. An exception is kept, and stops the training.

    A signal that arrives during C code has its handler run as soon as Python code resumes. In a
    function that is before its `try`, and ctypes would swallow the KeyboardInterrupt. A generator
    resumes inside its `try`.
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
    """Makes SIGTERM and SIGHUP, unless handled or ignored, a SystemExit that lets the run save."""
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
    notes: list[bytes] = []
    options.on_note = oar_note_callback(notes.append)
    return notes


def _warn_of(notes: list[bytes]) -> None:
    for note in notes:
        warnings.warn(os.fsdecode(note), stacklevel=4)


def _line_of(report: oar_report) -> Line:
    line: Line = {"step": report.step, "epoch": report.epoch, "split": report.split.decode()}
    line["samples"] = report.samples
    return line | {report.names[i].decode(): report.values[i] for i in range(report.count)}


def read_history(folder: FilePath) -> list[Line]:
    """The lines of metrics in a run's folder, where null stands for what is not finite."""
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
    options.on_progress, options.on_metrics = (oar_report_callback(x.send) for x in handlers)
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
