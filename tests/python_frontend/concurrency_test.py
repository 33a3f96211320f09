"""Executors and programs that are used from several threads, or after a fork."""

import ctypes
import gc
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as ol


def trained(program, data, seed):
    executor = ol.Executor(program, seed=seed, threads=2)
    for _ in range(50):
        executor.step(data)
    return executor.state["fc.weight"].tobytes()


def test_a_step_releases_the_gil(load_c):
    # The op waits, within the step, for something that only another Python thread can do.
    plug_in = load_c("""
#include <oarlock.h>
#include <unistd.h>
_Atomic int entered, released;
static const char *wait(const oar_op *op, const oar_feed *x, const oar_fetch *y, void *user) {
  entered = 1;
  for (int i = 0; i < 20000 && !released; i++) usleep(1000);
  *(float *)y->data = released;
  return NULL;
}
int start(void) {
  oar_op_def *def = oar_op_def_create("wait_for_python", "Whether it came.", NULL);
  oar_op_def_add_input(def, "x", false);
  oar_op_def_add_output(def, "result");
  oar_op_def_set_kernel(def, wait, NULL);
  return oar_op_def_register(def) == NULL;
}""")
    assert plug_in.start()
    program = ol.Program()
    came = ol.wait_for_python(program.input("x", []))
    with ThreadPoolExecutor(1) as pool:
        step = pool.submit(ol.Executor(program).step, {"x": 0}, [came])
        while not ctypes.c_int.in_dll(plug_in, "entered").value and not step.done():
            threading.Event().wait(0.001)
        ctypes.c_int.in_dll(plug_in, "released").value = 1
        assert step.result() == [1]


def test_executors_in_several_threads_match_those_in_one(classifier, data):
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda seed: trained(classifier, data, seed), range(4)))
    assert together == [trained(classifier, data, seed) for seed in range(4)]
    assert len(set(together)) == 4


def test_calls_on_a_shared_executor_are_serialized():
    program = ol.Program()
    y = program.input("x", [-1]) * 2
    executor = ol.Executor(program, threads=1)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: executor.infer({"x": np.full(i % 5, i)}, [y]), range(2000))
        assert [r.tolist() for (r,) in results] == [[2 * i] * (i % 5) for i in range(2000)]


def test_calls_on_a_shared_program_are_serialized():
    x = ol.Program().input("x", [3])
    with ThreadPoolExecutor(4) as pool:
        shapes = list(pool.map(lambda i: ol.broadcast_to(x, [i, 3]).shape, range(500)))
    assert shapes == [(i, 3) for i in range(500)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_makes_its_own_executor(classifier, data):
    large = {name: np.repeat(array, 100, axis=0) for name, array in data.items()}
    inherited = [ol.Executor(classifier, threads=2)]
    inherited[0].step(large)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def child():
        with pytest.raises(ol.Error, match="before a fork"):
            inherited[0].step(large)
        inherited.clear()
        gc.collect()
        sender.send(trained(classifier, large, 1))

    process = context.Process(target=child, daemon=True)
    process.start()
    sender.close()
    assert receiver.poll(60)
    assert receiver.recv() == trained(classifier, large, 1)
    process.join()
    inherited[0].step(large)
