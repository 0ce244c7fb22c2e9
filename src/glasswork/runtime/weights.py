"""A model's weights as its kernels read them: packed, folded, or as they are. All its plans share them.

They are prepared one at a time, and the model's own pages are given back after each, so that memory never
holds two copies of the whole.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Protocol, TypeAlias

import numpy as np

from glasswork.devices.cpu.memory import allocate
from glasswork.ir.dtype import Array
from glasswork.ir.index import evaluate
from glasswork.runtime.arena import aligned
from glasswork.runtime.launcher import Launcher, Linked
from glasswork.runtime.program import Program, Routine
from glasswork.runtime.source import Span
from glasswork.schedule.slots import Home, Slot

# A weight that kernels read as it is, and that is this large, is mostly an embedding table. It stays mapped,
# so that only the rows in use take memory.
_SMALLEST_MAPPED = 4 << 20

Weight: TypeAlias = "Span | bytes | Array"  # An array must be contiguous.
Data: TypeAlias = "Mapping[str, Weight]"


class Files(Protocol):
    """The part of a `Source` that weights are read through."""

    def read(self, span: Span) -> Array: ...

    def release(self, span: Span) -> None: ...


class WeightStore:
    """Not for several threads at once."""

    def __init__(self, source: Files | None) -> None:
        """`source` is needed only if some weights are spans."""
        self._source = source
        self._arrays: dict[Slot, Array] = {}

    def provide(self, program: Program, code: Linked, data: Data, threads: int) -> dict[Slot, Array]:
        """The weights that the program's steps read."""
        wanted = _weights_of(program.main)
        missing = [slot for slot in wanted if slot not in self._arrays]
        mapped = [slot for slot in missing if slot.home is Home.WEIGHT and _size(slot) >= _SMALLEST_MAPPED]
        fresh = _carve([slot for slot in missing if slot not in mapped])
        for slot in fresh:
            if slot.home is Home.WEIGHT:
                fresh[slot][:] = self._read(data[slot.name])
                self._release(data[slot.name])
        self._prepare(program, code, data, threads, fresh)
        self._arrays |= fresh | {slot: self._read(data[slot.name]) for slot in mapped}
        return {slot: self._arrays[slot] for slot in wanted}

    def _prepare(
        self, program: Program, code: Linked, data: Data, threads: int, kept: dict[Slot, Array]
    ) -> None:
        """Fills the prepared buffers in `kept`. Those that are only steps on the way are freed after use."""
        order, readers = self._work_list(program, kept)
        arrays = self._arrays | kept
        for slot in order:
            recipe = program.prepared[slot.name]
            if slot not in arrays:
                arrays[slot] = allocate(_size(slot))
            if isinstance(recipe, bytes):
                arrays[slot][:] = np.frombuffer(recipe, np.uint8)
                continue
            needs = _weights_of(recipe)
            fixed = {x: arrays[x] if x in arrays else self._read(data[x.name]) for x in needs}
            launcher = Launcher(recipe, code, recipe.slots(Home.OUTPUT), fixed, threads)
            launcher.run(launcher.bind(), [arrays[slot]])
            for need in needs:
                readers[need] -= 1
                if need.home is Home.WEIGHT:
                    self._release(data[need.name])
                elif not readers[need] and need not in kept:
                    del arrays[need]

    def _work_list(self, program: Program, goals: Iterable[Slot]) -> tuple[list[Slot], Counter[Slot]]:
        """The buffers to prepare, in order, and how many of them read each buffer."""
        needed = {slot.name: slot for slot in goals if slot.home is Home.PREPARED}
        readers: Counter[Slot] = Counter()
        for key, recipe in reversed(list(program.prepared.items())):
            if key in needed and not isinstance(recipe, bytes):
                readers.update(_weights_of(recipe))
                needed |= {x.name: x for x in recipe.slots(Home.PREPARED) if x not in self._arrays}
        return [needed[key] for key in program.prepared if key in needed], readers

    def _read(self, data: Weight) -> Array:
        if isinstance(data, Span):
            assert self._source is not None
            return self._source.read(data)
        return np.frombuffer(data, np.uint8) if isinstance(data, bytes) else data.reshape(-1).view(np.uint8)

    def _release(self, data: Weight) -> None:
        if isinstance(data, Span) and self._source is not None:
            self._source.release(data)


def _weights_of(routine: Routine) -> list[Slot]:
    return routine.slots(Home.WEIGHT, Home.PREPARED)


def _size(slot: Slot) -> int:
    return evaluate(slot.nbytes, {})


def _carve(slots: list[Slot]) -> dict[Slot, Array]:
    """Buffers in the order of their use, in one block, which is large enough to get huge pages."""
    block = allocate(sum(aligned(_size(slot)) for slot in slots))
    arrays, start = {}, 0
    for slot in slots:
        arrays[slot] = block[start : start + _size(slot)]
        start += aligned(_size(slot))
    return arrays
