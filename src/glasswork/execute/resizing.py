"""Moves the filled part of a buffer into another of a new capacity, without leaving its device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from glasswork.execute.arena import aligned
from glasswork.ir.dtype import Array
from glasswork.support.memory import HUGE_PAGE, allocate

if TYPE_CHECKING:
    from glasswork.devices.gpu import Gpu

# Buffers share blocks of about this size. Alone, most are too small for huge pages, and on small pages
# attention reads them at half the speed. One block for all would hold the old and the new ones at once.
_BLOCK_BYTES = 8 * HUGE_PAGE


def resize(
    arrays: dict[str, Any],
    filled: Mapping[str, tuple[int, ...]],
    shapes: Mapping[str, tuple[int, ...]],
    gpu: Gpu | None = None,
) -> None:
    """Replaces each array that `shapes` names with one that has its `filled` corner, and zeros in the rest.

    It lies where the old one does, or else on the `gpu`. Each old one is dropped as soon as it is copied.
    """
    sizes = [prod(shape) * arrays[name].dtype.itemsize for name, shape in shapes.items()]
    for (name, shape), memory in zip(shapes.items(), _zeros(sizes), strict=True):
        arrays[name] = _moved(arrays[name], filled[name], np.ndarray(shape, arrays[name].dtype, memory), gpu)


def _zeros(sizes: Sequence[int]) -> Iterator[Array]:
    """Yields that many zero bytes for each size."""
    rooms, free = list(map(aligned, sizes)), allocate(0)
    for number, room in enumerate(rooms):
        if room > free.size:
            ends = accumulate(rooms[number:])
            free = allocate(next((end for end in ends if end >= _BLOCK_BYTES), sum(rooms[number:])))
            free.fill(0)
        yield free[:room]
        free = free[room:]


def _moved(array: Any, filled: tuple[int, ...], zeros: Array, gpu: Gpu | None) -> Any:
    if isinstance(array, np.ndarray):
        corner = tuple(map(slice, filled))
        zeros[corner] = array[corner]
        if gpu is None or not zeros.size:
            return zeros
    from glasswork.execute.gpu.arrays import on_gpu, transfer_now

    if gpu is not None and isinstance(array, np.ndarray):
        return on_gpu(gpu, zeros)
    moved = on_gpu(array.gpu, zeros)
    # From the last axis that is cut short or changes its size, the filled elements are contiguous.
    axis = max((k for k, n in enumerate(filled) if not n == zeros.shape[k] == array.shape[k]), default=0)
    nbytes = prod(filled[axis:]) * array.dtype.itemsize
    for outer in np.ndindex(filled[:axis]) if nbytes else ():
        source, target = (x.memory.part(_offset(outer, x), nbytes) for x in (array, moved))
        transfer_now(array.gpu, source, target)
    return moved


def _offset(outer: tuple[int, ...], array: Any) -> int:
    """Returns the byte at which the elements with these first indices start."""
    return sum(k * prod(array.shape[axis + 1 :]) for axis, k in enumerate(outer)) * int(array.dtype.itemsize)
