"""Gives a pretrained ResNet-18 a new head, for `oarlock train` to fit to part of Fashion-MNIST.

python examples/fine_tune.py DATA_DIR OUT_DIR writes the model, its weights and the data. It needs
timm and onnxscript, and downloads 47 MB. docs/onnx.md has the commands that follow.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import oarlock as ol
from fashion_mlp import read_split

PRETRAINED = "hf_hub:timm/resnet18.a1_in1k"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's statistics for each channel.
ZOOM = 4  # The images are upsampled by this factor.
COUNTS = {"train": 2000, "t10k": 1000}


def export_trunk(path: Path) -> None:
    """Export the network without its head. In eval mode, batch norms fold into convolutions."""
    import timm
    import torch

    trunk = timm.create_model(PRETRAINED, pretrained=True, num_classes=0).eval()
    torch.onnx.export(
        trunk,
        (torch.zeros(2, 3, 28 * ZOOM, 28 * ZOOM),),
        path,
        input_names=["pixels"],
        output_names=["features"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )


def build(trunk: Path, dtype: str = "float32") -> tuple[ol.Program, dict[str, NDArray[Any]]]:
    program = ol.Program("fine_tune")
    image = program.input("image", ["batch", 28, 28], dtype)
    label = program.input("label", ["batch"], "int64")

    grey = ol.upsample(image[:, None] / 255, scale_factor=ZOOM, mode="bilinear")
    pixels = (grey - np.reshape(MEAN, (3, 1, 1))) / np.reshape(STD, (3, 1, 1))
    _, weights = ol.onnx.load(trunk, inputs={"pixels": pixels}, frozen="*")
    logits = ol.linear(program["features"], units=10, name="logits")
    program.output(logits)

    ol.Adam(learning_rate=0.01).minimize(ol.cross_entropy(logits, label, name="loss"))
    program.training = ol.Training(
        metrics=[ol.accuracy(logits, label, name="accuracy")],
        batch_size=32,
        epochs=3,
        train_data={name: f"train-{name}.npy" for name in ("image", "label")},
        eval_data={name: f"t10k-{name}.npy" for name in ("image", "label")},
    )
    return program, weights


def prepare(trunk: Path, data: Path, out: Path) -> None:
    for split, count in COUNTS.items():
        for name, array in read_split(data, split).items():
            np.save(out / f"{split}-{name}.npy", array[:count])
    program, weights = build(trunk)
    program.save(out / "model.pbtxt")
    ol.Executor(program, state=weights).save(out / "weights.safetensors")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    data_dir, out_dir = map(Path, sys.argv[1:])
    out_dir.mkdir(parents=True, exist_ok=True)
    export_trunk(out_dir / "trunk.onnx")
    prepare(out_dir / "trunk.onnx", data_dir, out_dir)
