"""Errors for values added after the executor and for huge models, and control characters."""

import re
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

import oarlock as ol

LATE = "was built after the executor.*make a new executor"
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e]")


def test_an_error_says_when_a_name_was_added_after_the_executor():
    program = ol.Program()
    x = program.input("x", [-1, 2])
    loss = ol.mean(ol.linear(x, units=2, name="fc"))
    ol.SGD(0.1).minimize(loss)
    executor = ol.Executor(program)

    matmul = x @ program["fc.weight"]
    late_input = program.input("late", [2])
    count = program.parameter("count", np.zeros((), "float32"), trainable=False)
    update = ol.update(count, count + 1)
    optimizer = ol.Adam(0.1).minimize(loss, name="second")
    metric = ol.mean(matmul)
    feeds = {"x": np.ones((3, 2))}
    for attempt in (
        lambda: executor.infer(feeds, [matmul]),
        lambda: executor.step(feeds, [matmul.name]),
        lambda: executor.step(feeds | {late_input: [1, 2]}, [loss]),
        lambda: executor.step(feeds, updates=[update]),
        lambda: executor.step(feeds, updates=[optimizer]),
        lambda: executor.state[count],
        lambda: executor.state.update({count: 1}),
        lambda: executor.fit(feeds, epochs=1, batch_size=3, metrics=[metric]),
        lambda: executor.fit(feeds | {late_input: np.ones((3, 2))}, epochs=1, batch_size=3),
    ):
        with pytest.raises(ol.Error, match=LATE):
            attempt()
    with pytest.raises(ol.Error, match='no value is named "fc.wieght"; did you mean'):
        executor.infer(feeds, ["fc.wieght"])

    # Following the message's advice works.
    executor.step(feeds)
    (result,) = ol.Executor(program, state=executor.state).infer(feeds, [matmul])
    np.testing.assert_allclose(result, feeds["x"] @ executor.state["fc.weight"], atol=1e-6)


def test_a_late_name_is_reported_while_another_thread_builds():
    program = ol.Program()
    x = program.input("x", [])
    executor = ol.Executor(program)
    first = ol.exp(x)
    builder = threading.Thread(target=lambda: [ol.exp(x) for _ in range(500)])
    builder.start()
    for _ in range(100):
        with pytest.raises(ol.Error, match=LATE):
            executor.infer({"x": 1}, [first])
    builder.join()


def test_state_that_cannot_fit_reports_needed_and_available_memory():
    program = ol.Program()
    weights = [program.parameter(f"w{i}", shape=[2**30]) for i in range(4096)]
    ol.Adam().minimize(ol.sum(ol.concat(weights)))
    figures = r'state needs 48.0 TiB of memory, but this .* has [\d.]+ [MGT]iB; .*"w0"'
    with pytest.raises(ol.OutOfMemoryError, match=figures):
        ol.Executor(program)
    with pytest.raises(ol.OutOfMemoryError, match="state of 2 replicas needs 96.0 TiB"):
        ol.Executor(program, devices=["cpu", "cpu"])


@pytest.mark.parametrize("control", ["\x9b", "\x85", "\x7f", "\u202e", "\u2028"])
def test_control_characters_in_names_are_never_printed(control, capsys, tmp_path):
    name = f"a{control}2J"
    program = ol.Program(f"\x1b[2J\n{name}")
    x = program.input(f"{name}x", ["batch", f"n{control}"])
    y = ol.linear(ol.sum(x, axis=1, keepdims=True), units=2, name=name)
    loss = ol.mean(y, name=f"{name}loss")
    program.parameter(f"{name}idle", shape=[1])
    with pytest.warns(UserWarning, match=r"a\?2Jidle"):
        ol.SGD(0.1).minimize(loss)
    executor = ol.Executor(program, profile=True)
    executor.fit({x: np.ones((2, 2))}, epochs=1, batch_size=2, metrics=[loss], progress=True)

    stages = "summary", "forward", "backward", "passes", "optimized", "plan"
    texts = [program.inspect(stage) for stage in stages]
    texts += [program.inspect(dot=True), program.inspect("plan", devices="cuda")]
    texts += [executor.profile(), capsys.readouterr().err]
    texts += map(repr, [program, x, x.shape, executor, executor.state])
    executor.save(tmp_path / "weights.safetensors")
    texts.append(executor.load_weights(tmp_path / "weights.safetensors"))
    for attempt in (
        lambda: executor.infer({name: 1}, [y]),
        lambda: executor.infer({x: "text"}, [y]),
        lambda: executor.state.update({f"{name}.bias": [1, 2, 3]}),
    ):
        with pytest.raises(ol.Error, match=r"a\?2J") as raised:
            attempt()
        texts.append(str(raised.value))
    assert [text for text in texts if CONTROL.search(text)] == []
    assert texts[0].startswith("?[2J?a?2J\n")
    assert y.name == name


def test_control_characters_in_a_table_are_never_printed(tmp_path):
    rows = [f"{i},k\x9b{i % 3},c\x9b{i % 2},same" for i in range(40)]
    header = "n\x9b,kind\x9b,class\x9b,flat\x9b"
    (tmp_path / "t.csv").write_text("\n".join([header, *rows]), "utf-8")
    (tmp_path / "new.csv").write_text(f"{header}\n1,unseen\x9b,,same", "utf-8")
    printed = ""
    for words, status in [
        ("init t.csv --target class\x9b --out m.pbtxt", 0),
        ("inspect m.pbtxt", 0),
        ("train m.pbtxt --epochs 1 --out run\x9b", 0),
        ("eval run\x9b", 0),
        ("predict run\x9b new.csv --out p\x9b.csv", 0),
        ("inspect absent\x9b", 1),
        ("tr\x9bain", 2),
    ]:
        command = [Path(ol.__file__).with_name("oarlock-command"), *words.split(" ")]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
        assert done.returncode == status, done.stderr
        printed += done.stdout + done.stderr
    assert "unseen?" in printed
    assert not CONTROL.search(printed)
