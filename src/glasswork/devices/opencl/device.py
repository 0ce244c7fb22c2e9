"""Represents one open OpenCL device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl as cl

from glasswork.devices.gpu import Launch
from glasswork.devices.opencl.failures import Reporting
from glasswork.devices.opencl.memory import Allocator, ClMemory, OpenClImage
from glasswork.devices.opencl.platforms import context_of, find_devices, target_of
from glasswork.devices.opencl.programs import load_program
from glasswork.devices.opencl.queues import ClClock, ClFunction, ClQueue, ClRecording
from glasswork.ir.dtype import Array, DType

_LEAST_ALIGNMENT = 64
_CHANNELS = {DType.f32: cl.channel_type.FLOAT, DType.f16: cl.channel_type.HALF_FLOAT}


class Device:
    def __init__(self, number: int) -> None:
        self.name = f"opencl:{number}"
        self._reporting = Reporting(self.name)
        with self._reporting:
            self._device = device = find_devices()[number]
            self._context = context = context_of(device)
            self.target = target_of(device)
            self.memory_bytes: int = device.global_mem_size
            # In bits. A peer's parts have to suit this device too.
            self.alignment = max(_LEAST_ALIGNMENT, *(x.mem_base_addr_align // 8 for x in context.devices))
            clock = ClClock()
            self.compute, self.copies = (ClQueue(context, device, clock, self._reporting) for _ in range(2))
            self._allocator = Allocator(self.name, device, context)

    def load(self, binary: bytes, names: Sequence[str]) -> list[Any]:
        with self._reporting:
            program = load_program(self._device, binary)
            return [ClFunction(program, name) for name in names]

    def allocate(self, nbytes: int) -> ClMemory:
        with self._reporting:
            return self._allocator.allocate(nbytes)

    def allocate_pinned(self, nbytes: int) -> Array:
        with self._reporting:
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
            memory = ClMemory(cl.Buffer(self._context, flags, max(1, nbytes)), 0, max(1, nbytes))
            array: Array = self._map(memory, cl.map_flags.READ | cl.map_flags.WRITE)[:nbytes]
            return array

    @contextmanager
    def mapped(self, memory: Any) -> Iterator[Array]:
        with self._reporting:
            array = self._map(memory, cl.map_flags.WRITE_INVALIDATE_REGION)
            try:
                yield array
            finally:
                array.base.release(self.copies.raw).wait()

    def image(self, memory: Any, dtype: DType, width: int, height: int) -> OpenClImage:
        with self._reporting:
            pixel, shape = cl.ImageFormat(cl.channel_order.RGBA, _CHANNELS[dtype]), (width, height)
            image = cl.create_image(self._context, cl.mem_flags.READ_ONLY, pixel, shape)
            place = {"offset": memory.offset, "origin": (0, 0), "region": shape}
            cl.enqueue_copy(self.compute.raw, image, memory.buffer, **place).wait()
            return OpenClImage(image)

    def record(self, launches: Sequence[Launch]) -> ClRecording:
        with self._reporting:
            return ClRecording(launches, self._reporting)

    def is_peer(self, other: object) -> bool:
        return isinstance(other, Device) and other._context == self._context

    def _map(self, memory: ClMemory, flags: Any) -> Any:
        shape, dtype = (memory.nbytes,), np.dtype(np.uint8)
        return cl.enqueue_map_buffer(self.copies.raw, memory.buffer, flags, memory.offset, shape, dtype)[0]
