"""Keeps arrays in a GPU's memory between plans, and moves single arrays there and back."""

from __future__ import annotations

import weakref
from contextlib import suppress
from functools import cache
from math import prod
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from glasswork.devices.gpu import Transfer, run_now
from glasswork.devices.gpus import check_process
from glasswork.errors import OutOfMemoryError, ShapeError
from glasswork.execute.gpu.pinned import pinned_result
from glasswork.execute.results import DeviceArray, on_host
from glasswork.ir.dtype import Array
from glasswork.support.memory import allocate

if TYPE_CHECKING:
    from glasswork.devices.gpu import Command, Gpu, Memory

# Where the host cannot address a GPU's memory, what is mapped is a pinned copy, so it should not be large.
_LARGEST_MAPPING = 32 << 20
_PIECE_BYTES = 2 << 20  # To queue one takes a small part of the time that it takes to copy it.
# Spare memory may take a quarter of a GPU, which leaves the rest to other libraries in the process.
_SPARE_SHARE = 0.25
_MOST_SPARE_SIZES = 1024


class _Spares:
    """Keeps the memory of dropped arrays, since a loop asks for the same sizes and a driver is slow.

    A finaliser may come at any moment, so nothing here takes a lock. A race can only upset the count.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._by_size: dict[int, list[Memory]] = {}
        self._nbytes = 0

    def take(self, nbytes: int) -> Memory:
        with suppress(KeyError, IndexError):
            memory = self._by_size[nbytes].pop()
            self._nbytes -= nbytes
            return memory
        return allocate_on(self._gpu, nbytes)

    def give(self, memory: Memory) -> None:
        self._by_size.setdefault(memory.nbytes, []).append(memory)
        self._nbytes += memory.nbytes
        if self._nbytes > _SPARE_SHARE * self._gpu.memory_bytes or len(self._by_size) > _MOST_SPARE_SIZES:
            self.release()

    def release(self) -> None:
        self._by_size, self._nbytes = {}, 0


_spares = cache(_Spares)


def allocate_on(gpu: Gpu, nbytes: int) -> Memory:
    """Returns new memory. If there is no room for it, the spare memory is freed first."""
    with suppress(OutOfMemoryError):
        return gpu.allocate(nbytes)
    _spares(gpu).release()
    return gpu.allocate(nbytes)


class GpuArray(DeviceArray):
    """Holds a row-major array that no command still writes to. Its memory is reused once it has gone."""

    def __init__(
        self, gpu: Gpu, shape: tuple[int, ...], dtype: np.dtype[Any], borrowed: Memory | None = None
    ) -> None:
        """Memory that is `borrowed` stays its owner's."""
        check_process(gpu.name)
        self.gpu, self.shape, self.dtype = gpu, shape, dtype
        self.nbytes = prod(shape) * dtype.itemsize
        self.memory = borrowed or _spares(gpu).take(self.nbytes)
        if borrowed is None:
            # Not at exit, when the array is still alive, and the program's own handlers may yet compute.
            weakref.finalize(self, _spares(gpu).give, self.memory).atexit = False

    def copy(self) -> GpuArray:
        twin = GpuArray(self.gpu, self.shape, self.dtype)
        transfer_now(self.gpu, self.memory, twin.memory)
        return twin

    def to_host(self) -> Array:
        check_process(self.gpu.name)
        array = pinned_result(self.gpu, self.shape, self.dtype)
        if array is None:
            array = np.ndarray(self.shape, self.dtype, allocate(self.nbytes, brief=True))
        transfer_now(self.gpu, self.memory, bytes_of(array))
        return array


AnyArray: TypeAlias = "Array | GpuArray"


def on_gpu(gpu: Gpu, array: AnyArray) -> GpuArray:
    """Returns the array if it is on that GPU, and else a fresh copy there."""
    if isinstance(array, GpuArray) and array.gpu is gpu:
        return array
    result = GpuArray(gpu, array.shape, array.dtype)
    write_mapped(gpu, bytes_of(on_host(array)), result.memory)
    return result


def bytes_of(array: Array) -> Array:
    """Returns a view of a contiguous array."""
    return array.reshape(-1).view(np.uint8)


def first_bytes(buffer: Memory | Array, nbytes: int) -> Any:
    """Returns the start of a buffer, on its own device. One on the host is an array of bytes."""
    if buffer.nbytes < nbytes:
        raise ShapeError(f"{nbytes:,} bytes are needed of a buffer that has {buffer.nbytes:,}.")
    if buffer.nbytes == nbytes:
        return buffer
    return buffer[:nbytes] if isinstance(buffer, np.ndarray) else buffer.part(0, nbytes)


def write_mapped(gpu: Gpu, source: Array, memory: Memory) -> None:
    """Writes bytes straight into mapped device memory, with no buffer between."""
    _check_sizes(source, memory)
    for start in range(0, source.size, _LARGEST_MAPPING):
        piece = source[start : start + _LARGEST_MAPPING]
        with gpu.mapped(memory.part(start, piece.size)) as mapped:
            mapped[:] = piece


def pieces(*buffers: Any) -> list[Any]:
    """Cuts buffers of one size alike, so that the host can copy one piece while a GPU copies another."""
    nbytes = buffers[0].nbytes
    if nbytes <= _PIECE_BYTES:
        return [buffers]
    cuts = [(start, min(_PIECE_BYTES, nbytes - start)) for start in range(0, nbytes, _PIECE_BYTES)]
    return [[x[k : k + n] if isinstance(x, np.ndarray) else x.part(k, n) for x in buffers] for k, n in cuts]


def transfer(source: Memory | Array, destination: Memory | Array) -> list[Command]:
    """Returns the command for a copy, or none if there is nothing to copy."""
    _check_sizes(source, destination)
    return [Transfer(source, destination)] if source.nbytes else []


def transfer_now(gpu: Gpu, source: Memory | Array, destination: Memory | Array) -> None:
    check_process(gpu.name)
    for command in transfer(source, destination):
        run_now(gpu.copies, command)


def _check_sizes(source: Memory | Array, destination: Memory | Array) -> None:
    if source.nbytes != destination.nbytes:
        raise ShapeError(f"{source.nbytes:,} bytes cannot be copied into a buffer of {destination.nbytes:,}.")
