"""Converts an ONNX model to an Oarlock program. The entry point is `model.import_model`.

In this package an "operator" is ONNX's, such as Gemm, and an "op" is Oarlock's, such as `linear`.

    model_file.py         reads the file, and upgrades an old opset
    model.py              runs the remaining steps in order
    weights/              decides which initializers are trained, and which are shared
    inputs.py             declares the program's inputs
    graph.py              imports each node: folds it, inlines it, or calls its importer
    operators/            has the importer of each operator
    node.py, registry.py  are the interface that an importer is written against
"""
