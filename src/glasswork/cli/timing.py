"""Times a model kernel by kernel, for `--profile`. All times are in seconds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from glasswork.engine.plan import EnginePlan, Visit
from glasswork.engine.recording.switch import record_profile
from glasswork.engine.step_log import result_text
from glasswork.ir.dtype import Array
from glasswork.ir.index import evaluate
from glasswork.program.domain import Sizes
from glasswork.program.profile import CostTotal, StepCost, add_up
from glasswork.program.program import KernelStep, Step
from glasswork.support.timing import repeat

BENCH_SECONDS = 2.0  # how long a model is timed for, as a whole or by kernel


class KernelProfile(NamedTuple):
    """Holds the steps of a segment that run one kernel, and what they cost in a call."""

    steps: list[Step]
    result: str  # the type of the first one's
    total: CostTotal


def profile(visits: Mapping[EnginePlan, Visit], feeds: Mapping[str, Array]) -> list[KernelProfile]:
    """Returns the kernels of the plans that serve one call, slowest first."""
    steps: list[tuple[Step, Sizes]] = []
    costs = []
    for segment, (plan, visit) in enumerate(visits.items()):
        times = _step_seconds(plan, visit.feeds or feeds, visit.sizes, BENCH_SECONDS / len(visits))
        for step, seconds in zip(plan.program.steps, times, strict=True):
            steps.append((step, visit.sizes))
            work = evaluate(step.flops, visit.sizes), evaluate(step.traffic, visit.sizes)
            costs.append(StepCost(segment, visit.runs, seconds, *work))
    kernels = [step.kernel if isinstance(step, KernelStep) else k for k, (step, _) in enumerate(steps)]
    return [
        KernelProfile([steps[k][0] for k in x.steps], result_text(*steps[x.steps[0]]), x)
        for x in add_up(costs, kernels)
    ]


def _step_seconds(plan: EnginePlan, feeds: Mapping[str, Array], sizes: Sizes, budget: float) -> list[float]:
    """Returns each step's median time. A trace gets these too, so that the viewer shows the same."""
    executable, samples = plan.link(plan.weights), list[Array]()

    def sample() -> None:
        samples.append(np.zeros(len(plan.program.steps), np.int64))
        executable.run(feeds, sizes, samples[-1])

    repeat(sample, budget)
    seconds: list[float] = (np.median(samples[1:], axis=0) / 1e9).tolist()
    record_profile(plan.engine.options, plan.program, sizes, seconds)
    return seconds
