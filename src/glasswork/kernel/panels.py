"""Blocks for a kernel that is one contraction, whose operands may be far larger than the caches.

One operand runs along the vector axis and is read in *panels*, each as wide as a tile. The other gives the
*rows*. One of the two stays in L2 while the other streams past:

    rows stay     a task takes one panel past its rows, and the core's next task has the same rows
    panels stay   for an input that each task has to pack, if too few rows would fit to repay that: a task
                  takes a few panels, a chunk at a time, past many rows
"""

from __future__ import annotations

from dataclasses import replace

from glasswork.ir.index import Var
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.ir.target import Target
from glasswork.kernel.blocks import LEAST_WORK, fill, round_up, split_within, work
from glasswork.kernel.estimates import least_points, typical, typical_points, typical_stride
from glasswork.kernel.kernel import Kernel, axes_of, is_packed_at_load
from glasswork.kernel.product_tiles import ROWS_PER_PANEL
from glasswork.kernel.tactic import StageTactic, Tactic

_ROWS_PER_PACK = 256  # A task packs a panel of an input anew, and takes this many rows to repay that.
_STAYING_COLUMNS = 128  # so many that rows can stream from main memory without holding up the multiply-adds
_TASKS_PER_CORE = 4
_CHUNKS_IN_L2 = 6  # of a deep panel of weights


def by_panels(kernel: Kernel, how: StageTactic, target: Target) -> Tactic | None:
    """None if the kernel is of another kind, or its weights simply fit the cache."""
    (stage,) = kernel.stages
    vector = next((axis for axis in kernel.shared if axis.name == how.vector), None)
    if vector is None or not stage.is_contraction:
        return None
    panelled, other = sorted(stage.operands, key=lambda operand: vector not in axes_of(operand))
    return (
        None if vector in axes_of(other) else _Product(kernel, how, target, vector, panelled, other).tactic()
    )


class _Product:
    def __init__(
        self, kernel: Kernel, how: StageTactic, target: Target, vector: Var, panelled: Node, other: Node
    ) -> None:
        (self.stage,) = kernel.stages
        self.kernel, self.how, self.target, self.vector = kernel, how, target, vector
        axes = [axis for axis in reversed(kernel.shared) if axis != vector]
        self.rows = [axis for axis in axes if axis not in axes_of(panelled)]
        self.batch = [axis for axis in axes if axis not in self.rows]
        self.height = typical_points(self.rows[:1]) * least_points(self.rows[1:])
        self.depth, self.columns = typical_points(self.stage.reduced), typical(vector.extent)
        self.width, self.itemsize = how.width(vector.name), panelled.dtype.itemsize
        self.nbytes = self.depth * self.columns * typical_points(self.batch) * self.itemsize
        self.is_weight = is_packed_at_load(kernel, self.stage, panelled)
        self.is_repacked = not self.is_weight and self.stage.operands.index(panelled) in how.pack
        self.row_bytes = self.depth * other.dtype.itemsize
        if self.rows and other.op is Op.LOAD:  # Windows overlap, so their rows take less room than they read.
            step = typical_stride(other.attrs["index"], self.rows[0]) * other.dtype.itemsize
            self.row_bytes = min(self.row_bytes, step) or self.row_bytes

    def tactic(self) -> Tactic | None:
        room = self.target.l2_bytes
        if self.nbytes <= room // 2 and self.height >= self.columns and not self.is_repacked:
            return None
        fitting = room * 3 // 4 // self.row_bytes
        if self.is_weight and self.depth * self.width * self.itemsize > room // 4 and self._has_many_rows():
            # This panel and the next would push the rows out. In chunks they do not, and rows may stream.
            split = split_within(self.stage, self.how, room // _CHUNKS_IN_L2 // (self.width * self.itemsize))
            return self._rows_stay(max(fitting, _ROWS_PER_PACK), replace(self.how, split=split))
        if self.is_repacked and fitting < min(self.height, _ROWS_PER_PACK):
            return self._panels_stay()
        return self._rows_stay(fitting, self.how)

    def _has_many_rows(self) -> bool:
        return any(typical(axis.extent) > self.how.width(axis.name) for axis in self.rows)

    def _rows_stay(self, fitting: int, how: StageTactic) -> Tactic:
        cores, stages = self.target.cores, [how]
        panels = -(-self.columns // self.width) * least_points(self.batch)
        # Cores that keep to their own rows, layer after layer, seldom have to fetch what another one wrote.
        parts = 1 if self.batch else min(cores, self.height // ROWS_PER_PANEL)
        height = max(1, min(fitting, -(-self.height // max(parts, -(-2 * cores // panels)))))
        count = max(1, LEAST_WORK // (work(self.kernel) * self.width * height))
        block = fill(self.kernel, self.rows, stages, height)
        block |= fill(self.kernel, [self.vector, *self.batch], stages, self.width * count)
        order = tuple(axis.name for axis in (*reversed(self.rows), self.vector))
        # An input that fits the cache is mostly there already, and asking for it takes instructions.
        prefetch = self.is_weight or (self.is_repacked and self.nbytes > self.target.l2_bytes)
        return Tactic((replace(how, order=order[:-1], prefetch=prefetch),), block, order)

    def _panels_stay(self) -> Tactic:
        """Half of L2 holds the chunk of the panels, and a quarter the partial sums."""
        room, columns = self.target.l2_bytes, round_up(min(self.columns, _STAYING_COLUMNS), self.width)
        across = -(-self.columns // columns) * least_points(self.batch)
        height = room // 4 // (columns * self.stage.value.dtype.accumulator.itemsize)
        shared_out = self.height * across // (self.target.cores * _TASKS_PER_CORE)
        block = fill(self.kernel, self.rows, [self.how], min(height, max(shared_out, ROWS_PER_PANEL)))
        block |= fill(self.kernel, [self.vector], [self.how], columns)
        split = split_within(self.stage, self.how, room // 2 // (columns * self.itemsize))
        how = replace(self.how, order=(self.vector.name,), split=split, prefetch=True)
        return Tactic((how,), block, tuple(axis.name for axis in (*reversed(self.rows), self.vector)))
