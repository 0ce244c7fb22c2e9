"""Allocates buffers and their parts, and counts what a device has handed out."""

from __future__ import annotations

import weakref
from functools import cached_property

import pyopencl as cl

from glasswork.errors import OutOfMemoryError

_SMALLEST = 16  # OpenCL has no empty buffers.


class ClMemory:
    def __init__(self, buffer: cl.Buffer, offset: int, nbytes: int, whole: ClMemory | None = None) -> None:
        self.buffer, self.offset, self.nbytes = buffer, offset, nbytes
        self._whole = whole  # which is counted for as long as it lives

    def part(self, offset: int, nbytes: int) -> ClMemory:
        return ClMemory(self.buffer, self.offset + offset, nbytes, self._whole or self)

    @cached_property
    def argument(self) -> cl.Buffer:
        """Returns the buffer to pass to a kernel. A kernel takes no offset, so a part is a sub-buffer.

        That holds at offset 0 too, since writing a buffer while its sub-buffers are in use is undefined.
        """
        is_part = self._whole is not None and self.nbytes > 0
        return self.buffer.get_sub_region(self.offset, self.nbytes) if is_part else self.buffer


class OpenClImage:
    """Wraps PyOpenCL's image so that a store of weights can refer to it weakly."""

    def __init__(self, image: cl.Image) -> None:
        self.argument = image


class Allocator:
    """Refuses to overcommit. A driver would promise too much, and fail or swap when a kernel runs."""

    def __init__(self, name: str, device: cl.Device, context: cl.Context) -> None:
        self._name, self._context = name, context
        self._largest, self._total = device.max_mem_alloc_size, device.global_mem_size
        # A finaliser may run at any moment, so this takes no lock. Adding and removing are atomic.
        self._sizes: dict[int, int] = {}

    def allocate(self, nbytes: int) -> ClMemory:
        free = self._total - sum(self._sizes.copy().values())
        if nbytes > min(free, self._largest):
            limit = f"{free:,} of its {self._total:,} are free"
            if nbytes > self._largest:
                limit = f"it gives at most {self._largest:,} in one piece"
            raise OutOfMemoryError(f"{nbytes:,} bytes of memory are needed on {self._name}, and {limit}.")
        memory = ClMemory(
            cl.Buffer(self._context, cl.mem_flags.READ_WRITE, max(nbytes, _SMALLEST)), 0, nbytes
        )
        self._sizes[id(memory)] = nbytes
        weakref.finalize(memory, self._sizes.pop, id(memory))
        return memory
