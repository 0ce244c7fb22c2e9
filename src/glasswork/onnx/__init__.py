"""The ONNX front end. Internal."""
