"""Lists the values that each decision may take in one stage of a kernel on a GPU.

Most are a step from the present value, by a factor of two. A contraction's threads and tile only make sense
together, so it also gets the few shapes that the default's model ranks highest.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import permutations
from math import prod

from glasswork.kernel.blocks import LONGEST_DOT
from glasswork.kernel.footprint import ALIGNMENT, chunk_size
from glasswork.kernel.gpu.products import ranked_tactics
from glasswork.kernel.gpu.streams import weights_of
from glasswork.kernel.kernel import is_plain_load
from glasswork.kernel.tactic import StageTactic, Tactic, cuttable
from glasswork.tuner.space.cpu import Edits, StageEdits

_SHAPES = 8
_LARGEST_GROUP = 1024
_CUTS = (2, 4, 8, 16, 64, 256)
_CHUNK = 16  # steps, for a contraction that starts to share its operands


class GpuStageEdits(StageEdits):
    @cached_property
    def _shapes(self) -> dict[str, StageTactic]:
        found: dict[str, StageTactic] = {}
        for (how,) in (tactic.stages for _, tactic in ranked_tactics(self.kernel, self.target)):
            found.setdefault(f"{_label(how.threads)} of {_label(how.tile)}", how)
            if len(found) == _SHAPES:
                break
        return found

    def shapes(self, _: StageTactic) -> Edits:
        yield from self._shapes.items()

    def threads(self, how: StageTactic) -> Edits:
        """Yields twice or half the threads along an axis, or a factor of two moved to another axis."""
        changes = [{name: factor} for name in self.extents for factor in (2, 0.5)]
        changes += [{more: 2, fewer: 0.5} for more, fewer in permutations(self.extents, 2)]
        if not how.threads:  # Doubling would take many steps to reach a subgroup.
            changes += [{name: 1 << min(7, (n - 1).bit_length())} for name, n in self.extents.items()]
        for change in changes:
            threads = self._scaled(how, how.threads, change)
            if threads is not None and prod(threads.values()) <= _LARGEST_GROUP:
                yield _label(threads), replace(how, threads=threads)

    def tiles(self, how: StageTactic) -> Edits:
        for name in self.extents:
            for factor in (2, 0.5) if name not in self.picking else ():
                tile = self._scaled(how, how.tile, {name: factor})
                if tile is not None and self._fits_registers(replace(how, tile=tile)):
                    yield _label(tile), replace(how, tile=tile)

    def vectors(self, how: StageTactic) -> Edits:
        narrowest = min(x.dtype.itemsize for x in (self.stage.value, *self.stage.loads))
        for axis in filter(self.is_dense, (*self.kept, *self.stage.reduced)):
            if not self.is_tied(how.vector) and not self.is_tied(axis.name):
                for lanes in (n for n in (1, 2, 4, 8) if n * narrowest <= ALIGNMENT):
                    edited = replace(how, vector=axis.name, lanes=lanes)
                    if lanes < 2 * self.extents[axis.name] and self._fits_registers(edited):
                        yield f"{axis.name}x{lanes}", edited

    def chunks(self, how: StageTactic) -> Edits:
        for axis in self.stage.reduced if how.share else ():
            now = chunk_size(how, axis)
            for size in (now // 2, now * 2):
                if 1 <= size < 2 * self.extents[axis.name]:
                    yield f"{axis.name}/{size}", replace(how, split={**how.split, axis.name: size})

    def cuts(self, tactic: Tactic) -> Iterator[tuple[str, Tactic]]:
        """Yields cuts of the longest reduced axis among tasks. No staged sum outgrows the default's limit."""
        if not cuttable(self.kernel):
            return
        axis, (how,) = max(self.stage.reduced, key=lambda axis: self.extents[axis.name]), tactic.stages
        extent, step = self.extents[axis.name], chunk_size(how, axis) if how.share else how.width(axis.name)
        others = {name: size for name, size in tactic.block.items() if name != axis.name}
        for parts in (1, *_CUTS):
            size = -(-extent // (parts * step)) * step
            if parts * step <= extent and (not how.share or self.depth <= parts * LONGEST_DOT):
                block = others if parts == 1 else {**others, axis.name: size}
                yield f"{axis.name} in {parts}", replace(tactic, block=block)

    def sharings(self, how: StageTactic) -> Edits:
        is_product = self.stage.is_contraction and all(map(is_plain_load, self.stage.operands))
        if is_product and self.stage.reduced and self.depth <= LONGEST_DOT:
            split = how.split if how.share else {self.stage.reduced[-1].name: _CHUNK}
            for share in ((0,), (1,), (0, 1)):
                yield str(list(share)), replace(how, share=share, split=split)
            yield "[]", replace(how, share=(), split={}, prefetch=False)

    def prefetches(self, how: StageTactic) -> Edits:
        if how.share:
            yield "off" if how.prefetch else "on", replace(how, prefetch=not how.prefetch)

    def packs(self, how: StageTactic) -> Edits:
        if weights := weights_of(self.kernel, self.stage):
            yield "none", replace(how, pack=(), image=())
            yield "in a buffer", replace(how, pack=weights, image=())
            if self.target.gpu and self.target.gpu.image_width:
                yield "in an image", replace(how, pack=weights, image=weights)

    def _scaled(
        self, how: StageTactic, counts: Mapping[str, int], change: Mapping[str, float]
    ) -> dict[str, int] | None:
        """Returns the scaled counts, or None if one would vanish or grow along an axis already covered."""
        scaled = {**counts, **{name: int(counts.get(name, 1) * factor) for name, factor in change.items()}}
        is_wasted = any(
            factor > 1 and how.width(name) >= self.extents[name] for name, factor in change.items()
        )
        return None if is_wasted or 0 in scaled.values() else {x: n for x, n in scaled.items() if n > 1}

    def _fits_registers(self, how: StageTactic) -> bool:
        held = how.lanes * prod(how.tile.values())
        return held <= (self.target.registers + 1) // (4 if self.stage.is_contraction else 8)


def _label(counts: Mapping[str, int]) -> str:
    return " ".join(f"{name}x{count}" for name, count in sorted(counts.items())) or "1"


# How the work lies on the threads, and how the operands reach them
SHAPING = {
    "shape": GpuStageEdits.shapes,
    "threads": GpuStageEdits.threads,
    "tile": GpuStageEdits.tiles,
    "vector": GpuStageEdits.vectors,
    "chunk": GpuStageEdits.chunks,
}
FEEDING = {"share": GpuStageEdits.sharings, "prefetch": GpuStageEdits.prefetches, "pack": GpuStageEdits.packs}
