"""Runs one routine: binds its sizes to numbers, leases its memory, and hands its steps to the driver.

All the kernels between two custom steps are one table, and one native call.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np

from glasswork.devices.cpu.driver import Driver, Failure, Launch, Table
from glasswork.devices.cpu.llvm import load
from glasswork.devices.cpu.memory import address, allocate
from glasswork.errors import BoundsError
from glasswork.ir.dtype import Array
from glasswork.ir.index import Dim, evaluate
from glasswork.ir.types import Type
from glasswork.runtime.arena import aligned, plan_arena
from glasswork.runtime.program import CUSTOM, Program, Routine, Step
from glasswork.schedule.slots import Home, Slot

Functions: TypeAlias = "Mapping[str, Callable[..., Array]]"
Place: TypeAlias = "tuple[int, int]"  # one of a call's base addresses, by number, and an offset from it

# The first base is zero, for an argument that is a fixed address or a symbol's value. The second is the
# arena, and the caller's buffers follow.
_ABSOLUTE, _ARENA, _GIVEN = range(3)
_BINDINGS_KEPT = 256

_driver = cache(Driver)


class Linked:
    """A program's code in this process. A kernel is linked when it is first needed."""

    def __init__(self, program: Program, functions: Functions) -> None:
        self.driver, self.functions = _driver(program.driver), functions
        self.kernel = cache(lambda key: load(program.kernels[key], "kernel"))


class Binding(NamedTuple):
    """A routine at one set of sizes."""

    runs: Sequence[tuple[int, Table | None]]  # the number of the first step, and no table if it is custom
    places: Mapping[Slot, Place]
    sizes: Mapping[str, int]
    shapes: Sequence[tuple[int, ...]]  # of the outputs
    threads: int
    arena_bytes: int
    scratch_bytes: int  # for each thread


class Launcher:
    """Any number of threads may use one at once."""

    def __init__(
        self, routine: Routine, code: Linked, given: Sequence[Slot], fixed: Mapping[Slot, Array], threads: int
    ) -> None:
        """The `given` buffers come with each run, and the `fixed` ones never move."""
        self._routine, self._code, self._fixed, self._threads = routine, code, fixed, threads
        self._places = {slot: (number, 0) for number, slot in enumerate(given, _GIVEN)}
        self._places |= {slot: (_ABSOLUTE, address(array)) for slot, array in fixed.items()}
        self._idle: list[Array] = []  # Popping and appending are atomic.
        self.bind = lru_cache(_BINDINGS_KEPT)(self._bind)

    def run(self, binding: Binding, given: Sequence[Array], times: Array | None = None) -> None:
        threads, scratch_bytes = binding.threads, binding.scratch_bytes
        memory = self._lease(binding.arena_bytes + threads * scratch_bytes)
        arena = address(memory)
        bases, scratch = [0, arena, *map(address, given)], arena + binding.arena_bytes
        for first, table in binding.runs:
            rest = None if times is None else times[first:]
            if table is None:
                self._call(self._routine.steps[first], binding, [memory, *given], rest)
            elif failure := self._code.driver.run(table, bases, scratch, scratch_bytes, threads, rest):
                raise _error(self._routine.steps[first + failure.step], failure, binding.sizes)
        self._idle.append(memory)

    def _lease(self, nbytes: int) -> Array:
        try:
            memory = self._idle.pop()
        except IndexError:
            return allocate(nbytes)
        return memory if memory.size >= nbytes else allocate(nbytes)

    def _call(self, step: Step, binding: Binding, bases: Sequence[Array], times: Array | None) -> None:
        def view(slot: Slot, type: Type) -> Array:
            base, offset = binding.places[slot]
            memory, offset = (self._fixed[slot], 0) if base == _ABSOLUTE else (bases[base - _ARENA], offset)
            shape = [evaluate(dim, binding.sizes) for dim in type.shape]
            return np.ndarray(shape, type.dtype.numpy, memory.reshape(-1).view(np.uint8), offset)

        start = time.perf_counter_ns()
        *arguments, result = map(view, step.slots, (*step.arguments, step.type))
        for argument in arguments:
            argument.flags.writeable = False
        result[...] = self._code.functions[step.kernel.removeprefix(CUSTOM)](*arguments)
        if times is not None:
            times[0] = time.perf_counter_ns() - start

    def _bind(self, *pairs: tuple[str, int]) -> Binding:
        sizes, steps = dict(pairs), self._routine.steps
        number: Callable[[Dim], int] = cache(lambda dim: evaluate(dim, sizes))
        offsets, arena_bytes = plan_arena(
            [[slot for slot in step.slots if slot.home is Home.ARENA] for step in steps],
            {slot: number(slot.nbytes) for slot in self._routine.slots(Home.ARENA)},
        )
        places = self._places | {slot: (_ARENA, offset) for slot, offset in offsets.items()}

        def launch(step: Step) -> Launch:
            symbols = [(_ABSOLUTE, sizes[name]) for name in step.symbols]
            arguments = [*(places[slot] for slot in step.slots), *symbols]
            return Launch(self._code.kernel(step.kernel), number(step.tasks), arguments)

        runs = list(_runs(steps, launch))
        useful_threads = max((table.useful_threads for _, table in runs if table), default=1)
        shapes = [tuple(map(number, type.shape)) for type in self._routine.outputs.values()]
        scratch_bytes = aligned(max((number(step.scratch) for step in steps), default=0))
        threads = max(1, min(self._threads, useful_threads))
        return Binding(runs, places, sizes, shapes, threads, arena_bytes, scratch_bytes)


def _runs(steps: Sequence[Step], launch: Callable[[Step], Launch]) -> Iterator[tuple[int, Table | None]]:
    for is_custom, run in groupby(range(len(steps)), key=lambda k: steps[k].is_custom):
        numbers = list(run)
        if is_custom:
            yield from ((k, None) for k in numbers)
        else:
            yield numbers[0], Table(launch(steps[k]) for k in numbers)


def _error(step: Step, failure: Failure, sizes: Mapping[str, int]) -> BoundsError:
    layer, extent = step.checks[failure.code - 1]
    rows = evaluate(extent, sizes)
    return BoundsError(f"layer {layer!r}: index {failure.detail} is out of range for a table of {rows}.")
