"""Memory for kernels: aligned bytes in NumPy arrays, which free them when the last view dies."""

import mmap
import os
from contextlib import suppress
from ctypes import CDLL, c_size_t
from functools import cache

import numpy as np

from glasswork.errors import OutOfMemoryError
from glasswork.ir.dtype import Array
from glasswork.support import host

ALIGNMENT = 64  # a cache line, and the widest vector
HUGE_PAGE = 2 << 20

# NumPy's C interface promises that an array's data pointer directly follows Python's object header.
_DATA_POINTER_OFFSET = object.__basicsize__
_word_at = c_size_t.from_address
_memory_bytes = cache(host.memory_bytes)
_libc = cache(lambda: CDLL(None))


def allocate(nbytes: int, *, brief: bool = False) -> Array:
    """A uint8 array that starts on a cache line. Its contents are unspecified.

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
    """The same as `array.ctypes.data`, in a fraction of the time."""
    return _word_at(id(array) + _DATA_POINTER_OFFSET).value


def offer_back(block: Array) -> None:
    """Lets the system take the pages of a large block, should it run short before they are next written."""
    if hasattr(mmap, "MADV_FREE"):
        _madvise(address(block), block.size, mmap.MADV_FREE)


def release_code(library: str) -> None:
    """Gives back the pages of a loaded library's code. They return from the file when it is next run."""
    with suppress(OSError), open("/proc/self/maps", encoding="utf-8", errors="replace") as mappings:
        for addresses, access, *_, path in map(str.split, mappings):
            if access == "r-xp" and os.path.basename(path) == library:  # Only code is never written to.
                start, end = (int(text, 16) for text in addresses.split("-"))
                _madvise(start, end - start, mmap.MADV_DONTNEED)


def _madvise(start: int, nbytes: int, advice: int) -> None:
    _libc().madvise(c_size_t(start), c_size_t(nbytes), advice)


def _from_heap(nbytes: int) -> Array:
    block = np.empty(nbytes + ALIGNMENT, np.uint8)
    start = -address(block) % ALIGNMENT
    return np.ndarray(nbytes, np.uint8, block, start)  # An empty slice would ignore its start.


def _from_system(nbytes: int) -> Array:
    """Huge pages spare kernels most of their TLB misses. The padding is never touched, so costs nothing."""
    mapping = mmap.mmap(-1, nbytes + HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    block = np.frombuffer(mapping, np.uint8)
    start = -address(block) % HUGE_PAGE
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # Linux can be built without them.
            # Whole pages only: a huge page for the last few bytes would be resident in full.
            mapping.madvise(mmap.MADV_HUGEPAGE, start, nbytes - nbytes % HUGE_PAGE)
    return block[start : start + nbytes]
