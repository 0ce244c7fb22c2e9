"""Runs one routine: binds its sizes to numbers, leases its memory, and hands the table to the driver."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from glasswork.devices.cpu.driver import Driver, Failure, Launch, Table
from glasswork.devices.cpu.llvm import load
from glasswork.devices.cpu.memory import address, allocate
from glasswork.errors import BoundsError
from glasswork.ir.dtype import Array
from glasswork.ir.index import evaluate
from glasswork.runtime.arena import aligned, plan_arena
from glasswork.runtime.program import Program, Routine
from glasswork.schedule.slots import Home, Slot

# The driver adds each argument's offset to one of the call's bases. The first is zero, for an argument that is
# a fixed address or a symbol's value. The second is the arena, and the caller's buffers follow.
_ABSOLUTE, _ARENA, _GIVEN = range(3)
_BINDINGS_KEPT = 256

_driver = cache(Driver)


class Linked:
    """A program's code in this process. A kernel is linked when it is first needed."""

    def __init__(self, program: Program) -> None:
        self.driver = _driver(program.driver)
        self.function = cache(lambda key: load(program.kernels[key], "kernel"))


class Binding(NamedTuple):
    table: Table
    sizes: Mapping[str, int]
    shapes: Sequence[tuple[int, ...]]  # of the outputs
    arena_bytes: int
    scratch_bytes: int  # for each thread


class Launcher:
    """Any number of threads may use one at once."""

    def __init__(
        self, routine: Routine, code: Linked, given: Sequence[Slot], fixed: Mapping[Slot, Array], threads: int
    ) -> None:
        """The `given` buffers come with each run, and the `fixed` ones never move."""
        self._routine, self._code, self._fixed, self._threads = routine, code, fixed, threads
        self._given = {slot: (number, 0) for number, slot in enumerate(given, _GIVEN)}
        self._idle: list[Array] = []  # Popping and appending are atomic.
        self.bind = lru_cache(_BINDINGS_KEPT)(self._bind)

    def run(self, binding: Binding, given: Sequence[Array], times: Array | None = None) -> None:
        threads = max(1, min(self._threads, binding.table.useful_threads))
        memory = self._lease(binding.arena_bytes + threads * binding.scratch_bytes)
        arena = address(memory)
        bases = [0, arena, *map(address, given)]
        scratch = arena + binding.arena_bytes
        failure = self._code.driver.run(binding.table, bases, scratch, binding.scratch_bytes, threads, times)
        self._idle.append(memory)
        if failure:
            raise self._error(failure, binding.sizes)

    def _lease(self, nbytes: int) -> Array:
        try:
            memory = self._idle.pop()
        except IndexError:
            return allocate(nbytes)
        return memory if memory.size >= nbytes else allocate(nbytes)

    def _bind(self, *pairs: tuple[str, int]) -> Binding:
        sizes, steps = dict(pairs), self._routine.steps
        number = cache(lambda dim: evaluate(dim, sizes))
        offsets, arena_bytes = plan_arena(
            [[slot for slot in step.slots if slot.home is Home.ARENA] for step in steps],
            {slot: number(slot.nbytes) for slot in self._routine.slots(Home.ARENA)},
        )
        places = self._given | {slot: (_ARENA, offset) for slot, offset in offsets.items()}
        places |= {slot: (_ABSOLUTE, address(array)) for slot, array in self._fixed.items()}
        table = Table(
            Launch(
                self._code.function(step.kernel),
                number(step.tasks),
                [*(places[slot] for slot in step.slots), *((_ABSOLUTE, sizes[s]) for s in step.symbols)],
            )
            for step in steps
        )
        shapes = [tuple(map(number, type.shape)) for type in self._routine.outputs.values()]
        scratch_bytes = aligned(max((number(step.scratch) for step in steps), default=0))
        return Binding(table, sizes, shapes, arena_bytes, scratch_bytes)

    def _error(self, failure: Failure, sizes: Mapping[str, int]) -> BoundsError:
        layer, extent = self._routine.steps[failure.step].checks[failure.code - 1]
        return BoundsError(
            f"layer {layer!r}: index {failure.detail} is out of range for a table of {evaluate(extent, sizes)}."
        )
