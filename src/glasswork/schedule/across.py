"""Turns a graph with copies into one schedule, whose steps each name their device.

Steps stand in the order in which the host starts them, and a GPU's take it no time. So in each level the
GPUs' parts come before the CPU's, and a copy out of a GPU follows the very step that finishes its value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from glasswork.ir.choices import Choices
from glasswork.ir.devices import HOST
from glasswork.ir.graph import Graph, UniqueNames
from glasswork.ir.target import Target
from glasswork.program.program import CopyStep
from glasswork.program.slots import Home, Slot
from glasswork.schedule.parts import DevicePart, cut
from glasswork.schedule.plan import AnyStep, Plan, Schedule, Step
from glasswork.schedule.scheduler import schedule

PEER = "peer"

_DIRECT = "The two GPUs can reach each other's memory, which saves a trip through the host."


def schedule_across(
    graph: Graph, targets: Mapping[str, Target], are_peers: Callable[[str, str], bool], choices: Choices
) -> Schedule:
    """Schedules each device's parts. `targets` has the plan's own device, and each that a copy names."""
    levels = cut(graph, lambda layer, *ends: are_peers(*ends) and choices.switch(layer, PEER, True, _DIRECT))
    waiting = [copy for level in levels for copy in level.copies]
    steps: list[AnyStep] = []
    prepared: dict[str, Plan | bytes] = {}
    anchors = UniqueNames()
    for level in levels:
        # One that reads another's result makes the host wait for that.
        due = sorted(
            (x for x in level.copies if x in waiting), key=lambda x: x.slots[0].home is not Home.INPUT
        )
        steps += due
        for part in sorted(level.parts, key=lambda part: targets[part.device].gpu is None):
            scheduled = schedule(part.graph, targets[part.device], choices, anchors=anchors)
            for key, x in scheduled.prepared.items():
                prepared[_on(part, key)] = x if isinstance(x, bytes) else _moved_plan(x, part)
            own = [_moved(step, part, part.slots) for step in scheduled.plan.steps]
            steps += own if part.device == HOST else _with_copies(own, part, waiting)
    outputs = {name: node.type for name, node in graph.outputs.items()}
    return Schedule(Plan(tuple(steps), outputs), prepared, targets)


def _with_copies(steps: list[AnyStep], part: DevicePart, waiting: list[CopyStep]) -> Iterator[AnyStep]:
    """Yields the steps, each followed by the copies of its results, which it takes from `waiting`."""
    results = {part.slots[name] for name in part.graph.outputs}
    last_writers = {slot: k for k, step in enumerate(steps) for slot in step.written if slot in results}
    for number, step in enumerate(steps):
        yield step
        for copy in [x for x in waiting if last_writers.get(x.slots[0]) == number]:
            waiting.remove(copy)
            yield copy


def _moved_plan(plan: Plan, part: DevicePart) -> Plan:
    return replace(plan, steps=tuple(_moved(step, part, {}) for step in plan.steps))


def _moved(step: AnyStep, part: DevicePart, outer: Mapping[str, Slot]) -> AnyStep:
    """Returns a part's step with the slots and the device that it has in the whole plan."""

    def renamed(slot: Slot) -> Slot:
        if slot.home in (Home.INPUT, Home.OUTPUT):
            return outer.get(slot.name, slot)
        return slot if slot.home is Home.WEIGHT else slot._replace(name=_on(part, slot.name))

    if isinstance(step, Step):
        step = replace(step, stored=tuple(x._replace(slot=renamed(x.slot)) for x in step.stored))
    return replace(step, slots=tuple(map(renamed, step.slots)), device=part.device)


def _on(part: DevicePart, name: str) -> str:
    return f"{name} on {part.device or 'the own device'}"
