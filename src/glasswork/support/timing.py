"""Times a call alone, or races several against each other. Times are in seconds unless a name says otherwise.

A machine's speed drifts. So contenders take turns, and a time is only divided by one from the same round.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, count, islice
from statistics import median
from typing import TypeVar

import numpy as np
import numpy.typing as npt

T = TypeVar("T")

WITHIN_NOISE = "within noise"

_MOST_RUNS = 2000  # A tiny model's median has long settled by then.
_NAP_SECONDS, _MOST_NAPS = 0.02, 25  # A nap outlasts the clock tick that counts other threads' time.
_RISK = 0.01  # the chance that the true ratio lies outside its interval
# An interval wider than this could hide a change that matters, so the race goes on.
_WIDEST_INTERVAL = 0.08
# Two copies of one plan differ by up to this much, in all the rounds, through where their memory lies.
_LEAST_GAP = 0.03


@dataclass(frozen=True)
class Ratio:
    """One contender's time divided by another's, in each round. A few disturbed rounds do not move it."""

    rounds: Sequence[float]

    @staticmethod
    def of(ours: npt.ArrayLike, theirs: npt.ArrayLike) -> Ratio:
        return Ratio(np.divide(ours, theirs).tolist())

    @property
    def median(self) -> float:
        return median(self.rounds)

    @property
    def at_most(self) -> float:
        """The median plus about one standard error. A search, which has few rounds to spare, goes by this."""
        low, high = np.quantile(np.log(self.rounds), [0.25, 0.75])
        return self.median * math.exp((high - low) / math.sqrt(len(self.rounds)))

    @property
    def interval(self) -> tuple[float, float]:
        """The 99% confidence interval of the median, by the sign test. Under 8 rounds it is their range."""
        ratios, n = sorted(self.rounds), len(self.rounds)
        tails = accumulate(2 * math.comb(n, k) / 2**n for k in range(n))
        outliers = max(0, sum(chance < _RISK for chance in tails) - 1)
        return ratios[outliers], ratios[-1 - outliers]


@dataclass(frozen=True)
class Speed:
    """The result of a race. `ratio` is B's time over A's, and `low` to `high` its interval."""

    a_ms: float
    b_ms: float
    rounds: int
    ratio: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        """Whether B is "slower", "faster" or within noise."""
        if self.low > 1 and self.ratio > 1 + _LEAST_GAP:
            return "slower"
        return "faster" if self.high < 1 and self.ratio < 1 / (1 + _LEAST_GAP) else WITHIN_NOISE


def repeat(call: Callable[[], object], seconds: float, least: int = 5) -> list[float]:
    """Returns the times of as many calls as fit in `seconds`, and at least `least`, after a warm-up."""
    _wait_until_idle()
    call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < least or (len(times) < _MOST_RUNS and time.perf_counter() < end):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def take_turns(turns: Sequence[Callable[[], T]], *, rotate: bool) -> Iterator[list[T]]:
    """Yields round after round of what each turn returns.

    With `rotate`, each round starts one place later, so a steady drift favours nobody. That suits only turns
    that warm up first, since a contender may then follow itself and find its own data in the caches.
    """
    for number in count():
        order = [(k + number * rotate) % len(turns) for k in range(len(turns))]
        results = {k: turns[k]() for k in order}
        yield [results[k] for k in range(len(turns))]


def race(
    a: Callable[[], object],
    b: Callable[[], object],
    lengths: Sequence[int] = (15, 41),
    turn_seconds: float = 0.06,
) -> Speed:
    """Times two calls in turns, for the first of these numbers of rounds that gives a clear verdict."""

    def turn(call: Callable[[], object]) -> float:
        return median(repeat(call, turn_seconds, least=1))

    coming = take_turns([partial(turn, a), partial(turn, b)], rotate=True)
    rounds: list[list[float]] = []
    for length in lengths:
        rounds += islice(coming, length - len(rounds))
        a_times, b_times = zip(*rounds, strict=True)
        ratio = Ratio.of(b_times, a_times)
        speed = Speed(median(a_times) * 1e3, median(b_times) * 1e3, length, ratio.median, *ratio.interval)
        if speed.verdict != WITHIN_NOISE or speed.high - speed.low < _WIDEST_INTERVAL:
            break
    return speed


def _wait_until_idle() -> None:
    """Waits for this process's other threads. NumPy's and ONNX Runtime's spin on after a call."""
    for _ in range(_MOST_NAPS):
        start = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - start < _NAP_SECONDS / 10:
            return
