"""The rules that write ops as ONNX nodes: one for each primitive, and for the composites that ONNX
has too. Importing a file adds its rules.

A rule gives the op's results at the edges too: NaN, infinities, tiny numbers and the largest
integers. Where ONNX leaves those open, or ONNX Runtime loses them, it adds nodes that keep them.
"""

from oarlock.onnx.exporters.ops import (  # noqa: F401
    activation,
    control,
    elementwise,
    layers,
    layout,
    recurrent,
    reduction,
)
