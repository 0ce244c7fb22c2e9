"""Represents one open CUDA device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from glasswork.devices.cuda import kernels, memory
from glasswork.devices.cuda.bindings import CallError, driver
from glasswork.devices.cuda.context import CudaContext
from glasswork.devices.cuda.discovery import target_of
from glasswork.devices.cuda.events import Clock
from glasswork.devices.cuda.queue import CudaQueue
from glasswork.devices.gpu import Function, Gpu, Image, Launch, Memory, Recording, Transfer, run_now
from glasswork.errors import UnsupportedError
from glasswork.ir.dtype import Array, DType


def open_gpu(number: int) -> Gpu:
    return CudaGpu(number)


class CudaGpu:
    alignment = memory.ALIGNMENT

    def __init__(self, number: int) -> None:
        self.name = f"cuda:{number}"
        device = driver("cuDeviceGet", number)
        self.target = target_of(device)
        self.memory_bytes: int = driver("cuDeviceTotalMem", device)
        self._context = CudaContext(self.name, device)
        clock = Clock(self._context)
        self.compute, self.copies = CudaQueue(self._context, clock), CudaQueue(self._context, clock)
        self._peers: dict[str, bool] = {}
        self._mappings: list[Array] = []  # idle ones: to pin memory takes far longer than to send it

    def load(self, binary: bytes, names: Sequence[str]) -> list[Function]:
        return [*kernels.load(self._context, binary, names)]

    def allocate(self, nbytes: int) -> Memory:
        return memory.allocate(self._context, nbytes)

    def borrow(self, address: int, nbytes: int) -> Memory:
        """Returns memory that another library, such as PyTorch, owns and keeps alive."""
        return memory.CudaMemory(self._context, address, nbytes, None)

    def wait_for_all(self) -> None:
        """Waits for everything that is queued on this GPU, by other libraries too."""
        self._context.call("cuCtxSynchronize")

    def allocate_pinned(self, nbytes: int) -> Array:
        return memory.allocate_pinned(self._context, nbytes)

    @contextmanager
    def mapped(self, memory: Memory) -> Iterator[Array]:
        """Yields pinned memory to fill and then sends it, since the host cannot address a GPU's memory."""
        pinned = self._mapping(memory.nbytes)
        yield pinned[: memory.nbytes]
        run_now(self.copies, Transfer(pinned[: memory.nbytes], memory))
        self._mappings.append(pinned)

    def image(self, memory: Memory, dtype: DType, width: int, height: int) -> Image:
        raise UnsupportedError(f"{self.name} has no images.")

    def record(self, launches: Sequence[Launch]) -> Recording:
        return kernels.CudaGraph(self._context, launches)

    def is_peer(self, other: Gpu) -> bool:
        if not isinstance(other, CudaGpu) or other is self:
            return False
        if other.name not in self._peers:
            self._peers[other.name] = self._connect(other._context)
        return self._peers[other.name]

    def _mapping(self, nbytes: int) -> Array:
        with suppress(IndexError):
            if (pinned := self._mappings.pop()).size >= nbytes:
                return pinned
        return self.allocate_pinned(nbytes)

    def _connect(self, other: CudaContext) -> bool:
        if not self._context.call("cuDeviceCanAccessPeer", self._context.device, other.device):
            return False
        # Another thread, or another library, may have been first.
        enabled = ["CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED"]
        try:
            self._context.call("cuCtxEnablePeerAccess", other.handle, 0, allow=enabled)
        except CallError as error:
            if error.code not in ("CUDA_ERROR_TOO_MANY_PEERS", "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED"):
                raise
            return False
        return True
