"""Maps, protects and gives back whole pages of memory."""

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from ctypes import c_long, c_size_t, c_void_p, get_errno
from typing import NamedTuple

import numpy as np

from glasswork.ir.dtype import Array
from glasswork.support.system.libc import libc

PAGE = mmap.PAGESIZE
NO_ACCESS, READ_ONLY = 0, mmap.PROT_READ
_MAP_FIXED = 0x10  # on Linux and macOS alike

libc.mmap.restype = c_void_p


class _Region(NamedTuple):
    addresses: range
    access: str
    is_file: bool
    name: str


def map_pages(nbytes: int) -> Array:
    """Returns fresh pages as a uint8 array. They are unmapped when its last view dies."""
    return np.frombuffer(mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE), np.uint8)


def prefer_huge_pages(pages: Array) -> None:
    _advise(pages.ctypes.data, pages.size, "MADV_HUGEPAGE")


def offer_back(pages: Array) -> None:
    """Lets the system take these pages, should it run short before they are next written."""
    _advise(pages.ctypes.data, pages.size, "MADV_FREE")


def protect(pages: Array, access: int) -> None:
    if libc.mprotect(c_void_p(pages.ctypes.data), c_size_t(pages.size), access):
        raise OSError(get_errno(), "memory cannot be protected")


def replace_pages(pages: Array) -> None:
    """Puts zeroed pages, which belong to this process alone, at the same addresses."""
    start, length = c_void_p(pages.ctypes.data), c_size_t(pages.size)
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
    if libc.mmap(start, length, access, flags, -1, c_long(0)) != start.value:
        raise OSError(get_errno(), os.strerror(get_errno()))


def release_code(library: str) -> None:
    """Gives back the pages of a loaded library's code. They return from the file when it is next run."""
    for region in _regions():
        if region.access == "r-xp" and region.name == library:  # Only code is never written to.
            _advise(region.addresses.start, len(region.addresses), "MADV_DONTNEED")


def privately_mapped_files() -> list[range]:
    """Returns the addresses at which files are mapped copy-on-write."""
    return [region.addresses for region in _regions() if region.access == "rw-p" and region.is_file]


def _regions() -> Iterator[_Region]:
    """Yields all that is mapped into this process. It yields nothing except on Linux."""
    with suppress(OSError), open("/proc/self/maps", encoding="utf-8", errors="replace") as lines:
        for span, access, _, _, inode, *path in map(str.split, lines):
            start, end = (int(text, 16) for text in span.split("-"))
            yield _Region(range(start, end), access, inode != "0", os.path.basename(" ".join(path)))


def _advise(start: int, nbytes: int, advice: str) -> None:
    """Calls `madvise`. Advice only saves time or memory, so the system may lack or refuse it."""
    if hasattr(mmap, advice):
        libc.madvise(c_void_p(start), c_size_t(nbytes), getattr(mmap, advice))
