"""A run on a table uses its preprocessing state to read new data and to name its predictions."""

import csv
import io
import random

import numpy as np
import pytest

import oarlock as ol


@pytest.fixture
def write(tmp_path):
    def write(name, *lines):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        return tmp_path / name

    return write


@pytest.fixture
def predict(tmp_path):
    """Predict, and return the header and the rows of the table that is written."""

    def predict(executor, data, **options):
        executor.predict(data, tmp_path / "out.csv", **options)
        with open(tmp_path / "out.csv", newline="") as file:
            header, *rows = csv.reader(file)
        return header, rows

    return predict


@pytest.fixture
def trained_on(tmp_path):
    def trained_on(table, target, steps=1, **options):
        ol.draft_model(table, target, tmp_path / "model.pbtxt", overwrite=True, **options)
        executor = ol.Executor(ol.load(tmp_path / "model.pbtxt"), threads=1)
        executor.fit(steps=steps, data_dir=tmp_path)
        return executor

    return trained_on


@pytest.fixture
def prices(write):
    """The price is 1000 + 100 size, and `w` weighs the rows."""
    rows = [f"{size},{1 + size % 2},{1000 + 100 * size},{-size}" for size in range(20)]
    return write("prices.csv", "size,w,price,other", *rows)


def regression(table, loss_of):
    """A trained linear model, whose inputs `w` and `other` come before its target `price`."""
    program = ol.Program()
    inputs = {name: program.input(name, ["batch", 1]) for name in ["w", "other", "price", "size"]}
    prediction = ol.linear(inputs["size"], units=1, name="prediction")
    program.output(prediction)
    loss = loss_of(prediction, **inputs)
    ol.SGD(learning_rate=0.1).minimize(loss)
    data = {name: ol.Data(table, columns=[name], standardize=name != "w") for name in inputs}
    program.training = ol.Training(loss=loss, train_data=data)
    executor = ol.Executor(program, threads=1)
    executor.fit(epochs=100)
    return executor


def two_heads(p, price, other, size, **_):
    second = ol.linear(size, units=1, name="second")
    return ol.mse_loss(second, other) + ol.mean(p * p - 2 * p * price)


@pytest.mark.parametrize(
    "loss_of",
    [
        lambda p, w, price, **_: ol.mean(w * ol.mse_loss(p, price, reduction="none")),
        lambda p, w, price, **_: ol.mean(w * (price - p) * (price - p)),
        lambda p, w, price, **_: ol.mse_loss(w * p, w * price),
        lambda p, w, price, **_: ol.mean(w * (p * p - 2 * p * price)),
        lambda p, w, price, **_: ol.mean(w * p * p - 2 * w * p * price),
        lambda p, w, price, **_: ol.mse_loss(p, w * price / w),
        two_heads,
    ],
)
def test_the_target_is_what_the_output_is_compared_with(loss_of, prices, write, predict):
    header, rows = predict(regression(prices, loss_of), write("new.csv", "size", 25))
    assert header == ["predicted_price"]
    assert float(rows[0][0]) == pytest.approx(3500, abs=1)


def test_each_head_has_its_own_target(prices, write, predict):
    executor = regression(prices, two_heads)
    header, rows = predict(executor, write("new.csv", "size", 25), fetch="second")
    assert header == ["predicted_other"]
    assert float(rows[0][0]) == pytest.approx(-25, abs=0.01)


def by_slices(both, price, other):
    return ol.mse_loss(both[:, :1], price) + ol.mse_loss(both[:, -1], other[:, 0])


def by_a_split(both, price, other):
    first, second = ol.split(both, 2, axis=1)
    return ol.mse_loss(first, price) + ol.mse_loss(second, other)


def by_a_concat(both, price, other):
    return ol.mse_loss(both, ol.concat([price, other], axis=1))


@pytest.mark.parametrize("loss_of", [by_slices, by_a_split, by_a_concat])
def test_each_column_has_its_own_target(loss_of, prices, write, predict):
    def both(p, price, other, size, **_):
        return loss_of(ol.linear(size, units=2, name="both"), price, other) + 0 * ol.sum(p)

    header, rows = predict(regression(prices, both), write("new.csv", "size", 25), fetch="both")
    assert header == ["predicted_price", "predicted_other"]
    assert list(map(float, rows[0])) == pytest.approx([3500, -25], rel=1e-3)


def test_a_window_of_numbers_with_units_is_not_read_as_a_text(write):
    program = ol.Program()
    ol.SGD().minimize(ol.mean(ol.linear(program.input("x", ["batch", 3]), units=1)))
    table = write("t.csv", "share", *(f"{i}%" for i in range(40)))
    program.training = ol.Training(train_data={"x": ol.Data(table, window=3)})
    with pytest.raises(ol.DataError, match='"0%" is not a number'):
        ol.Executor(program).fit()


def test_a_hidden_layer_predicts_no_class(write, trained_on, predict):
    table = write("t.csv", "size,kind", *(f"{i / 2},{'ab'[i % 2]}" for i in range(10)))
    header, _ = predict(trained_on(table, "kind"), table, fetch="hidden2")
    assert header == [f"predicted_hidden2_{i}" for i in range(64)]


def test_an_argmax_is_written_as_its_class(write, predict):
    table = write("t.csv", "size,grade", "-1,5", "1,7")
    program = ol.Program()
    x, grade = program.input("x", ["batch", 1]), program.input("grade", ["batch"], "int64")
    logits = ol.linear(x, units=2)
    program.output(ol.argmax(logits, axis=-1))
    ol.SGD(learning_rate=1).minimize(ol.cross_entropy(logits, grade, name="loss"))
    data = {"x": table, "grade": ol.Data(table, categorical=["grade"])}
    program.training = ol.Training(train_data=data)
    executor = ol.Executor(program, threads=1)
    executor.fit(epochs=20)
    assert predict(executor, table) == (["predicted_grade"], [["5"], ["7"]])
    with pytest.raises(ol.DataError, match='"grade" was renumbered'):
        executor.evaluate({"x": [[1.0]], "grade": [1]})


def test_a_forecast_is_in_the_units_of_its_series(write, predict):
    series = write("series.csv", "level", *[100, 300] * 10)
    program = ol.Program()
    past, future = program.input("past", ["batch", 4]), program.input("future", ["batch", 2])
    forecast = ol.linear(past, units=2)
    program.output(forecast)
    ol.SGD(learning_rate=0.1).minimize(ol.mse_loss(forecast, future))
    program.training = ol.Training(
        train_data={
            "past": ol.Data(series, window=4, standardize=True),
            "future": ol.Data(series, window=2, shift=4, standardize=True),
        }
    )
    executor = ol.Executor(program, threads=1)
    executor.fit(epochs=100)
    header, rows = predict(executor, write("new.csv", "level", 300, 100, 300, 100))
    assert header == ["predicted_level_0", "predicted_level_1"]
    assert np.array(rows, float) == pytest.approx(np.array([[300, 100]]), abs=0.1)


def test_an_array_is_refused_where_training_scaled_a_table(prices, trained_on, tmp_path):
    executor = trained_on(prices, "price", ignore=["size"])
    raw = {"features": np.ones((4, 2), np.float32), "target": np.ones((4, 1), np.float32)}
    np.save(tmp_path / "raw.npy", raw["features"])
    for use in (
        lambda: executor.predict({"features": tmp_path / "raw.npy"}, tmp_path / "out.csv"),
        lambda: executor.evaluate(raw),
        lambda: executor.fit(raw),
    ):
        with pytest.raises(ol.DataError, match='column "w" was standardised'):
            use()


def test_weights_without_preprocessing_state_cannot_read_a_table(prices, trained_on, tmp_path):
    state = dict(trained_on(prices, "price").state)
    executor = ol.Executor(ol.load(tmp_path / "model.pbtxt"), state=state, threads=1)
    with pytest.raises(ol.DataError, match="needs the means and deviations"):
        executor.predict(prices, tmp_path / "out.csv")


def test_a_blank_row_keeps_its_place(prices, write, trained_on, predict):
    executor = trained_on(prices, "price", ignore=["size"])
    _, (first, last) = predict(executor, write("two.csv", "w,other", "1,0", "2,-9"))
    spaced = write("new.csv", ",", "w,other", "1,0", "", ",", "2,-9", ",", "")
    with pytest.warns(UserWarning, match="1 of 3 rows are left out"):
        assert predict(executor, spaced)[1] == [first, [""], last]

    gaps = write("gaps.csv", "size,price", *(f"{i % 7 or ''},{i}.5" for i in range(20)))
    executor = trained_on(gaps, "price")
    _, rows = predict(executor, write("new.csv", "size", '""', 1, '""', "NA"))
    assert len(rows) == 4
    assert rows[0] == rows[2] == rows[3] != rows[1]


def test_init_refuses_ambiguous_classes(write, trained_on, predict):
    def classes(cells, **options):
        table = write("t.csv", "x,y", *(f"{i}.5,{cell}" for i, cell in enumerate(cells * 5)))
        header, _ = predict(trained_on(table, "y", **options), table, probabilities=True)
        return [name.removeprefix("probability_") for name in header[1:]]

    for cells in ["NA", "EU", "AS"], ["NA", "Europe", "Asia"]:
        with pytest.raises(ol.DataError, match='"NA" is in 5 rows, and may be a class'):
            classes(cells)
    assert classes(["NA", "EU", "AS"], categorical="y") == ["AS", "EU", "NA"]
    with pytest.warns(UserWarning, match="5 of 15 rows are left out"):
        assert classes(["NA", "EU", "AS"], missing="NA") == ["AS", "EU"]
    with pytest.warns(UserWarning, match="5 of 15 rows are left out"):
        assert classes(["None", "0", "1"]) == ["0", "1"]
    with pytest.raises(ol.DataError, match='"aabb" .* and "AABB" .* may be one class or two'):
        classes(["AABB", "aabb"])
    assert classes(["AABB", "aabb"], categorical="y") == ["AABB", "aabb"]
    for cells in ["01234", "1234"], ["1234567890123456789", "1234567890123456790"]:
        assert classes(cells) == cells


def test_init_treats_numeric_identifiers_as_categories(write, trained_on, predict):
    names = ["01234", "1234"], ["1234567890123456789", "1234567890123456790"]
    for pair in names:
        table = write("t.csv", "name,y", *(f"{pair[i % 2]},{'ab'[i % 2]}" for i in range(20)))
        _, rows = predict(trained_on(table, "y", steps=50), table)
        assert rows == [["a"], ["b"]] * 10


def test_init_takes_a_decimal_mark(write, trained_on, predict):
    table = write("t.csv", "x;y", *(f"{i % 2};8.{200 + i % 2}" for i in range(20)))
    executor = trained_on(table, "y", task="regress", decimal_mark=",")
    _, rows = predict(executor, table)
    assert float(rows[0][0]) == pytest.approx(8200, abs=5)


def test_long_integers_are_written_exactly(write, predict):
    program = ol.Program()
    program.output(program.input("x", ["batch"], "int64") + 2)
    _, rows = predict(ol.Executor(program, threads=1), write("t.csv", "id", 2**53 + 1))
    assert rows == [[str(2**53 + 3)]]


@pytest.mark.parametrize("separator", ",\t;")
def test_cells_are_parsed_as_the_csv_module_parses_them(separator, write, predict):
    generator = random.Random(0)
    cells = ['"Big" Joe', '"a" "b"', '5" x', f'"a{separator}b"c']
    cells += ["".join(generator.choices('ab" ', k=6)).strip() for _ in range(300)]
    lines = [separator.join(["n", "text", "end"])]
    for cell in cells:
        line = separator.join(["1", cell, '"z"'])
        if next(csv.reader([line], delimiter=separator))[2:] == ["z"]:
            lines.append(line)
    table = write("t.csv", *lines)
    program = ol.Program()
    program.output(program.input("x", ["batch"]) * 1)
    _, rows = predict(ol.Executor(program, threads=1), {"x": f"{table}:n"}, keep="text")
    _, *expected = csv.reader(io.StringIO(table.read_text()), delimiter=separator)
    assert len(rows) > 200
    assert [row[0] for row in rows] == [row[1].strip() for row in expected]
