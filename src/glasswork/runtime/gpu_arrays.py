"""Arrays that stay in a GPU's memory between plans, and the ways for one array to get there and back."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from glasswork.devices.cpu.memory import allocate
from glasswork.devices.gpu import Transfer
from glasswork.devices.gpus import check_process
from glasswork.errors import ShapeError
from glasswork.ir.dtype import Array

if TYPE_CHECKING:
    from glasswork.devices.gpu import Command, Gpu, Memory

# Where the host cannot address a GPU's memory, what is mapped is a pinned copy, so it should not be large.
_LARGEST_MAPPING = 32 << 20


class GpuArray:
    """Contiguous and row-major. No command is still writing to it."""

    def __init__(self, gpu: Gpu, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        check_process(gpu.name)
        self.gpu, self.shape, self.dtype = gpu, shape, dtype
        self.nbytes = prod(shape) * dtype.itemsize
        self.memory = gpu.allocate(self.nbytes)

    def copy(self) -> GpuArray:
        twin = GpuArray(self.gpu, self.shape, self.dtype)
        transfer_now(self.gpu, self.memory, twin.memory)
        return twin


AnyArray: TypeAlias = "Array | GpuArray"


def on_host(array: AnyArray) -> Array:
    """The array itself, or a fresh copy."""
    if not isinstance(array, GpuArray):
        return array
    raw = allocate(array.nbytes, brief=True)
    transfer_now(array.gpu, array.memory, raw)
    return np.ndarray(array.shape, array.dtype, raw)


def on_gpu(gpu: Gpu, array: AnyArray) -> GpuArray:
    """The array itself, or a fresh copy."""
    if isinstance(array, GpuArray) and array.gpu is gpu:
        return array
    result = GpuArray(gpu, array.shape, array.dtype)
    write_mapped(gpu, bytes_of(on_host(array)), result.memory)
    return result


def bytes_of(array: Array) -> Array:
    """A view of a contiguous array."""
    return array.reshape(-1).view(np.uint8)


def write_mapped(gpu: Gpu, source: Array, memory: Memory) -> None:
    """Takes bytes that may be a mapped file's straight into mapped device memory, with no buffer between."""
    _check_sizes(source, memory)
    for start in range(0, source.size, _LARGEST_MAPPING):
        piece = source[start : start + _LARGEST_MAPPING]
        with gpu.mapped(memory.part(start, piece.size)) as mapped:
            mapped[:] = piece


def transfer(source: Memory | Array, destination: Memory | Array) -> list[Command]:
    """No command if there is nothing to copy."""
    _check_sizes(source, destination)
    return [Transfer(source, destination)] if source.nbytes else []


def transfer_now(gpu: Gpu, source: Memory | Array, destination: Memory | Array) -> None:
    check_process(gpu.name)
    for command in transfer(source, destination):
        gpu.copies.put(command)
        gpu.copies.mark().wait()


def _check_sizes(source: Memory | Array, destination: Memory | Array) -> None:
    if source.nbytes != destination.nbytes:
        raise ShapeError(f"{source.nbytes:,} bytes cannot be copied into a buffer of {destination.nbytes:,}.")
