"""Holds the devices. Each describes its target, and compiles, allocates and launches. Internal."""
