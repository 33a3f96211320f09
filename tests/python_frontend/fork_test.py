"""A child process works even if it was forked while another thread was inside the library."""

import contextlib
import os
import signal
import threading
import traceback

import numpy as np
import pytest

import oarlock as ol

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def in_child(work):
    child = os.fork()
    if not child:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)  # Ends a child that hangs.
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


@contextlib.contextmanager
def in_background(work):
    """Run `work` repeatedly in another thread."""
    has_run, stop = threading.Event(), threading.Event()

    def repeat():
        while not stop.is_set():
            work()
            has_run.set()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        assert has_run.wait(60)
        yield
    finally:
        stop.set()
        thread.join()


def build_bad_op(program):
    with contextlib.suppress(ol.Error):
        ol.transpose(program["x"], [7, 7])


@pytest.mark.parametrize(
    "work",
    [ol.Executor, ol.Program.summary, lambda program: ol.exp(program["x"]), build_bad_op],
    ids=["executor", "summary", "building", "failing"],
)
def test_the_child_runs_and_builds_on_a_program_that_was_in_use(work):
    program = ol.Program()
    x = y = program.input("x", [2, 2])
    for _ in range(50):
        y = y + x

    def child():
        doubled = 2 * y
        (result,) = ol.Executor(program, threads=1).infer({x: np.ones((2, 2))}, [doubled])
        assert (result == 102).all()

    with in_background(lambda: work(program)):
        for _ in range(5):
            in_child(child)


def test_a_program_with_another_threads_open_block_is_refused():
    program = ol.Program()
    x = program.input("x", [])
    is_open, may_close = threading.Event(), threading.Event()

    def branch():
        is_open.set()
        may_close.wait(60)
        return -x

    def child():
        with pytest.raises(ol.Error, match="another thread was building a branch or loop"):
            ol.Executor(program)

    thread = threading.Thread(target=lambda: ol.cond(x > 0, branch, lambda: x, name="y"))
    thread.start()
    assert is_open.wait(60)
    in_child(child)
    may_close.set()
    thread.join()
    assert ol.Executor(program).infer({x: 3}, ["y"]) == [-3]


def test_the_child_runs_a_matmul_while_another_thread_was_in_openblas():
    program = ol.Program()
    x = program.input("x", [400, 24, 24], "float64")
    squares, ones = x @ x, np.ones(x.shape)
    executor = ol.Executor(program, threads=1)

    def child():
        assert (ol.Executor(program, threads=1).infer({x: ones}, [squares])[0] == 24).all()

    with in_background(lambda: executor.infer({x: ones}, [squares])):
        for _ in range(50):
            in_child(child)
