"""Exported files pass ONNX's checker, and ONNX Runtime computes from them what Oarlock does."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol
import op_cases
import small_trunk
from oarlock.onnx.exporters import model_file

ROOT = Path(__file__).parents[3]
rng = np.random.default_rng(0)


def exported(executor, path, outputs=None):
    ol.onnx.export(executor, path, outputs)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def assert_agrees(executor, path, feeds, outputs):
    """Check the exported file in ONNX Runtime, and again after importing it."""
    session, names = exported(executor, path, outputs), [each.name for each in outputs]
    expected = executor.infer(feeds, names)
    feeds = {each.name: feeds[each.name] for each in session.get_inputs()}
    results = session.run(names, feeds)
    is_random = any(node.op_type.startswith("Random") for node in onnx.load(path).graph.node)
    program, state = ol.onnx.load(path)
    again = ol.Executor(program, state=state, threads=1).infer(feeds, names)
    for wanted, *others in zip(expected, results, again, strict=True):
        for other in others:
            assert (other.shape, other.dtype) == (wanted.shape, wanted.dtype)
            if not is_random:
                assert_allclose(other, wanted, rtol=1e-4, atol=1e-4)


# ---- Every op -----------------------------------------------------------------------------------


@pytest.mark.parametrize("case", op_cases.all_cases(), ids=lambda case: case.type)
def test_an_op(case, tmp_path):
    program, feeds = ol.Program(), {}
    for i, array in enumerate(case.inputs):
        array = feeds[f"x{i}"] = np.asarray(array, np.float32 if array.dtype.kind == "f" else None)
        shape = [f"n{n}" if axis == 0 and n > 1 else n for axis, n in enumerate(array.shape)]
        program.input(f"x{i}", shape, array.dtype)
    results = case.build(*program.inputs)
    outputs = list(results) if isinstance(results, list | tuple) else [results]
    executor = ol.Executor(outputs[0].program, threads=1)  # An internal op's case makes its own.
    if case.type == "draw" or case.type.startswith("window_"):  # These have no ONNX form.
        with pytest.raises(ol.ProgramError, match=f"ONNX has nothing for these ops: {case.type}"):
            ol.onnx.export(executor, tmp_path / "op.onnx", outputs)
    else:
        assert_agrees(executor, tmp_path / "op.onnx", feeds, outputs)


def test_gradients_that_contain_internal_ops(tmp_path):
    program = ol.Program()
    x = program.input("x", ["batch", 5, 4])
    results = x[:, ::-2] ** 2, ol.self_attention(x, num_heads=2)
    gradients = [ol.gradients(ol.sum(y), x)[0] for y in results]
    feeds = {"x": rng.standard_normal((2, 5, 4), np.float32)}
    assert_agrees(ol.Executor(program, threads=1), tmp_path / "model.onnx", feeds, gradients)


# ---- Every example ------------------------------------------------------------------------------


def example_names():
    """The model files, and the scripts that build a program."""
    scripts = [p for p in ROOT.glob("examples/*.py") if "ol.Program(" in p.read_text()]
    return sorted(path.name for path in [*ROOT.glob("examples/*.pbtxt"), *scripts])


@pytest.mark.parametrize("name", example_names())
def test_an_example_after_some_training(name, tmp_path):
    path, state = ROOT / "examples" / name, None
    if name == "fine_tune.py":
        small_trunk.save(tmp_path / "trunk.onnx")
        program, state = runpy.run_path(str(path))["build"](tmp_path / "trunk.onnx")
    else:
        program = runpy.run_path(str(path))["build"]() if path.suffix == ".py" else ol.load(path)

    def batch(rows):
        def array(value):
            shape = [size if isinstance(size, int) else rows for size in value.shape]
            return rng.uniform(0, 9, shape).astype(value.dtype)

        return {value.name: array(value) for value in program.inputs}

    executor = ol.Executor(program, state=state, threads=1)
    executor.step(batch(3))
    outputs = [*program.outputs, program[program.training.loss]]
    assert_agrees(executor, tmp_path / "example.onnx", batch(3), outputs)


# ---- The file -----------------------------------------------------------------------------------


def small_network():
    program = ol.Program("small")
    h = ol.conv2d(
        program.input("x", ["batch", 2, 5, 5]), out_channels=3, kernel_size=3, name="conv"
    )
    h = ol.dropout(ol.relu(ol.batch_norm(h, name="norm"), name="active"))
    logits = ol.linear(ol.flatten(h, name="flat"), units=2, name="logits")
    ol.Adam().minimize(ol.cross_entropy(logits, program.input("label", ["batch"], "int64")))
    program.output(logits)
    return ol.Executor(program, threads=1)


def test_the_file_has_the_layers_names_and_weights_of_inference_and_nothing_else(tmp_path):
    executor = small_network()
    executor.step({"x": rng.standard_normal((4, 2, 5, 5)), "label": [0, 1, 1, 0]})
    session = exported(executor, tmp_path / "small.onnx")
    assert [(each.name, each.shape) for each in session.get_inputs()] == [("x", ["batch", 2, 5, 5])]
    assert [(each.name, each.shape) for each in session.get_outputs()] == [("logits", ["batch", 2])]
    graph = onnx.load(tmp_path / "small.onnx").graph
    assert [
        node.op_type for node in graph.node
    ] == "Conv BatchNormalization Relu Flatten Gemm".split()
    assert [node.output[0] for node in graph.node] == "conv norm active flat logits".split()
    _, state = ol.onnx.load(tmp_path / "small.onnx")
    layers = "conv.", "norm.", "logits."
    np.testing.assert_equal(
        state, {n: a for n, a in executor.state.items() if n.startswith(layers)}
    )


def test_dropout_that_scales_in_inference_still_does(tmp_path):
    program = ol.Program()
    ol.dropout(program.input("x", [1]), p=0.25, mode="downscale_in_infer", name="y")
    session = exported(ol.Executor(program), tmp_path / "model.onnx", "y")
    assert_array_equal(session.run(["y"], {"x": np.float32([8])}), [[6]])


def test_dropout_that_is_forced_on_draws_anew_in_the_runtime(tmp_path):
    program = ol.Program()
    ol.dropout(program.input("x", ["batch"]), p=0.25, training=True, name="y")
    session = exported(ol.Executor(program), tmp_path / "model.onnx", "y")
    first, second = (session.run(["y"], {"x": np.full(10**4, 3, np.float32)})[0] for _ in "12")
    assert set(first) == {0, 4}
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.03)
    assert not np.array_equal(first, second)


def test_a_softmax_of_nothing_but_masked_scores_gives_zeros(tmp_path):
    program = ol.Program()
    ol.softmax(program.input("x", [2, 2]), name="y")
    session = exported(ol.Executor(program), tmp_path / "model.onnx", "y")
    x = np.float32([[0, -np.inf], [-np.inf, -np.inf]])
    assert_array_equal(session.run(["y"], {"x": x})[0], [[1, 0], [0, 0]])


def test_an_input_a_parameter_and_a_copy_can_be_outputs(tmp_path):
    program = ol.Program()
    x, w = program.input("x", [2]), program.parameter("w", [1.0, 2.0])
    outputs = [x, w, ol.identity(x), ol.identity(ol.add(x, w, name="sum")), program["sum"]]
    assert_agrees(ol.Executor(program), tmp_path / "model.onnx", {"x": np.float32([3, 5])}, outputs)


def test_large_weights_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "_MAX_EMBEDDED_BYTES", 0)
    program = ol.Program()
    y = ol.linear(program.input("x", [1, 64]), units=64)
    for seed in 0, 1:
        executor, feeds = ol.Executor(program, seed=seed), {"x": np.ones((1, 64), np.float32)}
        assert_agrees(executor, tmp_path / "model.onnx", feeds, [y])
    sizes = {path.name: path.stat().st_size for path in tmp_path.iterdir()}
    assert sizes.keys() == {"model.onnx", "model.onnx.data"}
    assert sizes["model.onnx"] < sizes["model.onnx.data"] == 64 * 64 * 4


def test_what_cannot_be_exported_is_reported_and_no_file_is_left(tmp_path):
    program, path = ol.Program(), tmp_path / "model.onnx"
    x = program.input("x", [1, 1, 4, 4])
    (gradient,) = ol.gradients(ol.max_pool2d(x, 2, name="pooled"), x)
    executor = ol.Executor(program)
    with pytest.raises(
        ol.ProgramError, match="ONNX has nothing for these ops: window_argmax, window_sum"
    ):
        ol.onnx.export(executor, path, gradient)
    with pytest.raises(ol.ArgumentError, match="there are no outputs"):
        ol.onnx.export(executor, path)
    with pytest.raises(ol.UnknownNameError, match='"poled".*"pooled"'):
        ol.onnx.export(executor, path, "poled")
    with pytest.raises(ol.FileError, match="missing/model.onnx: .*No such file"):
        ol.onnx.export(executor, tmp_path / "missing/model.onnx", "pooled")
    assert not list(tmp_path.iterdir())


def test_pretrained_weights_that_were_never_given_are_not_exported(tmp_path):
    program = ol.Program()
    program.output(-program.parameter("w", shape=[2], pretrained=True))
    with pytest.raises(ol.Error, match='"w"'):
        ol.onnx.export(ol.Executor(program), tmp_path / "model.onnx")
