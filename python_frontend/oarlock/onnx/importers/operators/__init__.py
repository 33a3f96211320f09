"""The importers of ONNX's operators, one file for each family.

Importing this package registers them all. To support another operator, write a function that takes
a `Node`, and decorate it with `@importer("ItsName")`.
"""

from oarlock.onnx.importers.operators import (  # noqa: F401
    activation,
    arithmetic,
    attention,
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
