"""A kernel's tactics as a sequence of decisions, each with a short list of values that suit the target.

    vector axis -> packing -> register tile -> blocks -> orders -> unrolling -> chunks -> prefetch -> defer

A decision edits a whole tactic, and `_fitted` then mends what the edit upset, so every point is legal.
A stage that does little of the kernel's work gets no decisions of its own, but can lose its tile.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import lcm, prod
from typing import TypeAlias

from glasswork.ir.choices import StaleChoiceError
from glasswork.ir.index import Var, evaluate, stride, variables
from glasswork.ir.op import Op
from glasswork.ir.target import Target
from glasswork.kernel.blocks import accurate_split
from glasswork.kernel.estimates import arithmetic
from glasswork.kernel.kernel import Kernel, Role, Stage, axes_of, is_plain_load
from glasswork.kernel.packing import LARGEST_SQUARE, is_packed_at_load
from glasswork.kernel.tactic import Size, StageTactic, Tactic, check
from glasswork.runtime.domain import Sizes
from glasswork.tuner.tree import Decision

_Edits: TypeAlias = "Iterator[tuple[str, StageTactic]]"

_LEAST_SHARE = 0.1  # of the kernel's work, for a stage to be searched
_MOST_INSTRUCTIONS = 200  # in a tile's body. More would not fit the core's buffers, and compile slowly.
_WIDTHS = (1, 2, 3, 4, 6, 8)
_MOST_ROWS = 16
_MOST_TAPS = 7  # A reduced axis this short may be unrolled whole.
_CHUNKS = (128, 256, 512, 1024)  # steps of a contraction, between which its tile goes to memory


def naive_tactic(kernel: Kernel) -> Tactic:
    """Scalar loops, as the kernel is written, with a task for each step of the outermost."""
    block: dict[str, Size] = {axis.name: "all" for axis in kernel.shared[1:]}
    stages = tuple(StageTactic(split=accurate_split(stage, StageTactic())) for stage in kernel.stages)
    return Tactic(stages, block)


def decisions(kernel: Kernel, target: Target, threads: int, sizes: Sizes) -> list[Decision[Tactic]]:
    """Those that usually matter most come first, since a short search never reaches the last."""
    stages = [_StageSpace(kernel, stage, target, sizes) for stage in kernel.stages]
    works = [stage.work for stage in stages]
    heavy = [k for k, work in enumerate(works) if work >= min(_LEAST_SHARE * sum(works), max(works))]
    heavy.sort(key=lambda k: -works[k])

    def whole(name: str, edits: Callable[[Tactic], Iterator[tuple[str, Tactic]]]) -> Decision[Tactic]:
        return Decision(name, lambda tactic: dict(_legal(kernel, tactic, edits(tactic))))

    def each(name: str, edits: Callable[[_StageSpace, StageTactic], _Edits]) -> Iterator[Decision[Tactic]]:
        for k in heavy:
            title = name if len(stages) == 1 else f"stage {k} {name}"
            yield whole(title, partial(_in_stage, k, partial(edits, stages[k])))

    return [
        *([whole("vectors", partial(_shared_vectors, kernel, stages))] if len(stages) > 1 else []),
        *([whole("light stages", partial(_untiled, stages, heavy))] if len(heavy) < len(stages) else []),
        *each("vector", _StageSpace.vectors),
        *each("pack", _StageSpace.packs),
        *each("tile", _StageSpace.tiles),
        *(whole(f"block {axis.name}", partial(_blocks, axis, threads, sizes)) for axis in kernel.shared),
        whole("task order", partial(_task_orders, kernel)),
        *each("order", _StageSpace.orders),
        *each("unroll", _StageSpace.unrollings),
        *each("split", _StageSpace.splits),
        *each("prefetch", _StageSpace.prefetches),
        *each("defer", _StageSpace.deferrals),
    ]


class _StageSpace:
    def __init__(self, kernel: Kernel, stage: Stage, target: Target, sizes: Sizes) -> None:
        self.kernel, self.stage, self.target = kernel, stage, target
        self.kept = (*kernel.shared, *stage.axes)
        self.extents = {axis.name: evaluate(axis.extent, sizes) for axis in (*self.kept, *stage.reduced)}
        # Copies along these axes share most of their work, and without them every option is computed.
        self.picking = {
            x.name for node in stage.nodes if node.op is Op.PICK for x in variables(node.attrs["index"])
        }
        # Instructions for one copy in the innermost loop
        self.cost = 1 if stage.is_contraction else 2 + arithmetic(stage.operands or [stage.value])
        self.depth = prod(self.extents[axis.name] for axis in stage.reduced)
        finish = 2 + arithmetic([stage.value]) if stage.reduction else 0
        self.work = prod(self.extents[axis.name] for axis in self.kept) * (self.depth * self.cost + finish)

    def vectors(self, how: StageTactic) -> _Edits:
        is_alone = len(self.kernel.stages) == 1
        if is_alone or all(axis.name != how.vector for axis in self.kernel.shared):
            for axis in filter(self.is_dense, (*self.kept, *self.stage.reduced)):
                if is_alone or axis not in self.kernel.shared:
                    lanes = self.lanes(axis)
                    narrower = [lanes // 2] if lanes > 4 and self.extents[axis.name] % lanes else []
                    yield from (
                        (f"{axis.name}x{n}", self.vectorised(how, axis, n)) for n in (lanes, *narrower)
                    )

    def is_dense(self, axis: Var) -> bool:
        """Whether something lies side by side along the axis."""
        roots = self.stage.operands or self.stage.loads
        indices = [self.stage.index, *(x.attrs["index"] for x in roots if is_plain_load(x))]
        indices += [x.attrs["index"] for x in self.stage.loads if not self.stage.is_contraction]
        return self.extents[axis.name] > 1 and any(stride(index, axis) == 1 for index in indices)

    def lanes(self, axis: Var) -> int:
        width = max(x.dtype.accumulator.itemsize for x in (self.stage.value, *self.stage.operands))
        width = max(width, *(min(node.dtype.itemsize, 4) for node in self.stage.nodes))
        return min(self.target.vector_bytes // width, 1 << (self.extents[axis.name] - 1).bit_length())

    def vectorised(self, how: StageTactic, axis: Var, lanes: int) -> StageTactic:
        """The old vector axis and the new trade their places in the tile."""
        if axis.name == how.vector:
            return replace(how, lanes=lanes)
        traded = {axis.name: how.vector, how.vector: axis.name}
        tile = {name: size for old, size in how.tile.items() if (name := traded.get(old, old))}
        if any(x.name in traded for x in self.stage.reduced):  # Its copies would become accumulators too.
            tile = {}
        # A load of one element to a lane is never right in a contraction.
        pack = tuple(
            k
            for k, x in enumerate(self.stage.operands)
            if self.stage.is_contraction and is_plain_load(x) and axis in axes_of(x)
            if stride(x.attrs["index"], axis) != 1 or (how.pack and axis in self.kept and self._is_weight(k))
        )
        return replace(how, vector=axis.name if lanes > 1 else None, lanes=lanes, tile=tile, pack=pack)

    def packs(self, how: StageTactic) -> _Edits:
        for k, operand in enumerate(self.stage.operands if self.stage.is_contraction else ()):
            if is_plain_load(operand) and self.kernel.buffer(operand.attrs["buffer"]).role != Role.TEMPORARY:
                pack = tuple(sorted({*how.pack} ^ {k}))
                yield str(list(pack)), replace(how, pack=pack)

    def tiles(self, how: StageTactic) -> _Edits:
        if how.vector is None:
            return
        vectors = -(-self.extents[how.vector] // how.lanes)
        if picking := {name: size for name, size in how.tile.items() if name in self.picking}:
            for wide in range(1, min(2, vectors) + 1):  # Such a tile fills the registers as it is.
                yield f"{how.vector}x{wide}", replace(how, tile={how.vector: wide} | picking)
            return
        unrolled = {x.name: how.tile[x.name] for x in self.stage.reduced if x.name in how.tile}
        rows = [x.name for x in reversed(self.kept) if x.name != how.vector and self.extents[x.name] > 1]
        # Tiles along a third axis are seldom better, so it gets only the fullest of each width.
        rows.sort(key=lambda name: -how.tile.get(name, 1))
        for wide in sorted({min(wide, vectors) for wide in _WIDTHS}):
            shapes = [{}] if not rows or not self.stage.is_contraction else list[dict[str, int]]()
            for rank, name in enumerate(rows[:2]):
                shapes += [{name: high} for high in self._heights(how, wide, name)[: 2 - rank]]
            for shape in shapes:
                tile = {how.vector: wide} | shape
                if prod(tile.values()) * self.cost <= _MOST_INSTRUCTIONS:
                    fits = prod((unrolled | tile).values()) * self.cost <= _MOST_INSTRUCTIONS
                    yield _spelled(tile), replace(how, tile=unrolled | tile if fits else tile)

    def _heights(self, how: StageTactic, wide: int, rows: str) -> list[int]:
        """The most promising first: those that fill the registers, and leave the least remainder."""
        extent = self.extents[rows]
        if not self.stage.is_contraction:
            is_square = wide == 1 and not self.stage.reduction and how.lanes <= min(LARGEST_SQUARE, extent)
            return [how.lanes] * is_square + [high for high in (2, 4) if wide * high <= 8 and high <= extent]
        spare = 1 + (not self.target.has_fma)
        heights = [
            high
            for high in range(1, min(extent, _MOST_ROWS) + 1)
            if wide * high + min(wide, high) + spare <= self.target.registers
        ]
        return sorted(heights, key=lambda high: (-(-extent // high), high))

    def orders(self, how: StageTactic) -> _Edits:
        names = [axis.name for axis in self.kept if self.extents[axis.name] > how.width(axis.name)]
        for name, order in _with_each_last(names, how.order):
            yield f"{name} innermost", replace(how, order=order)

    def unrollings(self, how: StageTactic) -> _Edits:
        for axis in self.stage.reduced:
            extent = self.extents[axis.name]
            counts = {1, extent} if extent <= _MOST_TAPS else {1, 2, 4, 8}
            if axis.name != how.vector and (extent <= _MOST_TAPS or axis == self.stage.reduced[-1]):
                for copies in sorted(counts):
                    tile = {**how.tile, axis.name: copies}
                    if prod(tile.values()) * self.cost <= _MOST_INSTRUCTIONS:
                        yield f"{axis.name}x{copies}", replace(how, tile=tile)

    def splits(self, how: StageTactic) -> _Edits:
        if self.stage.is_contraction and self.stage.reduced:
            name = max(self.stage.reduced, key=lambda axis: self.extents[axis.name]).name
            yield "none", replace(how, split={})
            for size in (steps * self.extents[name] // self.depth for steps in _CHUNKS):
                if 1 <= size <= self.extents[name] // 2:
                    yield f"{name}/{size}", replace(how, split={name: size})

    def prefetches(self, how: StageTactic) -> _Edits:
        if any(map(self._is_weight, how.pack)) or (self.stage.reduction is None and how.vector):
            yield "off" if how.prefetch else "on", replace(how, prefetch=not how.prefetch)

    def deferrals(self, how: StageTactic) -> _Edits:
        if self.stage.reduction and not how.split:
            yield "off" if how.defer else "on", replace(how, defer=not how.defer)

    def _is_weight(self, operand: int) -> bool:
        return is_packed_at_load(self.kernel, self.stage, self.stage.operands[operand])


def _in_stage(
    number: int, edits: Callable[[StageTactic], _Edits], tactic: Tactic
) -> Iterator[tuple[str, Tactic]]:
    for label, how in edits(tactic.stages[number]):
        yield label, replace(tactic, stages=(*tactic.stages[:number], how, *tactic.stages[number + 1 :]))


def _shared_vectors(
    kernel: Kernel, stages: Sequence[_StageSpace], tactic: Tactic
) -> Iterator[tuple[str, Tactic]]:
    """Temporaries lie along the vector axis, so all stages use one shared axis, or each one of its own."""

    def along(space: _StageSpace, how: StageTactic, shared: Var | None) -> StageTactic:
        own = filter(space.is_dense, reversed((*space.stage.reduced, *space.stage.axes)))
        axis = shared or next(own, None)
        return space.vectorised(how, axis, space.lanes(axis)) if axis else StageTactic()

    for axis in (None, *kernel.shared[-1:]):
        hows = (along(space, how, axis) for space, how in zip(stages, tactic.stages, strict=True))
        yield axis.name if axis else "own", replace(tactic, stages=tuple(hows))


def _untiled(
    stages: Sequence[_StageSpace], heavy: Sequence[int], tactic: Tactic
) -> Iterator[tuple[str, Tactic]]:
    """A poor tile in a stage that has no decisions would otherwise stay, and with it the blocks it needs."""
    hows = (
        x if k in heavy or stages[k].picking else StageTactic(x.vector, x.lanes)
        for k, x in enumerate(tactic.stages)
    )
    yield "plain", replace(tactic, stages=tuple(hows))


def _blocks(axis: Var, threads: int, sizes: Sizes, tactic: Tactic) -> Iterator[tuple[str, Tactic]]:
    """A tile or two, or an even share for each thread, once or several times over."""
    step = _step(tactic, axis.name)
    tiles = -(-evaluate(axis.extent, sizes) // step)
    shares = {-(-tiles // parts) for parts in (1, threads, 2 * threads, 4 * threads)}
    for count in sorted(shares | {n for n in (1, 2) if n < tiles}):
        # A symbol's extent may be far larger in another call, which would then be one task.
        size: Size = "all" if count == tiles and isinstance(axis.extent, int) else count * step
        yield str(size), replace(tactic, block={**tactic.block, axis.name: size})


def _task_orders(kernel: Kernel, tactic: Tactic) -> Iterator[tuple[str, Tactic]]:
    names = [axis.name for axis in kernel.shared if tactic.block.get(axis.name) != "all"]
    for name, order in _with_each_last(names, tactic.order):
        yield f"{name} innermost", replace(tactic, order=order)


def _with_each_last(names: Sequence[str], order: Sequence[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    present = [name for name in names if name not in order] + [name for name in order if name in names]
    for last in present[:-1]:
        yield last, (*(name for name in present if name != last), last)


def _legal(kernel: Kernel, old: Tactic, edits: Iterator[tuple[str, Tactic]]) -> Iterator[tuple[str, Tactic]]:
    for label, edited in edits:
        with suppress(StaleChoiceError):
            check(tactic := _fitted(kernel, old, edited), kernel)
            yield label, tactic


def _fitted(kernel: Kernel, old: Tactic, new: Tactic) -> Tactic:
    """Makes blocks and chunks whole numbers of tiles again. A block that was one tile stays one tile."""
    new = replace(new, stages=tuple(map(_fitted_stage, kernel.stages, new.stages)))
    block: dict[str, Size] = {}
    for name in (axis.name for axis in kernel.shared):
        size, step = new.block.get(name, 1), _step(new, name)
        if size != "all":
            size = step if size == _step(old, name) else _round_up(size, step)
        if size != 1:
            block[name] = size
    return replace(new, block=block)


def _fitted_stage(stage: Stage, how: StageTactic) -> StageTactic:
    split = {name: _round_up(size, how.width(name)) for name, size in how.split.items()}
    for name, size in accurate_split(
        stage, how
    ).items():  # Speed is never bought with the accuracy of a long sum.
        split[name] = min(size, split.get(name, size))
    return replace(how, tile={name: size for name, size in how.tile.items() if size > 1}, split=split)


def _step(tactic: Tactic, axis: str) -> int:
    return lcm(*(how.width(axis) for how in tactic.stages))


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def _spelled(tile: Mapping[str, int]) -> str:
    return " ".join(f"{name}x{size}" for name, size in tile.items())
