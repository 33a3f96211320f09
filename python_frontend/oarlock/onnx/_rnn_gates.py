"""The order of the gates of an LSTM or a GRU."""

# For each of Oarlock's gates, its place in ONNX's order. Export reads this too.
ONNX_GATE_INDEX = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2]}
