"""The rules that write ops as ONNX nodes: one for each primitive, and for the composites that ONNX
has too. Importing a file adds its rules."""

from oarlock.onnx._ops import control, elementwise, layers, layout  # noqa: F401
