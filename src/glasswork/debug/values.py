"""Shows the value that each step of a compiled program wrote, by name and in its own order of axes.

A probe is a custom step, put after the step that it watches. The kernels and their buffers stay as they are,
so looking changes no fusion and no layout, and a fault does not go away because it is looked for.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glasswork.engine.plan import EnginePlan
from glasswork.execute.executable import Executable
from glasswork.ir.dtype import Array, DType
from glasswork.ir.index import Shape, evaluate, total
from glasswork.ir.types import Type
from glasswork.program.domain import Sizes
from glasswork.program.program import CustomStep, KernelStep, Program, Step
from glasswork.program.slots import Home, Slot, Stored

# A custom step has to give a result.
_NOTHING = Type(DType.bool, (0,))
_NOWHERE = Slot(Home.ARENA, "", 0)


class Written(NamedTuple):
    """Holds a whole value, as the last step that writes part of it left it."""

    name: str  # as in `Graph.names`, of the graph that was scheduled
    step: int
    layers: tuple[str, ...]  # that the step computes, the anchor's first
    array: Array  # a view of the plan's memory, which later steps reuse: copy it to keep it


def watch(
    plan: EnginePlan, inputs: Mapping[str, Array], sizes: Sizes, see: Callable[[Written], None]
) -> dict[str, Array]:
    """Runs the plan once, calls `see` with each value as it is finished, and returns the outputs."""
    program, weights, place = plan.program, plan.weights, plan.engine.place
    stores = [step.stored if isinstance(step, KernelStep) else () for step in program.steps]
    finishers = {stored: number for number, each in enumerate(stores) for stored in each}
    steps, probes = [], dict[str, Callable[..., Array]]()
    for number, step in enumerate(program.steps):
        steps.append(step)
        for stored in (x for x in stores[number] if finishers[x] == number):
            name = f"probe {len(probes)}"
            steps.append(_probe(name, stored))
            probes[name] = partial(_show, see, number, step.layers, stored, sizes)
    watched = replace(program, main=program.main._replace(steps=tuple(steps)))
    return Executable(watched, weights.data, weights.store(place.gpu), place.threads, probes).run(
        inputs, sizes
    )


def output_steps(program: Program) -> dict[str, int]:
    """Returns the last step that writes each output. It may be a copy, which `watch` does not show."""
    writers = {slot: number for number, step in enumerate(program.steps) for slot in step.written}
    homes = {(slot.home, slot.name): number for slot, number in writers.items()}
    # An output that is left in a donated input's buffer goes by that input's name.
    aliases = program.main.aliases
    places = {x: (Home.INPUT, aliases[x]) if x in aliases else (Home.OUTPUT, x) for x in program.main.outputs}
    return {name: homes[place] for name, place in places.items() if place in homes}


def _probe(name: str, stored: Stored) -> Step:
    last = total((n - 1) * stride for n, stride in zip(stored.type.shape, stored.strides, strict=True))
    memory = Type(stored.type.dtype, (stored.start + last + 1,))
    return CustomStep(
        slots=(stored.slot, _NOWHERE), layers=(), type=_NOTHING, function=name, arguments=(memory,)
    )


def _show(
    see: Callable[[Written], None],
    step: int,
    layers: tuple[str, ...],
    stored: Stored,
    sizes: Sizes,
    memory: Array,
) -> Array:
    strides = [n * memory.itemsize for n in _numbers(stored.strides, sizes)]
    inside = memory[evaluate(stored.start, sizes) :].view(np.uint8)
    array = np.ndarray(_numbers(stored.type.shape, sizes), memory.dtype, inside, 0, strides)
    see(Written(stored.name, step, layers, array))
    return np.empty(0, _NOTHING.dtype.numpy)


def _numbers(dims: Shape, sizes: Sizes) -> list[int]:
    return [evaluate(dim, sizes) for dim in dims]
