"""From ONNX to Oarlock."""
