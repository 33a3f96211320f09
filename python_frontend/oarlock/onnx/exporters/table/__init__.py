"""Puts a table model's preprocessing and postprocessing into its ONNX graph.

The exported model then takes raw columns, and gives what `oarlock predict` does. The library
describes both ends as JSON (`oar_executor_describe_prediction()`; docs/data.md lists the keys).
"""
