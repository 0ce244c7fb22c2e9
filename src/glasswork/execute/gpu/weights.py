"""Holds a model's weights on a GPU. Each is read from its file and written to mapped memory once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from glasswork.execute.gpu.arrays import GpuArray, allocate_on, write_mapped
from glasswork.execute.weights import DeviceWeights, Files, Weight, weight_bytes
from glasswork.ir.dtype import Array

if TYPE_CHECKING:
    from glasswork.devices.gpu import Gpu, Memory


class GpuWeights(DeviceWeights[Any]):
    """Holds weights in buffers that are `Memory`, or an `Image` once they have been prepared as one."""

    def __init__(self, source: Files | None, gpu: Gpu) -> None:
        super().__init__(source)
        self._gpu = gpu
        self._lenders: set[GpuArray] = set()

    def _allocate(self, nbytes: int) -> Memory:
        return allocate_on(self._gpu, nbytes)

    def _fill(self, buffer: Memory, contents: Array) -> None:
        write_mapped(self._gpu, contents, buffer)

    def _borrow(self, weight: Weight) -> Memory:
        if isinstance(weight, GpuArray) and weight.gpu is self._gpu:
            self._lenders.add(weight)
            return weight.memory
        contents = weight_bytes(weight, self._source)
        self._fill(memory := self._allocate(contents.size), contents)
        return memory
