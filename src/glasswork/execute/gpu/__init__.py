"""Runs plans that have steps on GPUs, through the protocol of `devices/gpu.py`. Internal."""
