"""Holds what kernels need on a GPU: groups of threads, shared memory, and default tactics."""
