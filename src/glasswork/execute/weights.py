"""A model's weights as its kernels read them: packed, folded, or as they are. All its plans share them.

They are read and prepared one at a time, so that memory never holds two copies of the whole. Nothing that
is kept depends on a file. Each device has a shelf of its own, and packs with its own kernels.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Generic, Protocol, TypeAlias, TypeVar

import numpy as np

from glasswork.execute.arena import aligned
from glasswork.execute.launcher import Launcher, Linked
from glasswork.ir.dtype import Array
from glasswork.ir.index import evaluate
from glasswork.program.program import Program, Routine
from glasswork.program.slots import Home, Slot
from glasswork.program.source import Span
from glasswork.support.memory import allocate

if TYPE_CHECKING:
    from glasswork.devices.gpu import Gpu
    from glasswork.execute.gpu.arrays import GpuArray
    from glasswork.execute.gpu.weights import GpuShelf

# A weight that kernels read as it is, and that is this large, is mostly an embedding table. It is not
# copied next to the others, so that all who hold it share one copy.
_SMALLEST_SHARED = 4 << 20

T = TypeVar("T")
Weight: TypeAlias = "Span | bytes | Array | GpuArray"  # An array must be contiguous.
Data: TypeAlias = "Mapping[str, Weight]"


class Files(Protocol):
    """The part of a `Source` that weights are read through."""

    def read(self, span: Span) -> Array: ...


class WeightStore:
    """Not for several threads at once."""

    def __init__(self, source: Files | None, gpu: Gpu | None = None) -> None:
        """`source` is needed only if some weights are spans. The store's plans run on `gpu`, or the CPU."""
        self.gpu, self._source = gpu, source
        self._host = _HostShelf(source)
        self._shelves: dict[Gpu, GpuShelf] = {}

    def provide(
        self, program: Program, code: Linked, data: Data, threads: int, routine: Routine | None = None
    ) -> dict[Slot, Array]:
        """On the host, the weights that the program's steps read, or only those of a `routine`."""

        def prepare(recipe: Routine, needs: Mapping[Slot, Array], result: Array) -> Array:
            launcher = Launcher(recipe, code, recipe.slots(Home.OUTPUT), needs, threads)
            launcher.run(launcher.bind({}), [result])
            return result

        return self._host.provide(program, routine or program.main, data, prepare)

    def shelf(self, gpu: Gpu) -> GpuShelf:
        from glasswork.execute.gpu.weights import GpuShelf

        if gpu not in self._shelves:
            self._shelves[gpu] = GpuShelf(self._source, gpu)
        return self._shelves[gpu]


class Shelf(ABC, Generic[T]):
    """The weights on one device, where a buffer is a `T`."""

    def __init__(self, source: Files | None) -> None:
        self._source = source
        self._buffers: dict[Slot, T] = {}

    def _make_room(self, slots: Sequence[Slot], data: Data) -> dict[Slot, T]:
        """Buffers for those of the slots that should lie together. The model's own weights are filled in."""
        return {}

    @abstractmethod
    def _allocate(self, nbytes: int) -> T: ...

    @abstractmethod
    def _fill(self, buffer: T, contents: Array) -> None: ...

    @abstractmethod
    def _borrow(self, weight: Weight) -> T:
        """For kernels to read."""

    def provide(
        self,
        program: Program,
        routine: Routine,
        data: Data,
        prepare: Callable[[Routine, Mapping[Slot, T], T], T],
    ) -> dict[Slot, T]:
        """The weights that the routine reads. `prepare` runs a recipe into a buffer, and gives what to keep.

        Prepared buffers that are only steps on the way are freed after use.
        """
        wanted = _weights_of(routine)
        missing = dict.fromkeys(slot for slot in wanted if slot not in self._buffers)
        order, readers = self._work_list(program, missing)
        buffers = self._buffers | self._make_room(list(missing), data)
        for slot in order:
            recipe = program.prepared[slot.name]
            if slot not in buffers:
                buffers[slot] = self._allocate(size_of(slot))
            if isinstance(recipe, bytes):
                self._fill(buffers[slot], self._read(recipe))
                continue
            needs = _weights_of(recipe)
            buffers |= {x: self._borrow(data[x.name]) for x in needs if x in missing and x not in buffers}
            buffers[slot] = prepare(recipe, self._gather(needs, buffers, data), buffers[slot])
            for need in needs:
                readers[need] -= 1
                if need.home is Home.PREPARED and not readers[need] and need not in missing:
                    del buffers[need]
        # Tables are read last, so that they do not lie in memory beside a weight that is being packed.
        self._buffers |= self._gather(missing, buffers, data)
        return {slot: self._buffers[slot] for slot in wanted}

    def _gather(self, slots: Iterable[Slot], buffers: Mapping[Slot, T], data: Data) -> dict[Slot, T]:
        return {x: buffers[x] if x in buffers else self._borrow(data[x.name]) for x in slots}

    def _work_list(self, program: Program, goals: Iterable[Slot]) -> tuple[list[Slot], Counter[Slot]]:
        """The buffers to prepare, in order, and how many of them read each buffer."""
        needed = {slot.name: slot for slot in goals if slot.home is Home.PREPARED}
        readers: Counter[Slot] = Counter()
        for key, recipe in reversed(list(program.prepared.items())):
            if key in needed and not isinstance(recipe, bytes):
                readers.update(_weights_of(recipe))
                needed |= {x.name: x for x in recipe.slots(Home.PREPARED) if x not in self._buffers}
        return [needed[key] for key in program.prepared if key in needed], readers

    def _read(self, data: Weight) -> Array:
        """Its bytes, on the host."""
        if isinstance(data, Span):
            assert self._source is not None
            return self._source.read(data)
        if isinstance(data, bytes):
            return np.frombuffer(data, np.uint8)
        return (data if isinstance(data, np.ndarray) else data.to_host()).reshape(-1).view(np.uint8)


class _HostShelf(Shelf[Array]):
    def _make_room(self, slots: Sequence[Slot], data: Data) -> dict[Slot, Array]:
        fresh = _carve([x for x in slots if x.home is not Home.WEIGHT or size_of(x) < _SMALLEST_SHARED])
        for slot in fresh:
            if slot.home is Home.WEIGHT:
                self._fill(fresh[slot], self._read(data[slot.name]))
        return fresh

    def _allocate(self, nbytes: int) -> Array:
        return allocate(nbytes)

    def _fill(self, buffer: Array, contents: Array) -> None:
        buffer[:] = contents

    def _borrow(self, weight: Weight) -> Array:
        return self._read(weight)


def size_of(slot: Slot) -> int:
    return evaluate(slot.nbytes, {})


def _weights_of(routine: Routine) -> list[Slot]:
    return routine.slots(Home.WEIGHT, Home.PREPARED)


def _carve(slots: list[Slot]) -> dict[Slot, Array]:
    """Buffers in the order of their use, in one block, which is large enough to get huge pages."""
    block = allocate(sum(aligned(size_of(slot)) for slot in slots))
    arrays, start = {}, 0
    for slot in slots:
        arrays[slot] = block[start : start + size_of(slot)]
        start += aligned(size_of(slot))
    return arrays
