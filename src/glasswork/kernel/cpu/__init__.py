"""Holds what kernels need on a CPU: tasks, prefetches, and default tactics that suit its caches."""
