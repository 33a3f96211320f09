"""Converts an Oarlock program, in inference mode, to an ONNX model.

In this package an "op" is Oarlock's, such as `linear`, and a "node" is ONNX's, such as a Gemm.

    decomposition.py      replaces the ops that have no exporter by simpler ones
    model.py              builds the ONNX graph and model
    inference_graph.py    finds the ops that the outputs need in inference mode
    writer.py             calls each op's exporter, and is the interface that exporters use
    ops/                  has the exporter of each op
    table/                adds the encoding of a table's columns, and the decoding of predictions
    model_file.py         adds the weights, and writes the file
"""
