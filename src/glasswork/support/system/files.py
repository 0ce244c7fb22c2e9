"""Reading a file at an offset."""

import os

_LONGEST_READ = 1 << 30  # macOS refuses a read of 2 GiB or more.


def read_at(descriptor: int, buffer: memoryview, offset: int) -> int:
    """Reads some bytes into the buffer and returns how many. The position, which forks share, stays."""
    return os.preadv(descriptor, [buffer[:_LONGEST_READ]], offset)
