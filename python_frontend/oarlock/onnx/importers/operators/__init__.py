"""The rules that turn ONNX's operators into ops, a file to each family. Importing one adds its."""

from oarlock.onnx.importers.operators import (  # noqa: F401
    activation,
    arithmetic,
    control,
    convolution,
    generators,
    indexing,
    layout,
    loss,
    matmul,
    normalization,
    pooling,
    recurrent,
    reduction,
    resize,
    sequence,
    trigonometry,
)
