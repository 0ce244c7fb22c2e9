"""Chooses blocks for a kernel that is one contraction, whose operands may far exceed the caches.

One operand runs along the vector axis and is read in *panels*, each as wide as a tile. The other gives the
*rows*. One of the two stays in L2 while the other streams past:

    rows stay     a task takes one panel past its rows, and the core's next task has the same rows. If it
                  has to pack the rows, it takes few of them and many panels
    panels stay   for an input that each task has to pack, if too few rows would fit to repay that: a task
                  takes a few panels, a chunk at a time, past many rows. If all the rows are in a near
                  cache, it takes one whole panel instead, and the cores share out the panels
"""

from __future__ import annotations

from dataclasses import replace

from glasswork.ir.index import Var
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.ir.target import Target
from glasswork.kernel.blocks import LEAST_WORK, fill, round_up, split_within, work
from glasswork.kernel.cpu.product_tiles import ROWS_PER_PANEL
from glasswork.kernel.estimates import least_points, typical, typical_points, typical_stride
from glasswork.kernel.kernel import Kernel, axes_of, codes_of, is_packed_at_load
from glasswork.kernel.tactic import StageTactic, Tactic

_ROWS_PER_PACK = 192  # A task packs a panel of an input anew, and takes this many rows to repay that.
_COLUMNS_PER_PACK = 512  # A task that packs the rows takes this many columns to repay that.
_ROWS_PER_CHUNK = 256  # So many rows stream past a chunk of weights, to repay loading it.
_STREAMING_ROWS = 512  # in a task, at the most. The partial sums of more would not come from a near cache.
_STAYING_COLUMNS = 96  # so many that rows can stream from main memory without holding up the multiply-adds
_STAYING_IN_L2 = 4  # A larger part than one in so many is pushed out by what streams past.
_SMALL_IN_L2S = 4  # An input up to this many times L2 is mostly in the next cache already.
_PANELS_PER_CORE = 8  # so that one more for some core makes little difference
_CHUNKS_IN_L2 = 6  # A chunk of a deep panel takes this part of L2, leaving room for the rows.

_PACKED_ROWS = "Each task packs its rows, so a block has few rows and many columns to repay that."
_PANELS_STAY = "Too few rows fit L2 to repay packing the columns, so a few columns stay and rows stream past."
_ONE_PANEL_STAYS = "The rows are in a near cache, so each task packs one tile's columns and takes many rows."
_DEEP_PANELS = "One tile's columns of weights would crowd the rows out of L2, so the sum goes in chunks."
_ROWS_STAY = "A block has no more rows than stay in L2 while the other operand's columns stream past."


def by_panels(kernel: Kernel, how: StageTactic, target: Target) -> tuple[Tactic, str] | None:
    """Returns a tactic in panels and its reason, or None for another kind of kernel or small weights."""
    (stage,) = kernel.stages
    vector = how.vector_among(kernel.shared)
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
        self.width, self.itemsize = how.width(vector.name), codes_of(panelled).dtype.itemsize
        self.nbytes = self.depth * self.columns * typical_points(self.batch) * self.itemsize
        self.is_weight = is_packed_at_load(kernel, self.stage, panelled)
        self.is_repacked = not self.is_weight and self.stage.operands.index(panelled) in how.pack
        self.packs_rows = self.stage.operands.index(other) in how.pack and self.is_weight
        self.row_bytes = self.depth * other.dtype.itemsize
        if self.rows and other.op is Op.LOAD:  # Windows overlap, so their rows take less room than they read.
            step = typical_stride(other.attrs["index"], self.rows[0]) * other.dtype.itemsize
            self.row_bytes = min(self.row_bytes, step) or self.row_bytes

    def tactic(self) -> tuple[Tactic, str] | None:
        room, panel_bytes = self.target.l2_bytes, self.width * self.itemsize
        if self.nbytes <= room // 2 and self.height >= self.columns and not self.is_repacked:
            return None
        if self.packs_rows:
            how = replace(self.how, order=tuple(axis.name for axis in reversed(self.rows)), prefetch=True)
            columns = min(self.columns, _COLUMNS_PER_PACK)
            return self._in_blocks(how, ROWS_PER_PANEL, ROWS_PER_PANEL, columns), _PACKED_ROWS
        fitting = room * 3 // 4 // self.row_bytes
        one_panel_stays = self.is_repacked and self._can_keep_one_panel()
        if self.is_repacked and not one_panel_stays and fitting < min(self.height, _ROWS_PER_PACK):
            columns = round_up(min(self.columns, _STAYING_COLUMNS), self.width)
            split = split_within(self.stage, self.how, room // _STAYING_IN_L2 // (columns * self.itemsize))
            how = replace(self.how, order=(self.vector.name,), split=split, prefetch=True)
            return self._in_blocks(how, _ROWS_PER_PACK, _STREAMING_ROWS, columns), _PANELS_STAY
        # A small input is mostly in some cache already, and asking for it takes instructions.
        prefetch = self.is_weight or (self.is_repacked and self.nbytes > _SMALL_IN_L2S * room)
        how = replace(self.how, order=tuple(axis.name for axis in reversed(self.rows)), prefetch=prefetch)
        if one_panel_stays:
            return self._in_blocks(
                how, _STREAMING_ROWS, max(fitting, _STREAMING_ROWS), self.width
            ), _ONE_PANEL_STAYS
        if self.is_weight and self.depth * panel_bytes > room // 4 and self._has_many_rows():
            # This panel and the next would push the rows out. In chunks they do not, and rows may stream.
            how = replace(how, split=split_within(self.stage, how, room // _CHUNKS_IN_L2 // panel_bytes))
            fitting = max(fitting, _ROWS_PER_CHUNK)
            return self._in_blocks(how, ROWS_PER_PANEL, fitting, self.width), _DEEP_PANELS
        return self._in_blocks(how, ROWS_PER_PANEL, fitting, self.width), _ROWS_STAY

    def _can_keep_one_panel(self) -> bool:
        """Tells whether the rows are in a near cache, a panel fits L2, and there are panels to share."""
        room, panels = self.target.l2_bytes, self.columns // self.width * least_points(self.batch)
        return (
            self.height * self.row_bytes <= _SMALL_IN_L2S * room
            and self.depth * self.width * self.itemsize <= room // _STAYING_IN_L2
            and panels >= _PANELS_PER_CORE * self.target.cores
        )

    def _has_many_rows(self) -> bool:
        return any(typical(axis.extent) > self.how.width(axis.name) for axis in self.rows)

    def _in_blocks(self, how: StageTactic, fewest_rows: int, most_rows: int, columns: int) -> Tactic:
        """Splits the rows among the cores if each gets at least `fewest_rows`, and else the columns."""
        cores, stages = self.target.cores, [how]
        across = -(-self.columns // columns) * least_points(self.batch)
        # Cores that keep to their own rows, layer after layer, seldom have to fetch what another one wrote.
        sharers = 1 if self.batch else max(1, min(cores, self.height // fewest_rows))
        parts = round_up(max(-(-self.height // max(1, most_rows)), -(-2 * cores // across)), sharers)
        height = max(1, -(-self.height // parts))
        count = max(1, LEAST_WORK // (work(self.kernel) * columns * height))
        block = fill(self.kernel, self.rows, stages, height)
        block |= fill(self.kernel, [self.vector, *self.batch], stages, columns * count)
        return Tactic((how,), block, tuple(axis.name for axis in (*reversed(self.rows), self.vector)))
