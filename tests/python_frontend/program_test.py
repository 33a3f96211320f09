"""Declaring, describing, saving and differentiating programs."""

import copy
import gc
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol


def test_a_program_describes_itself(classifier):
    assert repr(classifier) == "<Program 'classifier': 2 inputs, 6 ops, 114 parameters>"
    assert " ".join(classifier.op_types()) == "linear relu dropout linear accuracy cross_entropy"
    assert [x.name for x in classifier.inputs] == ["x", "label"]
    assert [p.name for p in classifier.parameters("fc.")] == ["fc.weight", "fc.bias"]
    assert "hidden" in classifier
    assert classifier["hidden"] in classifier
    assert "hiden" not in classifier
    rows = [" ".join(line.split()) for line in classifier.summary().splitlines()]
    assert {"fc linear float32[batch, 16] 128", "fc.weight parameter float32[16, 4] 64"} <= set(
        rows
    )
    assert "fc.weight@grad" in classifier.inspect("backward")


def test_a_summary_takes_numbers_for_dynamic_sizes():
    program = ol.Program()
    ol.linear(program.input("x", ["batch", "time", 5]), units=3)
    rows = [line.split() for line in program.summary(batch_size=2, sizes={"time": 10}).splitlines()]
    assert ["inference", "600"] in [row[:2] for row in rows]
    with pytest.raises(ol.ArgumentError, match='size "time" is 0'):
        program.summary(sizes={"time": 0})


def test_a_plan_is_returned_as_a_dict():
    program = ol.Program()
    x = program.input("x", ["batch", "time", 5])
    program.output(ol.linear(x, units=3, name="fc\x9bé"))
    plan = program.inspect("plan", batch_size=2, sizes={"time": 10}, inference=True, json=True)
    kernels = [kernel for wave in plan["waves"] for kernel in wave]
    assert plan["kernels"] == len(kernels)
    assert [kernel["ops"] for kernel in kernels if kernel["kind"] == "matmul"] == [["fc\x9bé"]]
    assert plan["flops"] == 2 * (2 * 10) * 5 * 3
    assert plan["state_bytes"] >= 4 * (5 * 3 + 3)
    with pytest.raises(ol.ArgumentError, match="only the plan stage"):
        program.inspect("forward", json=True)


def test_an_unknown_name_is_a_key_error_with_a_suggestion(classifier):
    with pytest.raises(KeyError, match=r'"logit".*logits') as caught:
        classifier["logit"]
    assert isinstance(caught.value, ol.Error)
    assert not str(caught.value).startswith("'")


def test_a_parameter_keeps_its_arrays_type():
    program = ol.Program()
    arrays = {kind: np.arange(6).reshape(2, 3).astype(kind).T for kind in ("float64", "int32")}
    for name, array in arrays.items():
        program.parameter(name, array)
    program.parameter("list", [1.5, 2])
    state = ol.Executor(program).state
    for name, array in {**arrays, "list": np.float32([1.5, 2])}.items():
        assert_array_equal(state[name], array, strict=True)


def test_initializers():
    program = ol.Program()
    program.parameter("a", shape=[3], init=0)
    program.parameter("b", shape=[9999], init=ol.Initializer("normal", mean=5, std=0.1))
    program.parameter("c", shape=[100, 50], dtype="float64", init="kaiming_normal")
    program.parameter("d.bias", shape=2)
    program.initialize("*.bias", 0.25)
    state = ol.Executor(program).state
    assert state["a"].tolist() == [0, 0, 0]
    assert_allclose([state["b"].mean(), state["b"].std(), state["c"].std()], [5, 0.1, 0.2], 0.03)
    assert state["d.bias"].tolist() == [0.25, 0.25]


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda p: p.input("x", [2.5]), 'a size of input "x" must be an integer'),
        (lambda p: p.input("x", [-2]), "only -1 marks a dynamic size"),
        (lambda p: p.input("x", [1] * 9), "rank 9"),
        (lambda p: p.input("x", [1], np.int8), "int8 is not an element type"),
        (lambda p: p.input("x", [1], None), "None is not an element type"),
        (lambda p: p.input("x", None), "needs a shape"),
        (lambda p: setattr(p, "training", {"epochs": 3}), "must be an ol.Training"),
        (lambda p: p.input(3, [1]), "must be a string"),
        (lambda p: p.parameter("w"), "either an array, or shape="),
        (lambda p: p.parameter("w", [1.0], init=0), "either an array, or shape="),
        (lambda p: p.parameter("w", shape=[2], init="gauss"), "is not one of"),
        (lambda p: p.parameter("w", shape=[-1]), "negative|-1"),
        (lambda p: ol.Adam(betas=(0.9,)).minimize(p.parameter("w", 1.0)), "two numbers"),
        (lambda p: ol.SGD(-1).minimize(p.parameter("w", 1.0)), "learning_rate is -1"),
        (lambda p: ol.SGD().minimize(p.parameter("w", 1.0), []), "no gradient for any"),
        (lambda p: ol.SGD().minimize(p.parameter("w", [1.0, 2])), "one floating number"),
        (lambda p: p.output(ol.Program().input("x", [1])), "another program"),
    ],
)
def test_a_bad_declaration_is_refused(declare, cause):
    with pytest.raises(ol.Error, match=cause):
        declare(ol.Program())


def test_a_parameter_that_the_loss_does_not_reach_is_warned_of_at_the_users_line():
    program = ol.Program()
    program.parameter("idle", 1.0)
    with pytest.warns(UserWarning, match='"idle"') as caught:
        ol.SGD().minimize(program.parameter("w", 1.0) ** 2)
    assert [warning.filename for warning in caught] == [__file__]


def test_gradients_can_be_differentiated_again(compute):
    def derivatives(x):
        found = [x * x * x]
        for _ in range(4):
            found += ol.gradients(found[-1], [x])
        return found

    assert np.concatenate(compute(derivatives, np.array([2.0]))).tolist() == [8, 12, 12, 6, 0]


def test_gradients_take_a_cotangent_and_stop(compute):
    x, g = np.array([3.0]), np.array([10.0])
    assert compute(lambda x, g: ol.gradients(x * ol.stop_gradient(x), [x], g), x, g) == [30]
    assert compute(lambda x: ol.gradients(x * x, x, g), x) == [60]


def test_append_backward_pairs_parameters_with_gradients():
    program = ol.Program()
    a, b, c = (program.parameter(name, x) for name, x in zip("abc", [2.0, 3.0, 5.0], strict=True))
    program.parameter("frozen", 1.0, trainable=False)
    blocked = c * a
    pairs = ol.append_backward(a * b + blocked, no_grad=[b, blocked.name])
    assert [(p.name, g.name) for p, g in pairs] == [("a", "a@grad")]
    assert ol.Executor(program).step({}, ["a@grad"]) == [3]


@pytest.mark.parametrize("suffix", [".pbtxt", ".pb"])
def test_a_saved_program_computes_the_same(classifier, data, tmp_path, suffix):
    ol.gradients(classifier["loss"], classifier["x"])
    classifier.output("logits")
    classifier.training = ol.Training(
        metrics=["accuracy"], steps=7, train_data={"x": Path("é.npy")}
    )
    classifier.save(tmp_path / f"model{suffix}")
    loaded = ol.load(tmp_path / f"model{suffix}")
    assert loaded.training == ol.Training(
        loss="loss", metrics=("accuracy",), steps=7, train_data={"x": "é.npy"}
    )
    assert [value.name for value in loaded.outputs] == ["logits"]
    (first,), (second,) = (ol.Executor(p).step(data, ["x@grad"]) for p in (classifier, loaded))
    assert first.tobytes() == second.tobytes()


def test_a_saved_program_reads_as_it_was_written(classifier, tmp_path):
    classifier.save(tmp_path / "model.pbtxt")
    lines = (tmp_path / "model.pbtxt").read_text().splitlines()
    assert 'op { type: "linear" input: "x" output: "fc" attr { name: "units" i: 16 } }' in lines
    assert len(lines) < 20


def test_a_saved_program_trains_to_the_same_bytes_under_the_command(
    classifier, data, tmp_path, run, state_bytes
):
    for name, array in data.items():
        np.save(tmp_path / f"{name}.npy", array)
    files = {name: f"{name}.npy" for name in data}
    classifier.training = ol.Training(batch_size=16, epochs=3, seed=5, train_data=files)
    classifier.save(tmp_path / "model.pbtxt")
    command = Path(sys.executable).with_name("oarlock")
    run(command, "train", tmp_path / "model.pbtxt", "--out", tmp_path / "run")

    executor = ol.Executor(classifier, seed=5)
    executor.fit(data)
    assert executor.state["optimizer.step"] == 21
    loaded = ol.Executor(classifier)
    loaded.load(tmp_path / "run/checkpoint.safetensors")
    assert state_bytes(loaded) == state_bytes(executor)


def test_bad_files_are_named(tmp_path):
    with pytest.raises(ol.FileError, match="missing.pbtxt"):
        ol.load(tmp_path / "missing.pbtxt")
    (tmp_path / "typo.pbtxt").write_text('name: "a"\nimput {}')
    with pytest.raises(ol.ProgramError, match="typo.pbtxt:2:1.*input"):
        ol.load(tmp_path / "typo.pbtxt")


def test_for_inference_keeps_names_and_drops_training(classifier, data, state_bytes):
    (expected,) = ol.Executor(classifier).infer(data, ["logits"])
    executor = ol.Executor(classifier.for_inference())
    weights = executor.state["fc.weight"]
    assert_allclose(executor.step(data, [classifier["logits"]])[0], expected, atol=1e-6)
    assert_array_equal(executor.state["fc.weight"], weights)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_is_independent_of_the_original(classifier, clone):
    other = clone(classifier)
    ol.exp(other["logits"])
    assert other.op_types() == [*classifier.op_types(), "exp"]


def test_values_and_executors_keep_their_program_alive():
    y = ol.Program().input("x", [2]) + 1
    gc.collect()
    executor, name = ol.Executor(y.program), y.name
    del y
    gc.collect()
    assert executor.infer({"x": [1, 2]}, [name])[0].tolist() == [2, 3]
