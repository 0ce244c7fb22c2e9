"""Shares out a budget among kernels, by the time that each might save, and searches them on this machine."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from glasswork.ir.index import evaluate
from glasswork.kernel.estimates import flops
from glasswork.tuner.measure.bench import Bench
from glasswork.tuner.measure.builds import Build, Site
from glasswork.tuner.measure.races import Race
from glasswork.tuner.progress import Allowance
from glasswork.tuner.search.experience import Experience, combined
from glasswork.tuner.search.kernels import Assignment, Outcome, search_kernel

# A shorter search is spent on checking the default. Kernels that would get less wait for a later run.
_LEAST_SECONDS, _LEAST_TRIALS = 0.7, 10
# So many earlier trials halve a kernel's priority, so that a later run gets round to the others. It is
# about one round of a kernel's single changes, after which gains are rarer.
_TRIALS_THAT_HALVE = 50
_SURELY_NEEDED = 0.8  # No tactic saves this part of a kernel's time at the pace of the model's best kernel.


class Job(NamedTuple):
    site: Site
    assignment: Assignment
    seconds: float  # that the model spends in the kernel, less what no tactic could save

    @property
    def priority(self) -> float:
        return max(self.seconds, 1e-9) / (1 + len(self.assignment.remembered) / _TRIALS_THAT_HALVE)


def room_to_gain(build: Build, race: Race) -> dict[str, float]:
    """Returns the seconds that each kernel might save, which are few near the machine's ceiling."""
    work: Counter[str] = Counter()
    for site in build.sites:
        work[site.key] += sum(x.runs * evaluate(flops(site.origin.kernel), x.sizes) for x in site.case.calls)
    seconds = {key: race.seconds(build, key) for key in work}
    pace = max([1.0, *(work[key] / seconds[key] for key in work)])
    return {key: seconds[key] - _SURELY_NEEDED * work[key] / pace for key in work}


class Turn(NamedTuple):
    job: Job
    seconds: float
    trials: float


class BudgetScheduler:
    """Hands out the budget, the highest priority first. What a search leaves goes to later ones."""

    def __init__(self, jobs: Sequence[Job], allowance: Allowance) -> None:
        self._waiting, self._allowance = list(jobs), allowance
        self._promised: dict[str, float] = {}  # trials, to the searches that are under way
        self._experience: Experience = {}

    def take(self, machines: int = 1) -> Turn | None:
        seconds, trials = self._allowance.left()
        trials -= sum(self._promised.values()) if math.isfinite(trials) else 0
        if not self._waiting or seconds <= 0 or trials <= 0:
            return None
        self._waiting.sort(key=lambda job: -job.priority)
        weights = [job.priority for job in self._waiting]
        room = min(seconds * machines / _LEAST_SECONDS, trials / _LEAST_TRIALS)
        served = (
            total
            for weight, total in zip(weights, accumulate(weights), strict=True)
            if weight * room >= total
        )
        share = weights[0] / max(served, default=weights[0])
        trials = math.ceil(trials * share) if math.isfinite(trials) else trials
        job = self._waiting.pop(0)
        job = job._replace(assignment=replace(job.assignment, experience=self._experience))
        turn = Turn(job, seconds * min(1, share * machines), trials)
        self._promised[turn.job.assignment.key] = trials
        return turn

    def finish(self, turn: Turn, outcome: Outcome | None) -> None:
        """Ends a turn. Without an outcome, the job waits for another."""
        del self._promised[turn.job.assignment.key]
        if outcome:
            self._experience = combined(self._experience, outcome.experience)
        else:
            self._waiting.append(turn.job)


def search_here(scheduler: BudgetScheduler, bench: Bench) -> Iterator[tuple[Job, Outcome]]:
    while turn := scheduler.take():
        job, allowance = turn.job, Allowance(bench.progress, turn.seconds, turn.trials)
        outcome = search_kernel(bench, job.site.origin, job.assignment, allowance)
        scheduler.finish(turn, outcome)
        yield job, outcome
