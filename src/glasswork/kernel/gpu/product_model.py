"""Lists the shapes of a staged contraction on a GPU, and estimates their times by a small model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import cbrt, gcd, inf, prod
from typing import NamedTuple

from glasswork.ir.index import Var, bounds
from glasswork.ir.target import Target
from glasswork.kernel.blocks import LONGEST_DOT, even_part, round_up
from glasswork.kernel.estimates import (
    TYPICAL_EXTENT,
    least,
    least_points,
    typical,
    typical_stride,
)
from glasswork.kernel.footprint import ALIGNMENT, chunk_size, workspace_bytes
from glasswork.kernel.gpu.streams import group_size, power_at_most, spread, weights_of
from glasswork.kernel.kernel import Kernel, Role, Stage, axes_of, overwritten
from glasswork.kernel.tactic import Size, StageTactic, cuttable

_ROWS = (1, 2, 4, 7, 8)  # of a thread's tile. Many images are a multiple of 7 wide.
_DEPTHS = (8, 16, 32)  # of a chunk
_CUTS = (1, 2, 3, 4, 8, 16, 64)
_MOST_TURNS = 4  # tasks for each unit, past which no cut is tried
_GUESSES = (16, TYPICAL_EXTENT, 2048)  # at a symbolic extent
_MOST_FETCHED = 32  # elements that a thread holds for the next chunk

# One unit, in each cycle. These are about right for the GPUs of the last ten years.
_INSTRUCTIONS = 128  # of single threads
_SHARED_WORDS = 64  # read by threads; twice what the banks give, since neighbours read the same ones
_GLOBAL_WORDS = 6
_RESIDENT_REGISTERS = 1 << 16
_PROLOGUE = 100  # instructions in which a thread finds its place
_EXPOSED = 0.3  # the part of a wait that other work fails to hide
_OFF_CHIP = 1.5  # times as long, if the temporaries between the stages lie in global memory
_CUT_MARGIN = 1.1  # by which a cut has to win, since it takes memory too
# In cycles:
_LATENCY = 600  # of global memory
_BARRIERS = 80  # of a chunk
_LAUNCH = 5000
_ISSUE = 2  # between two instructions of a thread that has the unit nearly to itself


class Sides(NamedTuple):
    """Holds the kept axes that only one operand has, innermost first. The vector axis leads the columns."""

    columns: Sequence[Var]
    rows: Sequence[Var]


class _Counts(NamedTuple):
    tasks: int
    tiles: int  # that a task's group does in turn
    chunks: int  # of the whole reduction


class _Shape(NamedTuple):
    """Holds what the model needs to know of a stage's tactic."""

    threads: int  # in whole subgroups
    results: int  # of one thread
    share: float  # cycles of the unit that one chunk takes
    alone: float  # cycles until a chunk is done, if the group has the unit to itself
    sizes: Sequence[_Counts]  # for each guess at the symbols


class ProductModel:
    def __init__(self, kernel: Kernel, stage: Stage, target: Target) -> None:
        assert target.gpu is not None
        assert stage.reduction is not None
        self.kernel, self.stage, self.target, self.gpu = kernel, stage, target, target.gpu
        self.words = max(1, stage.reduction.result.dtype.itemsize // 4)  # in one accumulator
        self.pack = weights_of(kernel, stage)
        axes = {*kernel.shared, *stage.axes, *stage.reduced}
        guesses = _GUESSES if kernel.symbols else _GUESSES[:1]
        self.extents = [{axis.name: self._extent(axis, guess) for axis in axes} for guess in guesses]
        self.longest = max(stage.reduced, key=lambda axis: least(axis.extent))
        self.fewest_parts = -(-least_points(stage.reduced) // LONGEST_DOT)
        self.operand_axes = [axes & axes_of(x) for x in stage.operands]
        # Chunks run along the reduced axis that lies densest in an operand which cannot be packed.
        fixed = [x for k, x in enumerate(stage.operands) if k not in self.pack] or stage.operands
        steps = {
            axis: min(typical_stride(x.attrs["index"], axis) or inf for x in fixed)
            for axis in reversed(stage.reduced)
        }
        self.deep = sorted(steps, key=steps.__getitem__)

    def candidates(self, sides: Sides) -> Iterator[StageTactic]:
        vector, row = sides.columns[0], max(sides.rows[:2], key=lambda axis: min(8, typical(axis.extent)))
        lanes = min(4 // self.words, power_at_most(typical(vector.extent)))
        size, splits = group_size(self.gpu), [self._chunk(depth) for depth in _DEPTHS]
        image = self.pack if self.gpu.prefers_images else ()
        base = StageTactic(vector.name, lanes, pack=self.pack, prefetch=True, share=(0, 1), image=image)
        seen, typical_extents = [], self.extents[len(self.extents) // 2]
        for wide, high in product((1, 2), _ROWS):
            if wide * lanes * high * self.words > (self.target.registers + 1) // 4:
                continue
            tile = {name: n for name, n in ((vector.name, wide), (row.name, high)) if n > 1}
            columns, rows = (self._tiles(axes, replace(base, tile=tile), typical_extents) for axes in sides)
            for across, threads in product((4, 8, 16, 32), (size, size // 2, size // 4)):
                taken = spread(columns, max(1, min(across, threads)))
                taken |= spread(rows, max(1, threads // prod(taken.values())))
                if (tile, taken) not in seen:
                    seen.append((tile, taken))
                    hows = (replace(base, tile=tile, threads=taken, split=split) for split in splits)
                    yield from filter(self._fits_registers, hows)

    def with_cuts(self, how: StageTactic) -> Iterator[tuple[float, dict[str, Size]]]:
        """Yields ways to cut the longest reduced axis among tasks, each with its cycles."""
        axis, shape = self.longest, self._shape(how)
        needed = self._symbolic_cuts(how)
        if not cuttable(self.kernel) or not isinstance(axis.extent, int):
            yield self._cycles(shape, 1), needed
            return
        step, most = how.split.get(axis.name, 1), _MOST_TURNS * self.target.cores // shape.sizes[0].tasks
        wanted = (self.fewest_parts * n for n in _CUTS if n <= max(1, most))
        for size in dict.fromkeys(even_part(axis, -(-axis.extent // parts), step) for parts in wanted):
            parts = -(-axis.extent // size)
            yield self._cycles(shape, parts), {**needed, axis.name: size} if parts > 1 else needed

    def best_for_rows(self, hows: Sequence[StageTactic], rows: int) -> tuple[float, StageTactic]:
        """Returns the cycles and the fastest of `hows`, in a kernel whose temporaries have `rows` rows."""
        kernel = self.kernel
        own = [x for x in kernel.buffers if x.role is Role.TEMPORARY and not overwritten(kernel, x)]
        room = self.gpu.shared_bytes - sum(rows * typical(x.size) * x.dtype.itemsize + ALIGNMENT for x in own)

        def cycles(how: StageTactic) -> float:
            is_on_chip = self.workspace(how) <= room
            return self._cycles(self._shape(how), 1) * (1 if is_on_chip else _OFF_CHIP)

        return min(((cycles(how), how) for how in hows), key=lambda pair: pair[0])

    def workspace(self, how: StageTactic) -> int:
        return workspace_bytes(self.stage, how, self.kernel.shared, prod(how.threads.values()))

    def leaves_room(self, how: StageTactic) -> bool:
        """Tells whether the tactic leaves shared memory for the temporaries between stages."""
        return self.workspace(how) <= self.gpu.shared_bytes // 2

    def _symbolic_cuts(self, how: StageTactic) -> dict[str, Size]:
        """Cuts long symbolic sums, since a thread adds up all of a task's chunks in a row."""
        cuts: dict[str, Size] = {}
        for axis in cuttable(self.kernel):
            room = max(1, LONGEST_DOT // least_points([x for x in self.stage.reduced if x != axis]))
            if not isinstance(axis.extent, int) and bounds(axis.extent)[1] > room:
                cuts[axis.name] = round_up(room, chunk_size(how, axis))
        return cuts

    def _cycles(self, shape: _Shape, parts: int) -> float:
        """Estimates the cycles. With symbols it is a mean over a few sizes that favours the long runs."""
        stored = shape.threads * shape.results / _GLOBAL_WORDS
        resident = max(1, _RESIDENT_REGISTERS // (shape.threads * (3 * shape.results // 2 + 32)))
        roots = []
        for tasks, tiles, depth in shape.sizes:
            chunks, turns = -(-depth // parts), -(-tasks * parts // self.target.cores)
            share = chunks * shape.share + stored + shape.threads * _PROLOGUE / _INSTRUCTIONS
            alone = chunks * shape.alone + 2 * _LATENCY
            cycles = _LAUNCH + tiles * _overlapped(turns * share, -(-turns // resident) * alone)
            roots.append(cbrt((cycles + _LAUNCH + 2 * turns * stored) * _CUT_MARGIN if parts > 1 else cycles))
        return (sum(roots) / len(roots)) ** 3

    def _shape(self, how: StageTactic) -> _Shape:
        threads = round_up(prod(how.threads.values()), self.gpu.subgroup)
        results, depth, staged = (
            how.lanes * prod(how.tile.values()),
            prod(how.split.values()),
            sum(self._staged(how)),
        )
        columns = how.lanes * how.tile.get(str(how.vector), 1)
        rows = results // columns
        loads = columns / how.lanes + rows / gcd(rows, 4)
        instructions = depth * (results + loads + 1) + 4 * staged / threads + 30
        reading = (threads * depth * (columns + rows) + 2 * staged) / _SHARED_WORDS
        share = _overlapped(threads * instructions / _INSTRUCTIONS, reading, staged / _GLOBAL_WORDS)
        kinds = self.kernel.shared, self.stage.axes, self.stage.reduced
        sizes = [
            _Counts(*(prod(self._tiles(axes, how, each).values()) for axes in kinds)) for each in self.extents
        ]
        return _Shape(threads, results, share, max(_LATENCY, _ISSUE * instructions) + _BARRIERS, sizes)

    def _extent(self, axis: Var, guess: int) -> int:
        """Guesses an extent. A symbolic axis outside two others is taken to be a batch, often of one."""
        is_batch = len(self.kernel.shared) > 2 and axis == self.kernel.shared[0]
        low, high = bounds(axis.extent)
        return int(max(1, low, min(high, guess // TYPICAL_EXTENT if is_batch else guess)))

    def _tiles(self, axes: Sequence[Var], how: StageTactic, extents: Mapping[str, int]) -> dict[str, int]:
        return {axis.name: -(-extents[axis.name] // chunk_size(how, axis)) for axis in axes}

    def _chunk(self, depth: int) -> dict[str, int]:
        """Returns a chunk of about `depth` steps: short axes whole, and then a part of the next."""
        split = {}
        for axis in self.deep:
            extent = bounds(axis.extent)[1]
            size = int(extent) if extent < 1.5 * depth else power_at_most(depth)
            split[axis.name], depth = max(1, size), depth // max(1, size)
        return {name: size for name, size in split.items() if size > 1}

    def _staged(self, how: StageTactic) -> list[int]:
        return [prod(chunk_size(how, axis) for axis in axes) for axes in self.operand_axes]

    def _fits_registers(self, how: StageTactic) -> bool:
        threads = prod(how.threads.values())
        return sum(-(-size // threads) for size in self._staged(how)) * self.words <= _MOST_FETCHED


def _overlapped(*times: float) -> float:
    """Returns the total time of things that go on at once, and hide each other in part."""
    return max(times) + _EXPOSED * (sum(times) - max(times))
