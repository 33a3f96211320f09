"""The exporters of Oarlock's ops, one file for each family. Importing this package registers them.

Primitive ops have exporters, and so do the composite ops that ONNX also has. An exporter preserves
the op's results in edge cases too: NaN, infinities, tiny numbers and the largest integers. Where
ONNX leaves such a result undefined, or ONNX Runtime loses it, the exporter adds nodes that keep it.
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
