"""The default tactic of a contraction that uses both its operands many times, such as a matrix product.

The group stages a chunk of each operand in shared memory, and each thread holds a tile of results in its
registers. Large tiles read least, but leave units idle when the product is small, and so the sizes are those
that a small model of a unit finds fastest. Where the results are too few, the reduction is cut as well.

Attention is the same, with the products and the softmax between them sharing a block of rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import inf, prod
from typing import NamedTuple

from glasswork.ir.index import Var, bounds
from glasswork.ir.target import Target
from glasswork.kernel.blocks import LONGEST_DOT, even_part, round_up
from glasswork.kernel.estimates import least, typical, typical_points, typical_stride
from glasswork.kernel.gpu.footprint import ALIGNMENT, staged_sizes, workspace_bytes
from glasswork.kernel.gpu.streams import group_size, power_at_most, spread, weights_of, whole_tiles
from glasswork.kernel.kernel import Kernel, Stage, axes_of, is_plain_load
from glasswork.kernel.tactic import Size, StageTactic, Tactic, cuttable

_LEAST_REUSE = 8  # results for each element of an operand. With fewer, staging costs what it saves.
_ROWS = (1, 2, 4, 7, 8)  # of a thread's tile. Many images are a multiple of 7 wide.
_DEPTHS = (8, 16, 32)  # of a chunk
_CUTS = (1, 2, 4, 8, 16)
_BLOCKS_OF_ROWS = (8, 16, 32, 64)
_MOST_FETCHED = 32  # elements that a thread holds for the next chunk

# One unit, in each cycle. These are about right for the GPUs of the last ten years.
_INSTRUCTIONS = 128  # of single threads
_SHARED_WORDS = 64  # read by threads; twice what the banks give, since neighbours read the same ones
_GLOBAL_WORDS = 8
_RESIDENT_REGISTERS = 1 << 16
# In cycles:
_LATENCY = 600  # of global memory
_BARRIERS = 80  # of a chunk
_LAUNCH = 4000
_ISSUE = 2  # between two instructions of a thread that has the unit nearly to itself


class _Sides(NamedTuple):
    """The kept axes that only one operand has, innermost first. The vector axis leads the columns."""

    columns: Sequence[Var]
    rows: Sequence[Var]


def product_tactic(kernel: Kernel, target: Target) -> Tactic | None:
    """None unless the kernel's contractions repay staging."""
    if len(kernel.stages) > 1:
        return _fused_tactic(kernel, target)
    return next(iter(ranked_tactics(kernel, target)), None)


def ranked_tactics(kernel: Kernel, target: Target) -> list[Tactic]:
    """For a kernel that is one contraction, those that stage its operands, the most promising first."""
    stage, *others = kernel.stages
    if others or (sides := _sides(kernel, stage, (*kernel.shared, *stage.axes))) is None:
        return []
    model = _Model(kernel, stage, target)
    tactics = [
        Tactic((how,), whole_tiles(kernel.shared, [how]) | cut)
        for how in model.candidates(sides)
        for cut in model.cuts(how)
    ]
    return sorted(tactics, key=lambda tactic: model.cycles(tactic.stages[0], tactic.block))


def _sides(kernel: Kernel, stage: Stage, may_be_vector: Sequence[Var]) -> _Sides | None:
    if not stage.is_contraction or not stage.reduced or not all(map(is_plain_load, stage.operands)):
        return None
    kept = sorted((*kernel.shared, *stage.axes), key=lambda axis: typical_stride(stage.index, axis))
    left, right = map(axes_of, stage.operands)
    sides = [[axis for axis in kept if axis in only] for only in (left - right, right - left)]
    vector = next((x for x in kept if x in may_be_vector and (x in left) != (x in right)), None)
    if vector is None or min(map(typical_points, sides)) < _LEAST_REUSE:
        return None
    columns, rows = sides if vector in left else sides[::-1]
    return _Sides(sorted(columns, key=lambda axis: axis != vector), rows)


def _fused_tactic(kernel: Kernel, target: Target) -> Tactic | None:
    """For stages that all work on rows, which are the points of one shared axis."""
    products = {stage: _sides(kernel, stage, stage.axes) for stage in kernel.stages if stage.is_contraction}
    rows = next((x for sides in products.values() if sides for x in sides.rows if x in kernel.shared), None)
    is_fit = all(sides and rows in sides.rows for sides in products.values())
    if rows is None or not is_fit or any(stage.is_ordered for stage in kernel.stages):
        return None
    options = []
    for count in _BLOCKS_OF_ROWS:
        best, cycles = {}, 0.0
        for stage, sides in products.items():
            assert sides is not None
            model = _Model(kernel, stage, target)
            narrowed = _Sides([axis for axis in sides.columns if axis in stage.axes], [rows])
            fitting = [how for how in model.candidates(narrowed) if how.width(rows.name) == count]
            costs = [model.cycles(how, {rows.name: count}) for how in fitting]
            cycles += min(costs, default=inf)
            best[stage] = fitting[costs.index(min(costs))] if fitting else StageTactic()
        options.append((cycles * (1 if _is_on_chip(kernel, best, count, target) else 2), count, best))
    cycles, count, best = min(options, key=lambda option: option[0])
    size = max(prod(how.threads.values()) for how in best.values())
    stages = tuple(best.get(stage) or _on_rows(stage, rows, count, size) for stage in kernel.stages)
    return Tactic(stages, {rows.name: count}) if cycles < inf else None


def _is_on_chip(kernel: Kernel, products: Mapping[Stage, StageTactic], rows: int, target: Target) -> bool:
    """Whether the temporaries fit in shared memory. As a rule a stage reads one and writes another."""
    assert target.gpu is not None
    held = sorted(typical(buffer.size) * buffer.dtype.itemsize for buffer in kernel.buffers)[-2:]
    staging = max(workspace_bytes(stage, how, kernel.shared, 1) for stage, how in products.items())
    return rows * sum(held) + staging < target.gpu.shared_bytes


def _on_rows(stage: Stage, rows: Var, count: int, size: int) -> StageTactic:
    """A stage between the products. All the rows are done at once, each by its share of the threads."""
    across = min(count, size)
    inner = [*reversed(stage.axes), *reversed(stage.reduced)]
    if not inner:
        return StageTactic(threads={rows.name: across})
    lanes = ALIGNMENT // max(4, *(x.dtype.itemsize for x in (stage.value, *stage.loads)))
    lanes = lanes if inner[0].extent % lanes == 0 else 1
    along = spread({inner[0].name: -(-typical(inner[0].extent) // lanes)}, size // across)
    return StageTactic(inner[0].name, lanes, threads={rows.name: across} | along)


class _Model:
    def __init__(self, kernel: Kernel, stage: Stage, target: Target) -> None:
        assert target.gpu is not None
        assert stage.reduction is not None
        self.kernel, self.stage, self.target, self.gpu = kernel, stage, target, target.gpu
        self.words = max(1, stage.reduction.result.dtype.itemsize // 4)  # in one accumulator
        self.pack = weights_of(kernel, stage)
        # Chunks run along the reduced axis that lies densest in an operand which cannot be packed.
        fixed = [x for k, x in enumerate(stage.operands) if k not in self.pack] or stage.operands
        steps = {
            axis: min(typical_stride(x.attrs["index"], axis) or inf for x in fixed)
            for axis in reversed(stage.reduced)
        }
        self.deep = sorted(steps, key=steps.__getitem__)

    def candidates(self, sides: _Sides) -> Iterator[StageTactic]:
        vector, row = sides.columns[0], max(sides.rows[:2], key=lambda axis: min(8, typical(axis.extent)))
        lanes = min(4 // self.words, power_at_most(typical(vector.extent)))
        size, splits = group_size(self.gpu), [self._chunk(depth) for depth in _DEPTHS]
        image = self.pack if self.gpu.prefers_images else ()
        base = StageTactic(vector.name, lanes, pack=self.pack, prefetch=True, share=(0, 1), image=image)
        seen = []
        for wide, high in product((1, 2), _ROWS):
            if wide * lanes * high * self.words > (self.target.registers + 1) // 4:
                continue
            tile = {name: n for name, n in ((vector.name, wide), (row.name, high)) if n > 1}
            columns, rows = (self._tiles(axes, replace(base, tile=tile)) for axes in sides)
            for across, threads in product((4, 8, 16, 32), (size, size // 2, size // 4)):
                taken = spread(columns, max(1, min(across, threads)))
                taken |= spread(rows, max(1, threads // prod(taken.values())))
                if (tile, taken) not in seen:
                    seen.append((tile, taken))
                    hows = (replace(base, tile=tile, threads=taken, split=split) for split in splits)
                    yield from filter(self._fits, hows)

    def cuts(self, how: StageTactic) -> Iterator[dict[str, Size]]:
        """Ways to cut the longest reduced axis among tasks."""
        axis = max(self.stage.reduced, key=lambda axis: least(axis.extent))
        depth, step = typical_points(self.stage.reduced), how.split.get(axis.name, 1)
        fewest = -(-depth // LONGEST_DOT)
        is_full = self._tasks(how, {}) >= 2 * self.target.cores
        for parts in (fewest,) if is_full else (fewest * n for n in _CUTS):
            if parts == 1 or not cuttable(self.kernel):
                yield {}
            else:
                yield {axis.name: even_part(axis, -(-least(axis.extent) // parts), step)}

    def cycles(self, how: StageTactic, block: Mapping[str, Size]) -> float:
        stage, units = self.stage, self.target.cores
        threads, results = prod(how.threads.values()), how.lanes * prod(how.tile.values())
        depth, staged = prod(how.split.values()), sum(self._staged(how))
        read = results // how.tile.get(how.vector or "", 1) // how.lanes + how.lanes * how.tile.get(
            how.vector or "", 1
        )
        instructions = depth * (results + read / 4 + 1) + 4 * staged / threads + 30
        busy = round_up(threads, self.gpu.subgroup)
        # For one chunk: the time that it takes of the unit, and the time that it takes alone.
        share = max(
            busy * instructions / _INSTRUCTIONS, busy * depth * read / _SHARED_WORDS, staged / _GLOBAL_WORDS
        )
        alone = max(_LATENCY, _ISSUE * instructions, share) + _BARRIERS
        lengths = [self._length(axis, block) for axis in stage.reduced]
        chunks = prod(-(-n // how.split.get(x.name, 1)) for x, n in zip(stage.reduced, lengths, strict=True))
        chunks *= prod(-(-typical(axis.extent) // how.width(axis.name)) for axis in stage.axes)
        parts = -(-typical_points(stage.reduced) // prod(lengths))
        turns = -(-self._tasks(how, block) * parts // units)
        resident = max(1, _RESIDENT_REGISTERS // (busy * (2 * results + 40)))
        cycles = max(turns * chunks * share, -(-turns // resident) * (chunks * alone + 2 * _LATENCY))
        stored = turns * threads * results / _GLOBAL_WORDS
        return cycles + stored + (_LAUNCH + stored if parts > 1 else 0)

    def _length(self, axis: Var, block: Mapping[str, Size]) -> int:
        size = block.get(axis.name, "all")
        return typical(axis.extent) if size == "all" else min(size, typical(axis.extent))

    def _tasks(self, how: StageTactic, block: Mapping[str, Size]) -> int:
        """A symbolic axis that both operands have, or that is outside others, may well be a batch of one."""
        return prod(-(-self._extent(axis) // how.width(axis.name)) for axis in self.kernel.shared)

    def _extent(self, axis: Var) -> int:
        is_outermost = len(self.kernel.shared) > 2 and axis == self.kernel.shared[0]
        return least(axis.extent) if is_outermost else typical(axis.extent)

    def _tiles(self, axes: Sequence[Var], how: StageTactic) -> dict[str, int]:
        return {axis.name: -(-self._extent(axis) // how.width(axis.name)) for axis in axes}

    def _chunk(self, depth: int) -> dict[str, int]:
        """About `depth` steps: short axes whole, and then a part of the next."""
        split = {}
        for axis in self.deep:
            extent = bounds(axis.extent)[1]
            size = int(extent) if extent < 1.5 * depth else power_at_most(depth)
            split[axis.name], depth = max(1, size), depth // max(1, size)
        return {name: size for name, size in split.items() if size > 1}

    def _staged(self, how: StageTactic) -> list[int]:
        return [prod(staged_sizes(self.stage, how, k, self.kernel.shared).values()) for k in how.share]

    def _fits(self, how: StageTactic) -> bool:
        threads = prod(how.threads.values())
        fetched = sum(-(-size // threads) for size in self._staged(how)) * self.words
        room = self.gpu.shared_bytes // (1 if len(self.kernel.stages) == 1 else 2)
        return (
            fetched <= _MOST_FETCHED and workspace_bytes(self.stage, how, self.kernel.shared, threads) <= room
        )
