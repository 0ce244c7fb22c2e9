"""The functions on tensors. Each records an operation, and computes nothing."""
