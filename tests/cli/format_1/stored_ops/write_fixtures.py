"""Writes the files in this folder. It runs only under Oarlock 0.1.0, which could build every op.

The files must not be written again: they stand for what users of that release have stored.
tests/python_frontend/stored_ops_test.py reads them. For each program there are:

    NAME.pbtxt, NAME.pb   the model file, as text and as binary
    NAME.safetensors      a checkpoint
    NAME.npz              the feeds, and what two training steps from that checkpoint returned
"""

import tempfile
from pathlib import Path

import numpy as np

import oarlock as ol

FOLDER = Path(__file__).parent
rng = np.random.default_rng(0)

# A `vjp` op takes a block, which only a model file could give it.
VJP_BY_HAND = """
name: "called"
input { name: "row" shape: [-1, 3] }
function {
  name: "square" input: "x" output: "y"
  op { type: "multiply" input: ["x", "x"] output: "y" }
}
op { type: "vjp" input: ["row", "row"] output: "vjp" attr { name: "body" s: "square" } }
"""


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def called():
    """Calls each op by name, with every input and attribute that it has."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "vjp.pbtxt").write_text(VJP_BY_HAND)
        program = ol.load(Path(folder, "vjp.pbtxt"))
    row = program["row"]
    image = program.input("image", ["batch", 4, 5, 2])
    weight = program.parameter("weight", shape=[3, 2, 1, 4])
    bias = program.parameter("bias", shape=[4])
    qkv = program.input("qkv", ["batch", 3, 3, 2, 2]) * program.parameter("gain", shape=[2])
    mask = program.input("mask", [3, 3])
    kept = program.input("kept", ["batch", 2, 3, 3], "uint8")
    batch = image.shape[0]

    windows = {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 2]}
    conv = {**windows, "groups": 2}
    pool = {**windows, "kernel_size": [3, 2]}
    attention = {"dropout_p": 0.25, "scale": 0.5, "is_causal": True}

    y = ol.window_dot(image, weight, bias, [batch, 2, 3, 4], **conv, name="dot")
    back = ol.reshape(weight, [3, 2, 2, 2])
    positions = ol.window_argmax(image, [batch, 2, 3, 2], **pool, name="argmax")
    largest = ol.window_sum(image, positions, positions.shape, **pool, name="largest")
    total = ol.window_sum(image, None, positions.shape, **pool, name="total")
    heads = ol.packed_attention(qkv, name="attention")
    results = [
        program["vjp"],
        y,
        ol.window_dot(y, back, None, image.shape, **conv, transposed=True, name="dot_back"),
        ol.window_outer(image, y, weight.shape, **conv, name="outer"),
        largest,
        total,
        ol.window_sum(largest, positions, image.shape, **pool, transposed=True, name="unpooled"),
        ol.window_sum(total, None, image.shape, **pool, transposed=True, name="spread"),
        heads,
        ol.packed_attention(qkv, mask, kept, **attention, name="masked"),
        ol.packed_attention_gradient(heads, qkv, mask, kept, **attention, name="qkv_gradient"),
        ol.unslice(row, [-1], [0], [1], [-2], [batch, 6], name="unslice"),
        ol.fence(row, name="fence"),
    ]
    loss = ol.add_n([ol.mean(result * result) for result in results], name="loss")
    ol.SGD(0.01).minimize(loss)
    program.output(*results, positions, loss)
    feeds = {
        "row": normal(2, 3),
        "image": normal(2, 4, 5, 2),
        "qkv": normal(2, 3, 3, 2, 2),
        "mask": normal(3, 3),
        "kept": (rng.random((2, 2, 3, 3)) > 0.25).astype(np.uint8),
    }
    return program, feeds


def backward():
    """Calls only public ops. Decomposition and the backward pass bring in the others."""
    program = ol.Program("backward")
    image = program.input("image", ["batch", 2, 4, 6])
    x = ol.conv2d(image, 4, 3, padding=1, name="conv")
    x = ol.max_pool2d(x, 2) + ol.avg_pool2d(x, 2)
    x = ol.transpose(ol.flatten(x, 2), [0, 2, 1])[:, 1::2]
    x = ol.self_attention(x, num_heads=2, dropout=0.25, is_causal=True, name="attention")
    x = ol.recompute(lambda x: x * x + x, x)
    last, _ = ol.scan(lambda carry, item: (carry * item + item, None), x[:, 0], x, axis=1)
    ol.mean(last * last, name="loss")

    program = program.decompose(["conv2d", "max_pool2d", "avg_pool2d", "self_attention"])
    gradients = ol.gradients(program["loss"], ["image", *program.parameters()])
    ol.SGD(0.001, momentum=0.5).minimize(program["loss"])
    program.output("loss", *gradients)
    return program, {"image": normal(2, 2, 4, 6)}


def write(name, program, feeds):
    program.save(FOLDER / f"{name}.pbtxt")
    program.save(FOLDER / f"{name}.pb")
    program = ol.load(FOLDER / f"{name}.pb")
    first = ol.Executor(program, seed=1)
    first.step(feeds)
    first.save(FOLDER / f"{name}.safetensors")

    arrays = {f"feed/{key}": array for key, array in feeds.items()}
    for kernels, optimize in ("reference", False), ("optimized", True):
        executor = ol.Executor(program, optimize=optimize)
        executor.load(FOLDER / f"{name}.safetensors")
        for step in 1, 2:
            results = executor.step(feeds, program.outputs)
            arrays[f"{kernels}/{step}"] = np.concatenate([r.ravel() for r in results], dtype="f4")
    np.savez_compressed(FOLDER / f"{name}.npz", **arrays)


write("called", *called())
write("backward", *backward())
