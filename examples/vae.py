"""Trains a variational autoencoder on Fashion-MNIST, and saves a picture of samples from it."""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import oarlock as ol
from fashion_mlp import read_split

LATENTS = 16
ROWS, COLUMNS = 6, 16


def encode(pixels: ol.Value) -> list[ol.Value]:
    """Return the mean and the log-variance of each image's latent code."""
    x = pixels
    for i, channels in enumerate([16, 32]):
        x = ol.relu(ol.conv2d(x, channels, 4, stride=2, padding=1, name=f"encoder.{i}"))
    return ol.split(ol.linear(ol.flatten(x), 2 * LATENTS, name="encoder.2"), 2, axis=1)


def decode(code: ol.Value, reuse: bool = False) -> ol.Value:
    """Return the logits of the pixels for a batch of latent codes."""
    x = ol.linear(code, 32 * 7 * 7, name="decoder.0", reuse=reuse)
    x = ol.reshape(x, [-1, 32, 7, 7])
    for i, channels in enumerate([16, 1], 1):
        name = f"decoder.{i}"
        x = ol.conv_transpose2d(
            ol.relu(x), channels, 4, stride=2, padding=1, name=name, reuse=reuse
        )
    return x


def build(dtype: str = "float32") -> ol.Program:
    program = ol.Program("vae")
    pixels = ol.expand_dims(program.input("image", ["batch", 28, 28], dtype) / 255, 1)
    mean, log_variance = encode(pixels)
    noise = ol.normal(mean.shape, dtype=dtype, name="noise")
    logits = decode(mean + ol.exp(log_variance / 2) * noise)

    # The negative evidence lower bound, in nats for each image.
    reconstruction = ol.binary_cross_entropy_with_logits(logits, pixels, reduction="none")
    divergence = (mean**2 + ol.exp(log_variance) - log_variance - 1) / 2
    loss = ol.mean(ol.sum(reconstruction, axis=[1, 2, 3]) + ol.sum(divergence, axis=1), name="loss")
    ol.Adam(learning_rate=2e-3).minimize(loss)
    program.training = ol.Training(batch_size=128, epochs=5)

    prior = ol.normal([ROWS * COLUMNS, LATENTS], dtype=dtype, name="prior")
    ol.sigmoid(decode(prior, reuse=True), name="samples")
    return program


def picture(samples: NDArray[np.float32]) -> Image.Image:
    grid = samples.reshape(ROWS, COLUMNS, 28, 28).swapaxes(1, 2).reshape(ROWS * 28, COLUMNS * 28)
    return Image.fromarray(np.round(255 * grid).astype(np.uint8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the picture to write")
    parser.add_argument("--data-dir", type=Path, default="/usr/share/datasets/fashion-mnist")
    args = parser.parse_args()
    train, test = ({"image": read_split(args.data_dir, s)["image"]} for s in ("train", "t10k"))
    executor = ol.Executor(build(), seed=0)
    executor.fit(train, eval_data=test, progress=True)
    (samples,) = executor.infer({}, ["samples"])
    picture(samples).save(args.out)


if __name__ == "__main__":
    main()
