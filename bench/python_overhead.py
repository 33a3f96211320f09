"""Measure the Python package's overhead on a step of mlp-tiny, and the time of its import.

Run it with a Python that has the oarlock package.
"""

from __future__ import annotations

import argparse
import compileall
import ctypes
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import cycle

import oarlock as ol
from oarlock import _arrays, _library, _structs
from workloads import MLPS, MODELS

STEPS_PER_ROUND = 200
IMPORT = (
    "import numpy, time; t = time.perf_counter(); import oarlock; print(time.perf_counter() - t)"
)


def median_us(call: Callable[[], object]) -> float:
    """Return the median time of a call in microseconds, over one round."""
    times = []
    for _ in range(STEPS_PER_ROUND):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def time_steps(threads: int, rounds: int) -> tuple[float, float]:
    """Return the microseconds of the C call, and what `Executor.step` adds to them.

    The C call is timed on the same executor with arguments made in advance. The cost of ctypes
    is subtracted from it, by timing a trivial function with the same arguments.
    """
    executor = ol.Executor(ol.load(MODELS / "mlp-tiny.pbtxt"), threads=threads)
    batches = [{"x": x, "label": label} for x, label in MLPS["mlp-tiny"].batches()]
    structs = [
        _library.array_of(
            _structs.oar_feed,
            [_arrays.as_feed(name.encode(), a, a.dtype.name) for name, a in batch.items()],
        )
        for batch in batches
    ]
    feeds, c_feeds, c_fetch = cycle(batches), cycle(structs), _structs.oar_fetch(b"loss")
    bare = ctypes.CDLL(_library.lib._name)
    with executor._handle as pointer:
        first, rest = ctypes.c_void_p(pointer), (2, ctypes.byref(c_fetch), 1)
        c_times, added = [], []
        for _ in range(rounds):
            python = median_us(lambda: executor.step(next(feeds), ["loss"]))
            c = median_us(lambda: bare.oar_executor_step(first, next(c_feeds), *rest))
            c -= median_us(lambda: bare.oar_version(first, next(c_feeds), *rest))
            c_times.append(c)
            added.append(python - c)
    if executor.state["optimizer.step"] != 2 * rounds * STEPS_PER_ROUND:
        raise SystemExit("a step failed")
    return statistics.median(c_times), statistics.median(added)


def time_import(runs: int) -> float:
    """Return the milliseconds of `import oarlock` in a new process that has imported NumPy."""
    compileall.compile_dir(ol.__path__[0], quiet=1)  # pip does so too, unless editable.
    seconds = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(runs)]
    return 1e3 * statistics.median(seconds)


def main() -> None:
    """Print both figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--turns", type=int, default=50, help="rounds of timing Python and then C")
    args = parser.parse_args()
    c_us, added_us = time_steps(args.threads, args.turns)
    print(f"executor.step adds {added_us:.1f} us to the C call's {c_us:.1f} us on mlp-tiny")
    print(f"import oarlock adds {time_import(11):.1f} ms to NumPy's import")


if __name__ == "__main__":
    main()
