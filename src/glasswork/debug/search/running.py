"""Runs a schedule for a test, which is in a forked child.

No GPU's driver survives a fork, and the parent has opened one to learn its target. So for a GPU the child
only writes the kernels' sources, with the compiler as it found it, and a new process compiles and runs them.
"""

from __future__ import annotations

import io
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glasswork.compiler.backend import Backend
from glasswork.compiler.pipeline import compile_schedule
from glasswork.debug.children import ChildError, end_after, last_words
from glasswork.debug.search.trials import Kind, outcome_of
from glasswork.debug.versions import this_version
from glasswork.devices.gpus import find_gpu
from glasswork.errors import Error
from glasswork.execute.executable import Executable
from glasswork.execute.weights import WeightStore
from glasswork.ir.choices import Json
from glasswork.ir.dtype import Array, DType
from glasswork.program.domain import Sizes
from glasswork.program.program import Program
from glasswork.program.source import Span
from glasswork.schedule.plan import Schedule
from glasswork.support.cache import Cache
from glasswork.tuner.measure.messages import receive, send

if TYPE_CHECKING:
    from glasswork.debug.subject import Subject

_TIMING_SECONDS, _LEAST_RUNS, _MOST_RUNS = 0.5, 5, 200


class Result(NamedTuple):
    outputs: Mapping[str, Array]
    seconds: float  # of a run, if it was timed


def run_schedule(subject: Subject, scheduled: Schedule, *, is_timed: bool) -> Result:
    if subject.place.gpu:
        return _ask(_request(subject, scheduled, is_timed))
    program = compile_schedule(scheduled, subject.target, Cache(subject.options.cache_folder()))
    executable = Executable(program, subject.weights, WeightStore(subject.source), subject.threads)
    return _run(executable, subject.feeds, subject.sizes, is_timed)


def _run(executable: Executable, feeds: Mapping[str, Array], sizes: Sizes, is_timed: bool) -> Result:
    outputs = executable.run(feeds, sizes)
    return Result(outputs, _median_seconds(lambda: executable.run(feeds, sizes)) if is_timed else 0)


def _median_seconds(call: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < _LEAST_RUNS or (len(times) < _MOST_RUNS and sum(times) < _TIMING_SECONDS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return median(times)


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
        "program": json.dumps(program.to_json()),
        "weights": [(k, read(x).tobytes() if isinstance(x, Span) else x) for k, x in subject.weights.items()],
        "feeds": _packed(subject.feeds),
        "sizes": list(subject.sizes.items()),
        "is_timed": is_timed,
        "seconds_left": signal.getitimer(signal.ITIMER_REAL)[0],
    }


def _ask(request: Json) -> Result:
    """The new process has what is left of this one's time, so it never outlives that."""
    version, message = this_version(), io.BytesIO()
    send(message, request)
    command = version.command("-m", __name__)
    done = subprocess.run(command, input=message.getbuffer(), env=version.environment(), capture_output=True)
    if done.returncode:
        raise ChildError(done.returncode, last_words(done.stderr.decode(errors="replace")))
    kind, *answer = receive(io.BytesIO(done.stdout))
    if kind != Kind.GOOD:
        raise (Error if kind == Kind.REFUSED else RuntimeError)(*answer)
    return Result(_unpacked(answer[0]), answer[1])


def _answer(request: Json) -> Result:
    gpu, program = find_gpu(request["device"]), Program.from_json(json.loads(request["program"]))
    with Backend(gpu.target, Cache(request["cache"] and Path(request["cache"]))) as backend:
        for source in program.kernels.values():
            backend.submit(source.decode(), is_kernel=True)
        program = replace(program, kernels=backend.finish(lambda: None))
    executable = Executable(program, dict(request["weights"]), WeightStore(None, gpu), threads=1)
    return _run(executable, _unpacked(request["feeds"]), dict(request["sizes"]), request["is_timed"])


def _packed(arrays: Mapping[str, Array]) -> Json:
    return [(name, DType.of(x.dtype).name, x.shape, x.tobytes()) for name, x in arrays.items()]


def _unpacked(data: Json) -> dict[str, Array]:
    return {name: np.frombuffer(raw, DType[dtype].numpy).reshape(shape) for name, dtype, shape, raw in data}


def _serve() -> None:
    request, replies = receive(sys.stdin.buffer), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A driver may print.
    end_after(request["seconds_left"])
    try:
        outputs, seconds = _answer(request)
        send(replies, [Kind.GOOD, _packed(outputs), seconds])
    except Exception as error:
        send(replies, outcome_of(error))


if __name__ == "__main__":
    _serve()
