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
from math import gcd, inf, prod
from statistics import geometric_mean
from typing import NamedTuple

from glasswork.ir.index import Var, bounds
from glasswork.ir.target import Target
from glasswork.kernel.blocks import LONGEST_DOT, even_part, round_up
from glasswork.kernel.estimates import (
    TYPICAL_EXTENT,
    least,
    least_points,
    typical,
    typical_points,
    typical_stride,
)
from glasswork.kernel.gpu.footprint import ALIGNMENT, chunk_size, workspace_bytes
from glasswork.kernel.gpu.streams import group_size, power_at_most, spread, weights_of, whole_tiles
from glasswork.kernel.kernel import Kernel, Role, Stage, axes_of, is_plain_load, overwritten
from glasswork.kernel.tactic import Size, StageTactic, Tactic, cuttable

_LEAST_REUSE = 8  # results for each element of an operand. With fewer, staging costs what it saves.
_ROWS = (1, 2, 4, 7, 8)  # of a thread's tile. Many images are a multiple of 7 wide.
_DEPTHS = (8, 16, 32)  # of a chunk
_CUTS = (1, 2, 3, 4, 8, 16, 64)
_MOST_TURNS = 4  # tasks for each unit, past which no cut is tried
_GUESSES = (16, TYPICAL_EXTENT, 2048)  # at a symbolic extent
_BLOCKS_OF_ROWS = (8, 16, 32, 64)
_MOST_FETCHED = 32  # elements that a thread holds for the next chunk

# One unit, in each cycle. These are about right for the GPUs of the last ten years.
_INSTRUCTIONS = 128  # of single threads
_SHARED_WORDS = 64  # read by threads; twice what the banks give, since neighbours read the same ones
_GLOBAL_WORDS = 6
_RESIDENT_REGISTERS = 1 << 16
_PROLOGUE = 100  # instructions in which a thread finds its place
_EXPOSED = 0.3  # the part of a wait that other work fails to hide
_OFF_CHIP = 1.5  # times as long, if the temporaries between the stages lie in global memory
# In cycles:
_LATENCY = 600  # of global memory
_BARRIERS = 80  # of a chunk
_LAUNCH = 5000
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
    narrowed = {
        stage: _Sides([axis for axis in sides.columns if axis in stage.axes], [rows])
        for stage, sides in products.items()
        if sides
    }
    models = {stage: _Model(kernel, stage, target) for stage in narrowed}
    shapes = {stage: list(models[stage].candidates(sides)) for stage, sides in narrowed.items()}
    options = []
    for count in _BLOCKS_OF_ROWS:
        fitting = {stage: [x for x in hows if x.width(rows.name) == count] for stage, hows in shapes.items()}
        if all(fitting.values()):
            best = {stage: models[stage].best_for_rows(hows, count) for stage, hows in fitting.items()}
            options.append((sum(cycles for cycles, _ in best.values()), count, best))
    if not options:
        return None
    _, count, best = min(options, key=lambda option: option[0])
    size = max(prod(how.threads.values()) for _, how in best.values())
    stages = (best[x][1] if x in best else _on_rows(x, rows, count, size) for x in kernel.stages)
    return Tactic(tuple(stages), {rows.name: count})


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
        self.guesses = _GUESSES if kernel.symbols else _GUESSES[:1]
        axes = {*kernel.shared, *stage.axes, *stage.reduced}
        self.operand_axes = [axes & axes_of(x) for x in stage.operands]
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
        if not cuttable(self.kernel) or not isinstance(axis.extent, int):
            yield {}
            return
        fewest = -(-least_points(self.stage.reduced) // LONGEST_DOT)
        tasks = self._count(self.kernel.shared, how, self.guesses[0])
        for parts in (fewest * n for n in _CUTS if n == 1 or tasks * n <= _MOST_TURNS * self.target.cores):
            size = even_part(axis, -(-axis.extent // parts), how.split.get(axis.name, 1))
            yield {axis.name: size} if size < axis.extent else {}

    def cycles(self, how: StageTactic, block: Mapping[str, Size]) -> float:
        """With symbols, the geometric mean over a few sizes."""
        return geometric_mean(self._cycles(how, block, guess) for guess in self.guesses)

    def best_for_rows(self, hows: Sequence[StageTactic], rows: int) -> tuple[float, StageTactic]:
        """The fastest, with its cycles, in a kernel whose temporaries have so many rows."""
        kernel = self.kernel
        own = [x for x in kernel.buffers if x.role is Role.TEMPORARY and not overwritten(kernel, x)]
        room = self.gpu.shared_bytes - sum(rows * typical(x.size) * x.dtype.itemsize + ALIGNMENT for x in own)

        def cycles(how: StageTactic) -> float:
            is_on_chip = workspace_bytes(self.stage, how, kernel.shared, 1) <= room
            return self.cycles(how, {}) * (1 if is_on_chip else _OFF_CHIP)

        return min(((cycles(how), how) for how in hows), key=lambda pair: pair[0])

    def _cycles(self, how: StageTactic, block: Mapping[str, Size], guess: int) -> float:
        threads, results = round_up(prod(how.threads.values()), self.gpu.subgroup), _results(how)
        chunks, parts = 1, 1
        for axis in self.stage.reduced:
            extent = self._extent(axis, guess)
            length = size if isinstance(size := block.get(axis.name), int) else extent
            chunks, parts = chunks * -(-length // how.split.get(axis.name, 1)), parts * -(-extent // length)
        share, alone = self._chunk_cycles(how, threads)
        stored = threads * results / _GLOBAL_WORDS
        share = chunks * share + stored + threads * _PROLOGUE / _INSTRUCTIONS
        alone = chunks * alone + 2 * _LATENCY
        turns = -(-self._count(self.kernel.shared, how, guess) * parts // self.target.cores)
        resident = max(1, _RESIDENT_REGISTERS // (threads * (3 * results // 2 + 32)))
        cycles = _overlapped(turns * share, -(-turns // resident) * alone)
        cycles *= self._count(self.stage.axes, how, guess)
        return _LAUNCH + cycles + (_LAUNCH + 2 * turns * stored if parts > 1 else 0)

    def _chunk_cycles(self, how: StageTactic, threads: int) -> tuple[float, float]:
        """The time that one chunk takes of the unit, and the time that it takes with the unit to itself."""
        results, depth, staged = _results(how), prod(how.split.values()), sum(self._staged(how))
        columns = how.lanes * how.tile.get(str(how.vector), 1)
        rows = results // columns
        loads = columns / how.lanes + rows / gcd(rows, 4)
        instructions = depth * (results + loads + 1) + 4 * staged / threads + 30
        reading = (threads * depth * (columns + rows) + 2 * staged) / _SHARED_WORDS
        share = _overlapped(threads * instructions / _INSTRUCTIONS, reading, staged / _GLOBAL_WORDS)
        return share, max(_LATENCY, _ISSUE * instructions) + _BARRIERS

    def _extent(self, axis: Var, guess: int) -> int:
        """A symbolic axis that is outside two others is taken to be a batch, which is often of one."""
        is_batch = len(self.kernel.shared) > 2 and axis == self.kernel.shared[0]
        low, high = bounds(axis.extent)
        return int(max(1, low, min(high, guess // TYPICAL_EXTENT if is_batch else guess)))

    def _tiles(self, axes: Sequence[Var], how: StageTactic, guess: int = TYPICAL_EXTENT) -> dict[str, int]:
        return {axis.name: -(-self._extent(axis, guess) // how.width(axis.name)) for axis in axes}

    def _count(self, axes: Sequence[Var], how: StageTactic, guess: int) -> int:
        return prod(self._tiles(axes, how, guess).values())

    def _chunk(self, depth: int) -> dict[str, int]:
        """About `depth` steps: short axes whole, and then a part of the next."""
        split = {}
        for axis in self.deep:
            extent = bounds(axis.extent)[1]
            size = int(extent) if extent < 1.5 * depth else power_at_most(depth)
            split[axis.name], depth = max(1, size), depth // max(1, size)
        return {name: size for name, size in split.items() if size > 1}

    def _staged(self, how: StageTactic) -> list[int]:
        return [prod(chunk_size(how, axis) for axis in axes) for axes in self.operand_axes]

    def _fits(self, how: StageTactic) -> bool:
        threads = prod(how.threads.values())
        fetched = sum(-(-size // threads) for size in self._staged(how)) * self.words
        room = self.gpu.shared_bytes // (1 if len(self.kernel.stages) == 1 else 2)
        return (
            fetched <= _MOST_FETCHED and workspace_bytes(self.stage, how, self.kernel.shared, threads) <= room
        )


def _overlapped(*times: float) -> float:
    """Of things that go on at once, and hide each other in part."""
    return max(times) + _EXPOSED * (sum(times) - max(times))


def _results(how: StageTactic) -> int:
    """Of one thread."""
    return how.lanes * prod(how.tile.values())
