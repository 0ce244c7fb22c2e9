"""Holds a model's weights as its kernels read them: packed, folded or plain. All its plans share them.

They are read and prepared one at a time, so that memory never holds two copies of the whole. Nothing that
is kept depends on a file. Each device holds its own, and packs with its own kernels. A buffer is
freed with the last executable that reads it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from glasswork.execute.arena import aligned
from glasswork.execute.launcher import Launcher, Linked
from glasswork.execute.results import on_host
from glasswork.ir.dtype import Array
from glasswork.ir.index import evaluate
from glasswork.program.program import Program, Routine
from glasswork.program.slots import Home, Slot
from glasswork.program.source import Span
from glasswork.support.memory import allocate

if TYPE_CHECKING:
    from glasswork.devices.gpu import Gpu

# A weight that kernels read as it is, and that is this large, is mostly an embedding table. It is not
# copied next to the others, so that all who hold it share one copy.
_SMALLEST_SHARED = 4 << 20

T = TypeVar("T")
Weight: TypeAlias = "Span | bytes | Array | OnDevice"  # An array must be contiguous.
Data: TypeAlias = "Mapping[str, Weight]"


class OnDevice(Protocol):
    """Stands for an array in a GPU's memory."""

    def to_host(self) -> Array: ...


class Files(Protocol):
    """Stands for the part of a `Source` that weights are read through."""

    def read(self, span: Span) -> Array: ...


class WeightStore:
    """Holds the prepared weights of any number of plans. Only one thread may use it at a time."""

    def __init__(self, source: Files | None, gpu: Gpu | None = None) -> None:
        """`source` is needed only if some weights are spans. The store's plans run on `gpu`, or the CPU."""
        self.gpu, self.source = gpu, source
        self.on_gpus: dict[Gpu, DeviceWeights[Any]] = {}
        self._host = _HostWeights(source)

    def provide(
        self, program: Program, code: Linked, data: Data, threads: int, routine: Routine | None = None
    ) -> dict[Slot, Array]:
        """Returns on the host, the weights that the program's steps read, or only those of a `routine`."""

        def prepare(recipe: Routine, needs: Mapping[Slot, Array], result: Array) -> Array:
            launcher = Launcher(recipe, code, recipe.slots(Home.OUTPUT), needs, threads)
            launcher.run(launcher.bind({}), [result])
            return result

        return self._host.provide(program, routine or program.main, data, prepare)


class DeviceWeights(ABC, Generic[T]):
    """Holds the weights on one device, where a buffer is a `T`."""

    def __init__(self, source: Files | None) -> None:
        self._source = source
        self._buffers: WeakValueDictionary[Slot, T] = WeakValueDictionary()

    def _make_room(self, slots: Sequence[Slot], data: Data) -> dict[Slot, T]:
        """Returns buffers for those of the slots that should lie together.

        The model's own weights are filled in.
        """
        return {}

    @abstractmethod
    def _allocate(self, nbytes: int) -> T: ...

    @abstractmethod
    def _fill(self, buffer: T, contents: Array) -> None: ...

    @abstractmethod
    def _borrow(self, weight: Weight) -> T:
        """Returns a buffer with the weight as it is, which kernels only read."""

    def provide(
        self,
        program: Program,
        routine: Routine,
        data: Data,
        prepare: Callable[[Routine, Mapping[Slot, T], T], T],
    ) -> dict[Slot, T]:
        """Returns the routine's weights. `prepare` runs a recipe into a buffer, and gives what to keep.

        Prepared buffers that are only steps on the way are freed after use.
        """
        wanted, buffers = dict.fromkeys(_weights_of(routine)), dict(self._buffers.items())
        missing = dict.fromkeys(slot for slot in wanted if slot not in buffers)
        order, readers = _work_list(program, missing, buffers)
        buffers |= self._make_room(list(missing), data)
        for slot in order:
            recipe = program.prepared[slot.name]
            if slot not in buffers:
                buffers[slot] = self._allocate(size_of(slot))
            if isinstance(recipe, bytes):
                self._fill(buffers[slot], weight_bytes(recipe, None))
                continue
            needs = _weights_of(recipe)
            buffers |= {x: self._borrow(data[x.name]) for x in needs if x in missing and x not in buffers}
            buffers[slot] = prepare(recipe, self._gather(needs, buffers, data), buffers[slot])
            for need in needs:
                readers[need] -= 1
                if need.home is Home.PREPARED and not readers[need] and need not in wanted:
                    del buffers[need]
        # Tables are read last, so that they do not lie in memory beside a weight that is being packed.
        provided = self._gather(wanted, buffers, data)
        self._buffers.update(provided)
        return provided

    def _gather(self, slots: Iterable[Slot], buffers: Mapping[Slot, T], data: Data) -> dict[Slot, T]:
        return {x: buffers[x] if x in buffers else self._borrow(data[x.name]) for x in slots}


class _HostWeights(DeviceWeights[Array]):
    def _make_room(self, slots: Sequence[Slot], data: Data) -> dict[Slot, Array]:
        fresh = _carve([x for x in slots if x.home is not Home.WEIGHT or size_of(x) < _SMALLEST_SHARED])
        for slot in fresh:
            if slot.home is Home.WEIGHT:
                self._fill(fresh[slot], weight_bytes(data[slot.name], self._source))
        return fresh

    def _allocate(self, nbytes: int) -> Array:
        return allocate(nbytes)

    def _fill(self, buffer: Array, contents: Array) -> None:
        buffer[:] = contents

    def _borrow(self, weight: Weight) -> Array:
        return weight_bytes(weight, self._source)


def weight_bytes(weight: Weight, source: Files | None) -> Array:
    """Returns a weight's bytes on the host."""
    if isinstance(weight, Span):
        assert source is not None
        return source.read(weight)
    if isinstance(weight, bytes):
        return np.frombuffer(weight, np.uint8)
    return on_host(weight).reshape(-1).view(np.uint8)


def _work_list(
    program: Program, goals: Iterable[Slot], held: Container[Slot]
) -> tuple[list[Slot], Counter[Slot]]:
    """Returns the buffers to prepare, in order, and how many of them read each buffer."""
    needed = {slot.name: slot for slot in goals if slot.home is Home.PREPARED}
    readers: Counter[Slot] = Counter()
    for key, recipe in reversed(list(program.prepared.items())):
        if key in needed and not isinstance(recipe, bytes):
            readers.update(_weights_of(recipe))
            needed |= {x.name: x for x in recipe.slots(Home.PREPARED) if x not in held}
    return [needed[key] for key in program.prepared if key in needed], readers


def size_of(slot: Slot) -> int:
    return evaluate(slot.nbytes, {})


def _weights_of(routine: Routine) -> list[Slot]:
    return routine.slots(Home.WEIGHT, Home.PREPARED)


def _carve(slots: list[Slot]) -> dict[Slot, Array]:
    """Returns buffers in order of use, cut from one block that is large enough to get huge pages."""
    block = allocate(sum(aligned(size_of(slot)) for slot in slots))
    arrays, start = {}, 0
    for slot in slots:
        arrays[slot] = block[start : start + size_of(slot)]
        start += aligned(size_of(slot))
    return arrays
