"""A loss over many classes, whose logits are computed in strips of rows and never stored whole."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol

CLASSES, WIDTH = 8200, 4


def flat(logits, labels, **settings):
    return ol.cross_entropy(ol.reshape(logits, [-1, CLASSES]), ol.reshape(labels, [-1]), **settings)


def with_class_weights(logits, labels):
    return ol.cross_entropy(logits, labels, np.linspace(1, 2, CLASSES, dtype="float32"))


def with_a_mask_for_each_sample(logits, labels):
    is_allowed = ol.arange(CLASSES, program=logits.program) != labels[:, :1, None] + 1
    return ol.mean(ol.logsumexp(ol.where(is_allowed, logits, -1e9), -1) ** 2)


def with_a_trained_temperature(logits, labels):
    return ol.cross_entropy(logits / logits.program.parameter("heat", np.float32(0.5)), labels)


def from_the_second_axis(logits, labels):
    return ol.cross_entropy(ol.transpose(ol.transpose(logits, [0, 2, 1]), [0, 2, 1]), labels)


LOSSES = {
    "transposed": from_the_second_axis,
    "flat": flat,
    "smoothed": lambda logits, labels: flat(logits, labels, label_smoothing=0.1, reduction="sum"),
    "class weights": with_class_weights,
    "capped": lambda logits, labels: ol.cross_entropy(3 * ol.tanh(logits / 3), labels),
    "by hand": with_a_mask_for_each_sample,
}


def language_model(loss, tied=False, precision="float32"):
    program = ol.Program()
    labels = program.input("labels", ["batch", "time"], "int64")
    table = program.parameter("table", np.random.default_rng(0).random((CLASSES, WIDTH), "float32"))
    x = ol.gather(table, program.input("tokens", ["batch", "time"], "int64"))
    logits = x @ ol.transpose(table) if tied else ol.linear(x, units=CLASSES, name="head")
    ol.identity(logits, name="logits")
    ol.SGD(0.1).minimize(ol.identity(loss(logits, labels), name="loss"))
    program.training = ol.Training(precision=precision)
    return program


def batch(samples, time):
    tokens, labels = np.random.default_rng(1).integers(0, CLASSES, (2, samples, time))
    labels[0, 5:9] = -100
    return {"tokens": tokens, "labels": labels}


def loops(program, samples, time):
    plan = program.inspect("plan", json=True, sizes={"batch": samples, "time": time})
    return [kernel["kind"] for wave in plan["waves"] for kernel in wave].count("loop")


def assert_strips_change_nothing(program, feeds, fetches, tolerance=1e-5):
    """Fetching the logits makes a step store them whole."""
    assert loops(program, *feeds["tokens"].shape) == 1
    in_strips = ol.Executor(program).step(feeds, fetches)
    whole = ol.Executor(program).step(feeds, [*fetches, "logits"])
    for actual, wanted in zip(in_strips, whole, strict=False):
        assert_allclose(actual, wanted, rtol=0, atol=tolerance * abs(wanted).max())


@pytest.mark.parametrize("loss", LOSSES)
def test_strips_give_the_same_loss_and_gradients(loss):
    fetches = ["loss", "table@grad", "head.weight@grad", "head.bias@grad"]
    assert_strips_change_nothing(language_model(LOSSES[loss]), batch(4, 129), fetches)


def test_a_scalar_that_scales_the_logits_gets_its_gradient():
    program = language_model(with_a_trained_temperature)
    assert_strips_change_nothing(program, batch(4, 129), ["loss", "heat@grad", "table@grad"])


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_tied_weights_and_a_shorter_last_strip(precision):
    program = language_model(flat, tied=True, precision=precision)
    tolerance = 1e-5 if precision == "float32" else 1e-3  # A few roundings may fall the other way.
    assert_strips_change_nothing(program, batch(5, 103), ["loss", "table@grad"], tolerance)


@pytest.mark.parametrize("loss", LOSSES)
def test_memory_hardly_grows_with_the_batch(loss):
    program = language_model(LOSSES[loss])
    small, large = (
        program.inspect("plan", json=True, sizes={"batch": n, "time": 128})["arena_bytes"]
        for n in (4, 64)
    )
    assert large < 1.5 * small


@pytest.mark.parametrize("tied", [False, True])
def test_shifted_logits_are_in_strips_too(tied):
    program = language_model(lambda logits, labels: flat(logits[:, :-1], labels[:, 1:]), tied)
    assert loops(program, 4, 129) == 1
    fetches = ["loss", "table@grad"]
    sliced, written = (
        ol.Executor(program, optimize=on).step(batch(2, 4), fetches) for on in (True, False)
    )
    for actual, wanted in zip(sliced, written, strict=True):
        assert_allclose(actual, wanted, rtol=0, atol=1e-5 * abs(wanted).max())


def test_a_loss_that_needs_all_rows_at_once_keeps_its_logits():
    assert loops(language_model(lambda *both: flat(*both) ** 2), 4, 129) == 0


def test_a_bad_label_names_its_row_and_changes_nothing():
    executor, feeds = ol.Executor(language_model(flat)), batch(4, 129)
    before = executor.state["head.weight"].copy()
    feeds["labels"][3, 1] = CLASSES
    with pytest.raises(ol.StepError, match=f"label {CLASSES} in row 388 "):
        executor.step(feeds, ["loss"])
    assert_array_equal(executor.state["head.weight"], before)
