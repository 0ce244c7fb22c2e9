"""Times two calls in turns, and says whether one is faster by more than the noise."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from glasswork.ir.dtype import Array

ROUNDS = 15
# Of 15 fair coins, fewer than three fall on one side in under 1% of tries. So without its two lowest and two
# highest, the rounds' ratios span the true median with a confidence of 99%.
_OUTLIERS = 2
# Two copies of one plan differ by up to this much, for all the rounds, through where their memory lies.
_LEAST_GAP = 0.03
_TURN_SECONDS = 0.06
_MOST_CALLS = 200  # in a turn. A tiny plan's median has long settled by then.

Timed = Callable[[], Array]  # runs once, and returns each step's nanoseconds


@dataclass(frozen=True)
class Speed:
    a_ms: float
    b_ms: float
    ratio: float  # B's time over A's, taken within each round, since a machine's speed drifts
    low: float  # The true ratio is very likely between these two.
    high: float
    a_steps_ms: Sequence[float] = ()
    b_steps_ms: Sequence[float] = ()

    @property
    def verdict(self) -> str:
        """Of B."""
        if self.low > 1 and self.ratio > 1 + _LEAST_GAP:
            return "slower"
        return "faster" if self.high < 1 and self.ratio < 1 / (1 + _LEAST_GAP) else "within noise"


def race(a: Timed, b: Timed, clock: Callable[[], float] = time.perf_counter) -> Speed:
    totals: tuple[list[float], list[float]] = [], []
    steps: tuple[list[Array], list[Array]] = [], []
    for number in range(ROUNDS):
        for side in (0, 1) if number % 2 else (1, 0):  # Neither always follows the other.
            seconds, nanoseconds = _turn((a, b)[side], clock)
            totals[side].append(seconds)
            steps[side].append(nanoseconds)
    ratios = sorted(y / x for x, y in zip(*totals, strict=True))
    a_ms, b_ms = (median(seconds) * 1e3 for seconds in totals)
    a_steps, b_steps = ((np.median(each, axis=0) / 1e6).tolist() for each in steps)
    return Speed(a_ms, b_ms, median(ratios), ratios[_OUTLIERS], ratios[-1 - _OUTLIERS], a_steps, b_steps)


def _turn(call: Timed, clock: Callable[[], float]) -> tuple[float, Array]:
    call()  # The other side has just had the caches.
    seconds: list[float] = []
    steps = []
    while sum(seconds) < _TURN_SECONDS and len(seconds) < _MOST_CALLS:
        start = clock()
        steps.append(call())
        seconds.append(clock() - start)
    return median(seconds), np.median(steps, axis=0)
