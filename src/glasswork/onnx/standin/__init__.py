"""Offers what programs use of ONNX Runtime's Python module, under its names, on top of `glasswork.load`."""
