#!/usr/bin/env python3
"""Check Oarlock on this machine's GPUs, in three commands of under 9 minutes each.

Each prints its results as they come, goes on past failures, and keeps results.json and logs.zip up
to date, so that a kill loses nothing. The benchmarks' peers run if this Python has them.
"""

from __future__ import annotations

import argparse
import gzip
import importlib.util
import os
import platform
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import checks
from checks import HERE, Context
from commands import CORES, Runner
from results import FAIL, PASS, SIMULATED, SKIP, UNFINISHED, Result, Results

Part = Callable[[Context], Iterator[None]]

# The commands and their parts, with the most informative first.
COMMANDS: dict[str, list[Part]] = {
    "correctness": [
        checks.api,
        checks.training,
        checks.replicas,
        checks.conformance,
        checks.sanitizer,
    ],
    "benchmark": [checks.benchmark],
    "large": [checks.large],
}
SECONDS = 510  # The time limit of each command.


def wheel_folders() -> list[str]:
    """Find NVIDIA's wheels in this Python. The command lies outside it, and cannot find them."""
    spec = importlib.util.find_spec("nvidia")
    roots = (spec and spec.submodule_search_locations) or []
    wheels = ["cu13", "cuda_nvrtc", "cublas", "nccl"]
    folders = [Path(root, wheel, "lib") for wheel in wheels for root in roots]
    return [str(folder) for folder in folders if folder.is_dir()]


def prepare_environment(scratch: Path) -> None:
    """Set what every command needs. The wheels come after the user's own folders."""
    cuda = [os.environ.get("OARLOCK_CUDA_PATH"), *wheel_folders()]
    cmocka = [str(HERE / "lib"), os.environ.get("LD_LIBRARY_PATH")]
    for name, folders in {"OARLOCK_CUDA_PATH": cuda, "LD_LIBRARY_PATH": cmocka}.items():
        os.environ[name] = os.pathsep.join(filter(None, folders))
    os.environ["OARLOCK_CACHE_DIR"] = str(scratch / "cache")


def unpack_programs(built: Path) -> None:
    """Put the command and the benchmark's other program where they can run."""
    shutil.copytree(HERE / "bench", built / "bench")
    oarlock = built / "cli/oarlock"
    oarlock.parent.mkdir()
    oarlock.write_bytes(gzip.decompress((HERE / "cli/oarlock.gz").read_bytes()))
    oarlock.chmod(0o755)


class Machine:
    """The GPUs and the libraries that the command finds."""

    def __init__(self, runner: Runner) -> None:
        oarlock = runner.scratch / "cli/oarlock"
        listing = runner.run("devices", oarlock, "devices").text
        self.gpus = [
            line.split(None, 1)[1] for line in listing.splitlines() if line.startswith("cuda:")
        ]
        found = runner.run("libraries", oarlock, "--libraries").text
        self.report = listing + found.replace("\t", "  ")
        rows = [line.split("\t") for line in found.splitlines()]
        self.name = self.gpus[0].split(", ")[0] if self.gpus else ""
        self.setting: dict[str, Any] = {
            "date": date.today().isoformat(),
            "commit": (HERE / "commit.txt").read_text().strip(),
            "gpus": self.gpus,
            "libraries": {row[0]: row[1] for row in rows if len(row) == 3},
            "python": platform.python_version(),
            "cores": CORES,
        }


def run_command(
    parts: list[Part], runner: Runner, machine: Machine, results: Results, patience: float
) -> None:
    """Let all parts queue their commands, and then wait for theirs, while the logs are saved."""
    start = time.monotonic()

    def advance(name: str, stages: Iterator[None]) -> None:
        try:
            next(stages)
            return
        except StopIteration:
            pass
        except Exception as error:  # One part's failure must not stop the others.
            results.note(name, "the rest", Result(FAIL, f"{type(error).__name__}: {error}"))
        results.end(name, time.monotonic() - start)

    started = []
    for part in parts:
        note = partial(results.note, part.__name__)
        context = Context(runner, note, len(machine.gpus), machine.name == SIMULATED, patience)
        started.append((part.__name__, part(context)))
        advance(*started[-1])
    with ThreadPoolExecutor(len(parts)) as pool:
        waiting = [pool.submit(advance, *each) for each in started]
        while wait(waiting, timeout=1).not_done:
            results.save_logs()


def parse_arguments() -> argparse.Namespace:
    """Read the command line. `commands` are the parts to run, of each command that has any."""
    parser = argparse.ArgumentParser(description=__doc__)
    known = {**COMMANDS, **{part.__name__: [part] for each in COMMANDS.values() for part in each}}
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"a command or a part (default: all): {', '.join(known)}",
    )
    parser.add_argument(
        "--out", type=Path, default="logs", help="the folder for the two files (default: logs)"
    )
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time limits")
    args = parser.parse_args()
    for name in set(args.names) - set(known):
        parser.error(f"{name} is none of {', '.join(known)}")
    wanted = [part for name in args.names or COMMANDS for part in known[name]]
    commands = [[part for part in parts if part in wanted] for parts in COMMANDS.values()]
    args.commands = [parts for parts in commands if parts]
    return args


def main() -> int:
    """Run the commands, and fail unless every check has passed or been skipped."""
    args = parse_arguments()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The results survive a kill at any moment.
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        scratch, logs = Path(folder), Path(folder, "logs")
        logs.mkdir()
        unpack_programs(scratch)
        prepare_environment(scratch)
        machine = Machine(Runner(logs, scratch, seconds=120 * max(1, args.patience)))
        print(machine.report, flush=True)
        results = Results(args.out, logs, machine.name)
        for part in [part for parts in args.commands for part in parts]:
            results.begin(part.__name__, machine.setting)
            if not machine.gpus:
                results.note(
                    part.__name__, "a GPU", Result(FAIL, "none can be used; see devices.log")
                )
        results.save_logs()
        spent = time.monotonic() - start  # This counts towards the first command's time.
        for parts in args.commands if machine.gpus else []:
            runner, spent = Runner(logs, scratch, SECONDS * args.patience - spent), 0
            run_command(parts, runner, machine, results, args.patience)
            results.save_logs()
    counts = results.verdicts()
    print(
        f"\n{counts[PASS]} passed, {counts[FAIL]} failed, {counts[UNFINISHED]} ran out of time and"
        f" {counts[SKIP]} were skipped, in {time.monotonic() - start:.0f} s."
        f" See {results.json} and {results.archive}."
    )
    return 1 if counts[FAIL] or counts[UNFINISHED] else 0


if __name__ == "__main__":
    sys.exit(main())
