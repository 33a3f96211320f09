"""Running the checks' commands: on all cores, each with a log, and all under one deadline."""

from __future__ import annotations

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO

CORES = len(os.sched_getaffinity(0))

# This shell script starts a background reader of its standard input, and then becomes the command.
# That pipe closes however this process ends. The reader then kills the command and its children.
KILL_WITH_PARENT = (
    'exec 3<&0; (read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'
)


@dataclass(frozen=True)
class Outcome:
    """How a command ended."""

    log: Path
    status: int | None  # None if time ran out.

    @property
    def text(self) -> str:
        """Everything that the command printed."""
        return self.log.read_text(errors="replace")

    @property
    def problem(self) -> str:
        """Why the command failed, or an empty string if it succeeded."""
        cause = "out of time" if self.status is None else f"exit status {self.status}"
        return "" if self.status == 0 else f"{cause}; see {self.log.name}"


class Runner:
    """Starts commands in the order in which they are given, one for each core."""

    def __init__(self, logs: Path, scratch: Path, seconds: float) -> None:
        self.logs, self.scratch = logs, scratch
        self.deadline = time.monotonic() + seconds
        self.pool = ThreadPoolExecutor(CORES)

    def start(self, name: str, *command: object, **variables: str) -> Future[Outcome]:
        """Run a command when a core is free."""
        return self.pool.submit(lambda: self.run(name, *command, on_line=None, **variables))

    def run(
        self,
        name: str,
        *command: object,
        on_line: Callable[[str], None] | None = None,
        **variables: str,
    ) -> Outcome:
        """Run a command now. NAME.log gets all that it prints, and `on_line` each line of it."""
        path = self.logs / f"{name}.log"
        seconds = self.deadline - time.monotonic()
        if seconds <= 0:
            path.write_text("It was not started.\n")
            return Outcome(path, None)
        variables["TEST_TMPDIR"] = tempfile.mkdtemp(dir=self.scratch)
        with (
            path.open("wb", buffering=0) as log,
            subprocess.Popen(
                ["sh", "-c", KILL_WITH_PARENT, "sh", *map(str, command)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | variables,
                start_new_session=True,
            ) as process,
        ):
            assert process.stdin
            copier = threading.Thread(target=copy_lines, args=(process.stdout, log, on_line))
            copier.start()
            try:
                status = process.wait(seconds)
            except subprocess.TimeoutExpired:
                status = None
            process.stdin.close()
            copier.join()
        return Outcome(path, status)


def copy_lines(source: IO[bytes], log: IO[bytes], on_line: Callable[[str], None] | None) -> None:
    """Pass on a command's output as it comes."""
    for line in source:
        log.write(line)
        if on_line:
            on_line(line.decode(errors="replace"))
