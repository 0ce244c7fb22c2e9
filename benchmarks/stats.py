"""The arithmetic behind the figures.

A shared machine's speed drifts, so times are only ever divided by others from the same round.
"""

from collections.abc import Sequence
from statistics import median
from typing import TypeVar

import numpy as np

from benchmarks.models import Array

T = TypeVar("T")


def relative_error(got: Array, want: Array) -> float:
    """The L2 norm of the difference over that of `want`. Infinite for a wrong shape or a NaN."""
    if got.shape != want.shape or not np.isfinite(got).all():
        return float("inf")
    want = want.astype(np.float64)
    # Not `np.linalg.norm`, which wakes BLAS threads that would spin into the next engine's turn.
    return float(np.sqrt(np.square(got - want).sum() / np.square(want).sum()))


def ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]


def median_ratio(above: Sequence[float], below: Sequence[float]) -> float:
    return median(ratios(above, below))


def speedups(ours: Sequence[float], peers: Sequence[Sequence[float]]) -> list[float]:
    """For each round, the time of that round's fastest peer over ours."""
    return ratios([min(times) for times in zip(*peers, strict=True)], ours)


def turns(players: Sequence[T], round_number: int) -> list[T]:
    """A round's order. It rotates, so that nobody always goes first."""
    first = round_number % len(players)
    return [*players[first:], *players[:first]]
