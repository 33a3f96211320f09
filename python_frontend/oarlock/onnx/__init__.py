"""Loads ONNX models as Oarlock programs, and exports programs as ONNX models.

`load` is built on the `importers` package and `export` on `exporters`. Neither of those imports the
other. Both need the `onnx` package: pip install "oarlock[onnx]".
"""

import importlib.util as _util

if not _util.find_spec("onnx"):
    raise ModuleNotFoundError(
        'oarlock.onnx needs the onnx package: pip install "oarlock[onnx]"', name="onnx"
    )

from oarlock.onnx._export import export as export
from oarlock.onnx._load import load as load
