"""Runs a schedule for a test, which is in a forked child.

No GPU's driver survives a fork, and the parent has opened one to learn its target. So for a GPU the child
only writes the kernels' sources, with the compiler as it found it, and a new process compiles and runs them.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glasswork.compiler.backend import Backend
from glasswork.compiler.pipeline import compile_schedule
from glasswork.devices.gpus import find_gpu
from glasswork.execute.executable import Executable
from glasswork.execute.weights import WeightStore
from glasswork.ir.choices import Json
from glasswork.ir.dtype import Array, DType
from glasswork.program.domain import Sizes
from glasswork.program.source import Span
from glasswork.schedule.plan import Schedule
from glasswork.support.cache import Cache
from glasswork.support.timing import repeat
from glasswork.support.workers import Worker, serve_calls

if TYPE_CHECKING:
    from glasswork.debug.subject import Subject

_TIMING_SECONDS = 0.5


class Result(NamedTuple):
    outputs: Mapping[str, Array]
    seconds: float  # of a run, if it was timed


def run_schedule(subject: Subject, scheduled: Schedule, *, is_timed: bool) -> Result:
    if subject.place.gpu:
        with Worker(__name__) as worker:  # It dies with this fork, and so shares its time limit.
            outputs, seconds = worker.call(_request(subject, scheduled, is_timed), timeout=None)
        return Result(_unpacked(outputs), seconds)
    program = compile_schedule(scheduled, subject.target, subject.engine.cache)
    executable = Executable(program, subject.weights, WeightStore(subject.source), subject.threads)
    return _run(executable, subject.feeds, subject.sizes, is_timed)


def _run(executable: Executable, feeds: Mapping[str, Array], sizes: Sizes, is_timed: bool) -> Result:
    outputs = executable.run(feeds, sizes)
    times = repeat(lambda: executable.run(feeds, sizes), _TIMING_SECONDS) if is_timed else [0.0]
    return Result(outputs, median(times))


class _Sources(Backend):
    """Gives each kernel's source in the place of its binary."""

    def _find(self, key: str, source: str) -> bytes:
        return source.encode()


def _request(subject: Subject, scheduled: Schedule, is_timed: bool) -> Json:
    program = compile_schedule(scheduled, subject.target, Cache(None), backend=_Sources)
    read, folder = subject.source.read, subject.options.cache_folder()
    return {
        "device": subject.options.device,
        "cache": folder and os.fspath(folder),
        "program": pickle.dumps(program),
        "weights": [(k, read(x).tobytes() if isinstance(x, Span) else x) for k, x in subject.weights.items()],
        "feeds": _packed(subject.feeds),
        "sizes": list(subject.sizes.items()),
        "is_timed": is_timed,
    }


def _answer(request: Json) -> tuple[Json, float]:
    gpu, program = find_gpu(request["device"]), pickle.loads(request["program"])
    with Backend(gpu.target, Cache(request["cache"] and Path(request["cache"]))) as backend:
        for source in program.kernels.values():
            backend.submit(source.decode(), is_kernel=True)
        program = replace(program, kernels=backend.finish(lambda: None))
    executable = Executable(program, dict(request["weights"]), WeightStore(None, gpu), threads=1)
    result = _run(executable, _unpacked(request["feeds"]), dict(request["sizes"]), request["is_timed"])
    return _packed(result.outputs), result.seconds


def _packed(arrays: Mapping[str, Array]) -> Json:
    return [(name, DType.of(x.dtype).name, x.shape, x.tobytes()) for name, x in arrays.items()]


def _unpacked(data: Json) -> dict[str, Array]:
    return {name: np.frombuffer(raw, DType[dtype].numpy).reshape(shape) for name, dtype, shape, raw in data}


if __name__ == "__main__":
    serve_calls(_answer)
