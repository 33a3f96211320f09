"""A small replacement for the pretrained network that examples/fine_tune.py downloads."""

import numpy as np
import onnx

STRIDE = 8


def save(path, dtype="float32"):
    """Write the model, and return its one weight."""
    element = {"float32": "float", "float64": "double"}[dtype]
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18]>
        trunk ({element}[batch, 3, 112, 112] pixels) => ({element}[batch, 392] features) {{
            patches = Conv<strides = [{STRIDE}, {STRIDE}]>(pixels, kernel)
            active = Tanh(patches)
            features = Flatten(active)
        }}""")
    kernel = np.random.default_rng(0).normal(0, 0.05, (2, 3, STRIDE, STRIDE)).astype(dtype)
    model.graph.initializer.append(onnx.numpy_helper.from_array(kernel, "kernel"))
    onnx.save(model, path)
    return kernel
