"""Presents a kernel's tactics as a sequence of decisions, each with a few values for the target.

    vector axis -> packing -> register tile -> blocks -> orders -> unrolling -> chunks -> prefetch
    -> claim -> stream -> defer

and on a GPU:

    shape -> threads -> tile -> vector axis -> chunks -> cuts -> sharing -> prefetch -> packing -> blocks

A decision edits a whole tactic, and `_fitted` then mends what the edit upset, so every point is legal.
A stage that does little of the kernel's work gets no decisions of its own, but takes part in the joint ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from glasswork.ir.choices import StaleChoiceError
from glasswork.ir.index import Var, evaluate
from glasswork.ir.target import Target
from glasswork.kernel.blocks import accurate_split, block_step, round_up
from glasswork.kernel.kernel import Kernel, Stage
from glasswork.kernel.legality import check
from glasswork.kernel.tactic import Size, StageTactic, Tactic, cuttable
from glasswork.program.domain import Sizes
from glasswork.tuner.space.cpu import Edits, StageEdits
from glasswork.tuner.space.gpu import FEEDING, SHAPING, GpuStageEdits
from glasswork.tuner.tree import Decision

_Options: TypeAlias = "Iterator[tuple[str, Tactic]]"

_LEAST_SHARE = 0.1  # of the kernel's work, for a stage to be searched


def naive_tactic(kernel: Kernel) -> Tactic:
    """Returns scalar loops as the kernel is written, with a task for each step of the outermost."""
    block: dict[str, Size] = {axis.name: "all" for axis in kernel.shared[1:]}
    stages = tuple(StageTactic(split=accurate_split(stage, StageTactic())) for stage in kernel.stages)
    return Tactic(stages, block)


def decisions(kernel: Kernel, target: Target, threads: int, sizes: Sizes) -> list[Decision[Tactic]]:
    """Returns the decisions, the weightiest first, since a short search never reaches the last."""
    space = _KernelSpace(kernel, target, threads, sizes)

    def whole(kind: str, options: Callable[[Tactic], _Options], where: str = "") -> Decision[Tactic]:
        return Decision(where + kind, lambda old: dict(_legal(kernel, target, old, options(old))), kind)

    def joint(kind: str, options: Callable[[Tactic], _Options]) -> list[Decision[Tactic]]:
        return [whole(kind, options)] if len(kernel.stages) > 1 else []

    def each(kind: str, options: Callable[[int, Tactic], _Options]) -> Iterator[Decision[Tactic]]:
        for k in space.heavy:
            yield whole(kind, partial(options, k), f"stage {k} " if len(kernel.stages) > 1 else "")

    if target.gpu:
        stages = [GpuStageEdits(kernel, stage, target, sizes) for stage in kernel.stages]

        def in_stage(edits: Callable[[GpuStageEdits, StageTactic], Edits], k: int, old: Tactic) -> _Options:
            return ((label, _with_stage(old, k, how)) for label, how in edits(stages[k], old.stages[k]))

        def per_stage(
            edits: Mapping[str, Callable[[GpuStageEdits, StageTactic], Edits]],
        ) -> list[Decision[Tactic]]:
            return [x for name, edit in edits.items() for x in each(name, partial(in_stage, edit))]

        return [
            *per_stage(SHAPING),
            whole("cut", stages[0].cuts),
            *per_stage(FEEDING),
            *(whole(f"block {axis.name}", partial(space.few_tiles, axis)) for axis in kernel.shared),
            whole("task order", space.task_orders),
        ]
    return [
        *joint("vectors", space.vectors),
        *joint("light stages", space.untiled),
        *each("vector", partial(space.in_stage, StageEdits.vectors)),
        *each("pack", partial(space.in_stage, StageEdits.packs)),
        *joint("width", space.widths),
        *each("tile", partial(space.in_stage, StageEdits.tiles)),
        *(whole(f"block {axis.name}", partial(space.blocks, axis)) for axis in kernel.shared),
        whole("task order", space.task_orders),
        *each("order", space.orders),
        *each("unroll", partial(space.in_stage, StageEdits.unrollings)),
        *each("split", partial(space.in_stage, StageEdits.splits)),
        *each("prefetch", partial(space.in_stage, StageEdits.prefetches)),
        *joint("prefetch rows", space.row_prefetches),
        *each("claim", partial(space.in_stage, StageEdits.claims)),
        *each("stream", partial(space.in_stage, StageEdits.streams)),
        *each("defer", partial(space.in_stage, StageEdits.deferrals)),
    ]


class _KernelSpace:
    """Makes the decisions that look beyond one stage."""

    def __init__(self, kernel: Kernel, target: Target, threads: int, sizes: Sizes) -> None:
        self.kernel, self.threads, self.sizes = kernel, threads, sizes
        self.stages = [StageEdits(kernel, stage, target, sizes) for stage in kernel.stages]
        works = [stage.work for stage in self.stages]
        least = min(_LEAST_SHARE * sum(works), max(works))
        self.heavy = sorted((k for k, work in enumerate(works) if work >= least), key=lambda k: -works[k])

    def in_stage(self, edits: Callable[[StageEdits, StageTactic], Edits], k: int, tactic: Tactic) -> _Options:
        for label, how in edits(self.stages[k], tactic.stages[k]):
            yield label, _with_stage(tactic, k, how)

    def vectors(self, tactic: Tactic) -> _Options:
        """Yields tactics in which all stages use the innermost shared axis, or each one of its own."""

        def along(space: StageEdits, how: StageTactic, shared: Var | None) -> StageTactic:
            own = filter(space.is_dense, reversed((*space.stage.reduced, *space.stage.axes)))
            axis = shared or next(own, None)
            return space.vectorised(how, axis, space.lanes(axis)) if axis else StageTactic()

        picking = {name for space in self.stages for name in space.picking}
        for axis in (None, *(x for x in self.kernel.shared[-1:] if x.name not in picking)):
            hows = [along(space, how, axis) for space, how in zip(self.stages, tactic.stages, strict=True)]
            yield axis.name if axis else "own", replace(tactic, stages=self._equally_wide(hows))

    def widths(self, tactic: Tactic) -> _Options:
        space, how = self.stages[self.heavy[0]], tactic.stages[self.heavy[0]]
        for wide in space.widths(how) if space.is_tied(how.vector) else ():
            yield f"{how.vector}x{wide}", replace(tactic, stages=self._equally_wide(tactic.stages, wide))

    def _equally_wide(self, hows: Sequence[StageTactic], wide: int | None = None) -> tuple[StageTactic, ...]:
        """Gives all stages one width on the heaviest one's shared vector axis, so a block can be one tile."""
        lead = hows[self.heavy[0]]
        if lead.vector is None or not self.stages[self.heavy[0]].is_tied(lead.vector):
            return tuple(hows)
        wide = wide or lead.tile.get(lead.vector, 1)
        pairs = zip(self.stages, hows, strict=True)
        return tuple(space.widened(how, wide) if how.vector == lead.vector else how for space, how in pairs)

    def untiled(self, tactic: Tactic) -> _Options:
        """Yields the tactic without tiles in the light stages, where no decision would remove a poor one."""
        hows = [
            how if k in self.heavy else StageTactic(how.vector, how.lanes, x.picking, prefetch=how.prefetch)
            for k, (x, how) in enumerate(zip(self.stages, tactic.stages, strict=True))
        ]
        yield "plain", replace(tactic, stages=self._equally_wide(hows))

    def blocks(self, axis: Var, tactic: Tactic) -> _Options:
        """Yields blocks of a tile or two, of even shares for the threads, and of half or twice the size."""
        step, now = block_step(self.kernel, axis, tactic.stages), tactic.block.get(axis.name, 1)
        tiles = -(-evaluate(axis.extent, self.sizes) // step)
        shares = {-(-tiles // parts) for parts in (1, self.threads, 2 * self.threads, 4 * self.threads)}
        near = () if now == "all" else (now // step // 2, now // step * 2)
        for count in sorted(shares | {n for n in (1, 2, *near) if 0 < n < tiles}):
            # A symbol's extent may be far larger in another call, which would then be one task.
            size: Size = "all" if count == tiles and isinstance(axis.extent, int) else count * step
            yield str(size), replace(tactic, block={**tactic.block, axis.name: size})

    def few_tiles(self, axis: Var, tactic: Tactic) -> _Options:
        """Yields blocks of a few tiles, since a group of threads seldom gains from more."""
        step = block_step(self.kernel, axis, tactic.stages)
        for size in (step * count for count in (1, 2, 4)):
            if size < evaluate(axis.extent, self.sizes) + step:
                yield str(size), replace(tactic, block={**tactic.block, axis.name: size})

    def task_orders(self, tactic: Tactic) -> _Options:
        names = [axis.name for axis in self.kernel.shared if tactic.block.get(axis.name) != "all"]
        for label, order in _with_each_last(names, tactic.order):
            yield label, replace(tactic, order=order)

    def orders(self, k: int, tactic: Tactic) -> _Options:
        """Yields orders of a stage's loops. An axis of which a task holds only one tile has no loop."""
        space, how = self.stages[k], tactic.stages[k]
        blocks = {axis.name: tactic.block.get(axis.name, 1) for axis in self.kernel.shared}
        held = space.extents | {name: size for name, size in blocks.items() if size != "all"}
        names = [axis.name for axis in space.kept if held[axis.name] > how.width(axis.name)]
        for label, order in _with_each_last(names, how.order):
            yield label, _with_stage(tactic, k, replace(how, order=order))

    def row_prefetches(self, tactic: Tactic) -> _Options:
        """Yields tactics in which one elementwise stage, or none, fetches the rows for all the others."""
        hosts = [k for k, stage in enumerate(self.kernel.stages) if not stage.reduction]
        for host in (None, *hosts) if self.kernel.shared else ():
            hows = (replace(x, prefetch=k == host) if k in hosts else x for k, x in enumerate(tactic.stages))
            yield "off" if host is None else f"in stage {host}", replace(tactic, stages=tuple(hows))


def _with_stage(tactic: Tactic, k: int, how: StageTactic) -> Tactic:
    return replace(tactic, stages=(*tactic.stages[:k], how, *tactic.stages[k + 1 :]))


def _with_each_last(names: Sequence[str], order: Sequence[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    present = [name for name in names if name not in order] + [name for name in order if name in names]
    for last in present[:-1]:
        yield f"{last} innermost", (*(name for name in present if name != last), last)


def _legal(kernel: Kernel, target: Target, old: Tactic, edits: _Options) -> _Options:
    for label, edited in edits:
        with suppress(StaleChoiceError):
            check(tactic := _fitted(kernel, old, edited), kernel, target.gpu)
            yield label, tactic


def _fitted(kernel: Kernel, old: Tactic, new: Tactic) -> Tactic:
    """Makes blocks and chunks whole numbers of tiles again. A block that was one tile stays one tile."""
    new = replace(new, stages=tuple(map(_fitted_stage, kernel.stages, new.stages)))
    block: dict[str, Size] = {}
    for axis in kernel.shared:
        size, step = new.block.get(axis.name, 1), block_step(kernel, axis, new.stages)
        if size != "all":
            size = step if size == block_step(kernel, axis, old.stages) else round_up(size, step)
        if size != 1:
            block[axis.name] = size
    for axis in (axis for axis in cuttable(kernel) if axis.name in new.block):
        size = new.block[axis.name]
        block[axis.name] = size if size == "all" else round_up(size, block_step(kernel, axis, new.stages))
    return replace(new, block=block)


def _fitted_stage(stage: Stage, how: StageTactic) -> StageTactic:
    split = {name: round_up(size, how.width(name)) for name, size in how.split.items()}
    # Speed is never bought with the accuracy of a long sum.
    for name, size in ({} if how.share else accurate_split(stage, how)).items():
        split[name] = min(size, split.get(name, size))
    return replace(how, tile={name: size for name, size in how.tile.items() if size > 1}, split=split)
