"""The CPU device, on llvmlite."""
