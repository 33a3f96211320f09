"""Models exported from PyTorch give PyTorch's outputs and gradients, and then train."""

import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import oarlock as ol

CLASSES = 4


def normalized(inputs, outputs, kernel, stride=1, groups=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def head(features):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, CLASSES))


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        first, second = normalized(inputs, outputs, 3, stride), normalized(outputs, outputs, 3)
        self.body = nn.Sequential(first, nn.ReLU(), second)
        self.shortcut = normalized(inputs, outputs, 1, stride) if stride > 1 else nn.Sequential()

    def forward(self, x):
        return torch.relu(self.body(x) + self.shortcut(x))


def resnet18(width=8):
    """ResNet-18 with all its layers, but narrower than the usual width of 64."""
    widths = [width * 2 ** (i // 2) for i in range(8)]
    blocks = map(Residual, [width, *widths], widths)
    stem = normalized(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, *blocks, head(widths[-1]))


class InvertedResidual(nn.Module):
    def __init__(self, channels, wide):
        super().__init__()
        depthwise = normalized(wide, wide, 3, groups=wide)
        self.expand = nn.Sequential(normalized(channels, wide, 1), nn.ReLU6(), depthwise)
        self.excite = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, wide, 1))
        self.project = nn.Sequential(nn.Hardswish(), normalized(wide, channels, 1))

    def forward(self, x):
        wide = self.expand(x)
        return x + self.project(wide * nn.functional.hardsigmoid(self.excite(wide)))


def mobilenet():
    blocks = InvertedResidual(8, 16), normalized(8, 8, 5, 2, groups=8), InvertedResidual(8, 24)
    return nn.Sequential(normalized(3, 8, 3, 2), nn.Hardswish(), *blocks, head(8))


def mlp():
    return nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, CLASSES))


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 8, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(16, CLASSES)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 16)
        layer = nn.TransformerEncoderLayer(16, 2, 32, 0, "gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(16, CLASSES)

    def forward(self, x):
        return self.head(self.encoder(self.embedding(x)).mean(1))


MODELS = {
    "mlp": (mlp, lambda count: torch.randn(count, 6)),
    "resnet18": (resnet18, lambda count: torch.randn(count, 3, 64, 64)),
    "mobilenet": (mobilenet, lambda count: torch.randn(count, 3, 16, 16)),
    "lstm": (Lstm, lambda count: torch.randn(count, 5, 6)),
    "transformer": (Transformer, lambda count: torch.randint(11, (count, 7))),
}


def export(model, x, path, exporter, **options):
    """Export as docs/onnx.md advises, so that the layers and their parameters are preserved."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if exporter == "dynamo":
            options |= {"dynamic_shapes": ({0: "n"},), "optimize": False, "verbose": False}
        else:
            options |= {"dynamo": False, "dynamic_axes": {"x": {0: "n"}}}
            options["do_constant_folding"] = False
        torch.onnx.export(model, (x,), path, input_names=["x"], output_names=["y"], **options)


def assert_close(actual, expected, name):
    assert_allclose(actual, expected.detach(), rtol=1e-4, atol=1e-4, err_msg=name)


# The newer exporter takes seconds for each model.
@pytest.mark.parametrize(
    "exporter", ["torchscript", pytest.param("dynamo", marks=pytest.mark.full)]
)
@pytest.mark.parametrize("name", MODELS)
def test_outputs_gradients_and_training(name, exporter, tmp_path):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    make, samples = MODELS[name]
    model = make()
    model(samples(8))  # Gives the running statistics something to hold.
    export(model.eval(), samples(2), tmp_path / "model.onnx", exporter)

    program, state = ol.onnx.load(tmp_path / "model.onnx")
    assert program["x"].shape[0] == program["y"].shape[0] == "batch"
    parameters = dict(model.named_parameters())
    assert {each.name for each in program.parameters()} == set(parameters)
    loss = ol.cross_entropy(program["y"], program.input("label", ["batch"], "int64"), name="loss")
    ol.Adam(learning_rate=0.02).minimize(loss)
    executor = ol.Executor(program, state=state, threads=1)

    x, label = samples(5), torch.arange(5) % CLASSES
    assert_close(executor.infer({"x": x}, "y")[0], model(x), "y")

    expected = nn.functional.cross_entropy(model.train()(x), label)
    expected.backward()
    batch, fetches = {"x": x, "label": label}, [loss, *(f"{each}@grad" for each in parameters)]
    first, *gradients = executor.step(batch, fetches)
    assert_close(first, expected, "loss")
    for (each, parameter), gradient in zip(parameters.items(), gradients, strict=True):
        assert_close(gradient, parameter.grad, each)
    for each, buffer in model.named_buffers():
        if "running" in each:
            assert_close(executor.state[each], buffer, each)

    losses = [executor.step(batch, fetches)[0] for _ in range(20)]
    assert np.min(losses) < first / 4


def test_training_mode_keeps_dropout_and_tied_weights_stay_one(tmp_path):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Linear(4, 4))
    model[3].weight = model[0].weight
    x, mode = torch.randn(6, 4), torch.onnx.TrainingMode.TRAINING
    export(model, x, tmp_path / "model.onnx", "torchscript", training=mode)
    program, state = ol.onnx.load(tmp_path / "model.onnx")
    assert {"batch_norm", "dropout"} <= set(program.op_types())
    assert len(program.parameters()) == len(list(model.parameters())) == 5
    model.load_state_dict({name: torch.tensor(a) for name, a in state.items()}, strict=False)
    assert_close(ol.Executor(program, state=state).infer({"x": x}, "y")[0], model.eval()(x), "y")
