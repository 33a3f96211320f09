"""Data files as NumPy and safetensors write them, tables from Python, and the tutorial."""

import csv
import gzip
import io
import json
import os
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import oarlock as ol


@pytest.fixture
def read(tmp_path):
    """Read a data file's rows, by predicting with a program that returns its input."""

    def read(file, rank=3):
        program = ol.Program()
        program.output(program.input("x", [-1] * rank, "float64") * 1)
        ol.Executor(program, threads=1).predict({"x": tmp_path / file}, tmp_path / "out.npy")
        return np.load(tmp_path / "out.npy")

    return read


def test_npy_of_every_type_and_order_gives_its_rows(read, tmp_path):
    for code in ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]:
        for byte_order, order in ("<", "C"), (">", "F"):
            numbers = np.arange(40 * 3 * 2).reshape(40, 3, 2) - (0 if "u" in code else 100)
            array = numbers.astype(byte_order + code, order=order)
            np.save(tmp_path / "x.npy", array)
            assert np.array_equal(read("x.npy"), array), array.dtype


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("zip64_limit", [0, zipfile.ZIP64_LIMIT])
def test_npz_gives_the_array_that_is_named(read, tmp_path, monkeypatch, save, zip64_limit):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_limit)
    x, other = np.random.default_rng(0).standard_normal((2, 50, 2, 3), np.float32)
    save(tmp_path / "a.npz", other=other, x=x)
    assert np.array_equal(read("a.npz"), x)
    assert np.array_equal(read("a.npz:other"), other)
    with pytest.raises(ol.DataError, match='has no array "y", only other, x'):
        read("a.npz:y")
    damaged = bytearray((tmp_path / "a.npz").read_bytes())
    damaged[500] ^= 1
    (tmp_path / "a.npz").write_bytes(damaged)
    with pytest.raises(ol.DataError, match="other: damaged"):
        read("a.npz:other")
    save(tmp_path / "a.npz", x, other)
    with pytest.raises(ol.DataError, match="holds arr_0, arr_1; choose one"):
        read("a.npz")


def test_safetensors_gives_the_array_that_is_named(read, tmp_path):
    array = np.arange(6, dtype=np.int64).reshape(3, 2)
    entries = {
        "flag": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]},
        "rows": {"dtype": "I64", "shape": [3, 2], "data_offsets": [1, 49]},
    }
    header = json.dumps(entries).encode()
    contents = len(header).to_bytes(8, "little") + header + b"\1" + array.tobytes()
    (tmp_path / "a:b").write_bytes(contents)
    assert np.array_equal(read("a:b:rows", 2), array)


def test_a_table_may_be_compressed_but_not_a_workbook(read, tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"a,b,c\n1,2,3\n"))
    assert read("t.csv.gz:c,a", 2).tolist() == [[3, 1]]
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "")
    with pytest.raises(ol.DataError, match="save the sheet as CSV"):
        read("t.xlsx")


def test_data_settings_survive_a_model_file(classifier, tmp_path):
    table = ol.Data(
        "t.csv",
        columns=("a..c",),
        categorical=("é",),
        standardize=True,
        missing="fill_mean",
        decimal_mark=",",
    )
    train = {"x": table, "label": ol.Data("t.csv", classes=("no", "yes"), missing="drop_row")}
    evaluation = {"x": ol.Data("text", window=4, shift=1), "label": "label.npy"}
    classifier.training = ol.Training(train_data=train, eval_data=evaluation, eval_fraction=0.25)
    classifier.save(tmp_path / "model.pbtxt")
    loaded = ol.load(tmp_path / "model.pbtxt").training
    assert (loaded.train_data, loaded.eval_data, loaded.eval_fraction) == (train, evaluation, 0.25)
    with pytest.raises(ol.ProgramError, match="a shift needs a window"):
        classifier.training = ol.Training(train_data={"x": ol.Data("text", shift=1)})


def test_arrays_are_held_out_and_evaluated(classifier, data):
    executor = ol.Executor(classifier, threads=1)
    history = executor.fit(data, eval_fraction=0.25)
    assert [line["samples"] for line in history] == [75, 25]
    (loss,) = executor.infer(data, ["loss"])
    assert executor.evaluate(data)["loss"] == pytest.approx(loss, rel=1e-5)


def test_a_table_goes_from_a_generated_model_to_predictions(root, tmp_path):
    table, model = root / "examples/penguins.csv", tmp_path / "model.pbtxt"
    assert "344 rows" in ol.draft_model(table, "species", model, ignore="year")
    trained = ol.Executor(ol.load(model), threads=1)
    history = trained.fit(epochs=20, data_dir=tmp_path)
    trained.save(tmp_path / "weights")
    executor = ol.Executor(ol.load(model), threads=1)
    executor.load(tmp_path / "weights")
    assert executor.evaluate(data_dir=tmp_path)["loss"] == history[-1]["loss"]
    assert executor.evaluate(table)["accuracy"] > 0.97

    (tmp_path / "new.csv").write_text(table.read_text().replace("female", "unknown", 1))
    with pytest.warns(UserWarning, match='line 3, column 7 .*saw no "unknown"'):
        executor.predict(tmp_path / "new.csv", tmp_path / "p.csv", keep="species")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "p.csv").read_text())))
    assert len(rows) == 344
    assert np.mean([row["species"] == row["predicted_species"] for row in rows]) > 0.97
    with pytest.warns(UserWarning, match='line 3, column 7 .*saw no "unknown"'):
        executor.evaluate(tmp_path / "new.csv")


def test_fit_warns_of_the_rows_that_it_leaves_out(root, tmp_path):
    ol.draft_model(root / "examples/penguins.csv", "body_mass_g", tmp_path / "model.pbtxt")
    executor = ol.Executor(ol.load(tmp_path / "model.pbtxt"), threads=1)
    with pytest.warns(UserWarning, match="penguins.csv: 2 of 344 rows are left out") as caught:
        executor.fit(steps=1, data_dir=tmp_path)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.fixture
def shell(root, run, tmp_path):
    """Run a shell line in a folder that mimics the repository, with `oarlock` on the PATH."""
    (tmp_path / "examples").mkdir()
    (tmp_path / "bin").mkdir()
    shutil.copy(root / "examples/penguins.csv", tmp_path / "examples")
    (tmp_path / "bin/oarlock").symlink_to(Path(ol.__file__).with_name("oarlock-command"))
    environment = os.environ | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    return lambda line: run("bash", "-ec", f"{line} 2>&1", cwd=tmp_path, env=environment)


def test_the_readmes_commands_and_model_train(root, shell, tmp_path):
    text = (root / "README.md").read_text()
    shell(re.search(r"```sh\n(oarlock init.*?)\n```", text, re.S)[1])
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 1 + 344
    (tmp_path / "model.pbtxt").write_text(re.search(r"```protobuf\n(.*?)```", text, re.S)[1])
    np.save(tmp_path / "x.npy", np.eye(4))
    np.save(tmp_path / "label.npy", [0, 1, 2, 0])
    earlier_runs = set(tmp_path.rglob("metrics.jsonl"))
    shell(re.search(r"`(oarlock train model.*?)`", text)[1])
    (metrics,) = set(tmp_path.rglob("metrics.jsonl")) - earlier_runs
    assert json.loads(metrics.read_text().splitlines()[-1])["epoch"] == 20


def test_the_tutorials_commands_print_what_it_shows(root, shell, tmp_path):
    """Digits after a point may differ between machines, and "..." stands for any lines."""
    text = (root / "docs/tutorial.md").read_text()
    session = "".join(re.findall(r"```console\n(.*?)```", text, re.S))
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.M)
    assert len(steps) > 5

    def without_digits(output):
        return re.sub(r"\d+\.\d+(e-\d+)?", "0.0", output)

    for command, shown in steps:
        printed = shell(command)
        pattern = re.escape(without_digits(shown)).replace(re.escape("...\n"), "(.*\n)*")
        assert re.fullmatch(pattern, without_digits(printed)), printed
    for block in re.findall(r"```protobuf\n(.*?)```", text, re.S):
        assert block in (tmp_path / "penguins.pbtxt").read_text()
