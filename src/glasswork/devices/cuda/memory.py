"""Allocates memory on the GPU, and pinned memory on the host."""

from __future__ import annotations

import ctypes
import gc
from dataclasses import dataclass

import numpy as np

from glasswork.devices.cuda.context import CudaContext, Resource
from glasswork.errors import OutOfMemoryError
from glasswork.ir.dtype import Array

ALIGNMENT = 256  # what the driver promises of an allocation
_PORTABLE = 1  # CU_MEMHOSTALLOC_PORTABLE: pinned for every GPU, not only the one that allocated it
_MOST_BYTES = (1 << 63) - 1  # A size that the bindings can pass on, for the driver to refuse.


@dataclass(frozen=True, eq=False)
class CudaMemory:
    context: CudaContext
    address: int
    nbytes: int
    allocation: Resource | None  # The driver makes no empty one.

    def part(self, offset: int, nbytes: int) -> CudaMemory:
        return CudaMemory(self.context, self.address + offset, nbytes, self.allocation)


def allocate(context: CudaContext, nbytes: int) -> CudaMemory:
    if nbytes == 0:
        return CudaMemory(context, 0, 0, None)
    try:
        allocation = _allocate_or_collect(context, nbytes)
    except OutOfMemoryError:
        free, total = context.call("cuMemGetInfo")
        raise OutOfMemoryError(
            f"{context.name} is out of memory: {nbytes:,} bytes are needed, "
            f"and {free:,} of {total:,} are free."
        ) from None
    return CudaMemory(context, int(allocation.handle), nbytes, allocation)


def allocate_pinned(context: CudaContext, nbytes: int) -> Array:
    if nbytes == 0:
        return np.empty(0, np.uint8)
    try:
        size = min(nbytes, _MOST_BYTES)
        allocation = Resource(context, "cuMemHostAlloc", size, _PORTABLE, destroy="cuMemFreeHost")
    except OutOfMemoryError:
        raise OutOfMemoryError(f"the host cannot pin {nbytes:,} bytes for {context.name}.") from None
    block = (ctypes.c_uint8 * nbytes).from_address(allocation.handle)
    vars(block)["allocation"] = allocation  # Every view of the array keeps the block alive.
    return np.frombuffer(memoryview(block), np.uint8)


def _allocate_or_collect(context: CudaContext, nbytes: int) -> Resource:
    """Allocates, and on failure retries after a collection, since garbage may hold GPU memory."""
    size = min(nbytes, _MOST_BYTES)
    try:
        return Resource(context, "cuMemAlloc", size, destroy="cuMemFree")
    except OutOfMemoryError:
        gc.collect()
        return Resource(context, "cuMemAlloc", size, destroy="cuMemFree")
