"""A run's files, as the programs that they are meant for read them."""

import json
import xml.etree.ElementTree as ET

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

import oarlock as ol

ODD_NAME = "a<b>&amp; \"c\" \\N 'é'"
XS = np.random.default_rng(0).standard_normal((40, 4), np.float32)
DATA = {"x": XS, "label": XS[:, :3].argmax(1)}


def classifier():
    program = ol.Program(ODD_NAME)
    x = program.input("x", ["batch", 4])
    label = program.input("label", ["batch"], "int64")
    hidden = ol.relu(ol.linear(x, units=8, name="body.0"), name="body.1")
    logits = ol.linear(hidden, units=3, name="body.2")
    ol.accuracy(logits, label, name=ODD_NAME)
    ol.Adam().minimize(ol.cross_entropy(logits, label))
    return program


def fit(folder, steps, **options):
    options |= {"eval_data": DATA, "metrics": [ODD_NAME], "out": folder, "steps": steps}
    return ol.Executor(classifier()).fit(DATA, batch_size=10, **options)


def svg_texts(svg):
    return [node.text for node in ET.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_tensorboard_reads_each_line_once_after_overwriting_and_resuming(tmp_path):
    fit(tmp_path, 20)
    fit(tmp_path, 6, overwrite=True)
    history = fit(tmp_path, 12, resume=True)
    assert [line["step"] for line in history] == [4, 4, 8, 8, 12, 12]
    scalars = event_accumulator.EventAccumulator(str(tmp_path)).Reload()
    tensors = plugin_event_accumulator.EventAccumulator(str(tmp_path)).Reload()
    assert len(scalars.Tags()["scalars"]) == 4
    for split in "train", "eval":
        for name in "loss", ODD_NAME:
            lines = [(x["step"], np.float32(x[name])) for x in history if x["split"] == split]
            tag = f"{name}/{split}"
            assert [(event.step, event.value) for event in scalars.Scalars(tag)] == lines
            assert [(e.step, e.tensor_proto.float_val[0]) for e in tensors.Tensors(tag)] == lines


def test_safetensors_reads_all_of_a_checkpoint(tmp_path):
    fit(tmp_path, 6)
    path = tmp_path / "checkpoint.safetensors"
    executor = ol.Executor(ol.load_checkpoint(path))
    executor.load(path)
    with safe_open(path, "numpy") as file:
        assert json.loads(file.metadata()["oarlock_run"])["step"] == 6
        assert sorted(file.keys()) == sorted(executor.state)
        for name, array in executor.state.items():
            assert file.get_tensor(name).tobytes() == array.tobytes()


def test_pytorchs_weights_give_its_results(tmp_path):
    body = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3))
    weights = torch.nn.ModuleDict({"body": body}).bfloat16().state_dict()
    path = tmp_path / "weights.safetensors"
    save_file(weights | {"count": torch.tensor(3)}, path, {"format": "pt"})
    executor = ol.Executor(classifier())
    report = executor.load_weights(path).splitlines()
    assert report[1] == '  loaded: "body.0.weight", converted from bfloat16'
    assert report[-1] == '  not used: "count" is not a parameter of the model'
    expected = body.float()(torch.from_numpy(XS)).detach()
    np.testing.assert_allclose(executor.infer({"x": XS}, "body.2")[0], expected, atol=1e-6)

    save_file({f"module.{name}": tensor for name, tensor in weights.items()}, path)
    with pytest.raises(ol.DataError, match=r'which has "module\.body\.0\.weight"'):
        executor.load_weights(path)


def test_curves_are_xml_with_a_point_for_each_line(tmp_path):
    history = fit(tmp_path, 12)
    svg = (tmp_path / "curves.svg").read_bytes()
    assert {"loss", ODD_NAME, "train", "eval"} <= set(svg_texts(svg))
    loss_panel = ET.fromstring(svg).find("{*}g")
    heights = [-float(dot.get("cy")) for dot in loss_panel.findall("{*}circle")]
    losses = [x["loss"] for split in ("train", "eval") for x in history if x["split"] == split]
    assert np.corrcoef(heights, losses)[0, 1] > 0.9999


@pytest.mark.parametrize("stage", ["forward", "backward", "optimized"])
def test_graphviz_draws_names_as_they_are(run, stage):
    texts = svg_texts(run("dot", "-Tsvg", input=classifier().inspect(stage, dot=True)))
    assert texts.count(ODD_NAME) == (1 if stage == "optimized" else 2)
