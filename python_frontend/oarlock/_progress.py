"""Shows the progress of `fit` in a terminal, a notebook or a log."""

from __future__ import annotations

import math
import os
import sys
from typing import TextIO

from oarlock._errors import printable
from oarlock._structs import oar_report

_BAR_WIDTH = 20
_PLAIN_LINE_SECONDS = 10  # The time between progress lines where no bar can be drawn.
_LONGEST_ESTIMATE_SECONDS = 1e9  # A longer or unknown time left is not shown.


def _status(report: oar_report) -> str:
    """Format the epoch, the loss, the throughput and the time left."""
    name = "eval loss" if report.split == b"eval" else "loss"
    parts = [f"epoch {report.epoch}/{report.epochs}", f"{name} {report.values[0]:.4g}"]
    rate = report.samples_per_second
    if math.isfinite(rate):
        decimals = 1 if rate < 100 else 0
        parts.append(f"{rate:.{decimals}f} samples/s")
    if report.seconds_left < _LONGEST_ESTIMATE_SECONDS:
        minutes, seconds = divmod(round(report.seconds_left), 60)
        hours, minutes = divmod(minutes, 60)
        clock = f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
        parts.append(f"{clock} left")
    return "  ".join(parts)


class Progress:
    """Prints a line for each report of metrics, and below them a bar that is redrawn in place.

    Redrawing uses only carriage returns, which work in notebooks as well as terminals. Without
    `redraws`, a plain line takes the bar's place now and then. Without a stream, nothing is shown.
    """

    def __init__(self, stream: TextIO | None, *, redraws: bool = False) -> None:
        self._stream = stream
        self._redraws = redraws
        self._bar_length = 0  # The length of the bar that is showing.
        self._last_line_seconds = 0.0

    @classmethod
    def choose(cls, show: bool | None) -> Progress:
        """Choose where progress goes. If `show` is None, only terminals and notebooks get it."""
        in_notebook = "ipykernel" in sys.modules
        stream = sys.stdout if in_notebook else sys.stderr  # A notebook paints stderr red.
        in_terminal = stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"
        watched = in_notebook or in_terminal
        if show is None:
            show = watched
        return cls(stream, redraws=watched) if show else cls(None)

    def update(self, report: oar_report) -> None:
        if not self._redraws:
            if report.seconds >= self._last_line_seconds + _PLAIN_LINE_SECONDS:
                self._write(f"step {report.step}/{report.steps}  {_status(report)}\n")
                self._last_line_seconds = report.seconds
            return
        import shutil  # Imported late, because it imports the compression modules, which is slow.

        done = report.step / report.steps
        bar = ("#" * int(done * _BAR_WIDTH)).ljust(_BAR_WIDTH, ".")
        text = f"{done:4.0%} [{bar}] {_status(report)}"
        text = text[: shutil.get_terminal_size((120, 0)).columns - 1]  # Avoid wrapping.
        self._write(f"\r{text.ljust(self._bar_length)}")
        self._bar_length = len(text)

    def print_metrics(self, report: oar_report) -> None:
        metrics = [
            f"{report.names[i].decode()} {report.values[i]:#.4g}" for i in range(report.count)
        ]
        self.clear()
        self._write(
            f"epoch {report.epoch:{len(str(report.epochs))}}  "
            f"step {report.step:{len(str(report.steps))}}  {report.split.decode():5}  "
            f"{printable('  '.join(metrics))}  ({report.seconds:.1f} s)\n"
        )

    def clear(self) -> None:
        if self._bar_length:
            self._write(f"\r{' ' * self._bar_length}\r")
        self._bar_length = 0

    def _write(self, text: str) -> None:
        if self._stream is not None:
            print(text, end="", file=self._stream, flush=True)
