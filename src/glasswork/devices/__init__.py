"""Devices: each describes its target, and compiles, allocates and launches. Internal."""
