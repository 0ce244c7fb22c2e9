"""The values behind tensors, and how the operations that were recorded on them are computed."""
