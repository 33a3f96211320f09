"""Resize and `upsample` give PyTorch's sizes and pixels."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional as fn

import oarlock as ol

# These give nearly whole sizes, coordinates on the edge of two pixels, and unchanged sizes.
FACTORS = [(640, 0.7), (100, 1.15), (20, 1.15), (10, 0.9), (50, 2.3), (10, 1.05), (30, 1.1)]
FACTORS += [(6, 5 / 6), (9, 1 / 3), (20, 1.7), (25, 1.2), (10, 0.1), (7, 2), (40, 0.3)]
SIZES = [(14, 46), (26, 22), (28, 41), (10, 1), (1, 4), (6, 4), (21, 9), (2, 41), (13, 11)]
CASES = [(old, {"scale_factor": factor}) for old, factor in FACTORS]
CASES += [(old, {"size": new}) for old, new in SIZES]

# PyTorch's options, and the attributes that its exporters write for them.
MODES = [
    ({"mode": "nearest"}, 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'),
    ({"mode": "nearest-exact"}, 'nearest_mode = "round_prefer_ceil"'),
    ({"mode": "bilinear"}, 'mode = "linear"'),
    ({"mode": "bicubic"}, 'mode = "cubic"'),
    (
        {"mode": "bilinear", "align_corners": True},
        'mode = "linear", coordinate_transformation_mode = "align_corners"',
    ),
    ({"mode": "bilinear", "antialias": True}, 'mode = "linear", antialias = 1'),
]


def image(size):
    """Every pixel differs from its neighbours, so that taking the wrong one shows."""
    return np.float32(np.arange(size) % 5).reshape(1, 1, 1, size)


@pytest.mark.parametrize(("options", "attributes"), MODES)
def test_resize_agrees_with_pytorch_wherever_onnx_runtime_does(options, attributes):
    agreed = 0
    for old, amount in CASES:
        ((kind, number),) = amount.items()
        x = image(old)
        expected = fn.interpolate(torch.tensor(x), **{kind: (1, number)}, **options).numpy()
        inputs, dtype = ("x, , , s", "int64") if kind == "size" else ("x, , s", "float32")
        model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]>
            m (float[1, 1, 1, {old}] x) => (float[] y) {{ y = Resize<{attributes}>({inputs}) }}""")
        amounts = np.array([1, 1, 1, number], dtype)
        model.graph.initializer.append(onnx.numpy_helper.from_array(amounts, "s"))
        (peer,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
        (y,) = ol.Executor(ol.onnx.load(model)[0], threads=1).infer({"x": x}, "y")
        assert y.shape == peer.shape
        if peer.shape == expected.shape and np.allclose(peer, expected, atol=5e-4):
            assert_allclose(y, expected, atol=1e-3, err_msg=f"{old} by {amount}")
            agreed += 1
    assert agreed > len(CASES) / 2


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    "options",
    [{"mode": "nearest"}, {"mode": "bilinear"}, {"mode": "bilinear", "align_corners": True}],
)
def test_upsample_and_its_gradient_agree_with_pytorch(options, is_dynamic, tmp_path):
    for old, amount in CASES:
        ((kind, number),) = amount.items()
        settings, x = {kind: (1, number), **options}, torch.tensor(image(old), requires_grad=True)
        expected = fn.interpolate(x, **settings)
        program = ol.Program()
        y = ol.upsample(
            program.input("x", [1, 1, 1, "width" if is_dynamic else old]), name="y", **settings
        )
        (gradient,) = ol.gradients(y, "x")
        executor = ol.Executor(program, threads=1)
        results = executor.infer({"x": image(old)}, [y, gradient])
        assert_allclose(results[0], expected.detach(), atol=1e-3, err_msg=f"{old} by {amount}")
        assert results[1].sum() == pytest.approx(expected.numel())

        ol.onnx.export(executor, tmp_path / "model.onnx", y)
        (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
            None, {"x": image(old)}
        )
        assert_allclose(exported, results[0], atol=1e-3, err_msg=f"{old} by {amount}")


def test_a_program_of_the_first_version_keeps_its_sizes(tmp_path):
    text = """input { name: "x" shape: [1, 1, 100] }
        op { type: "upsample" input: "x" output: "y" attr { name: "scale_factor" floats: 1.15 } }"""
    for header, size in ("format_version: 1", 115), ("", 114):
        (tmp_path / "model.pbtxt").write_text(f"{header}\n{text}")
        ol.load(tmp_path / "model.pbtxt").save(tmp_path / "again.pbtxt")
        assert ol.load(tmp_path / "again.pbtxt")["y"].shape == (1, 1, size)
