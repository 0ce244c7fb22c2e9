"""Other people's programs, unchanged, on ONNX Runtime and on Glasswork in its place."""
