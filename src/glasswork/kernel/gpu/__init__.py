"""What kernels need on a GPU besides: groups of threads, shared memory, and their default tactics."""
