"""The Python package under mpirun."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, signal, sys, time
import numpy as np
import oarlock as ol

program = ol.Program()
x, y = program.input("x", [-1, 3], "float64"), program.input("y", [-1, 1], "float64")
loss = ol.mse_loss(ol.linear(ol.dropout(x), units=1, name="fc"), y, name="loss")
ol.Adam(0.01).minimize(loss)
rng = np.random.default_rng(0)
data = {"x": rng.standard_normal((10, 3)), "y": rng.standard_normal((10, 1))}
alone = ol.Executor(program, world_size=1)

def assert_matches_alone(executor):
    np.testing.assert_allclose(executor.state["fc.weight"], alone.state["fc.weight"], atol=1e-9)
"""


@pytest.fixture
def mpirun(root, tmp_path):
    """Run a script on some ranks. If mpirun's own timeout passed, the status would be 110."""

    def mpirun(ranks, script, status=0):
        launcher = root / "tests/executor/collective/mpi/mpirun"
        command = [launcher, "--timeout", "60", "-n", str(ranks)]
        command += [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        return done.stderr

    return mpirun


def test_a_script_needs_no_change_and_rank_0_shows_progress(mpirun, tmp_path):
    script = """
        executor = ol.Executor(program)
        assert (executor.rank, executor.world_size) == (int(os.environ["OMPI_COMM_WORLD_RANK"]), 2)
        history = executor.fit(data, epochs=2, batch_size=4, progress=True, out="run")
        assert len(history) == len(alone.fit(data, epochs=2, batch_size=4))
        assert_matches_alone(executor)
    """
    assert mpirun(2, script).count("epoch") == 2
    assert (tmp_path / "run/metrics.jsonl").read_text().count("\n") == 2


def test_mpi4pys_communicator_with_local_rows(mpirun):
    script = """
        from mpi4py import MPI

        backwards = MPI.COMM_WORLD.Split(0, -MPI.COMM_WORLD.rank)
        executor = ol.Executor(program, mpi_communicator=backwards, local_rows=True)
        assert executor.rank == 2 - MPI.COMM_WORLD.rank
        rows = [slice(0, 7), slice(7, 7), slice(7, 10)][executor.rank]
        for _ in range(20):
            executor.step({name: array[rows] for name, array in data.items()})
            alone.step(data)
        assert_matches_alone(executor)
        del executor
        assert backwards.allreduce(1) == 3
    """
    mpirun(3, script)


def test_ctrl_c_on_one_rank_stops_all_and_they_can_go_on(mpirun):
    script = """
        executor = ol.Executor(program)
        interrupt = lambda line: executor.rank and os.kill(os.getpid(), signal.SIGINT)
        try:
            executor.fit(data, epochs=10**9, batch_size=4, callbacks=interrupt)
            assert executor.rank == 0
        except KeyboardInterrupt:
            assert executor.rank == 1
        assert executor.generators[0].offset == 3
        executor.step(data)
    """
    mpirun(2, script)


def test_an_exception_on_one_rank_ends_the_others_at_once(mpirun):
    script = """
        executor = ol.Executor(program)
        for step in range(5):
            assert (executor.rank, step) != (1, 3)
            executor.step(data)
    """
    assert "rank 1 has stopped" in mpirun(2, script, status=1)


def test_exiting_waits_no_longer_than_the_timeout(mpirun):
    script = """
        if ol.Executor(program, timeout=3).rank:
            time.sleep(100)
    """
    assert "has not joined" not in mpirun(2, script, status=1)
