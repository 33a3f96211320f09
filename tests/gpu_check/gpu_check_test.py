"""The GPU check itself, on the simulator: a mistake in it would waste a real GPU's time."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

import checks
import compare_gpu
import record
import run as check
from commands import Runner
from results import FAIL, PASS, UNFINISHED


@pytest.fixture(scope="module")
def simulator(root):
    command = [root / "tools/cuda-sim", "1", "printenv", "OARLOCK_CUDA_PATH"]
    done = subprocess.run(command, capture_output=True, text=True)
    if "needs the CUDA toolkit's headers" in done.stderr:
        pytest.skip("there is no CUDA toolkit")
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.strip())


@pytest.fixture(scope="module")
def bundle(root, run, simulator, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    run(root / "tools/gpu-check", folder)
    return folder


@pytest.fixture
def start(bundle, simulator, tmp_path):
    """Start run.py in tmp_path, with no Bazel to find and no setting but those given."""

    def start(*arguments, libraries=simulator, path=os.defpath, **variables):
        variables |= {"PATH": path, "OARLOCK_CUDA_PATH": str(libraries), "TMPDIR": str(tmp_path)}
        command = [sys.executable, bundle / "run.py", *arguments]
        return subprocess.Popen(
            command, cwd=tmp_path, env=variables, stdout=subprocess.PIPE, text=True
        )

    return start


def finish(process, status=0):
    out, _ = process.communicate()
    assert process.returncode == status, out
    return out


def left_in(folder):
    """The parts of the results, and the logs by name."""
    with zipfile.ZipFile(folder / "logs/logs.zip") as archive:
        logs = {name: archive.read(name).decode() for name in archive.namelist()}
    return json.loads((folder / "logs/results.json").read_text())["parts"], logs


def verdicts(part):
    return {name: result["verdict"] for name, result in part["checks"].items()}


def is_running(program):
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if bytes(program) in path.read_bytes():
                return True
    return False


def test_nvidias_wheels_are_found_with_only_a_driver_installed(start, simulator, tmp_path):
    wheels = Path(pytest.importorskip("nvidia").__path__[0])
    shutil.copy(simulator / "libcuda.so.1", tmp_path)
    out = finish(start("training", libraries=tmp_path), 1)
    for file in "cu13/lib/libnvrtc.so.13", "cu13/lib/libcublas.so.13", "nccl/lib/libnccl.so.2":
        assert str(wheels / file) in out
    parts, logs = left_in(tmp_path)
    assert list(parts["training"]["setting"]["libraries"]) == ["driver", "NVRTC", "cuBLAS", "NCCL"]
    # The wheel has compiled the step, and the simulated driver cannot run a real cubin.
    assert "cuModuleLoadData: the kernel image is invalid" in logs["train-gpu.log"]


def test_fashion_mnist_follows_the_cpu_and_commands_add_to_one_file(start, tmp_path):
    finish(start("training"))
    finish(start("api"))
    parts, logs = left_in(tmp_path)
    assert sorted(path.name for path in (tmp_path / "logs").iterdir()) == [
        "logs.zip",
        "results.json",
    ]
    assert list(verdicts(parts["training"]).values()) == [*[PASS] * 4, "skip"]
    assert verdicts(parts["api"]) == {"api_test": PASS}
    assert "finished after step 50" in logs["train-gpu.log"]
    assert "bfloat16_operands" in logs["api_test.log"]


def test_a_broken_gpu_fails_checks_and_the_rest_go_on(start, tmp_path):
    out = finish(start("api", "training", OARLOCK_SIM_FAIL_LAUNCH="3"), 1)
    parts, logs = left_in(tmp_path)
    assert verdicts(parts["api"]) == {"api_test": FAIL}
    assert verdicts(parts["training"])["50 steps"] == FAIL
    assert "see train-gpu.log" in out
    assert "CUDA_ERROR_LAUNCH_FAILED" in logs["train-gpu.log"]


def test_without_a_gpu_it_says_why(start, tmp_path):
    assert "the NVIDIA driver cannot start" in finish(start(OARLOCK_SIM_DEVICES="0"), 1)
    with pytest.raises(SystemExit, match="not the results of a check that found a GPU"):
        record.read(tmp_path / "logs/results.json")


@pytest.fixture
def hanging_sanitizer(tmp_path):
    """A PATH whose compute-sanitizer says something and then never ends."""
    program = tmp_path / "compute-sanitizer"
    program.write_text(f'#!/bin/sh\necho so far\ntail -f "{program}" >/dev/null\n')
    program.chmod(0o755)
    return f"{tmp_path}:{os.defpath}"


def test_a_kill_leaves_both_files_and_no_process(start, hanging_sanitizer, tmp_path):
    with start("api", "sanitizer", path=hanging_sanitizer) as process:
        assert any("api_test" in line for line in process.stdout)
        while "so far\n" not in left_in(tmp_path)[1].values():
            assert process.poll() is None
            time.sleep(0.1)
        process.kill()
    parts, _ = left_in(tmp_path)
    assert verdicts(parts["api"]) == {"api_test": PASS}
    assert set(verdicts(parts["sanitizer"]).values()) == {UNFINISHED}
    assert parts["sanitizer"]["seconds"] is None
    deadline = time.monotonic() + 30
    while is_running(tmp_path / "compute-sanitizer") and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not is_running(tmp_path / "compute-sanitizer")


def test_the_time_limit_ends_a_command_that_hangs(start, hanging_sanitizer, tmp_path):
    out = finish(start("sanitizer", "--patience", "0.01", path=hanging_sanitizer), 1)
    assert "3 ran out of time" in out
    assert "so far\n" in left_in(tmp_path)[1].values()


@pytest.mark.full
def test_correctness_passes_on_two_gpus(start):
    assert " 0 failed" in finish(start("correctness", "--patience", "3", OARLOCK_SIM_DEVICES="2"))


def test_benchmarks_run_and_real_figures_reach_the_page(start, tmp_path):
    finish(start("benchmark", "large", OARLOCK_SIM_DEVICES="2"))
    parts, logs = left_in(tmp_path)
    rows = ["dropout, float32", "mlp-tiny, float32", "mlp-tiny, bfloat16", "mlp-tiny, tf32"]
    assert verdicts(parts["benchmark"]) == dict.fromkeys(rows, PASS)
    assert "_us" not in json.dumps(parts), "the simulator's times are kept"

    # Record these figures as if they were a real GPU's, from two files.
    for name, log in ("benchmark", "benchmark.log"), ("large", "scaling.log"):
        summaries = [json.loads(line) for line in logs[log].splitlines() if line.startswith("{")]
        judged = {
            f"{s['workload']} | {s['precision']}": vars(checks.judge_figures(s, False))
            for s in summaries
        }
        record.add(tmp_path, {"gpu": "Some GPU", "parts": {name: parts[name] | {"checks": judged}}})
    page = record.page(tmp_path)
    assert "has been checked on: Some GPU" in page
    assert "The peers were jax " in page
    for text in (
        r"mlp-tiny \| tf32 | pass | ",
        "x jax; oarlock ",
        "of a copy's",
        "samples a second on 2",
    ):
        assert text in page


def test_the_page_is_made_from_the_recorded_results(root):
    assert (root / "docs/hardware.md").read_text() == record.page(root / "docs")


# ---- What only a real GPU would reach ------------------------------------------------------------


@pytest.fixture
def on_hardware(bundle, tmp_path, monkeypatch):
    """Run a part as if on a real GPU, which the CPU plays, and return its results."""
    monkeypatch.setattr(checks, "HERE", bundle)
    monkeypatch.setattr(checks, "DEVICE", "cpu")
    monkeypatch.setattr(check, "HERE", bundle)
    check.unpack_programs(tmp_path)

    def run_part(part):
        results = {}
        list(
            part(checks.Context(Runner(tmp_path, tmp_path, 600), results.__setitem__, 1, False, 1))
        )
        return results

    return run_part


def test_a_whole_run_is_judged_by_its_accuracy(on_hardware):
    result = on_hardware(checks.training)["5 epochs, to 87%"]
    assert result.verdict == PASS
    assert result.detail.startswith("test accuracy 8")


def test_the_benchmarks_ask_for_rows_that_exist(on_hardware, monkeypatch):
    asked = []

    def parse(runner, name, python, *command, on_line):
        monkeypatch.setattr(sys, "argv", list(map(str, command)))
        asked.extend(compare_gpu.parse_arguments().workloads)
        return argparse.Namespace(problem="")

    monkeypatch.setattr(Runner, "run", parse)
    on_hardware(checks.benchmark)
    on_hardware(checks.large)
    assert asked == compare_gpu.DEFAULT_WORKLOADS


def race(monkeypatch, *flags, oarlock=lambda *_: 10.0):
    """compare_gpu.py's rows, with an Oarlock whose steps take 10 us."""
    monkeypatch.setattr(compare_gpu, "time_oarlock", oarlock)
    monkeypatch.setattr(sys, "argv", ["compare_gpu.py", "--rounds", "2", *flags])
    return list(compare_gpu.summaries(compare_gpu.parse_arguments()))


def test_gpt2s_peers_take_two_heats_and_the_fastest_of_all_counts(monkeypatch):
    step_us = {"torch-compile-graph": 30, "jax": 20, "torch-compile": 15, "torch-graph": 40}
    running, most = set(), []

    class Peer:
        def __init__(self, command, threads, stack):
            self.name = command[0]
            running.add(self.name)
            most.append(len(running))
            stack.callback(running.remove, self.name)

        def reply(self, deadline):
            return {"version": "1"}

        def measure(self, args):
            return step_us[self.name]

    monkeypatch.setattr(compare_gpu, "Peer", Peer)
    alone, first, last = race(monkeypatch, "--workloads", "gpt2")
    assert alone["step_us"] == {"oarlock": 10}
    assert max(most) == 2
    assert (first["speedup"], first["fastest_peer"]) == (2, "jax")
    assert (last["speedup"], last["fastest_peer"]) == (1.5, "torch-compile")
    assert last["step_us"] == {"oarlock": 10, **step_us}

    def crowded_out(*_):
        if "torch-graph" in running:
            raise compare_gpu.CannotRunError("out of memory")
        return 10.0

    last = race(monkeypatch, "--workloads", "gpt2", oarlock=crowded_out)[-1]
    assert last["step_us"] == {"oarlock": 10, **step_us}
    result = checks.judge_figures(last, simulated=False)
    assert (result.verdict, result.figures) == (FAIL, last)
    assert result.detail.startswith("2.00x jax; oarlock 10.0 us")


@pytest.mark.parametrize(
    ("limit", "cause"),
    [("--patience=0", "in time"), ("--time-limit=0", "in time"), ("--patience=300", "Error")],
)
def test_a_peer_that_is_late_or_fails_is_left_out(monkeypatch, limit, cause):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    flags = "--workloads", "mlp-tiny", "--precisions", "tf32", "--peers", "jax"
    (row,) = race(monkeypatch, *flags, limit)
    assert row["step_us"] == {"oarlock": 10}
    assert cause in row["missing"]["jax"]
    assert "speedup" not in row
