"""Recovers a model's parameters from an ONNX file's initializers, so that it trains as it did.

An ONNX file is made for inference, and PyTorch's exporters change the weights in ways that only
matter to training. They store equal tensors once, so two freshly initialized layers seem to share
a weight. They also transpose weights in advance, so two layers that do share one seem not to.

`initializers.read_initializers` is the entry point. It undoes these changes with `dynamo.py`,
`torchscript.py` or `generic.py`, according to what the file records about its origin.
"""
