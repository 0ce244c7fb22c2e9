"""Runs a schedule for a test, which is in a forked child.

No GPU's driver survives a fork, and the parent has opened one to learn its target. So for a GPU the child
only writes the kernels' sources, with the compiler as it found it, and a new process compiles and runs them.
"""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from dataclasses import replace
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

from glasswork.compiler.backend import Backend
from glasswork.compiler.pipeline import compile_schedule
from glasswork.devices.gpus import find_gpu
from glasswork.execute.executable import Executable
from glasswork.execute.weights import WeightStore, weight_bytes
from glasswork.ir.dtype import Array
from glasswork.program.domain import Sizes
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
    if subject.place.gpu is None:
        program = compile_schedule(scheduled, subject.target, subject.engine.cache)
        executable = Executable(program, subject.weights, WeightStore(subject.source), subject.threads)
        return _run(executable, subject.feeds, subject.sizes, is_timed)
    program = compile_schedule(scheduled, subject.target, Cache(None), backend=_Sources)
    weights = {name: weight_bytes(x, subject.source) for name, x in subject.weights.items()}
    request = subject.options, program, weights, subject.feeds, subject.sizes, is_timed
    with Worker(__name__) as worker:  # It dies with this fork, and so shares its time limit.
        return Result(*pickle.loads(worker.call(pickle.dumps(request), timeout=None)))


def _run(executable: Executable, feeds: Mapping[str, Array], sizes: Sizes, is_timed: bool) -> Result:
    outputs = executable.run(feeds, sizes)
    times = repeat(lambda: executable.run(feeds, sizes), _TIMING_SECONDS) if is_timed else [0.0]
    return Result(outputs, median(times))


class _Sources(Backend):
    """Gives each kernel's source in the place of its binary."""

    def _find(self, key: str, source: str) -> bytes:
        return source.encode()


def _answer(request: bytes) -> bytes:
    options, program, weights, *call = pickle.loads(request)
    gpu = find_gpu(options.device)
    with Backend(gpu.target, Cache(options.cache_folder())) as backend:
        for source in program.kernels.values():
            backend.submit(source.decode(), is_kernel=True)
        program = replace(program, kernels=backend.finish(lambda: None))
    return pickle.dumps(tuple(_run(Executable(program, weights, WeightStore(None, gpu), threads=1), *call)))


if __name__ == "__main__":
    serve_calls(_answer)
