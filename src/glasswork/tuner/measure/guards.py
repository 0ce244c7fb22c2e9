"""Catches a faulty candidate by its result, and by memory in which a stray access shows."""

from collections.abc import Sequence

import numpy as np

from glasswork.errors import Error
from glasswork.ir.dtype import Array, DType
from glasswork.support.comparison import Tolerance, compare
from glasswork.support.memory import ALIGNMENT, address
from glasswork.support.system.pages import NO_ACCESS, PAGE, READ_ONLY, map_pages, prefer_huge_pages, protect

# As a float of any width it is large and finite. NaN would hide in a maximum, or in a result that is NaN.
POISON = 0x7B


class WrongError(Error):
    """A candidate ran to its end, and did something wrong."""


class Expected:
    """Holds the result that every candidate has to give."""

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
    """Holds a buffer between guard bytes, which lie between forbidden pages.

    It starts poisoned, is aligned as any other buffer, and ends as near the upper page as that allows.
    """

    def __init__(self, nbytes: int) -> None:
        aligned = -(-nbytes // ALIGNMENT) * ALIGNMENT
        room = (aligned // PAGE + 1) * PAGE
        whole = map_pages(room + 2 * PAGE)
        prefer_huge_pages(whole)  # Faulting in small pages would take longer than a trial.
        self._pages = whole[PAGE:-PAGE]
        self._pages[:] = POISON
        start = room - aligned
        self.bytes, self.address = self._pages[start : start + nbytes], address(self._pages) + start
        self._guards = self._pages[:start], self._pages[start + nbytes :]
        protect(whole[:PAGE], NO_ACCESS)
        protect(whole[-PAGE:], NO_ACCESS)

    def freeze(self) -> None:
        protect(self._pages, READ_ONLY)

    def is_intact(self) -> bool:
        return all((guard == POISON).all() for guard in self._guards)


def fill(memory: Array, pattern: bytes) -> None:
    if memory.size:
        data = np.frombuffer(pattern, np.uint8)
        whole = memory.size // data.size * data.size
        memory[:whole].reshape(-1, data.size)[:] = data
        memory[whole:] = data[: memory.size - whole]
