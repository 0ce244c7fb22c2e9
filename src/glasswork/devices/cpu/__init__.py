"""Implements the CPU device on llvmlite."""
