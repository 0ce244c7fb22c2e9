"""The arithmetic behind the figures.

A shared machine's speed drifts, so times are only ever divided by others from the same round.
"""

from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import TypeVar

import numpy as np

from benchmarks.models import Array

T = TypeVar("T")

CHUNK = 1 << 16  # elements compared at a time, so that the float64 copies of a large result stay in the cache


def relative_error(got: Array, want: Array) -> float:
    """The L2 norm of the difference over that of `want`. Infinite for a wrong shape or a NaN."""
    if got.shape != want.shape or not np.isfinite(got).all():
        return float("inf")
    got, want, wrong, whole = got.ravel(), want.ravel(), 0.0, 0.0
    for start in range(0, want.size, CHUNK):
        part = want[start : start + CHUNK].astype(np.float64)
        # Not `np.linalg.norm`, which wakes BLAS threads that would spin into the next engine's turn.
        wrong += np.square(got[start : start + CHUNK] - part).sum()
        whole += np.square(part).sum()
    return float(np.sqrt(wrong / whole))


def ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]


def median_ratio(above: Sequence[float], below: Sequence[float]) -> float:
    return median(ratios(above, below))


def speedups(ours: Sequence[float], peers: Sequence[Sequence[float]]) -> list[float]:
    """For each round, the time of that round's fastest peer over ours."""
    return ratios([min(times) for times in zip(*peers, strict=True)], ours)


def turns(players: Sequence[T], round_number: int) -> list[T]:
    """A round's order. It rotates, so that nobody always goes first."""
    first = round_number % max(len(players), 1)
    return [*players[first:], *players[:first]]


def interleave(players: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    """What each player returns in each round, where they take turns."""
    results: dict[str, list[T]] = {name: [] for name in players}
    for number in range(rounds):
        for name in turns(list(players), number):
            results[name].append(players[name]())
    return results
