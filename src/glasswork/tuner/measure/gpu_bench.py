"""Measures candidates on a GPU, through a worker that opens the device for itself."""

from __future__ import annotations

from typing import Any

from glasswork.codegen.gpu_c import print_c
from glasswork.devices.gpu import Gpu
from glasswork.devices.gpus import family
from glasswork.kernel.loops import Loops
from glasswork.support.cache import Cache
from glasswork.tuner.measure.bench import Bench, Entrant, RejectedError
from glasswork.tuner.progress import Progress

_DRIVER_SECONDS = 60.0  # A driver may finish compiling a kernel at its first launch.


class GpuBench(Bench):
    _WORKER = "glasswork.tuner.measure.gpu_worker"

    def __init__(self, gpu: Gpu, footprint: int, cache: Cache, progress: Progress) -> None:
        self._device = gpu.name
        super().__init__(gpu.target, 1, footprint, cache, progress)

    def _worker_arguments(self, cache: Cache) -> list[object]:
        return [self._device]

    def _source(self, loops: Loops) -> str:
        return print_c(loops, self.target)

    def _object_code(self, source: str) -> bytes:
        return family(self._device.partition(":")[0]).compile_source(source, self.target)

    def _limit(self, entrant: Entrant) -> float:
        return super()._limit(entrant) + _DRIVER_SECONDS

    def _ask(self, method: str, seconds: float, *arguments: object) -> Any:
        try:
            return super()._ask(method, seconds, *arguments)
        except RejectedError:  # A faulty kernel may leave the device unusable to its process.
            self._stop()
            raise
