"""A routine's steps as legs: runs that the host hands over in one go."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple, TypeAlias

from glasswork.ir.devices import HOST
from glasswork.program.program import Step
from glasswork.program.slots import Slot

Spot: TypeAlias = tuple[str, Slot]  # a device's name, and a buffer there. An input may be on several.


class Kind(Enum):
    COPY = auto()
    HOST = auto()  # kernels and custom steps, for the CPU's own launcher
    CUSTOM = auto()  # a Python function of values that are on a GPU
    KERNELS = auto()


class Leg(NamedTuple):
    kind: Kind
    device: str
    numbers: range  # of its steps
    spots: Collection[Spot]  # all that they touch, in order


def spots_of(step: Step) -> list[Spot]:
    if step.is_copy:
        return list(zip((step.source, step.device), step.slots, strict=True))
    return [(step.device, slot) for slot in step.slots]


def find_legs(steps: Sequence[Step]) -> list[Leg]:
    legs, first = [], 0
    for (kind, device, _), run in groupby(_keys(steps)):
        numbers = range(first, first := first + len(list(run)))
        spots = dict.fromkeys(spot for k in numbers for spot in spots_of(steps[k]))
        legs.append(Leg(kind, device, numbers, spots.keys()))
    return legs


def _keys(steps: Sequence[Step]) -> Iterator[tuple[Kind, str, int]]:
    """Equal for the steps of one leg. A GPU starts another where it first needs what a copy brings."""
    arriving: set[Spot] = set()
    cuts = 0
    for step in steps:
        kind, spots = _kind(step), spots_of(step)
        must_wait = kind is not Kind.HOST and not arriving.isdisjoint(spots)
        cuts += must_wait or kind in (Kind.COPY, Kind.CUSTOM)
        arriving.difference_update(spots)
        if kind is Kind.COPY:
            arriving.add(spots[1])
        yield kind, step.device, cuts


def _kind(step: Step) -> Kind:
    if step.is_copy:
        return Kind.COPY
    if step.device == HOST:
        return Kind.HOST
    return Kind.CUSTOM if step.is_custom else Kind.KERNELS
