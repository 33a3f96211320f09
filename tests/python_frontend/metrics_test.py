"""A line of metrics is what one batch of all its samples would give."""

import json

import numpy as np
import pytest

import oarlock as ol

ROWS = 23
WEIGHTS = np.array([1, 9, 3], np.float32)


def samples():
    random = np.random.default_rng(1)
    label = random.integers(0, 3, ROWS)
    label[[0, 1, 2, 3, 9, 22]] = -100
    return {
        "x": random.standard_normal((ROWS, 3), np.float32),
        "y": 1000 + random.standard_normal((ROWS, 1), np.float32),
        "w": random.uniform(0, 2, (ROWS, 1)).astype(np.float32),
        "label": label,
    }


def model(metric, batch="batch"):
    program = ol.Program()
    x = program.input("x", [batch, 3])
    y, w = (program.input(name, [batch, 1]) for name in "yw")
    label = program.input("label", [batch], "int64")
    scale = program.parameter("scale", np.float32([1, 2, 3]))
    loss = ol.cross_entropy(x * scale, label, weight=WEIGHTS, name="loss")
    ol.SGD(learning_rate=0).minimize(loss)
    ol.identity(metric(x * scale, y, w, label), name="metric")
    program.training = ol.Training(metrics=["metric"])
    return program


def macro_recall(z, y, w, label):
    truth = ol.cast(ol.equal(label[:, None], np.arange(3)), "float32")
    guess = ol.cast(ol.equal(ol.argmax(z, axis=1)[:, None], np.arange(3)), "float32")
    return ol.mean(ol.sum(truth * guess, axis=0) / ol.sum(truth, axis=0))


def correlation(z, y, w, label):
    a, b = w - ol.mean(w), y - ol.mean(y)
    return ol.sum(a * b) / ol.sqrt(ol.sum(a**2) * ol.sum(b * b))


METRICS = {
    "accuracy": lambda z, y, w, label: ol.accuracy(z, label),
    "perplexity": lambda z, y, w, label: ol.exp(ol.cross_entropy(z, label)),
    "penalised": lambda z, y, w, label: (
        ol.cross_entropy(z, label, label_smoothing=0.1) + 0.1 * ol.sum(z.program["scale"] ** 2)
    ),
    "summed": lambda z, y, w, label: ol.cross_entropy(z, label, reduction="sum"),
    "count": lambda z, y, w, label: ol.sum(ol.cast(label >= 0, "int64")),
    "root": lambda z, y, w, label: ol.sqrt(ol.mse_loss(w, y)),
    "weighted": lambda z, y, w, label: ol.sum(w * z) / ol.sum(w),
    "normalised first": lambda z, y, w, label: ol.sum(z * (w / ol.sum(w))),
    "by its size": lambda z, y, w, label: ol.sum(z) / z.shape[0],
    "by its size first": lambda z, y, w, label: ol.sum(z / z.shape[0]),
    "reshaped": lambda z, y, w, label: ol.sqrt(ol.mean(ol.reshape(z, [z.shape[0] * 3]) ** 2)),
    "greatest": lambda z, y, w, label: ol.max(z) - ol.min(w),
    "deviation": lambda z, y, w, label: ol.std(y, ddof=1),
    "explained": lambda z, y, w, label: 1 - ol.mse_loss(w + 999, y) / ol.var(y),
    "matmul": lambda z, y, w, label: ol.sum((w.T @ z) ** 2),
    "by column": lambda z, y, w, label: ol.mean(ol.var(z + y, axis=0)),
    "smooth maximum": lambda z, y, w, label: ol.logsumexp(z),
    "compounded": lambda z, y, w, label: ol.prod(1 + w / 8),
    "most guessed": lambda z, y, w, label: ol.max(
        ol.scatter_add(np.ones(3, np.float32), ol.argmax(z, axis=1), w[:, 0])
    ),
    "macro recall": macro_recall,
    "correlation": correlation,
}


SHARDED = {"devices": ["cpu"] * 2, "micro_batches": 2}


@pytest.mark.parametrize(
    ("name", "placement"),
    [(name, {}) for name in METRICS]
    + [(name, SHARDED) for name in METRICS if name != "compounded"],  # Replicas cannot multiply.
)
def test_a_line_does_not_depend_on_the_batches(name, placement):
    program, data = model(METRICS[name]), samples()
    whole = np.array(ol.Executor(program, threads=1).infer(data, ["loss", "metric"]))
    executor = ol.Executor(program, threads=1, **placement)
    for batch_size in 1, 4:
        for line in executor.fit(data, 1, batch_size, eval_data=data):
            assert [line["loss"], line["metric"]] == pytest.approx(whole, rel=1e-4)


def test_ignored_labels_do_not_count_against_accuracy():
    data = {name: column[:8] for name, column in samples().items()}
    data["label"] = np.array([*(data["x"][:4] * [1, 2, 3]).argmax(1), *[-100] * 4])
    for batch in "batch", 4:
        lines = ol.Executor(model(METRICS["accuracy"], batch)).fit(data, 1, 4, eval_data=data)
        assert [line["metric"] for line in lines] == [1, 1]


@pytest.mark.parametrize(
    "metric",
    [
        lambda z, y, w, label: ol.sum(z @ z.T) / z.shape[0] / z.shape[0],
        lambda z, y, w, label: ol.sum(ol.exp(z / z.shape[0])) / z.shape[0],
        lambda z, y, w, label: z[0, 0] / z.shape[0],
        lambda z, y, w, label: ol.sum(ol.softmax(z, axis=0) * w),
    ],
)
def test_a_metric_that_mixes_samples_is_the_mean_of_its_batches(metric):
    data, executor = samples(), ol.Executor(model(metric))
    batches = [{name: x[i : i + 10] for name, x in data.items()} for i in range(0, ROWS, 10)]
    values = [executor.infer(batch, "metric")[0] for batch in batches]
    line = executor.fit(data, 1, 10, eval_data=data)[1]
    assert line["metric"] == pytest.approx(np.average(values, weights=[10, 10, 3]), rel=1e-6)


def line_of(program, data, batch_size):
    program.training = ol.Training(loss="metric", batch_size=batch_size)
    return ol.Executor(program).evaluate(data)["loss"]


def test_a_variance_that_would_cancel_in_float64_is_averaged_over_batches():
    program = ol.Program()
    ol.std(program.input("x", ["batch"], "float64"), name="metric")
    assert line_of(program, {"x": np.full(12, 0.1)}, 4) == 0
    assert line_of(program, {"x": 1.7e9 + np.arange(12) % 2}, 4) == 0.5


def test_a_count_over_batches_of_a_fixed_size_is_not_rounded():
    program = ol.Program()
    ol.cast(ol.sum(program.input("x", [2]) > 0), "float32", name="metric")
    assert line_of(program, {"x": np.array([1, 0, 0, 0])}, 2) == 0.5


@pytest.mark.parametrize("decomposes", [False, True])
def test_other_dynamic_sizes_and_a_batch_norm_leave_a_loss_exact(decomposes):
    program = ol.Program()
    program.input("unused", ["len"])
    x = ol.batch_norm(program.input("x", ["n", 3, "len"]))
    label = program.input("label", ["n"], "int64")
    ol.cross_entropy(ol.sum(x, axis=2) / x.shape[2], label, weight=WEIGHTS, name="metric")
    program = program.decompose() if decomposes else program
    data = {"x": samples()["x"][:, :, None] * [1, 2], "label": samples()["label"]}
    assert line_of(program, data, 4) == pytest.approx(line_of(program, data, ROWS), rel=1e-6)


@pytest.mark.parametrize("name", ["accuracy", "greatest", "macro recall"])
def test_a_line_is_exact_across_a_resume(name, tmp_path):
    def fit(folder, steps):
        executor = ol.Executor(model(METRICS[name]))
        return executor.fit(samples(), batch_size=4, steps=steps, out=folder, resume=True)

    fit(tmp_path / "broken", 2)
    assert json.dumps(fit(tmp_path / "broken", 6)) == json.dumps(fit(tmp_path / "whole", 6))


def without_step(line):
    return {key: value for key, value in line.items() if key not in ("step", "epoch")}


def test_evaluate_repeats_the_last_eval_line(classifier, data, tmp_path):
    files = {name: tmp_path / f"{name}.npy" for name in data}
    for name, path in files.items():
        np.save(path, data[name])
    classifier.training = ol.Training(train_data=files, eval_fraction=0.5)
    held_out = {name: column[:7] for name, column in data.items()}
    for arguments in (
        {"eval_fraction": 0.1},
        {"data": data, "eval_fraction": 0.3, "metrics": ["accuracy"]},
        {"data": data, "eval_data": held_out},
    ):
        executor = ol.Executor(classifier)
        history = executor.fit(**arguments)
        assert executor.evaluate() == without_step(history[-1])

    executor = ol.Executor(classifier)
    history = executor.fit(eval_fraction=0.1)
    executor.save(tmp_path / "state.safetensors")
    later = ol.Executor(classifier)
    later.load(tmp_path / "state.safetensors")
    assert later.evaluate() == without_step(history[-1])
    np.save(files["x"], data["x"][::-1])
    tuned = ol.Executor(classifier)
    tuned.load_weights(tmp_path / "state.safetensors")
    for restored in later, tuned, ol.Executor(classifier, state=executor.state):
        with pytest.raises(ol.DataError, match=r'x\.npy.* has changed.*input "x" was float32'):
            restored.evaluate()

    executor.fit(eval_fraction=0)
    with pytest.raises(ol.DataError, match="held none out"):
        executor.evaluate()


def test_after_a_fit_that_evaluated_nothing_evaluate_takes_the_programs_data(
    classifier, data, tmp_path
):
    np.savez(tmp_path / "eval.npz", **{name: column[:7] for name, column in data.items()})
    classifier.training = ol.Training(eval_data=dict.fromkeys(data, tmp_path / "eval.npz"))
    executor = ol.Executor(classifier)
    executor.fit(data)
    assert executor.evaluate()["samples"] == 7


def test_fit_without_a_folder_fails_if_the_final_weights_are_not_finite():
    program = ol.Program()
    x = program.input("x", ["batch", 2])
    w = program.parameter("w", np.ones(2, np.float32))
    ol.SGD().minimize(ol.sqrt(ol.sum((w - x) ** 2)))
    with pytest.raises(ol.StepError, match='"w" is no longer finite after step 1'):
        ol.Executor(program).fit({"x": np.ones((1, 2))})


@pytest.mark.parametrize("names_its_loss", [True, False])
def test_a_hand_written_update_fails_on_a_loss_that_is_not_finite(names_its_loss):
    program = ol.Program()
    x = program.input("x", ["batch", 2])
    w = program.parameter("w", np.ones(2, np.float32))
    average = program.parameter("average", np.zeros(2, np.float32), trainable=False)
    loss = ol.mean((w - x) ** 2, name="loss")
    ol.update(w, w - 0.1 * ol.gradients(loss, [w])[0])
    follow = ol.update(average, w)
    if names_its_loss:
        program.training = ol.Training(loss=loss)
    executor, bad = ol.Executor(program), {"x": np.full((2, 2), np.nan)}
    with pytest.raises(ol.StepError, match="the loss nan is not finite"):
        executor.step(bad) if names_its_loss else executor.fit(bad, loss=loss)
    assert executor.state["w"].tolist() == [1, 1]
    executor.step({}, updates=[follow])
    assert executor.state["average"].tolist() == [1, 1]


def test_updates_that_each_need_a_part_of_the_loss_fail_together():
    program = ol.Program()
    weights = [program.parameter(name, np.float32(1)) for name in "vw"]
    x, y = (program.input(name, []) for name in "xy")
    program.training = ol.Training(loss=weights[0] * x + weights[1] * y)
    first = ol.update(weights[0], weights[0] - x)
    ol.update(weights[1], weights[1] - y)
    executor = ol.Executor(program)
    with pytest.raises(ol.StepError, match="the loss nan is not finite"):
        executor.step({"x": 1, "y": np.nan})
    executor.step({"x": 1}, updates=[first])
    assert (executor.state["v"], executor.state["w"]) == (0, 1)


def test_an_executor_takes_the_models_seed(classifier):
    classifier.training = ol.Training(seed=7)
    assert ol.Executor(classifier).generators[0].seed == 7
    assert ol.Executor(classifier, seed=0).generators[0].seed == 0
