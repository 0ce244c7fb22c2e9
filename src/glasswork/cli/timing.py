"""Times a model kernel by kernel, for `--profile`. All times are in seconds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from glasswork.execute.executable import Executable
from glasswork.ir.dtype import Array
from glasswork.ir.index import evaluate
from glasswork.program.domain import Sizes
from glasswork.program.program import KernelStep, Program, Step
from glasswork.support.timing import repeat

BENCH_SECONDS = 2.0  # how long a model is timed for, as a whole or by kernel


@dataclass(frozen=True)
class KernelProfile:
    """Holds the totals over the steps that run one kernel."""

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
    """Returns each kernel's profile: its steps' median times, multiplied by the `runs` in one call."""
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
