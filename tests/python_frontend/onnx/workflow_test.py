"""The manual's code and commands, and the fine-tuning example, from file to file."""

import gzip
import re
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import fine_tune
import oarlock as ol
import small_trunk
from oarlock.onnx import __main__ as command_line

MANUAL = (Path(__file__).parents[3] / "docs/onnx.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.S)


def run_commands(commands):
    """Run the lines that call Oarlock or `cat`. The others need the network."""
    for line in commands.splitlines():
        words = shlex.split(line, comments=True)
        if words[:3] == ["python", "-m", "oarlock.onnx"]:
            assert command_line.main(words[3:]) == 0
        elif words[0] == "oarlock":
            subprocess.run([Path(ol.__file__).with_name("oarlock-command"), *words[1:]], check=True)
        elif words[0] == "cat":
            subprocess.run(line, shell=True, check=True)


def accuracy_of(path, name, samples, labels):
    (logits,) = onnxruntime.InferenceSession(path).run(["logits"], {name: samples})
    return np.mean(logits.argmax(axis=1) == labels)


def test_the_manuals_code_and_commands_train_a_pytorch_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (from_pytorch, in_python), names = blocks("python"), {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec(from_pytorch, names)
    exec(in_python, names)
    assert {"batch_norm", "dropout"} <= set(names["program"].op_types())
    xs, labels = names["xs"], names["xs"][:, :3].argmax(axis=1)
    assert accuracy_of("trained.onnx", "x", xs, labels) > 0.9

    np.save("x.npy", np.tile(xs, (10, 1)))
    np.save("label.npy", np.tile(labels, 10))
    Path("training.pbtxt").write_text(blocks("protobuf")[0])
    Path("trained.onnx").unlink()
    run_commands(blocks("sh")[0])
    assert accuracy_of("trained.onnx", "x", xs, labels) > 0.85

    command = Path(ol.__file__).with_name("oarlock-command")
    done = subprocess.run([command, "train", "model.pbtxt", "--out", "bare"], capture_output=True)
    assert done.returncode
    assert b"--init-from" in done.stderr

    head = 'op { type: "linear" input: "logits" output: "scores" attr { name: "units" i: 3 } }'
    training = blocks("protobuf")[0].replace("logits", "scores")
    Path("head.pbtxt").write_text(Path("imported/program.pbtxt").read_text() + head + training)
    run_commands(
        "oarlock train head.pbtxt --init-from imported/weights.safetensors --partial --out head"
    )

    assert command_line.main(["import", "model.onnx", "--out", "imported"]) == 1
    assert "program.pbtxt exists" in capsys.readouterr().err


def test_fine_tuning_trains_the_head_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = np.arange(400, dtype=np.uint8) % 10
    images = np.zeros((400, 28, 28), np.uint8)
    images[np.arange(400), 2 * labels] = 255
    for split, count in ("train", 400), ("t10k", 10):
        for name, array in ("images-idx3", images[:count]), ("labels-idx1", labels[:count]):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            Path(f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    Path("tune").mkdir()
    weight = small_trunk.save("trunk.onnx")
    fine_tune.prepare(Path("trunk.onnx"), tmp_path, Path("tune"))
    run_commands(blocks("sh")[1])
    assert accuracy_of("fashion.onnx", "image", np.float32(images), labels) == 1
    np.testing.assert_array_equal(ol.onnx.load("fashion.onnx")[1]["kernel"], weight)


@pytest.mark.parametrize(
    ("arguments", "status"), [("import absent.onnx --out x", 1), ("import", 2)]
)
def test_a_failure_is_one_message_and_a_status(arguments, status, tmp_path):
    command = [sys.executable, "-m", "oarlock.onnx", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (status, "")
    assert "oarlock.onnx" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())
