"""Cuts a routine's steps into groups, each of which the host hands to a device in one go."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple, TypeAlias

from glasswork.ir.devices import HOST
from glasswork.program.program import CopyStep, CustomStep, Step
from glasswork.program.slots import Slot

DeviceSlot: TypeAlias = tuple[str, Slot]  # a device's name, and a buffer there. An input may be on several.


class GroupKind(Enum):
    COPY = auto()
    HOST = auto()  # kernels and custom steps, for the CPU's own launcher
    CUSTOM = auto()  # a Python function of values that are on a GPU
    KERNELS = auto()


class StepGroup(NamedTuple):
    kind: GroupKind
    device: str
    numbers: range  # of its steps
    slots: Collection[DeviceSlot]  # all that they touch, in order


def device_slots(step: Step) -> list[DeviceSlot]:
    if isinstance(step, CopyStep):
        return list(zip((step.source, step.device), step.slots, strict=True))
    return [(step.device, slot) for slot in step.slots]


def group_steps(steps: Sequence[Step]) -> list[StepGroup]:
    groups, first = [], 0
    for (kind, device, _), run in groupby(_keys(steps)):
        numbers = range(first, first := first + len(list(run)))
        slots = dict.fromkeys(where for k in numbers for where in device_slots(steps[k]))
        groups.append(StepGroup(kind, device, numbers, slots.keys()))
    return groups


def _keys(steps: Sequence[Step]) -> Iterator[tuple[GroupKind, str, int]]:
    """Yields keys that are equal within a group. A GPU starts another where it first waits for a copy."""
    arriving: set[DeviceSlot] = set()
    cuts = 0
    for step in steps:
        kind, slots = _kind(step), device_slots(step)
        must_wait = kind is not GroupKind.HOST and not arriving.isdisjoint(slots)
        cuts += must_wait or kind in (GroupKind.COPY, GroupKind.CUSTOM)
        arriving.difference_update(slots)
        if kind is GroupKind.COPY:
            arriving.add(slots[1])
        yield kind, step.device, cuts


def _kind(step: Step) -> GroupKind:
    if isinstance(step, CopyStep):
        return GroupKind.COPY
    if step.device == HOST:
        return GroupKind.HOST
    return GroupKind.CUSTOM if isinstance(step, CustomStep) else GroupKind.KERNELS
