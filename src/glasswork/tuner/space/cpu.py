"""Defines the steps by which the tuner walks one stage's space on a CPU.

A decision's method takes the stage's tactic, and yields labelled edits of it, which need not be legal.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import prod
from typing import TypeAlias

from glasswork.ir.index import Var, evaluate, stride
from glasswork.ir.target import Target
from glasswork.kernel.cpu.prefetch import result_lines
from glasswork.kernel.cpu.streams import is_worth_streaming
from glasswork.kernel.estimates import arithmetic
from glasswork.kernel.kernel import Kernel, Stage, axes_of, codes_of, is_packed_at_load, is_plain_load
from glasswork.kernel.packing import LARGEST_SQUARE
from glasswork.kernel.space import MOST_ROWS, MOST_VECTORS, StageSpace
from glasswork.kernel.tactic import StageTactic, packable
from glasswork.program.domain import Sizes

Edits: TypeAlias = "Iterator[tuple[str, StageTactic]]"

_MOST_INSTRUCTIONS = 200  # in a tile's body. More would not fit the core's buffers, and compile slowly.
_WIDTHS = (1, 2, 3, 4, 6, MOST_VECTORS)
_MOST_TAPS = 7  # A reduced axis this short may be unrolled whole.
_CHUNKS = (128, 256, 512, 1024)  # steps of a contraction, between which its tile goes to memory


class StageEdits(StageSpace):
    def __init__(self, kernel: Kernel, stage: Stage, target: Target, sizes: Sizes) -> None:
        super().__init__(kernel, stage, target, lambda extent: evaluate(extent, sizes))
        # Instructions for one copy in the innermost loop
        self.cost = 1 if stage.is_contraction else 2 + arithmetic(stage.operands or [stage.value])
        finish = 2 + arithmetic([stage.value]) if stage.reduction else 0
        self.work = self.outputs * (self.depth * self.cost + finish)

    def is_tied(self, vector: str | None) -> bool:
        """Tells whether stages share this vector axis. Temporaries lie along it, so none changes it alone."""
        return len(self.kernel.stages) > 1 and any(axis.name == vector for axis in self.kernel.shared)

    def vectors(self, how: StageTactic) -> Edits:
        for axis in filter(self.is_dense, (*self.kept, *self.stage.reduced)):
            if not self.is_tied(how.vector) and not self.is_tied(axis.name):
                lanes = self.lanes(axis)
                narrower = [lanes // 2] if lanes > 4 and self.extents[axis.name] % lanes else []
                yield from ((f"{axis.name}x{n}", self.vectorised(how, axis, n)) for n in (lanes, *narrower))

    def is_dense(self, axis: Var) -> bool:
        """Tells whether something lies side by side along the axis."""
        roots = [codes_of(x) for x in self.stage.operands] or self.stage.loads
        indices = [self.stage.index, *(x.attrs["index"] for x in roots if is_plain_load(x))]
        indices += [x.attrs["index"] for x in self.stage.loads if not self.stage.is_contraction]
        return self.extents[axis.name] > 1 and any(stride(index, axis) == 1 for index in indices)

    def vectorised(self, how: StageTactic, axis: Var, lanes: int) -> StageTactic:
        """Returns the tactic on a new vector axis, which trades places with the old one in the tile."""
        if axis.name == how.vector:
            return replace(how, lanes=lanes)
        traded = {axis.name: how.vector, how.vector: axis.name}
        tile = {name: size for old, size in how.tile.items() if (name := traded.get(old, old))}
        if any(x.name in traded for x in self.stage.reduced):  # Its copies would become accumulators too.
            tile = {}
        tile |= {name: size for name, size in self.picking.items() if name != axis.name}
        dot = self.dot(axis)
        # A load of one element to a lane is never right in a contraction.
        pack = tuple(
            k
            for k in packable(self.stage)
            if axis in axes_of(x := codes_of(self.stage.operands[k]))
            if dot
            or stride(x.attrs["index"], axis) != 1
            or (how.pack and axis in self.kept and self._is_weight(k))
        )
        return replace(
            how, vector=axis.name if lanes > 1 else None, lanes=lanes, tile=tile, pack=pack, dot=dot
        )

    def packs(self, how: StageTactic) -> Edits:
        for k in self.packable():
            pack = tuple(sorted({*how.pack} ^ {k}))
            yield str(list(pack)), replace(how, pack=pack)

    def widths(self, how: StageTactic) -> list[int]:
        """Returns a tile's possible widths in vectors. One that picks fills the registers as it is."""
        vectors = -(-self.extents[how.vector] // how.lanes) if how.vector else 0
        return sorted({min(wide, vectors) for wide in _WIDTHS[: 2 if self.picking else None]} - {0})

    def widened(self, how: StageTactic, wide: int) -> StageTactic:
        """Returns the tactic with the most promising tile of that width."""
        if how.vector is None or how.tile.get(how.vector, 1) == wide:
            return how
        fitting = (each for _, each in self._tiles(how, how.vector, wide))
        return next(fitting, replace(how, tile={how.vector: wide}))

    def tiles(self, how: StageTactic) -> Edits:
        if how.vector:
            for wide in [how.tile.get(how.vector, 1)] if self.is_tied(how.vector) else self.widths(how):
                yield from self._tiles(how, how.vector, wide)

    def _tiles(self, how: StageTactic, vector: str, wide: int) -> Edits:
        if self.picking and vector not in self.picking:
            yield f"{vector}x{wide}", replace(how, tile={vector: wide} | self.picking)
            return
        unrolled = {x.name: how.tile[x.name] for x in self.stage.reduced if x.name in how.tile}
        rows = [x.name for x in reversed(self.kept) if x.name != vector and self._makes_rows(x)]
        # Tiles along a third axis are seldom better, so it gets only the fullest of each width.
        rows.sort(key=lambda name: -how.tile.get(name, 1))
        shapes = [{}] if not rows or not self.stage.is_contraction else list[dict[str, int]]()
        for rank, name in enumerate(rows[:2]):
            shapes += [{name: high} for high in self._heights(how, wide, name)[: 2 - rank]]
        for tile in filter(self._is_compact, ({vector: wide} | shape for shape in shapes)):
            label = " ".join(f"{name}x{size}" for name, size in tile.items())
            yield label, replace(how, tile=unrolled | tile if self._is_compact(unrolled | tile) else tile)

    def _is_compact(self, tile: Mapping[str, int]) -> bool:
        return prod(tile.values()) * self.cost <= _MOST_INSTRUCTIONS

    def _makes_rows(self, axis: Var) -> bool:
        """Tells whether to tile an axis. A shared batch of products reuses nothing, and enlarges tasks."""
        is_batch = self.stage.is_contraction and all(
            axis in axes_of(x) or self.is_temporary(x) for x in self.stage.operands
        )
        return self.extents[axis.name] > 1 and not (is_batch and self.is_tied(axis.name))

    def _heights(self, how: StageTactic, wide: int, rows: str) -> list[int]:
        """Returns heights, first those that fill the registers and leave the least remainder."""
        extent = self.extents[rows]
        if not self.stage.is_contraction:
            is_square = wide == 1 and self._transposes(how) and how.lanes <= min(LARGEST_SQUARE, extent)
            return [how.lanes] * is_square + [high for high in (2, 4) if wide * high <= 8 and high <= extent]
        heights = [
            high for high in range(1, min(extent, MOST_ROWS) + 1) if self.fits_registers(wide, high, high)
        ]
        return sorted(heights, key=lambda high: (-(-extent // high), high))

    def unrollings(self, how: StageTactic) -> Edits:
        for axis in self.stage.reduced:
            extent = self.extents[axis.name]
            counts = {1, extent} if extent <= _MOST_TAPS else {1, 2, 4, 8}
            if axis.name != how.vector and (extent <= _MOST_TAPS or axis == self.stage.reduced[-1]):
                for copies in sorted(counts):
                    if self._is_compact(tile := {**how.tile, axis.name: copies}):
                        yield f"{axis.name}x{copies}", replace(how, tile=tile)

    def splits(self, how: StageTactic) -> Edits:
        if self.stage.is_contraction and self.stage.reduced:
            name = max(self.stage.reduced, key=lambda axis: self.extents[axis.name]).name
            yield "none", replace(how, split={})
            for size in (steps * self.extents[name] // self.depth for steps in _CHUNKS):
                if 1 <= size <= self.extents[name] // 2:
                    yield f"{name}/{size}", replace(how, split={name: size})

    def prefetches(self, how: StageTactic) -> Edits:
        if any(map(self._is_weight, how.pack)) or self._transposes(how):
            yield "off" if how.prefetch else "on", replace(how, prefetch=not how.prefetch)

    def claims(self, how: StageTactic) -> Edits:
        if self.stage.reduction and result_lines(self.kernel, self.stage, how):
            yield "off" if how.claim else "on", replace(how, claim=not how.claim)

    def streams(self, how: StageTactic) -> Edits:
        if how.stream or is_worth_streaming(self.kernel, self.stage, how):
            yield "off" if how.stream else "on", replace(how, stream=not how.stream)

    def deferrals(self, how: StageTactic) -> Edits:
        if self.stage.reduction and not how.split:
            yield "off" if how.defer else "on", replace(how, defer=not how.defer)

    def _is_weight(self, operand: int) -> bool:
        return is_packed_at_load(self.kernel, self.stage, self.stage.operands[operand])

    def _transposes(self, how: StageTactic) -> bool:
        vector = how.vector_among(self.kept)
        if vector is None or self.stage.reduction:
            return False
        return any(stride(x.attrs["index"], vector) not in (0, 1) for x in self.stage.loads)
