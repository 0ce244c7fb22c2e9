"""Memory in which a stray access shows: a buffer between guard bytes, between forbidden pages."""

import ctypes
import mmap
from contextlib import suppress

import numpy as np

from glasswork.ir.dtype import Array
from glasswork.support.memory import ALIGNMENT, address

# As a float of any width it is large and finite. NaN would hide in a maximum, or in a result that is NaN.
POISON = 0x7B

_PAGE = mmap.PAGESIZE
_NO_ACCESS = 0
_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Guarded:
    """It starts poisoned, is aligned as any other buffer, and ends as near the upper page as that allows."""

    def __init__(self, nbytes: int) -> None:
        aligned = -(-nbytes // ALIGNMENT) * ALIGNMENT
        room = (aligned // _PAGE + 1) * _PAGE
        mapping = mmap.mmap(-1, room + 2 * _PAGE, flags=mmap.MAP_PRIVATE)
        with suppress(AttributeError, OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE)  # Faulting in small pages would take longer than a trial.
        whole = np.frombuffer(mapping, np.uint8)
        self._pages = whole[_PAGE:-_PAGE]
        self._pages[:] = POISON
        start = room - aligned
        self.bytes, self.address = self._pages[start : start + nbytes], address(self._pages) + start
        self._guards = self._pages[:start], self._pages[start + nbytes :]
        _protect(whole[:_PAGE], _NO_ACCESS)
        _protect(whole[-_PAGE:], _NO_ACCESS)

    def freeze(self) -> None:
        _protect(self._pages, mmap.PROT_READ)

    def is_intact(self) -> bool:
        return all((guard == POISON).all() for guard in self._guards)


def fill(memory: Array, pattern: bytes) -> None:
    if memory.size:
        data = np.frombuffer(pattern, np.uint8)
        whole = memory.size // data.size * data.size
        memory[:whole].reshape(-1, data.size)[:] = data
        memory[whole:] = data[: memory.size - whole]


def _protect(pages: Array, access: int) -> None:
    if _mprotect(address(pages), pages.size, access):
        raise OSError(ctypes.get_errno(), "memory cannot be protected")
