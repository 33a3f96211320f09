"""From Oarlock to ONNX."""
