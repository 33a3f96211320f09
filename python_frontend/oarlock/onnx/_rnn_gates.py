"""How the order of an LSTM's or a GRU's gates differs between Oarlock and ONNX.

Both stack the gates' weights along one axis. Oarlock uses PyTorch's order:

             Oarlock                        ONNX
    LSTM     input, forget, cell, output    input, output, forget, cell
    GRU      reset, update, new             update, reset, new
"""

# For each gate in Oarlock's order, its index in ONNX's order.
ONNX_GATE_INDEX = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2]}
