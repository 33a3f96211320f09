"""The Python examples, the manual's code, and the benchmarks' models."""

import gzip
import re
import sys

import numpy as np
import pytest

import gan
import oarlock as ol
import workloads
from oarlock import _walk


def test_the_gan_covers_the_ring():
    points = gan.train()
    radii = np.linalg.norm(points, axis=1)
    sectors, _ = np.histogram(np.arctan2(points[:, 1], points[:, 0]), 8, (-np.pi, np.pi))
    assert np.mean(abs(radii - gan.RADIUS) < 4 * gan.THICKNESS) > 0.85
    assert sectors.min() > len(points) / 8 / 3
    assert "#" in gan.plot(points)


def test_fashion_mlp_learns_from_idx_files(root, run, tmp_path):
    labels = np.arange(512, dtype=np.uint8) % 10
    images = np.zeros((512, 28, 28), np.uint8)
    images[np.arange(512), labels] = 255
    for split in "train", "t10k":
        for name, array in ("images-idx3", images), ("labels-idx1", labels):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            contents = gzip.compress(header + array.tobytes())
            (tmp_path / f"{split}-{name}-ubyte.gz").write_bytes(contents)
    output = run(sys.executable, root / "examples/fashion_mlp.py", tmp_path)
    assert "predicted [0 1 2 3 4 5 6 7 8 9] for [0 1 2 3 4 5 6 7 8 9]" in output


@pytest.mark.parametrize("page", ["python.md", "state.md"])
def test_the_manuals_code_runs(page, root, run, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (root / "docs" / page).read_text(), re.S)
    assert blocks
    run(sys.executable, "-W", "error", "-c", "\n".join(blocks), cwd=tmp_path)


@pytest.mark.parametrize("name", workloads.MLPS)
def test_a_benchmark_model_file_matches_its_workload(name):
    mlp = workloads.MLPS[name]
    program = ol.load(workloads.MODELS / f"{name}.pbtxt")
    weights = [p.shape for p in program.parameters() if p.ndim == 2]
    assert weights == list(zip(mlp.sizes[1:], mlp.sizes, strict=False))
    assert program.training.batch_size == mlp.batch_size
    ops = _walk.ancestry([program["loss"]])
    assert {op["p"] for op in ops if op.type == "dropout"} == {mlp.p}


def test_the_dropout_benchmark_computes_dropouts_gradient():
    program = ol.load(workloads.MODELS / "dropout.pbtxt")
    gradients = ol.gradients(program["y"], ["x"], program["dy"])
    x, dy = np.random.default_rng(0).standard_normal((2, workloads.DROPOUT_SIZE), np.float32)
    dx, expected = ol.Executor(program).step({"x": x, "dy": dy}, ["dx", *gradients])
    assert np.array_equal(dx, expected)
    assert np.mean(dx == 0) == pytest.approx(workloads.DROPOUT_P, abs=1e-3)
