"""Exports a model as a C library: the engine's own kernels and driver, tables of its plans, and a runtime."""
