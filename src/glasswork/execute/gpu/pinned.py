"""Puts large results in pinned memory, so that a GPU writes them in place and the host copies nothing.

A result is the caller's own. Its block is lent again only when the last view of it has gone.
"""

from __future__ import annotations

import threading
import weakref
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from glasswork.errors import OutOfMemoryError
from glasswork.execute.results import Loan
from glasswork.ir.dtype import Array
from glasswork.support.memory import address
from glasswork.support.system.pages import PAGE, replace_pages
from glasswork.support.system.threads import on_fork

if TYPE_CHECKING:
    from glasswork.devices.gpu import Gpu

SMALL_BYTES = 256 << 10  # The host copies so many in about the time that it takes to queue a transfer.
_MOST_BYTES = 512 << 20  # The system cannot page them out, and a caller may keep every result.


class _Block:
    """Holds whole pages, which it shares with nothing else."""

    def __init__(self, gpu: Gpu, nbytes: int) -> None:
        padded = gpu.allocate_pinned(nbytes + PAGE)
        self.gpu, self.bytes = gpu, padded[-address(padded) % PAGE :][:nbytes]
        self._loan: weakref.ref[Loan] | None = None

    @property
    def is_lent(self) -> bool:
        return self._loan is not None and self._loan() is not None

    def lend(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        loan = Loan(self.bytes)
        self._loan = weakref.ref(loan)
        return loan.array(shape, dtype)


class _Pool:
    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        self._lock = threading.Lock()
        self._saved: list[tuple[Array, Array]] = []  # during a fork: each lent block's bytes, and a copy

    def lend(self, gpu: Gpu, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array | None:
        """Returns an array whose contents are unspecified.

        None if it would be small, or there is no room for it.
        """
        nbytes = prod(shape) * dtype.itemsize
        if nbytes <= SMALL_BYTES:
            return None
        size = 1 << (nbytes - 1).bit_length()  # so that shapes which vary find a block again
        with self._lock:
            fitting = (x for x in self._blocks if x.gpu is gpu and x.bytes.size == size and not x.is_lent)
            block = next(fitting, None) or self._add(gpu, size)
            return block.lend(shape, dtype) if block else None

    def _add(self, gpu: Gpu, size: int) -> _Block | None:
        lent = [x for x in self._blocks if x.is_lent]
        if _total(lent) + size > _MOST_BYTES:
            return None
        if _total(self._blocks) + size > _MOST_BYTES:
            self._blocks = lent
        try:
            self._blocks.append(_Block(gpu, size))
        except OutOfMemoryError:
            return None
        return self._blocks[-1]

    # A driver may keep pinned pages from the child of a fork, or share them with it. Either would spoil the
    # results that the child inherits, so it gets pages of its own at the same addresses.

    def before_fork(self) -> None:
        self._lock.acquire()
        self._saved = [(x.bytes, x.bytes.copy()) for x in self._blocks if x.is_lent]

    def after_fork(self) -> None:
        self._saved = []
        self._lock.release()

    def in_child(self) -> None:
        try:
            for pages, contents in self._saved:
                _make_private(pages)
                pages[:] = contents
        finally:
            self.after_fork()


def _total(blocks: list[_Block]) -> int:
    return sum(x.bytes.size for x in blocks)


def _make_private(pages: Array) -> None:
    try:
        replace_pages(pages)
    except OSError as error:
        raise OSError(f"a forked process cannot keep a result from a GPU: {error.strerror}.") from None


_pool = _Pool()
on_fork(before=_pool.before_fork, after_in_parent=_pool.after_fork, after_in_child=_pool.in_child)
pinned_result = _pool.lend
