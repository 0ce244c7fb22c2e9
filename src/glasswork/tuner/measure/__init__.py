"""Compiles, checks and times candidates, as single kernels and as whole models."""
