"""Memory for kernels: aligned bytes in NumPy arrays, which free them when the last view dies."""

from collections.abc import Iterable
from ctypes import c_size_t
from functools import cache

import numpy as np

from glasswork.errors import OutOfMemoryError
from glasswork.ir.dtype import Array
from glasswork.support.system import host
from glasswork.support.system.pages import map_pages, prefer_huge_pages

ALIGNMENT = 64  # a cache line, and the widest vector
HUGE_PAGE = 2 << 20

# NumPy's C interface promises that an array's data pointer directly follows Python's object header.
_DATA_POINTER_OFFSET = object.__basicsize__
_word_at = c_size_t.from_address
_memory_bytes = cache(host.memory_bytes)


def allocate(nbytes: int, *, brief: bool = False) -> Array:
    """Returns a uint8 array that starts on a cache line. Its contents are unspecified.

    One that is needed only briefly comes from the heap, where the next can reuse its pages without faults.
    """
    # The system would often promise more than it has, and then kill the process for using it.
    if nbytes >= HUGE_PAGE and nbytes > _memory_bytes():
        raise OutOfMemoryError(f"{nbytes:,} bytes of memory are needed, and there are {_memory_bytes():,}.")
    try:
        return _from_heap(nbytes) if brief or nbytes < HUGE_PAGE else _from_system(nbytes)
    except (MemoryError, OSError) as error:
        raise OutOfMemoryError(f"{nbytes:,} bytes of memory are needed, and the system refused.") from error


def address(array: Array) -> int:
    """Returns `array.ctypes.data`, in a fraction of the time."""
    return _word_at(id(array) + _DATA_POINTER_OFFSET).value


def addresses(arrays: Iterable[Array]) -> list[int]:
    """Returns the address of each, without a call of Python's for each."""
    return [_word_at(id(array) + _DATA_POINTER_OFFSET).value for array in arrays]


def _from_heap(nbytes: int) -> Array:
    block = np.empty(nbytes + ALIGNMENT, np.uint8)
    start = -address(block) % ALIGNMENT
    return np.ndarray(nbytes, np.uint8, block, start)  # An empty slice would ignore its start.


def _from_system(nbytes: int) -> Array:
    """Allocates on huge pages, which avoid most TLB misses. The padding is never touched, so it is free."""
    block = map_pages(nbytes + HUGE_PAGE)
    block = block[-address(block) % HUGE_PAGE :][:nbytes]
    # Whole pages only: a huge page for the last few bytes would be resident in full.
    prefer_huge_pages(block[: nbytes - nbytes % HUGE_PAGE])
    return block
