"""How a faulty candidate is caught: by its result, and by memory in which a stray access shows."""

import ctypes
import mmap
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from glasswork.errors import Error
from glasswork.ir.dtype import Array, DType
from glasswork.support.comparison import Tolerance, compare
from glasswork.support.memory import ALIGNMENT, address

# As a float of any width it is large and finite. NaN would hide in a maximum, or in a result that is NaN.
POISON = 0x7B

_PAGE = mmap.PAGESIZE
_NO_ACCESS = 0
_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class WrongError(Error):
    """A candidate ran to its end, and did something wrong."""


class Expected:
    """The result that every candidate has to give."""

    def __init__(self, want: bytes, dtype: str, tolerance: Sequence[float]) -> None:
        self.nbytes, self._tolerance = len(want), Tolerance(*tolerance)
        self._want = np.frombuffer(want, DType[dtype].numpy)
        self._passed = np.frombuffer(want, np.uint8)  # Most tactics give the same bits as the last.

    def check(self, got: Array) -> None:
        """Raises `WrongError` unless these bytes hold the right result."""
        if not np.array_equal(got, self._passed):
            if problem := compare(got.view(self._want.dtype), self._want, self._tolerance).problem:
                raise WrongError(f"its result is wrong: {problem}")
            self._passed = got.copy()  # The next candidate's first tasks write to this very buffer.


class Guarded:
    """A buffer between guard bytes, between forbidden pages.

    It starts poisoned, is aligned as any other buffer, and ends as near the upper page as that allows.
    """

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
