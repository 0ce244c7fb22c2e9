"""Adds up the times of a call's steps by kernel. `--profile` prints the result, and the viewer shows it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple


class StepCost(NamedTuple):
    """Holds what one run of a step costs, and how often a call runs it."""

    segment: int
    trips: int
    seconds: float
    flops: int
    traffic: int


class CostTotal(NamedTuple):
    """Holds what some steps of one segment cost in one call, over all its trips."""

    steps: list[int]
    trips: int
    seconds: float
    flops: int
    traffic: int


def add_up(costs: Sequence[StepCost], keys: Sequence[Hashable]) -> list[CostTotal]:
    """Returns a total for the steps of each segment that have one key, such as a kernel's, slowest first."""
    groups: dict[Hashable, list[int]] = {}
    for number, (cost, key) in enumerate(zip(costs, keys, strict=True)):
        groups.setdefault((cost.segment, key), []).append(number)
    return sorted((total(costs, each) for each in groups.values()), key=lambda x: (-x.seconds, -x.flops))


def total(costs: Sequence[StepCost], numbers: Sequence[int]) -> CostTotal:
    own = [costs[k] for k in numbers]
    return CostTotal(
        list(numbers),
        max((x.trips for x in own), default=0),
        sum(x.trips * x.seconds for x in own),
        sum(x.trips * x.flops for x in own),
        sum(x.trips * x.traffic for x in own),
    )
