"""Runs one routine on the CPU: binds its sizes, leases its memory, and hands its steps to the driver.

All the kernels between two custom steps are one table, and one native call.
"""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np

from glasswork.devices.cpu.driver import CpuLaunch, Driver, Table
from glasswork.devices.cpu.llvm import Library, link
from glasswork.errors import OutOfMemoryError
from glasswork.execute.arena import aligned, plan_arena, rounded_up
from glasswork.execute.steps import Functions, bounds_error, call_custom
from glasswork.ir.dtype import Array
from glasswork.ir.index import Dim, evaluate
from glasswork.ir.types import MOST_ELEMENTS
from glasswork.program.program import CustomStep, KernelStep, Program, Routine, Step, kernel_steps
from glasswork.program.slots import Home, Slot
from glasswork.support.memo import remember
from glasswork.support.memory import address, addresses, allocate

Place: TypeAlias = "tuple[int, int]"  # one of a call's base addresses, by number, and an offset from it
Runs: TypeAlias = "Sequence[tuple[int, Table | None]]"  # a first step's number; no table if it is custom

# The first base is zero, for an argument that is a fixed address. The second is the arena. The caller's
# buffers follow, and then the symbols' values.
_ABSOLUTE, _ARENA, _GIVEN = range(3)
_BINDINGS_KEPT = 256

_driver = cache(Driver)
# The arenas that no run is using. All plans share them, so there are only as many as there are concurrent
# calls, each as large as the largest call needs. Popping and appending are atomic.
_idle_arenas: list[Array] = []


class Linked:
    """Keeps a program's code in this process. A kernel is linked when it is first needed."""

    def __init__(self, program: Program, functions: Functions) -> None:
        self.driver, self.functions = _driver(program.driver), functions
        self._objects = program.kernels
        self._libraries: dict[str, Library] = {}

    def kernel(self, key: str) -> int:
        """Returns the kernel's address, which is valid for as long as this object lives."""
        if key not in self._libraries:
            self._libraries.setdefault(key, link(self._objects[key], "kernel"))
        return self._libraries[key].address


class Binding(NamedTuple):
    """Holds a routine at one set of sizes."""

    runs: Runs
    places: Mapping[Slot, Place]
    sizes: Mapping[str, int]
    symbols: Sequence[int]  # the values of those that kernels take
    shapes: Sequence[tuple[int, ...]]  # of the outputs that are not left in an input
    threads: int
    arena_bytes: int
    scratch_bytes: int  # for each thread


class _Layout(NamedTuple):
    runs: Runs
    places: Mapping[Slot, Place]
    threads: int
    arena_bytes: int


class Launcher:
    """Runs a routine on the CPU. Any number of threads may use one at once."""

    def __init__(
        self,
        routine: Routine,
        code: Linked,
        given: Sequence[Slot],
        fixed: Mapping[Slot, Array],
        threads: int,
    ) -> None:
        """The `given` buffers come with each run, and the `fixed` ones never move."""
        self._routine, self._code, self._fixed, self._threads = routine, code, fixed, threads
        self._places = {slot: (number, 0) for number, slot in enumerate(given, _GIVEN)}
        self._places |= {slot: (_ABSOLUTE, address(array)) for slot, array in fixed.items()}
        kernels = kernel_steps(routine.steps)
        names = dict.fromkeys(name for step in kernels for name in step.symbols)
        self._symbols = {name: (number, 0) for number, name in enumerate(names, _GIVEN + len(given))}
        self._varying_bytes = _varying(slot.nbytes for slot in routine.slots(Home.ARENA))
        self._varying_tasks = _varying(step.tasks for step in kernels)
        scratches = [step.scratch for step in kernels]
        self._scratches = [max((x for x in scratches if isinstance(x, int)), default=0), *_varying(scratches)]
        shapes = [type.shape for name, type in routine.outputs.items() if name not in routine.aliases]
        self._shapes = list(dict.fromkeys(shapes))
        self._shape_numbers = [self._shapes.index(shape) for shape in shapes]
        self._layouts: dict[tuple[object, ...], _Layout] = {}
        self._bindings: dict[tuple[object, ...], Binding] = {}
        weakref.finalize(self, _idle_arenas.clear)  # They may have grown for this launcher alone.

    def bind(self, sizes: Mapping[str, int]) -> Binding:
        key = tuple(sizes.items())
        return self._bindings.get(key) or remember(self._bindings, key, self._bind(dict(key)), _BINDINGS_KEPT)

    def run(
        self, binding: Binding, given: Sequence[Array], times: Array | None = None, spans: Array | None = None
    ) -> None:
        """Runs the routine, and fills `times` and `spans` as `Driver.run` does."""
        threads, scratch_bytes = binding.threads, binding.scratch_bytes
        memory = _lease(binding.arena_bytes + threads * scratch_bytes)
        arena = address(memory)
        bases, scratch = [0, arena, *addresses(given), *binding.symbols], arena + binding.arena_bytes
        for first, table in binding.runs:
            rest = None if times is None else times[first:]
            later = None if spans is None else spans[first:]
            if table is None:
                start = time.monotonic_ns()
                self._call(self._routine.steps[first], binding, [memory, *given])
                _note_time(start, rest, later)
            elif failure := self._code.driver.run(table, bases, scratch, scratch_bytes, threads, rest, later):
                raise bounds_error(
                    self._routine.steps[first + failure.step], failure.code, failure.detail, binding.sizes
                )
        _idle_arenas.append(memory)

    def _call(self, step: Step, binding: Binding, bases: Sequence[Array]) -> None:
        def buffer(slot: Slot) -> Array:
            base, offset = binding.places[slot]
            memory, offset = (self._fixed[slot], 0) if base == _ABSOLUTE else (bases[base - _ARENA], offset)
            return memory.reshape(-1).view(np.uint8)[offset:]

        assert isinstance(step, CustomStep)
        call_custom(step, self._code.functions, binding.sizes, list(map(buffer, step.slots)))

    def _bind(self, sizes: Mapping[str, int]) -> Binding:
        """Binds new sizes without looking at every step, as a growing position makes each call a new one."""
        key = (
            tuple([rounded_up(evaluate(dim, sizes)) for dim in self._varying_bytes]),
            tuple([evaluate(dim, sizes) for dim in self._varying_tasks]),
        )
        layout = self._layouts.get(key) or remember(self._layouts, key, self._layout(*key), _BINDINGS_KEPT)
        runs, places, threads, arena_bytes = layout
        distinct = [tuple([evaluate(n, sizes) for n in shape]) for shape in self._shapes]
        shapes = [distinct[number] for number in self._shape_numbers]
        scratch_bytes = aligned(max([evaluate(dim, sizes) for dim in self._scratches]))
        symbols = [sizes[name] for name in self._symbols]
        return Binding(runs, places, sizes, symbols, shapes, threads, arena_bytes, scratch_bytes)

    def _layout(self, nbytes: Sequence[int], tasks: Sequence[int]) -> _Layout:
        """Places the buffers and builds the driver's tables, given the numbers that vary."""
        steps = self._routine.steps
        room: dict[Dim, int] = dict(zip(self._varying_bytes, nbytes, strict=True))
        counts: dict[Dim, int] = dict(zip(self._varying_tasks, tasks, strict=True))
        offsets, arena_bytes = plan_arena(
            [[slot for slot in step.slots if slot.home is Home.ARENA] for step in steps],
            {slot: _number(slot.nbytes, room) for slot in self._routine.slots(Home.ARENA)},
        )
        # The graph's own check could not see these sizes, and a table holds only 64-bit numbers.
        if max([arena_bytes, *tasks]) > MOST_ELEMENTS:
            raise OutOfMemoryError("at these sizes a tensor is larger than any memory.")
        places = self._places | {slot: (_ARENA, offset) for slot, offset in offsets.items()}

        def launch(step: KernelStep) -> CpuLaunch:
            arguments = [
                *(places[slot] for slot in step.slots),
                *(self._symbols[name] for name in step.symbols),
            ]
            return CpuLaunch(self._code.kernel(step.kernel), _number(step.tasks, counts), arguments)

        runs = list(_runs(steps, launch))
        useful_threads = max((table.useful_threads for _, table in runs if table), default=1)
        return _Layout(runs, places, max(1, min(self._threads, useful_threads)), arena_bytes)


def _lease(nbytes: int) -> Array:
    """Returns an idle arena. One that is too small is freed before a larger one is allocated."""
    try:
        memory = _idle_arenas.pop()
    except IndexError:
        return allocate(nbytes)
    if memory.size >= nbytes:
        return memory
    del memory
    return allocate(nbytes)


def _note_time(start: int, times: Array | None, spans: Array | None) -> None:
    end = time.monotonic_ns()
    if times is not None:
        times[0] = end - start
    if spans is not None:
        spans[0, 0] = start, end


def _varying(dims: Iterable[Dim]) -> list[Dim]:
    return [dim for dim in dict.fromkeys(dims) if not isinstance(dim, int)]


def _number(dim: Dim, values: Mapping[Dim, int]) -> int:
    return dim if isinstance(dim, int) else values[dim]


def _runs(
    steps: Sequence[Step], launch: Callable[[KernelStep], CpuLaunch]
) -> Iterator[tuple[int, Table | None]]:
    for is_custom, run in groupby(range(len(steps)), key=lambda k: isinstance(steps[k], CustomStep)):
        numbers = list(run)
        if is_custom:
            yield from ((k, None) for k in numbers)
        else:
            yield numbers[0], Table(map(launch, kernel_steps(steps[k] for k in numbers)))
