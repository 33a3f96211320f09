"""Convolutional networks as users build them, and short runs of their examples."""

import re
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol
import vae
import workloads


def stripes(count):
    """Make noisy horizontal or vertical stripes. A flip or a shift does not change the class."""
    rng = np.random.default_rng(count)
    labels = rng.integers(2, size=count)
    images = rng.integers(32, size=(count, 28, 28))
    images[labels == 0, ::4] += 127
    images[labels == 1, :, ::4] += 127
    return {"image": images.astype(np.uint8), "label": labels}


@pytest.mark.parametrize(("name", "batch_size"), [("fashion_cnn", 32), ("fashion_resnet", 8)])
def test_a_classifier_learns(root, name, batch_size):
    executor, test = ol.Executor(ol.load(root / f"examples/{name}.pbtxt")), stripes(50)
    executor.fit(stripes(60 * batch_size), epochs=1, batch_size=batch_size)
    assert executor.infer(test, ["accuracy"])[0] == 1


def test_the_resnet_flips_and_shifts_in_training_only(root):
    executor = ol.Executor(ol.load(root / "examples/fashion_resnet.pbtxt"))
    images = np.zeros((300, 28, 28), np.float32)
    images[:, 10, 5] = 255

    def bright_pixels(run, **options):
        (x,) = run({"image": images}, ["x"], **options)
        return {(row, column) for _, _, row, column in np.argwhere(x)}

    assert bright_pixels(executor.infer) == {(10, 5)}
    moved = {(row, column) for row in (9, 10, 11) for column in (4, 5, 6, 21, 22, 23)}
    assert bright_pixels(executor.step, updates=[]) == moved


def test_the_vae_samples_resemble_its_training_images():
    images = np.zeros((640, 28, 28), np.uint8)
    images[:, :14] = 255
    executor = ol.Executor(vae.build())
    executor.fit({"image": images}, epochs=1, batch_size=8)
    picture = np.asarray(vae.picture(executor.infer({}, ["samples"])[0]))
    rows = picture.reshape(vae.ROWS, 28, -1).mean((0, 2))
    assert rows[:14].min() > 128 > rows[14:].max()
    assert executor.infer({"image": images[:8]}, ["loss"])[0] < 28 * 28 * np.log(2) / 4


def test_the_manuals_code_runs(root, run):
    (code,) = re.findall(r"```python\n(.*?)```", (root / "docs/images.md").read_text(), re.S)
    run(sys.executable, "-W", "error", "-c", code)


@pytest.mark.parametrize("name", workloads.CNNS)
def test_a_benchmark_model_file_matches_its_workload(name):
    cnn, program = workloads.CNNS[name], ol.load(workloads.MODELS / f"{name}.pbtxt")
    first, second, third = cnn.channels
    assert [p.shape for p in program.parameters() if p.ndim > 1] == [
        (second, first, cnn.kernel_size, cnn.kernel_size),
        (third, second, cnn.kernel_size, cnn.kernel_size),
        (cnn.units, cnn.features),
        (cnn.classes, cnn.units),
    ]
    assert program["x"].shape[2:] == (cnn.image_size, cnn.image_size)
    assert program.training.batch_size == cnn.batch_size


def network():
    program = ol.Program()
    image = program.input("image", ["batch", 4, "height", "width"])
    x = ol.max_pool2d(ol.conv2d(image, 6, 3, groups=2, bias=False, name="conv"), 2)
    x = ol.upsample(ol.batch_norm(x, name="norm"), 1.5, mode="bilinear")
    x = ol.conv_transpose2d(ol.pad(x, [1, 0], "reflect"), 2, 2, stride=2, name="back")
    loss = ol.mean(ol.sin(ol.global_max_pool(x, name="y")), name="loss")
    ol.gradients(loss, [image])
    ol.SGD(0.1).minimize(loss)
    return program


@pytest.mark.parametrize("file_name", ["program.pbtxt", "program.pb", "decomposed.pbtxt"])
def test_a_saved_network_trains_alike_at_any_image_size(file_name, tmp_path):
    program = network()
    (program.decompose() if file_name.startswith("decomposed") else program).save(
        tmp_path / file_name
    )
    original, loaded = ol.Executor(program), ol.Executor(ol.load(tmp_path / file_name))
    for shape in (3, 4, 8, 11), (1, 4, 13, 6):
        feeds = {"image": np.random.default_rng(0).standard_normal(shape, np.float32)}
        assert_allclose(*(e.step(feeds, ["image@grad"])[0] for e in (loaded, original)), 0, 1e-6)
    assert loaded.state["norm.running_mean"].any()
    for name in original.state:
        assert_allclose(loaded.state[name], original.state[name], 0, 1e-6, err_msg=name)


def test_a_checkpoint_carries_the_running_statistics_to_inference(tmp_path):
    program = network()
    feeds = {"image": np.random.default_rng(0).standard_normal((3, 4, 8, 8), np.float32)}
    trained, restored = ol.Executor(program), ol.Executor(program)
    trained.step(feeds)
    trained.save(tmp_path / "state.safetensors")
    restored.load(tmp_path / "state.safetensors")
    fresh = ol.Executor(program.for_inference())
    for name in fresh.state:
        fresh.state[name] = restored.state[name]
    assert_array_equal(fresh.step(feeds, ["y"])[0], trained.infer(feeds, ["y"])[0])
    assert_array_equal(fresh.state["norm.running_var"], trained.state["norm.running_var"])


def test_an_image_that_is_too_small_is_an_error_that_names_the_layer():
    with pytest.raises(ol.Error, match='conv2d "conv": a window that spans 3 does not fit axis 3'):
        ol.Executor(network()).infer({"image": np.zeros((1, 4, 9, 2), np.float32)}, ["y"])
