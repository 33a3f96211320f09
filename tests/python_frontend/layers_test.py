"""What layers do with their state: frozen batch norms, and an embedding's padding row."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol

X = {"x": 3 + 2 * np.random.default_rng(0).standard_normal((8, 2), np.float32)}
FROZEN_TRUNK = [ol.ParameterGroup("trunk.*", frozen=True)]


def model(norm=lambda x: ol.batch_norm(x, name="trunk.norm")):
    """Return a program, the output of its norm, and its loss."""
    program = ol.Program()
    y = ol.identity(norm(program.input("x", ["batch", 2])), name="y")
    return program, y, ol.mean(ol.linear(y, units=1, name="head") ** 2)


def is_frozen(program, **options):
    """Whether a training step uses the running statistics. It must update them only if not."""
    executor = ol.Executor(program, **options)
    (inferred,) = executor.infer(X, ["y"])
    (trained,) = executor.step(X, ["y"])
    means = [array for name, array in executor.state.items() if name.endswith("running_mean")]
    uses_them = np.allclose(trained, inferred)
    assert uses_them == (not means[0].any())
    return uses_them


def test_a_frozen_group_freezes_the_statistics_in_every_copy_of_the_program():
    program, _, loss = model()
    ol.SGD(groups=FROZEN_TRUNK).minimize(loss)
    assert is_frozen(program)
    assert is_frozen(program, optimize=False)
    assert is_frozen(program, devices="cpu,cpu")
    assert is_frozen(program, debug_nans=True)
    assert is_frozen(pickle.loads(pickle.dumps(program.decompose())))


@pytest.mark.parametrize(
    ("trained", "frozen"), [("head", True), ("", False), ("trunk.norm.bias", False)]
)
def test_a_norm_is_frozen_if_no_optimizer_lists_its_parameters(trained, frozen):
    program, _, loss = model()
    ol.SGD().minimize(loss, program.parameters(trained))
    assert is_frozen(program) == frozen


def test_a_norm_that_one_optimizer_trains_is_not_frozen_in_anothers_steps():
    program, y, loss = model()
    first = ol.SGD().minimize(loss, program.parameters("head"), name="first")
    ol.SGD().minimize(loss, program.parameters("trunk"), name="second")
    assert_allclose(ol.Executor(program).step(X, [y], updates=[first])[0].mean(0), 0, 0, 1e-6)


@pytest.mark.parametrize(("updated", "frozen"), [("head.bias", True), ("trunk.norm.bias", False)])
def test_an_update_counts_as_an_optimizer(updated, frozen):
    program, _, loss = model()
    ol.update(program[updated], program[updated] - ol.gradients(loss, [program[updated]])[0])
    assert is_frozen(program) == frozen


@pytest.mark.parametrize("trainable", [False, True])
def test_without_an_optimizer_only_untrainable_parameters_freeze_a_norm(trainable):
    def norm(x):
        weight = x.program.parameter("weight", np.ones(2), trainable=trainable)
        return ol.batch_norm(x, ol.cast(weight, "float32"), affine=False)

    assert is_frozen(model(norm)[0]) != trainable


@pytest.mark.parametrize("groups", [[], FROZEN_TRUNK])
@pytest.mark.filterwarnings("ignore:.*matches no parameter")
def test_a_norm_without_parameters_is_frozen_by_a_group_that_matches_its_statistics(groups):
    program, _, loss = model(lambda x: ol.batch_norm(x, affine=False, name="trunk.norm"))
    ol.SGD(groups=groups).minimize(loss)
    assert is_frozen(program) == bool(groups)


@pytest.mark.parametrize(
    "within",
    [
        lambda norm, x: norm(x),
        lambda norm, x: ol.cond(ol.sum(x) > 0, lambda: norm(x), lambda: x),
        lambda norm, x: ol.recompute(norm, x),
    ],
)
def test_the_gradient_through_a_frozen_norm_is_that_of_its_running_statistics(within):
    program, y, loss = model(lambda x: within(lambda x: ol.batch_norm(x, name="trunk.norm"), x))
    gradient, _ = ol.gradients(y, [program["x"], program["trunk.norm.weight"]])
    ol.SGD(groups=FROZEN_TRUNK).minimize(loss)
    assert is_frozen(program)
    assert_allclose(ol.Executor(program).step(X, [gradient])[0], (1 + 1e-5) ** -0.5, 1e-6)


# ---- padding_idx --------------------------------------------------------------------------------


def padded():
    program = ol.Program()
    ids = program.input("ids", ["batch"], "int64")
    ol.embedding(ids, num_embeddings=3, embedding_dim=2, padding_idx=-2, name="y")
    return program


def test_the_padding_row_starts_as_zeros_under_any_initializer_and_in_any_copy():
    program = padded()
    program.initialize("*.weight", 7)
    for copy in program, program.decompose():
        weight = ol.Executor(pickle.loads(pickle.dumps(copy))).state["y.weight"]
        assert_array_equal(weight, [[7, 7], [0, 0], [7, 7]])


def test_a_loaded_padding_row_is_read_and_gets_no_gradient():
    program = padded()
    ol.SGD(learning_rate=1).minimize(ol.sum(program["y"]))
    executor = ol.Executor(program)
    executor.state["y.weight"] = [[1, 2], [3, 4], [5, 6]]
    assert_array_equal(executor.step({"ids": [1, 2]}, ["y"])[0], [[3, 4], [5, 6]])
    assert_array_equal(executor.state["y.weight"], [[1, 2], [3, 4], [4, 5]])
