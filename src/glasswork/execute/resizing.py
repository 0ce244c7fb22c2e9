"""Moves the filled part of a buffer into another of a new capacity, without leaving its device."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from glasswork.support.memory import allocate

if TYPE_CHECKING:
    from glasswork.devices.gpu import Gpu


def resized(array: Any, filled: tuple[int, ...], shape: tuple[int, ...], gpu: Gpu | None = None) -> Any:
    """Returns an array of this shape, with the `filled` corner of the given one, and zeros in the rest.

    It lies where that one does, or else on the `gpu`.
    """
    result = np.ndarray(shape, array.dtype, allocate(prod(shape) * array.dtype.itemsize))
    result.fill(0)
    if isinstance(array, np.ndarray):
        corner = tuple(map(slice, filled))
        result[corner] = array[corner]
        if gpu is None or not result.size:
            return result
    from glasswork.execute.gpu.arrays import GpuArray, on_gpu, transfer_now

    if not isinstance(array, GpuArray):
        assert gpu is not None
        return on_gpu(gpu, result)
    moved = on_gpu(array.gpu, result)
    # From the last axis that is cut short or changes its size, the filled elements are contiguous.
    axis = max((k for k, n in enumerate(filled) if not n == shape[k] == array.shape[k]), default=0)
    nbytes = prod(filled[axis:]) * array.dtype.itemsize
    for outer in np.ndindex(filled[:axis]) if nbytes else ():
        source, target = (x.memory.part(_offset(outer, x), nbytes) for x in (array, moved))
        transfer_now(array.gpu, source, target)
    return moved


def _offset(outer: tuple[int, ...], array: Any) -> int:
    """Returns the byte at which the elements with these first indices start."""
    return sum(k * prod(array.shape[axis + 1 :]) for axis, k in enumerate(outer)) * int(array.dtype.itemsize)
