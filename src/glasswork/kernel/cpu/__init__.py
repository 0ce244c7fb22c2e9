"""What kernels need on a CPU: tasks, prefetches, and the default tactics that suit its caches."""
