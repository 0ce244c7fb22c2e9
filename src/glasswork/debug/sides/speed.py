"""Times two calls in turns, and says whether one is faster by more than the noise."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import numpy as np

from glasswork.ir.dtype import Array

WITHIN_NOISE = "within noise"

# Rounds, with how many of the lowest and highest ratios to drop. Of 15 fair coins, at most 2 fall on one
# side in under 1% of tries, as do at most 11 of 41. So what is left spans the true median in 99%.
_OUTLIERS = {15: 2, 41: 11}
# A span of ratios wider than this could hide a change that matters, so the race goes on.
_WIDEST_NOISE = 0.08
# Two copies of one plan differ by up to this much, for all the rounds, through where their memory lies.
_LEAST_GAP = 0.03
_TURN_SECONDS = 0.06
_MOST_CALLS = 200  # in a turn. A tiny plan's median has long settled by then.

Timed = Callable[[], Array]  # runs once, and returns each step's nanoseconds


@dataclass(frozen=True)
class Speed:
    a_ms: float
    b_ms: float
    rounds: int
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
        return "faster" if self.high < 1 and self.ratio < 1 / (1 + _LEAST_GAP) else WITHIN_NOISE


def race(a: Timed, b: Timed, clock: Callable[[], float] = time.perf_counter) -> Speed:
    turns: tuple[list[_Turn], list[_Turn]] = [], []
    for rounds in _OUTLIERS:
        for number in range(len(turns[0]), rounds):
            for side in (0, 1) if number % 2 else (1, 0):  # Neither always follows the other.
                turns[side].append(_turn((a, b)[side], clock))
        speed = _summary(*turns)
        if speed.verdict != WITHIN_NOISE or speed.high - speed.low < _WIDEST_NOISE:
            break
    return speed


class _Turn(NamedTuple):
    """Medians over some calls."""

    seconds: float
    steps: Array


def _summary(a: Sequence[_Turn], b: Sequence[_Turn]) -> Speed:
    ratios = sorted(y.seconds / x.seconds for x, y in zip(a, b, strict=True))
    low, high = ratios[_OUTLIERS[len(a)]], ratios[-1 - _OUTLIERS[len(a)]]
    a_ms, b_ms = (median(x.seconds for x in turns) * 1e3 for turns in (a, b))
    a_steps, b_steps = ((np.median([x.steps for x in turns], axis=0) / 1e6).tolist() for turns in (a, b))
    return Speed(a_ms, b_ms, len(a), median(ratios), low, high, a_steps, b_steps)


def _turn(call: Timed, clock: Callable[[], float]) -> _Turn:
    call()  # The other side has just had the caches.
    seconds: list[float] = []
    steps = []
    while sum(seconds) < _TURN_SECONDS and len(seconds) < _MOST_CALLS:
        start = clock()
        steps.append(call())
        seconds.append(clock() - start)
    return _Turn(median(seconds), np.median(steps, axis=0))
