"""Builds a Fashion-MNIST classifier in Python, and trains it on NumPy arrays.

Takes the folder of the data set's four files. The default is where Debian's dataset-fashion-mnist
package puts them.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import oarlock as ol


def build(dtype: str = "float32") -> ol.Program:
    program = ol.Program("fashion_mlp")
    image = program.input("image", ["batch", 28, 28], dtype)
    label = program.input("label", ["batch"], "int64")

    x = ol.flatten(image / 255)
    for i, units in enumerate([512, 256], 1):
        x = ol.relu(ol.linear(x, units=units, name=f"fc{i}"))
        x = ol.dropout(x, p=0.2, name=f"drop{i}")
    logits = ol.linear(x, units=10, name="logits")
    program.output(logits)

    ol.Adam(learning_rate=1e-3).minimize(ol.cross_entropy(logits, label, name="loss"))
    accuracy = ol.accuracy(logits, label, name="accuracy")
    program.training = ol.Training(metrics=[accuracy], batch_size=128, epochs=5)
    return program


def read_split(folder: Path, split: str) -> dict[str, NDArray[np.uint8]]:
    def read(name: str, header_size: int) -> NDArray[np.uint8]:
        contents = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(contents, np.uint8, offset=header_size)

    return {"image": read("images-idx3", 16).reshape(-1, 28, 28), "label": read("labels-idx1", 8)}


def main(folder: Path) -> None:
    train, test = read_split(folder, "train"), read_split(folder, "t10k")
    program = build()
    print(program.summary())
    executor = ol.Executor(program, seed=0)
    executor.fit(train, eval_data=test, progress=True)
    (logits,) = executor.infer({"image": test["image"][:10]}, ["logits"])
    print("predicted", logits.argmax(axis=1), "for", test["label"][:10])


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "/usr/share/datasets/fashion-mnist"))
