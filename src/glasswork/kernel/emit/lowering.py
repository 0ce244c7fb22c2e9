"""Does the lowering common to all devices: cuts the shared axes into tasks, and places temporaries."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import (
    Dim,
    Var,
    ceil_div,
    flatten,
    product,
    proves_at_most,
    row_major,
    unflatten,
)
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.kernel.emit.builder import LoopBuilder
from glasswork.kernel.emit.coverage import Cut
from glasswork.kernel.estimates import CACHE_LINE
from glasswork.kernel.kernel import Axis, Kernel, Role, Stage, load, overwritten
from glasswork.kernel.loops import Access, Let, Load, Loop, Statement, Temporary
from glasswork.kernel.tactic import Size, StageTactic, Tactic


class Lowering:
    def __init__(self, kernel: Kernel, tactic: Tactic) -> None:
        self.kernel, self.tactic = kernel, tactic
        self.builder = LoopBuilder()
        self.temporaries: dict[str, Temporary] = {}
        self.scratch: Dim = CACHE_LINE  # the first line holds a failure's detail
        # By name, for the axes that are cut into parts: how, and the most that a part holds.
        self.cuts: dict[str, Cut] = {}
        self.capacity: dict[str, Dim] = {}
        # Where each temporary's element lies for the task's current point: base + scale * index.
        self.places: dict[str, tuple[Dim, Dim]] = {}

    def _body(self, starts: Sequence[int]) -> tuple[tuple[Statement, ...], tuple[int, ...]]:
        """Returns the statements, under the kernel's condition if it has one, and where each stage starts."""
        body, condition = tuple(self.builder.statements), self.kernel.condition
        if condition is None:
            return body, tuple(starts)
        flag, trips = self.builder.value("flag", condition.type), Var(self.builder.name("trips"), 0, 1)
        read = Load(flag, Access(condition.attrs["buffer"], condition.attrs["index"]))
        once = Loop(Var(self.builder.name("once"), 0, 0), trips.expr, body)
        return (read, Let(trips, (ops.cast(flag, DType.i64),)), once), (0,)

    def _in_task_order(self, axes: Iterable[Var]) -> list[Var]:
        rank = {name: k for k, name in enumerate(self.tactic.order)}
        return sorted(axes, key=lambda axis: rank.get(axis.name, -1))

    def _parts(self, axes: Sequence[Var], sizes: Sequence[Size], task: Dim) -> dict[Var, tuple[Var, Dim]]:
        """Returns one task's part of each axis."""
        parts, counts = {}, list(map(count_parts, axes, sizes))
        for axis, size, count, number in zip(axes, sizes, counts, unflatten(task, counts), strict=True):
            number = 0 if count == 1 else self.builder.let(f"{axis.name}.block", [number], 0, count - 1)
            parts[axis] = self._block(axis, size, number)
        return parts

    def _block(self, axis: Var, size: Size, number: Dim) -> tuple[Var, Dim]:
        """Returns a task's part of a shared axis, as `_part` does."""
        return self._part(axis, size, number)

    def _part(self, axis: Var, size: Size, number: Dim) -> tuple[Var, Dim]:
        """Returns an axis over one part of `axis`, under the same name, and `axis` in terms of it."""
        count = count_parts(axis, size)
        if size == "all" or count == 1:
            self.cuts[axis.name] = Cut(axis.extent, 1, 0, 0, axis.extent)
            self.capacity[axis.name] = axis.extent
            return axis, axis.expr
        length: Dim = size
        if axis.extent % size != 0:
            length = self.builder.let(f"{axis.name}.length", [size, axis.extent - size * number], 1, size)
        return self._record(axis, Cut(axis.extent, count, number, size * number, length), size)

    def _record(self, axis: Var, cut: Cut, capacity: int) -> tuple[Var, Dim]:
        self.cuts[axis.name], self.capacity[axis.name] = cut, capacity
        local = Axis(axis.name, cut.length)
        return local, cut.start + local.expr

    def _allocate(self, name: str, dtype: DType, size: Dim) -> str:
        self.temporaries[name] = Temporary(dtype, self.scratch)
        self.scratch += ceil_div(size * dtype.itemsize, CACHE_LINE) * CACHE_LINE
        return name

    def _reuse(self, name: str, spent: str) -> None:
        self.temporaries[name] = self.temporaries[spent]

    def _extents(self, axes: Iterable[Var]) -> list[Dim]:
        return [self.capacity.get(axis.name, axis.extent) for axis in axes]

    def _place(self, stage: Stage, how: StageTactic, shared: Sequence[Var]) -> Stage:
        """Widens the temporaries from one point to the whole block, with a shared vector axis innermost."""
        buffer = self.kernel.buffer(stage.buffer)
        if buffer.role is Role.TEMPORARY and buffer.name not in self.places:  # A pad has several stages.
            outer = [axis for axis in shared if axis.name != how.vector]
            inner = [axis for axis in shared if axis.name == how.vector]
            row = buffer.size if inner else _whole_lines(buffer.size, buffer.dtype)
            shape = [*self._extents(outer), row, *self._extents(inner)]
            base = flatten([*(a.expr for a in outer), 0, *(a.expr for a in inner)], row_major(shape))
            self.places[buffer.name] = base, product(self._extents(inner))
            if (spent := overwritten(self.kernel, buffer)) and self.places[spent] == self.places[buffer.name]:
                self._reuse(buffer.name, spent)
            else:
                self._allocate(buffer.name, buffer.dtype, product(shape))
        return replace(stage, index=self._index(buffer.name, stage.index)).transformed(self._place_load)

    def _index(self, buffer: str, index: Dim) -> Dim:
        base, scale = self.places.get(buffer, (0, 1))
        return base + scale * index

    def _place_load(self, node: Node) -> Node:
        if node.op is not Op.LOAD:
            return node
        buffer = node.attrs["buffer"]
        return load(buffer, self._index(buffer, node.attrs["index"]), node.dtype, *node.inputs)


def count_parts(axis: Var, size: Size) -> Dim:
    return 1 if size == "all" or proves_at_most(axis.extent, size) else ceil_div(axis.extent, size)


def _whole_lines(size: Dim, dtype: DType) -> Dim:
    """Rounds a row's length up so that no vector straddles two cache lines."""
    line = CACHE_LINE // dtype.itemsize
    return size if proves_at_most(size, line) else ceil_div(size, line) * line
