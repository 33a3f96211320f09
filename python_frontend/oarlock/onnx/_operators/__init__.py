"""The rules that turn ONNX's operators into ops, a file to each family. Importing one adds its."""

from oarlock.onnx._operators import (  # noqa: F401
    activation,
    arithmetic,
    control,
    convolution,
    indexing,
    layout,
    loss,
    normalization,
    pooling,
    products,
    recurrent,
    reduction,
    resize,
    sequence,
    source,
    trigonometry,
)
