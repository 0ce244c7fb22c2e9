"""Allocates results. Each is the caller's own, and its memory is reused once its last view has gone.

The system has to supply and clear new pages, which takes about half as long as a simple kernel takes to fill
them. The heap keeps the pages of small arrays by itself, and this module keeps those of a few large ones.
"""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from glasswork.errors import OutOfMemoryError
from glasswork.ir.dtype import Array
from glasswork.ir.types import MOST_ELEMENTS
from glasswork.support.memory import allocate
from glasswork.support.system.pages import offer_back

# Below this, aligning a result costs more than its unaligned stores would.
_SMALLEST_ALIGNED = 1 << 14
# Above this, NumPy would take fresh small pages from the system, and could promise more than there is.
_LARGEST_FROM_HEAP = 32 << 20
_LARGEST_KEPT = 512 << 20
_MOST_KEPT = 4

# There is no lock, since a block may come back during any allocation. Popping and appending are atomic.
_spare = deque[Array](maxlen=_MOST_KEPT)


class Loan:
    """Serves as the base of a result and of all its views, so that it lives as long as any of them."""

    def __init__(self, block: Array) -> None:
        self.block, self.__array_interface__ = block, block.__array_interface__

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.ndarray(shape, dtype, np.asarray(self))


class DeviceArray(ABC):
    """Stands for an array on a GPU, so that a process without one need not import the code for GPUs."""

    dtype: np.dtype[Any]

    @abstractmethod
    def to_host(self) -> Array: ...


def on_host(array: Any) -> Array:
    """Returns the array itself, or a fresh copy of one that is on a GPU."""
    return array if isinstance(array, np.ndarray) else array.to_host()


def fresh_array(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    """Returns an array whose contents are unspecified."""
    nbytes = prod(shape) * dtype.itemsize
    if not nbytes and prod(filter(None, shape)) > MOST_ELEMENTS:
        raise OutOfMemoryError(f"a tensor of shape {shape} is larger than any memory.")
    if nbytes < _SMALLEST_ALIGNED:
        return np.empty(shape, dtype)
    if nbytes < _LARGEST_FROM_HEAP:
        return np.ndarray(shape, dtype, allocate(nbytes, brief=True))
    loan = Loan(_take(nbytes))
    if nbytes <= _LARGEST_KEPT:
        weakref.finalize(loan, _keep, loan.block).atexit = False
    return loan.array(shape, dtype)


def _take(nbytes: int) -> Array:
    """Returns a block. If no spare one fits, all are freed first, so that they never add to the peak."""
    with suppress(IndexError):  # Another thread may have taken the last.
        for _ in range(len(_spare)):
            if nbytes <= (block := _spare.popleft()).size <= nbytes + nbytes // 4:
                return block
            _spare.append(block)
    _spare.clear()
    return allocate(nbytes)


def _keep(block: Array) -> None:
    offer_back(block)
    _spare.append(block)
