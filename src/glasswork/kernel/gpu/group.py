"""Places the threads of a group within one stage, and combines their results.

Threads cannot take different paths to a barrier, so none of them gets a smaller tile at the end of an axis.
A copy that would be past the end reads the last place instead, and has no `room` to store its result.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Var, bounds, ceil_div, grain, proves_at_most
from glasswork.ir.node import Node, elementwise
from glasswork.ir.op import Op
from glasswork.ir.target import GpuLimits
from glasswork.ir.types import Type
from glasswork.kernel.emit.builder import LoopBuilder, Values
from glasswork.kernel.emit.emitter import in_pairs
from glasswork.kernel.kernel import Stage
from glasswork.kernel.loops import Access, Barrier, Exchange, Lanes, Load, MemorySpace, Store, Temporary
from glasswork.kernel.tactic import StageTactic

_LARGEST_FAMILY = 8  # threads whose results one thread reads between two barriers


class ThreadGroup(NamedTuple):
    """Holds what the stages of one launch have in common."""

    builder: LoopBuilder
    gpu: GpuLimits
    thread: Var
    temporaries: dict[str, Temporary]

    @property
    def size(self) -> int:
        return int(self.thread.high) + 1

    def workspace(self, stem: str, dtype: DType, offset: int = 0) -> str:
        """Returns a view of the start of shared memory, which each user leaves free behind a barrier."""
        name = self.builder.name(stem)
        self.temporaries[name] = Temporary(dtype, offset, MemorySpace.SHARED)
        return name

    def barrier(self) -> None:
        statements = self.builder.statements
        if not (statements and isinstance(statements[-1], Barrier)):
            self.builder.add(Barrier())

    def load(self, access: Access, dtype: DType) -> Node:
        value = self.builder.value("x", Type(dtype, (access.lanes.width,) if access.lanes else ()))
        self.builder.add(Load(value, access))
        return value


class Placed(NamedTuple):
    at: Dim  # inside the axis
    room: tuple[Dim, ...]


class Team:
    """Numbers the threads that a stage asks for. Any others in the group repeat them, and store nothing.

    A thread's number is a digit for each axis. The vector axis has the lowest, so that neighbours touch
    neighbouring memory. Then come the other axes of its kind, kept or reduced, from the innermost.
    """

    def __init__(self, group: ThreadGroup, stage: Stage, how: StageTactic, grains: Mapping[str, int]) -> None:
        """For each axis that is cut into parts, `grains` has a number that divides the length of them all."""
        self.group, self._grains = group, grains
        kinds = [stage.axes[::-1], stage.reduced[::-1]]
        if any(axis.name == how.vector for axis in stage.reduced):
            kinds.reverse()
        axes = sorted([*kinds[0], *kinds[1]], key=lambda axis: axis.name != how.vector)
        counts = [how.threads.get(axis.name, 1) for axis in axes]
        self._below = {axis: prod(counts[:k]) for k, axis in enumerate(axes)}
        self.digits: dict[Var, Dim] = {}
        for axis, count in zip(axes, counts, strict=True):
            digit = group.thread.expr // self._below[axis] % count
            self.digits[axis] = group.builder.let(f"{axis.name}.thread", [digit], 0, count - 1)
        self.room: tuple[Dim, ...] = (prod(counts) - group.thread.expr,)
        # The threads that work on one result are `spacing` apart, since their digits are next to each other.
        self.spacing = min((self._below[axis] for axis in stage.reduced), default=1)
        self.members = prod(how.threads.get(axis.name, 1) for axis in stage.reduced)
        self.rank = group.thread.expr // self.spacing % self.members

    def fills(self, axis: Var, size: int) -> bool:
        """Tells whether pieces of this size leave nothing of the axis over."""
        return self._grains.get(axis.name, grain(axis.extent)) % size == 0

    def place(self, axis: Var, start: Dim, unit: int, cover: int) -> Placed:
        """Places a run of `unit` elements, in a walk that ends at the next multiple of `cover`.

        The run begins inside the axis, at a multiple of `unit` as `start` is.
        """
        number, last = start // unit, ceil_div(axis.extent, unit) - 1
        if self.fills(axis, cover) or proves_at_most(number, last):
            return Placed(start, ())
        most = min(bounds(number)[1], bounds(last)[1])
        inside = self.group.builder.let(
            f"{axis.name}.at", [number, last], 0, last if most == float("inf") else int(most)
        )
        return Placed(inside * unit, (last + 1 - number,))

    def combine(self, kind: Op, partials: Values) -> Values:
        """Gives the whole result to each thread that works on it, always combined in the same order."""
        distance, end = self.spacing, self.spacing * self.members
        while distance < end:
            if self._can_exchange(partials[0], distance):
                partials, family = [elementwise(kind, x, self._exchanged(x, distance)) for x in partials], 2
            else:
                family = min(_LARGEST_FAMILY, end // distance)
                partials = self._through_memory(kind, partials, distance, family)
            distance *= family
        return partials

    def _can_exchange(self, value: Node, distance: int) -> bool:
        gpu = self.group.gpu
        is_word = value.size == 1 and value.dtype.bits >= 32
        return gpu.has_exchange and is_word and distance < gpu.subgroup <= self.group.size

    def _exchanged(self, given: Node, distance: int) -> Node:
        value = self.group.builder.value("other", given.type)
        self.group.builder.add(Exchange(value, given, distance))
        return value

    def _through_memory(self, kind: Op, partials: Values, distance: int, family: int) -> Values:
        thread = self.group.thread.expr
        first = thread // (distance * family) * (distance * family) + thread % distance
        slots = self.publish(partials)
        relatives = [first + distance * k for k in range(family)]
        results = [in_pairs(kind, [slots.read(k, x) for x in relatives]) for k in range(len(partials))]
        self.group.barrier()
        return results

    def publish(self, values: Sequence[Node]) -> Slots:
        """Shows every thread's values to the others. A barrier must follow the last read."""
        size = values[0].size
        lanes = Lanes(Var("lane.", 0, size - 1)) if size != 1 else None
        slots = Slots(self.group, self.group.workspace("slots", values[0].dtype), values[0].dtype, lanes)
        for k, value in enumerate(values):
            self.group.builder.add(Store(value, slots.access(k, self.group.thread.expr)))
        self.group.barrier()
        return slots


class Slots(NamedTuple):
    """Holds some values for each thread, in shared memory."""

    group: ThreadGroup
    buffer: str
    dtype: DType
    lanes: Lanes | None

    def access(self, number: int, thread: Dim) -> Access:
        index = number * self.group.size + thread
        if self.lanes is None:
            return Access(self.buffer, index)
        return Access(self.buffer, index * self.lanes.width + self.lanes.var.expr, self.lanes)

    def read(self, number: int, thread: Dim) -> Node:
        return self.group.load(self.access(number, thread), self.dtype)
