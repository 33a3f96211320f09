"""A table's model takes raw rows in ONNX Runtime, and gives what `predict` does."""

import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import oarlock as ol
from oarlock.onnx import __main__ as command_line
from oarlock.onnx.exporters import model_file

ROOT = Path(__file__).parents[3]
PENGUINS = ROOT / "examples/penguins.csv"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # They report unseen categories.


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def oarlock(*words):
    command = Path(ol.__file__).with_name("oarlock-command")
    subprocess.run([command, *words], check=True, capture_output=True)


def export(*words):
    return command_line.main(["export", *map(str, words)])


def write(path, columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        rows = zip(*columns.values(), strict=True)
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([columns, *rows])
    return path


def read(path):
    with open(path, newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, zip(*rows, strict=True), strict=True))


def numbers(cells):
    return np.float32([np.nan if cell in ("", "NA") else float(cell) for cell in cells])


def session_of(path="model.onnx"):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def run(columns):
    session = session_of()
    feeds = {
        x.name: np.array(columns[x.name], object)
        if x.type == "tensor(string)"
        else numbers(columns[x.name])
        for x in session.get_inputs()
    }
    return dict(zip([y.name for y in session.get_outputs()], session.run(None, feeds), strict=True))


def assert_gives(table, predictions, tolerance=1e-5):
    results, wanted = run(read(table)), read(predictions)
    probability_columns = [
        numbers(wanted.pop(name)) for name in list(wanted) if name.startswith("probability")
    ]
    assert list(results) == [*wanted] + ["probabilities"] * bool(probability_columns)
    for name, cells in wanted.items():
        if results[name].dtype == object:
            assert tuple(results[name]) == cells
        else:
            assert_allclose(results[name], numbers(cells), tolerance, tolerance)
    if probability_columns:
        assert_allclose(
            results["probabilities"].reshape(-1, len(probability_columns)).T,
            probability_columns,
            0,
            tolerance,
        )
    return results


def assert_predicts_alike(executor, table, probabilities=False, **options):
    ol.onnx.export(executor, "model.onnx")
    executor.predict(table, "predicted.csv", probabilities=probabilities)
    return assert_gives(table, "predicted.csv", **options)


def trained(program, loss, **data):
    ol.SGD(learning_rate=0.01).minimize(loss)
    program.training = ol.Training(train_data=data)
    executor = ol.Executor(program, threads=1)
    executor.fit(steps=2)
    return executor


def regressor(table, width, dtype="float32", **settings):
    """Train a model that predicts the column y from the others."""
    program = ol.Program()
    x = program.input("features", [-1, width], dtype)
    prediction = ol.linear(ol.cast(x, "float32"), units=1, name="fc")
    program.output(prediction)
    loss = ol.mse_loss(prediction, program.input("target", [-1, 1]))
    target = ol.Data(table, columns=["y"], standardize=True)
    return trained(program, loss, features=ol.Data(table, **settings), target=target)


# ---- From the command line ----------------------------------------------------------------------


def test_the_manuals_commands_and_code():
    manual = (ROOT / "docs/onnx-export.md").read_text(encoding="utf-8")
    commands, code = re.findall(r"```\w+\n(.*?)```", manual, re.S)
    Path("examples").symlink_to(ROOT / "examples")
    for words in map(str.split, commands.splitlines()):
        if words[0] == "oarlock":
            oarlock(*words[1:])
        else:
            assert command_line.main(words[3:]) == 0
    exec(code, {})


def train_on_penguins(target, *flags):
    oarlock("init", PENGUINS, "--target", target, "--out", "model.pbtxt")
    oarlock("train", "model.pbtxt", "--out", "run", "--epochs", "2", *flags)


@pytest.mark.parametrize("target", ["body_mass_g", "species", "sex", "body_mass_g,bill_depth_mm"])
def test_a_generated_model(target):
    train_on_penguins(target)
    flags = ["--probabilities"] * (target in ("species", "sex"))
    oarlock("predict", "run", PENGUINS, "--out", "predicted.csv", *flags)
    assert export("run", "--out", "model.onnx") == 0
    assert_gives(PENGUINS, "predicted.csv")
    session = session_of()
    inputs = {x.name: (x.type, x.shape) for x in session.get_inputs()}
    assert inputs.keys() == read(PENGUINS).keys() - set(target.split(","))
    assert inputs["island"] == ("tensor(string)", ["batch"])
    assert inputs["bill_length_mm"] == ("tensor(float)", ["batch"])
    assert session.get_outputs()[0].shape == ["batch"]
    assert all(len(y) == 0 for y in run(dict.fromkeys(inputs, ())).values())
    if target == "species":
        classes = session.get_modelmeta().custom_metadata_map["classes"]
        assert json.loads(classes) == ["Adelie", "Chinstrap", "Gentoo"]


def test_a_checkpoint_of_the_first_release():
    shutil.copytree(ROOT / "tests/cli/format_1", "old")
    oarlock(
        "predict",
        "old/checkpoint.safetensors",
        "old/table.csv",
        "--out",
        "predicted.csv",
        "--probabilities",
    )
    assert export("old/checkpoint.safetensors", "--out", "model.onnx") == 0
    assert_gives("old/table.csv", "predicted.csv")


def test_export_takes_the_best_checkpoint_unless_asked_for_the_last():
    noise = np.random.default_rng(0).integers(0, 99, (9, 40))
    write("t.csv", dict(zip("abcdefghy", noise, strict=True)))
    oarlock("init", "t.csv", "--target", "y", "--task", "regress", "--out", "model.pbtxt")
    oarlock("train", "model.pbtxt", "--out", "run")
    results = []
    for flags in [], ["--last"]:
        oarlock("predict", "run", "t.csv", "--out", "predicted.csv", *flags)
        assert export("run", "--out", "model.onnx", *flags) == 0
        results.append(assert_gives("t.csv", "predicted.csv")["predicted_y"])
    assert abs(results[0] - results[1]).max() > 1
    Path("run/best.safetensors").unlink()
    assert export("run", "--out", "model.onnx", "--best") == 1


def test_export_never_overwrites_the_runs_files_and_keeps_a_files_mode(monkeypatch, capsys):
    shutil.copy(PENGUINS, "table")
    oarlock("init", "table", "--target", "sex", "--out", "model.pbtxt")
    oarlock("train", "model.pbtxt", "--out", "run", "--steps", "1")
    Path("link.onnx").symlink_to("run/checkpoint.safetensors")
    Path("large.onnx.data").hardlink_to("run/best.safetensors")
    monkeypatch.setattr(model_file, "_MAX_EMBEDDED_BYTES", 0)

    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = contents()
    for out in "table", "run/program.pbtxt", "link.onnx", "large.onnx", "new.safetensors":
        assert export("run", "--out", out) == 1
        assert out in capsys.readouterr().err
    assert contents() == before

    for name in "model.onnx", "model.onnx.data":
        Path(name).touch(0o600)
    assert export("run", "--out", "model.onnx") == 0
    assert [path.stat().st_mode & 0o777 for path in Path().glob("model.onnx*")] == [0o600] * 2
    assert set(run(read(PENGUINS))["predicted_sex"]) <= {"female", "male"}


def test_import_never_overwrites_its_source_or_a_run(capsys):
    ol.onnx.export(regressor(write("t.csv", CLEAN), 1, columns=["n"]), "model.onnx")
    train_on_penguins("sex")
    Path("new").mkdir()
    Path("new/weights.safetensors").symlink_to("../model.onnx")
    for folder in "new", "run":
        assert command_line.main(["import", "model.onnx", "--out", folder, "--overwrite"]) == 1
    onnx.checker.check_model("model.onnx")
    assert not Path("run/weights.safetensors").exists()
    assert command_line.main(["import", "model.onnx", "--out", "other", "--freeze", "*.bias"]) == 0
    assert capsys.readouterr().err.endswith("--freeze names them: fc.weight\n")


def test_standard_output_gets_the_model_alone():
    train_on_penguins("sex")
    command = sys.executable, "-m", "oarlock.onnx", "export", "run", "--out", "-"
    assert export("run", "--out", "model.onnx") == 0
    assert subprocess.check_output(command) == Path("model.onnx").read_bytes()


# ---- Columns ------------------------------------------------------------------------------------

NAMES = """male|Café au lait|STRASSE|Maß|office|a|A|admin.|self-employed|Acme™|a.b*c (d)|서울|ΟΔΟΣ
|3|-2.5|0|1234|1.234|0.001|1234567.5|01234|1234567890123456789|1234567890123456790|Null|AABB|aabb"""
CELLS = """ male |MALE|Male.|male..|\uff4d\uff41le|\U0001d40cale|ma\u200ble|"male"|mal|males
|cafe\u0301_AU-lait|CAFÉ AU LAIT|cafe au lait|Straße|mass|o\ufb03ce|of\ufb01ce| a|A |a.|ADMIN
|Self Employed|ACME™|acmetm|A.B*C (D)|axbbc d|\u1109\u1165\u110b\u116e\u11af|οδος|3.0|+3|03|3e0|3,0
|3,000|3,0000|3.000|\uff13|-3|30|\u22122,50|2.5|-25e-1|0.0|-0|00|1,234|1 234|1234.0|1.2340|01,234
|1.234,0|1e-3|.001|0,001|1,234,567.50|1.234.567,5|1.2345675E+6|01234567890123456789
|1234567890123456791|null|NULL|nULL|NA| NA ||?|AaBb|aabb |unseen"""


def test_every_spelling_finds_the_category_that_predict_does(capfd):
    names, cells = (text.replace("\n", "").split("|") for text in (NAMES, CELLS))
    names.append("It is a long answer, déjà vu. " * 30 + "The end")
    cells.append(names[-1].upper().replace(" ", "_") + ".")
    write("t.csv", {"c": names * 9 + ["Male"], "y": range(9 * len(names) + 1)})
    executor = regressor("t.csv", 40, categorical=["c"], missing="fill_mean")
    executor.state["fc.weight"] = np.arange(1, 41)[None]
    table = write("new.csv", {"c": names + cells, "id": range(len(names + cells))})
    y = assert_predicts_alike(executor, table)["predicted_y"]
    found = dict(zip(names + cells, y, strict=True))
    assert found["MALE"] == found["male"] != found["males"] == found["unseen"]
    assert found["3,0"] == found["3"] != found["3,000"]
    assert not capfd.readouterr().err  # RE2 logs a pattern that is too large for it.


def test_an_old_run_still_takes_long_numbers_that_round_alike_for_one_category():
    checkpoint = Path(__file__).with_name("long_ids.safetensors")  # From the first release.
    executor = ol.Executor(ol.load_checkpoint(checkpoint), threads=1)
    executor.load(checkpoint)
    table = write("new.csv", {"c": ["1234567890123456789", "1234567890123456790", "7"]})
    y = assert_predicts_alike(executor, table)["predicted_y"]
    assert y[0] == y[1] != y[2]


CLEAN = {"n": [1, 2, 4, 8], "c": ["red", "blue", "red", "green"], "y": [100, 300, 200, 900]}
GAPS = {"n": [1, "", 3, 4], "c": ["red", "blue", "", "pink"]}


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
@pytest.mark.parametrize("missing", ["fill_mean", "drop_row"])
def test_missing_values(missing, dtype):
    settings = {"columns": ["n"], "categorical": ["c"], "standardize": True, "missing": missing}
    executor = regressor(write("t.csv", CLEAN), 4, dtype, **settings)
    y = assert_predicts_alike(executor, write("new.csv", GAPS))["predicted_y"]
    assert list(np.isnan(y)) == [False, *[missing == "drop_row"] * 2, False]


@pytest.mark.parametrize(
    ("dtype", "n", "c", "message"),
    [
        ("float32", "", "red", '"n" has a missing value'),
        ("float32", 1, "NA", '"c" has a missing value'),
        ("float16", 70000, "red", '"n" has a number that cannot be read as float16'),
        ("int64", 2.5, "red", '"n" has a number that cannot be read as int64'),
        ("uint8", 256, "red", '"n" has a number that cannot be read as uint8'),
        ("int32", 1, "pink", '"c" has an unknown class'),
    ],
)
def test_a_row_that_predict_refuses_fails_the_run(dtype, n, c, message):
    width = 4 if "float" in dtype else 2
    executor = regressor(write("t.csv", CLEAN), width, dtype, columns=["n"], categorical=["c"])
    assert_predicts_alike(executor, write("good.csv", {"n": [0, 255], "c": ["RED", "green"]}))
    table = write("bad.csv", {"n": [n], "c": [c]})
    with pytest.raises(ol.DataError):
        executor.predict(table, "predicted.csv")
    with pytest.raises(InvalidArgument, match=message):
        run(read(table))


def test_an_integer_that_float32_may_have_rounded_fails_the_run():
    ol.onnx.export(regressor(write("t.csv", CLEAN), 1, "int64", columns=["n"]), "model.onnx")
    with pytest.raises(InvalidArgument, match="cannot be read as int64"):
        run({"n": [2**24 + 1]})


def test_several_inputs_may_share_a_column():
    program, table = ol.Program(), write("t.csv", CLEAN)
    ids, image = program.input("ids", [-1], "int64"), program.input("image", [-1, 2, 3])
    features = [ol.embedding(ids, num_embeddings=3, embedding_dim=2), ol.flatten(image)]
    features.append(program.input("n", [-1])[:, None])
    prediction = ol.linear(ol.concat(features, axis=1), units=1)[:, 0]
    program.output(prediction)
    executor = trained(
        program,
        ol.mse_loss(prediction, program.input("target", [-1])),
        ids=ol.Data(table, columns=["c"]),
        image=ol.Data(table, categorical=["n"], missing="fill_mean"),
        n=ol.Data(table, columns=["n"], standardize=True, missing="fill_mean"),
        target=ol.Data(table, columns=["y"], standardize=True),
    )
    assert_predicts_alike(executor, write("new.csv", {"n": ["2.0", "", 3], "c": CLEAN["c"][:3]}))


def test_columns_may_have_the_names_of_values_weights_and_outputs():
    names = "features", "fc", "fc.weight", "Constant_0", "body mass/g"
    table = write("t.csv", {name: np.arange(4) ** i for i, name in enumerate([*names, "y"])})
    executor = regressor(table, 5, standardize=True)
    assert_predicts_alike(executor, table)
    assert tuple(x.name for x in session_of().get_inputs()) == names

    table = write("u.csv", {"predicted_y": [1, 2], "y": [3, 5]})
    ol.onnx.export(regressor(table, 1), "model.onnx")
    assert list(run(read(table))) == ["predicted_y_1"]


def test_a_time_series_has_a_window_of_each_column():
    program, table = ol.Program(), write("t.csv", {"a": range(100, 112), "b": [1, 5, 2] * 4})
    prediction = ol.linear(program.input("past", [-1, 3, 2]), units=1)
    program.output(prediction)
    executor = trained(
        program,
        ol.mse_loss(prediction, program.input("next", [-1, 3, 1])),
        past=ol.Data(table, columns=["a", "b"], standardize=True, window=3),
        next=ol.Data(table, columns=["a"], standardize=True, window=3, shift=1),
    )
    executor.predict(table, "predicted.npy")
    ol.onnx.export(executor, "model.onnx")
    feeds = {name: numbers(cells).reshape(4, 3) for name, cells in read(table).items()}
    (y,) = session_of().run(["predicted_a"], feeds)
    assert_allclose(y, np.load("predicted.npy")[..., 0], 1e-6)


# ---- Targets ------------------------------------------------------------------------------------

ANSWERS = {"n": [-9, 9, -5, 5], "p": ["no", "yes", "no", "yes"], "q": ["yes", "no", "no", "yes"]}


@pytest.mark.parametrize("has_sigmoid", [False, True])
@pytest.mark.parametrize("targets", [["p"], ["p", "q"]])
def test_yes_or_no(targets, has_sigmoid):
    program, table = ol.Program(), write("t.csv", ANSWERS)
    scores = ol.linear(program.input("x", [-1, 1]), units=len(targets))
    program.output(ol.sigmoid(scores, name="probabilities") if has_sigmoid else scores)
    executor = trained(
        program,
        ol.binary_cross_entropy_with_logits(scores, program.input("y", [-1, len(targets)])),
        x=ol.Data(table, columns=["n"], missing="drop_row"),
        y=ol.Data(table, columns=targets, classes=["no", "yes"]),
    )
    table = write("new.csv", {"n": [-90, "", 90], "id": [1, 2, 3]})
    results = assert_predicts_alike(executor, table, probabilities=True)
    assert sorted(results["predicted_p"]) == ["", "no", "yes"]


def classifier(finish, features):
    program, table = ol.Program(), write("t.csv", CLEAN)
    logits = ol.linear(ol.relu(program.input("x", [-1, 1]), name="hidden"), units=4, name="logits")
    program.output(finish(logits))
    loss = ol.cross_entropy(logits, program.input("label", [-1], "int64"))
    return trained(program, loss, x=features, label=ol.Data(table, columns=["c"]))


@pytest.mark.parametrize("finish", ["identity", "softmax", "log_softmax", "argmax"])
def test_classes(finish):
    def finished(logits):
        return logits if finish == "identity" else getattr(ol, finish)(logits, axis=-1)

    executor = classifier(finished, ol.Data("t.csv", columns=["n"], missing="drop_row"))
    executor.state.update({"logits.weight": [[0], [1], [2], [3]], "logits.bias": [0, -1, -3, -6]})
    table = write("new.csv", {"n": [0, 1.5, "", 2.5, 9], "id": range(5)})
    results = assert_predicts_alike(executor, table, probabilities=finish != "argmax")
    assert list(results["predicted_c"]) == ["blue", "green", "", "red", "3"]


def test_values_that_are_asked_for_by_name_keep_it():
    executor = classifier(lambda logits: logits, ol.Data("t.csv", columns=["n"]))
    ol.onnx.export(executor, "model.onnx", ["hidden", "logits"])
    results = run({"n": [-1, 2]})
    assert list(results) == ["predicted_c", "probabilities", "hidden", "logits"]
    assert_array_equal(results["hidden"], [[0], [2]])


def test_arrays_with_a_target_from_a_table_give_its_names_too():
    np.save("x.npy", np.float32(CLEAN["n"]))
    executor = classifier(lambda logits: logits, "x.npy")
    executor.predict({"x": "x.npy"}, "predicted.csv")
    ol.onnx.export(executor, "model.onnx")
    names, _, logits = session_of().run(None, {"x": np.load("x.npy")[:, None]})
    assert tuple(names) == read("predicted.csv")["predicted_c"]
    assert logits.shape == (4, 4)


def test_weights_without_their_preprocessing_state_are_refused():
    executor = regressor(write("t.csv", CLEAN), 1, columns=["n"], standardize=True)
    bare = ol.Executor(executor._program, state=dict(executor.state))
    with pytest.raises(ol.DataError, match="means and deviations"):
        ol.onnx.export(bare, "model.onnx")


def test_a_text_model_carries_its_vocabulary():
    Path("book.txt").write_text("a café\n" * 9, encoding="utf-8")
    program = ol.Program()
    tokens, targets = (program.input(name, [-1, 4], "int64") for name in ("tokens", "targets"))
    logits = ol.embedding(tokens, num_embeddings=6, embedding_dim=6, name="logits")
    program.output(logits)
    data = {
        "tokens": ol.Data("book.txt", window=4),
        "targets": ol.Data("book.txt", window=4, shift=1),
    }
    ol.onnx.export(trained(program, ol.cross_entropy(logits, targets), **data), "model.onnx")
    session = session_of()
    assert session.get_modelmeta().custom_metadata_map == {"vocabulary": "\n acfé"}
    assert [y.name for y in session.get_outputs()] == ["logits"]
