"""Replicas and micro-batches in one process, and the arguments for several."""

import numpy as np
import pytest

import oarlock as ol


def test_replicas_and_micro_batches_train_as_one_device_does(classifier, data):
    one = ol.Executor(classifier)
    many = ol.Executor(classifier, ["cpu"] * 3, 0, 1, None, 2, True, timeout=60)
    assert (one.rank, one.world_size, many.rank, many.world_size) == (0, 1, 0, 3)
    expected, actual = (executor.fit(data, epochs=2, batch_size=25) for executor in (one, many))
    assert actual == [pytest.approx(line, abs=1e-5) for line in expected]


def test_each_replica_has_a_generator_which_a_checkpoint_keeps(classifier, data, tmp_path):
    plain, executor, loaded = (ol.Executor(classifier, ["cpu", "cpu"]) for _ in range(3))
    executor.generators[1].seed = 7
    executor.save(tmp_path / "saved")
    loaded.load(tmp_path / "saved")
    assert [generator.seed for generator in loaded.generators] == [0, 7]
    (expected,), (actual,) = plain.step(data, "hidden"), loaded.step(data, "hidden")
    assert np.array_equal(actual[:50], expected[:50])
    assert not np.array_equal(actual[50:], expected[50:])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"micro_batches": 0}, "micro_batches is 0"),
        ({"timeout": 0}, "not a positive number of seconds"),
        ({"timeout": "long"}, "timeout must be a number"),
        ({"rank": 0}, "rank and world_size go together"),
        ({"world_size": 2, "nccl_id": bytes(128)}, "rank and world_size go together"),
        ({"rank": 2, "world_size": 2}, "rank 2 is outside a world of size 2"),
        ({"rank": 0, "world_size": 2}, "need an nccl_id"),
        ({"rank": 0, "world_size": 2, "nccl_id": b"short"}, "must be the 128 bytes"),
        ({"rank": 0, "world_size": 2, "nccl_id": bytes(128)}, "CPUs are joined through MPI"),
        ({"mpi_communicator": 0}, "must be mpi4py's, not int"),
    ],
)
def test_bad_arguments_are_named(classifier, arguments, message):
    with pytest.raises(ol.ArgumentError, match=message):
        ol.Executor(classifier, **arguments)


def test_a_torchrun_rank_runs_alone_only_if_told_to(classifier, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ol.ArgumentError, match="WORLD_SIZE says that this is one of 2"):
        ol.Executor(classifier)
    assert ol.Executor(classifier, world_size=1).world_size == 1
