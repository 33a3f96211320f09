"""No command or Python call overwrites or damages a file that the user still needs."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock as ol

COMMAND = Path(ol.__file__).with_name("oarlock-command")


def command(line, status=0, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    done = subprocess.run([COMMAND, *line.split()], **options)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def noise():
    rows = np.random.default_rng(0).standard_normal((200, 9))
    lines = [",".join([*map(str, row[1:]), "yes" if row[0] > 0 else "no"]) for row in rows]
    return "\n".join(["a,b,c,d,e,f,g,h,answer", *lines, ""])


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, noise):
    """Make an overfitted run, trained on a different table from the one that its model names."""
    monkeypatch.chdir(tmp_path)
    for name in "first.csv", "train.csv", "new.csv":
        Path(name).write_text(noise)
    command("init first.csv --target answer --out model.pbtxt")
    files = " ".join(f"{name}=train.csv" for name in ol.load("model.pbtxt").training.train_data)
    command(f"train model.pbtxt --out run --epochs 30 --threads 1 --train {files}")


def test_no_command_overwrites_its_inputs_or_a_runs_files():
    os.link("train.csv", "hard.csv")
    os.link("run/best.safetensors", "best.csv")
    os.symlink("run/checkpoint.safetensors", "soft.csv")
    os.symlink("run", "alias")
    shutil.copytree("run", "other")
    Path("out").mkdir()
    np.save("out/features.npy", np.zeros((1, 8), np.float32))
    shutil.copy("train.csv", "table.txt")
    before = contents()
    for out in (
        *("new.csv", "train.csv", "./alias/../train.csv", "hard.csv", "best.csv", "soft.csv"),
        *("run/checkpoint.safetensors", "alias/metrics.jsonl", "other/curves.svg", "run/.lock"),
    ):
        assert "write to another file" in command(f"predict run new.csv --out {out}", 2)
    for line in (
        "predict run/best.safetensors new.csv --out train.csv",
        "decompose model.pbtxt --out model.pbtxt",
        "decompose model.pbtxt --out first.csv",
        "decompose model.pbtxt --out run/program.pbtxt",
        "init table.txt --target answer --out table.txt --overwrite",
        "init table.txt --target answer --out run/program.pbtxt --overwrite",
        "run model.pbtxt --feed features=out/features.npy --fetch features --out out",
        "bench model.pbtxt --steps 20 --trace model.pbtxt",
        "train model.pbtxt --init-from run --out run --overwrite",
        "train run/program.pbtxt --out alias --overwrite",
    ):
        assert "write to another file" in command(line, 2), line
    for out in "p.xlsx", "p.Parquet", "p.csv.gz", "model.pbtxt":
        assert "end the name in .csv" in command(f"predict run new.csv --out {out}", 2)
    assert contents() == before


def test_training_data_is_protected_after_it_has_moved():
    Path("moved").mkdir()
    Path("train.csv").rename("moved/train.csv")
    assert "is the data" in command("predict run new.csv --out moved/train.csv", 2)


def test_no_python_call_overwrites_an_input_except_to_save_it_back():
    program = ol.load("model.pbtxt")
    executor = ol.Executor(program, profile=True)
    executor.load("run")
    executor.evaluate("new.csv")
    executor.save("state.safetensors")
    before = contents()
    for path in "model.pbtxt", "first.csv", "train.csv", "new.csv", "run/best.safetensors":
        for write in executor.save, executor.save_trace:
            with pytest.raises(ol.ArgumentError, match="write to another file"):
                write(path)
    with pytest.raises(ol.ArgumentError, match="is the source"):
        program.for_inference().save("model.pbtxt")
    with pytest.raises(ol.ArgumentError, match="would replace a file that it reads"):
        executor.fit(out="run", overwrite=True)
    assert contents() == before

    program.save("model.pbtxt")
    executor.load("state.safetensors")
    executor.save("state.safetensors")
    executor.load_weights("state.safetensors", partial=True)
    with pytest.raises(ol.ArgumentError, match="is the source"):
        executor.save("state.safetensors")


def test_standard_output_is_appended_to_and_a_file_keeps_its_mode():
    table = command("predict run new.csv --out -")
    Path("log").write_text("earlier\n")
    for out in "/dev/stdout", "/dev/fd/1", "-":
        with open("log", "a") as log:
            command(f"predict run new.csv --out {out}", stdout=log)
    assert Path("log").read_text() == "earlier\n" + table * 3

    Path("private.csv").touch(0o600)
    os.symlink("later.csv", "link.csv")
    for out in "private.csv", "link.csv":
        command(f"predict run new.csv --out {out}")
    assert Path("private.csv").stat().st_mode & 0o777 == 0o600
    assert Path("private.csv").read_text() == Path("later.csv").read_text() == table

    private = [Path("run/checkpoint.safetensors"), Path("run/curves.svg")]
    for path in private:
        path.chmod(0o600)
    command("train model.pbtxt --out run --epochs 2 --overwrite")
    assert [path.stat().st_mode & 0o777 for path in private] == [0o600, 0o600]


def test_the_best_checkpoint_is_the_default():
    for line in "eval {}", "predict {} new.csv --probabilities --out -":
        best, last = (command(line.format(f"run/{x}.safetensors")) for x in ("best", "checkpoint"))
        assert command(line.format("run")) == command(line.format("run") + " --best") == best
        assert command(line.format("run") + " --last") == last != best


def test_eval_refuses_to_hold_out_rows_of_a_table_that_has_changed(noise):
    Path("train.csv").write_text(noise + noise.splitlines()[1])
    assert "train.csv has changed" in command("eval run", 1)


def test_a_users_file_is_not_mistaken_for_part_of_a_run():
    Path("mine").mkdir()
    Path("mine/curves.svg").write_text("<svg/>")
    for flag in "", "--resume":
        assert "curves.svg" in command(f"train model.pbtxt --out mine --epochs 1 {flag}", 1)
    assert Path("mine/curves.svg").read_text() == "<svg/>"


def test_an_earlier_run_stays_whole_until_the_new_one_has_saved():
    before = contents("run")
    diverges = "--learning-rate 1e30 --eval-every 1 --checkpoint-every 1000"
    assert "finite" in command(f"train model.pbtxt --out run --overwrite {diverges}", 1)
    assert contents("run") == before
    command("train model.pbtxt --out run --overwrite --epochs 1 --eval-fraction 0")
    assert not Path("run/best.safetensors").exists()
    assert len(Path("run/metrics.jsonl").read_text().splitlines()) == 1
    assert len(list(Path("run").glob("events.*"))) == 1


@pytest.mark.parametrize("moved", range(4))
def test_resuming_completes_an_interrupted_move_from_the_staging_folder(moved):
    command("train model.pbtxt --out whole --epochs 2")
    names = ["program.pbtxt", "metrics.jsonl", "best.safetensors", "checkpoint.safetensors"]
    if moved:
        shutil.rmtree("run")
    Path("run/.oarlock-staging").mkdir(parents=True)
    for i, name in enumerate(names):
        shutil.copy(f"whole/{name}", "run" if i < moved else "run/.oarlock-staging")
    command("train model.pbtxt --out run --epochs 2 --resume")
    for name in names:
        assert Path("run", name).read_bytes() == Path("whole", name).read_bytes()


def test_a_run_that_began_with_other_weights_does_not_start_again_without_them():
    command("train model.pbtxt --init-from run --out tuned --epochs 1")
    command("train tuned/program.pbtxt --out tuned --epochs 2 --resume")
    command("train model.pbtxt --out tuned --epochs 3 --resume")
    assert "--init-from" in command("train tuned/program.pbtxt --out again", 2)
    command("train tuned/program.pbtxt --out again --init-from run")
    command("bench tuned/program.pbtxt --steps 20")
    assert Path("again/metrics.jsonl").read_text() == Path("tuned/metrics.jsonl").read_text()

    Path("tuned/checkpoint.safetensors").unlink()
    before = contents("tuned")
    assert "no checkpoint" in command("train tuned/program.pbtxt --out tuned --resume", 1)
    assert contents("tuned") == before


def test_a_checkpoints_model_does_not_run_without_its_weights():
    executor = ol.Executor(ol.load_checkpoint("run"))
    for use in (lambda: executor.evaluate("new.csv")), (lambda: executor.save("random")):
        with pytest.raises(ol.ArgumentError, match="has not been given its weights"):
            use()
    executor.load("run")
    assert executor.evaluate("new.csv")["samples"] == 200


@pytest.mark.parametrize("front_end", ["command", "python"])
@pytest.mark.parametrize("disposition", [signal.SIG_DFL, signal.SIG_IGN])
def test_sighup_saves_the_run_unless_it_is_ignored(front_end, disposition):
    fit = "ol.Executor(ol.load('model.pbtxt')).fit(epochs=10**6, out='long', progress=True)"
    words = {
        "command": [COMMAND, *"train model.pbtxt --out long --epochs 1000000".split()],
        "python": [sys.executable, "-uc", f"import oarlock as ol; {fit}"],
    }[front_end]
    with subprocess.Popen(
        words,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, disposition),
    ) as process:
        for _ in range(10):
            process.stdout.readline()
        process.send_signal(signal.SIGHUP)
        stop_signal = signal.SIGHUP
        if disposition is signal.SIG_IGN:
            assert all(process.stdout.readline() for _ in range(2000))
            stop_signal = signal.SIGTERM
            process.send_signal(stop_signal)
        process.communicate()
    assert process.returncode == 128 + stop_signal
    later = ol.Executor(ol.load_checkpoint("long"))
    later.load("long/checkpoint.safetensors")
    assert later.state["optimizer.step"] >= 4 * 5
