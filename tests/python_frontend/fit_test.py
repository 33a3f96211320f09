"""Training on a data set: history, callbacks, progress and signals."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import sys
import threading
import time
import types

import numpy as np
import pytest

import oarlock as ol

FOREVER = 10**12


def test_history_is_the_lines_of_metrics(classifier, data, tmp_path, capsys):
    history = ol.Executor(classifier).fit(
        data, epochs=20, batch_size=32, eval_data=data, metrics=["accuracy"], out=tmp_path
    )
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert history == [pytest.approx(line) for line in lines]
    assert [(line["step"], line["split"]) for line in history[-2:]] == [(80, "train"), (80, "eval")]
    assert history[-1]["samples"] == 100
    assert history[-1]["accuracy"] > 0.95
    assert capsys.readouterr() == ("", "")
    with pytest.raises(ol.Error, match=tmp_path.name):
        ol.Executor(classifier).fit(data, out=tmp_path)


def test_fit_without_shuffling_is_a_loop_of_steps(classifier, data, state_bytes):
    fitted, stepped = ol.Executor(classifier), ol.Executor(classifier)
    as_users_have_it = {"x": np.asfortranarray(data["x"], float), "label": data["label"].tolist()}
    fitted.fit(as_users_have_it, batch_size=64, shuffle=False)
    for rows in slice(64), slice(64, None):
        stepped.step({name: array[rows] for name, array in data.items()}, ["loss"])
    assert state_bytes(fitted) == state_bytes(stepped)


def test_settings_and_files_default_to_the_programs(classifier, data, tmp_path):
    for name, array in data.items():
        np.save(tmp_path / f"{name}.npy", array[:50])
    files = {name: f"{name}.npy" for name in data}
    classifier.training = ol.Training(batch_size=10, epochs=2, train_data=files, eval_data=files)

    def fit(*arguments, **options):
        history = ol.Executor(classifier).fit(*arguments, **options)
        return [(line["step"], line["split"]) for line in history]

    assert fit(data_dir=tmp_path) == [(5, "train"), (5, "eval"), (10, "train"), (10, "eval")]
    assert fit(data) == [(10, "train"), (20, "train")]
    assert fit(data, steps=25) == [(10, "train"), (20, "train"), (25, "train")]
    assert fit(data, epochs=1, data_dir=tmp_path) == [(10, "train"), (10, "eval")]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (lambda d: {"data": {**d, "label": d["label"] * 1.0}}, 'input "label" takes int64'),
        (lambda d: {"data": {**d, "x": d["x"][:, :3]}}, 'does not fit input "x"'),
        (lambda d: {"data": {**d, "x": d["x"][:5]}}, "rows"),
        (lambda d: {"data": tuple(d.values())}, "must map names to arrays"),
        (lambda d: {"data": d, "epochs": 0}, "epochs is 0"),
        (lambda d: {"data": d, "metrics": ["acuracy"]}, "accuracy"),
        (lambda d: {"data": d, "callbacks": [3]}, "callbacks must be functions"),
        (lambda d: {}, "no training data"),
    ],
)
def test_bad_arguments_are_refused(classifier, data, options, cause):
    with pytest.raises(ol.Error, match=cause):
        ol.Executor(classifier).fit(**options(data))


def test_a_callback_can_use_the_executor_and_stop_training(classifier, data):
    executor, seen = ol.Executor(classifier), []

    def anneal(line):
        executor.state["optimizer.learning_rate"] /= 2
        seen.append(executor.infer(data, ["loss"])[0])
        return 0  # Only False stops.

    history = executor.fit(data, FOREVER, callbacks=[anneal, lambda line: line["epoch"] < 3])
    assert [line["epoch"] for line in history] == [1, 2, 3]
    assert executor.state["optimizer.learning_rate"] == 0.0025
    assert seen[0] > seen[1] > seen[2]


def test_a_callbacks_exception_ends_training_and_is_raised(classifier, data):
    executor = ol.Executor(classifier)
    with pytest.raises(ZeroDivisionError):
        executor.fit(data, FOREVER, batch_size=50, callbacks=lambda line: 1 / 0)
    assert executor.state["optimizer.step"] == 2


@pytest.mark.parametrize("eval_every", [None, FOREVER])
def test_ctrl_c_interrupts_and_keeps_the_work(classifier, data, tmp_path, eval_every):
    executor = ol.Executor(classifier)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            executor.fit(data, FOREVER, eval_every=eval_every, out=tmp_path)
    finally:
        signal.signal(signal.SIGINT, previous)
    saved = ol.Executor(classifier)
    saved.load(tmp_path / "checkpoint.safetensors")
    assert saved.state["optimizer.step"] == executor.state["optimizer.step"] > 0
    assert len(executor.fit(data)) == 1


def test_a_terminal_gets_a_bar(classifier, tmp_path):
    classifier.save(tmp_path / "model.pb")
    code = f"""
import oarlock as ol
ol.Executor(ol.load({str(tmp_path / "model.pb")!r})).fit({{"x": [[0] * 4], "label": [1]}}, 2)
"""
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    subprocess.run([sys.executable, "-c", code], stderr=theirs, env=environment, check=True)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
    assert b"\r 50% [##########..........] epoch 1/2  loss " in shown
    assert b"epoch 2  step 2  train  loss " in shown


def test_a_notebook_gets_a_bar_on_standard_output(classifier, data, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    ol.Executor(classifier).fit(data, progress=False)
    assert capsys.readouterr() == ("", "")
    ol.Executor(classifier).fit(data)
    out, err = capsys.readouterr()
    assert out.startswith("\r 25% [")
    assert "\repoch 1  step 4  train  loss " in out
    assert not err


def test_a_log_gets_plain_lines_on_request(classifier, data, capsys):
    ol.Executor(classifier).fit(data, epochs=2, progress=True)
    assert [line[:15] for line in capsys.readouterr().err.split("\n")] == [
        "epoch 1  step 4",
        "epoch 2  step 8",
        "",
    ]


def test_the_manual_of_runs_shows_what_happens(root, run, tmp_path):
    manual = (root / "docs/runs.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", manual, re.S))
    assert f"```text\n{run(sys.executable, '-c', code, cwd=tmp_path).strip()}\n```" in manual


def test_a_run_whose_callback_changes_state_resumes_exactly(
    classifier, data, tmp_path, state_bytes
):
    def fit(executor, folder, last_epoch):
        def anneal(line):
            executor.state["optimizer.learning_rate"] /= 2
            return line["epoch"] != last_epoch

        history = executor.fit(data, 6, callbacks=anneal, out=tmp_path / folder, resume=True)
        return history, state_bytes(executor)

    stopped = ol.Executor(classifier)
    fit(stopped, "parts", 2)
    fit(stopped, "parts", 4)
    assert fit(ol.Executor(classifier), "parts", 0) == fit(ol.Executor(classifier), "whole", 0)


def test_the_bar_shows_throughput_and_the_time_left(classifier, data, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    ol.Executor(classifier).fit(data, 3, callbacks=lambda line: time.sleep(0.11))
    assert re.search(
        r"epoch 2/3  loss [\d.]+  [\d.]+ samples/s  0:\d\d left", capsys.readouterr().out
    )


def test_debug_nans_names_the_op(classifier, data):
    data["x"][5, 1] = np.nan
    with pytest.raises(ol.StepError, match='linear "fc": "x", which it reads, has a nan in row 5'):
        ol.Executor(classifier, debug_nans=True).step(data)


def test_sigterm_saves_the_run_and_exits(classifier, data, tmp_path):
    executor = ol.Executor(classifier)

    def terminate(line):
        assert signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
        if line["epoch"] == 2:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit, match="143"):
        executor.fit(data, FOREVER, callbacks=terminate, out=tmp_path)
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    executor.load(tmp_path / "checkpoint.safetensors")
    assert executor.state["optimizer.step"] == 8
