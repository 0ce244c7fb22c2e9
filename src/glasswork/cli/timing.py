"""Times a model: alone, in turns with another runtime, or kernel by kernel. All times are in seconds."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median

import numpy as np

from glasswork.execute.executable import Executable
from glasswork.ir.dtype import Array
from glasswork.ir.index import evaluate
from glasswork.program.domain import Sizes
from glasswork.program.program import KernelStep, Program, Step

BENCH_SECONDS = 2.0
_LEAST_RUNS = 5
_MOST_RUNS = 2000  # A tiny model's median has long settled by then.
_ROUNDS = 7
_NAP_SECONDS, _MOST_NAPS = 0.02, 25  # A nap is longer than the tick by which other threads' time is counted.


def timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _settle() -> None:
    """Waits until this process is idle. NumPy's and ONNX Runtime's threads spin on after a call."""
    for _ in range(_MOST_NAPS):
        start = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - start < _NAP_SECONDS / 10:
            return


def repeat(
    call: Callable[[], object], seconds: float = BENCH_SECONDS, least: int = _LEAST_RUNS
) -> list[float]:
    """The time of each of several calls, after one to warm up."""
    _settle()
    call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < least or (len(times) < _MOST_RUNS and time.perf_counter() < end):
        times.append(timed(call))
    return times


@dataclass(frozen=True)
class Race:
    """Medians over the rounds. The machine's speed drifts, so the ratio is taken within each round."""

    ours: float
    theirs: float
    speedup: float
    rounds: int = _ROUNDS


def race(ours: Callable[[], object], theirs: Callable[[], object]) -> Race:
    def turn(call: Callable[[], object]) -> float:
        return median(repeat(call, BENCH_SECONDS / _ROUNDS, least=1))

    rounds = [(turn(ours), turn(theirs)) for _ in range(_ROUNDS)]
    return Race(median(a for a, _ in rounds), median(b for _, b in rounds), median(b / a for a, b in rounds))


@dataclass(frozen=True)
class KernelProfile:
    """The totals over the steps that run one kernel."""

    steps: list[Step]
    seconds: float
    flops: int
    traffic: int


def profile(
    program: Program,
    executable: Executable,
    feeds: Mapping[str, Array],
    sizes: Sizes,
    runs: int,
    budget: float,
) -> list[KernelProfile]:
    """A step's time is its median over the samples, times the `runs` that one call makes of its program."""
    samples: list[Array] = []

    def sample() -> None:
        samples.append(np.zeros(len(program.steps), np.int64))
        executable.run(feeds, sizes, samples[-1])

    repeat(sample, budget)
    seconds = np.median(samples[1:], axis=0) / 1e9
    numbers: dict[str, list[int]] = {}
    for number, step in enumerate(program.steps):
        numbers.setdefault(step.kernel if isinstance(step, KernelStep) else str(number), []).append(number)
    rows = []
    for group in numbers.values():
        steps = [program.steps[number] for number in group]
        flops = sum(evaluate(step.flops, sizes) for step in steps)
        traffic = sum(evaluate(step.traffic, sizes) for step in steps)
        rows.append(KernelProfile(steps, runs * float(seconds[group].sum()), runs * flops, runs * traffic))
    return rows
