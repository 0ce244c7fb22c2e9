"""Extends the emitter to deal a stage's tiles out to the threads of a group.

    for each of the group's tiles of the kept axes:          # a tile for each thread, side by side
        for each chunk of the reduced axes:
            copy the shared operands' chunks;  barrier
            for each tile of the chunk:
                accumulators = combine(accumulators, operands)
            barrier
        combine the accumulators of the threads along the reduced axes
        store epilogue(accumulators), where the tile has room

Along the vector axis the threads' vectors interleave, so that each load and store is coalesced. Along the
others a thread's copies lie together.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_, or_

from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Var, bounds, ceil_div, product, stride, unflatten
from glasswork.ir.node import Node, constant, elementwise
from glasswork.ir.target import GpuLimits
from glasswork.kernel.emit.builder import LoopBuilder, Values
from glasswork.kernel.emit.coverage import TileRun
from glasswork.kernel.emit.emitter import Emitter, Nest, Piece, Tile
from glasswork.kernel.emit.values import Evaluator, Point
from glasswork.kernel.footprint import chunk_size
from glasswork.kernel.gpu.group import Team
from glasswork.kernel.gpu.staging import Staged, local
from glasswork.kernel.kernel import Reduction, Stage, axes_of
from glasswork.kernel.loops import Access, Lanes, Let
from glasswork.kernel.packing import FLATTEST_SQUARE
from glasswork.kernel.tactic import StageTactic


def emit_for_group(stage: Stage, how: StageTactic, team: Team) -> None:
    emitter = _GroupEmitter(stage, how, team)
    # Unless they are needed at a barrier, the threads that the stage has no use for skip it.
    with team.group.builder.when(() if emitter.cooperates else team.room):
        emitter.run()


def accumulator(reduction: Reduction, gpu: GpuLimits) -> DType:
    dtype = reduction.result.dtype
    return DType.f32 if dtype is DType.f64 and not gpu.has_float64 else dtype


class GroupEvaluator(Evaluator):
    """Evaluates on a GPU, where a failed thread goes on, so a bad index must lead nowhere harmful."""

    def __init__(self, builder: LoopBuilder) -> None:
        super().__init__(builder)
        self.failures: list[Node] = []
        self._may_be_empty: list[Dim] = []  # extents of tables, which then have no element to read instead

    def _after_check(self, index: Node, outside: Node, extent: Dim) -> Node:
        self.failures.append(outside)
        self._may_be_empty += [extent] if bounds(extent)[0] < 1 else []
        return ops.select(outside, 0, index)

    def _avoid_gather(self, node: Node, point: Point, access: Access, lanes: Lanes) -> None:
        """Avoids a gather only by transposing squares, as reading the gaps between lanes gains nothing."""
        if any(stride(node.attrs["index"], axis) == 1 for axis in point.squares):
            super()._avoid_gather(node, point, access, lanes)

    def _read(self, access: Access, dtype: DType) -> Node:
        if access.offset is None or not self._may_be_empty or access in self._loaded:
            return super()._read(access, dtype)
        zero = constant([0] * access.lanes.width if access.lanes else 0, dtype)
        once, read = self._builder.let("filled", [1, *self._may_be_empty], 0, 1), super()._read
        (self._loaded[access],) = self._builder.loop("read", once, [zero], lambda *_: [read(access, dtype)])
        return self._loaded[access]


class _GroupEmitter(Emitter):
    def __init__(self, stage: Stage, how: StageTactic, team: Team) -> None:
        super().__init__(Nest(stage, how, {}), team.group.builder)
        self.team, self.group = team, team.group
        self.cooperates = bool(how.share) or team.members > 1
        self.is_segmented = stage.is_ordered and team.members > 1
        self.corner: dict[Var, Dim] = {}  # of the group's tile, and of the chunk
        self.trips: dict[Var, Dim] = {}  # for the reduced axes that are in chunks, the tiles in this one
        self.staged: dict[int, Staged] = {}
        for number in how.share:
            assert stage.reduction is not None
            offset = max((each.end for each in self.staged.values()), default=0)
            self.staged[number] = Staged(team, stage, how, number, self._accumulator(stage.reduction), offset)
        # Zeros in both chunks make the steps past the end harmless, and the inner loop needs no test.
        self.is_padded = len(how.share) == 2 and all(axes_of(x) >= {*stage.reduced} for x in stage.operands)

    def _evaluator(self) -> GroupEvaluator:
        return GroupEvaluator(self.builder)

    def _interleaved(self) -> int:
        return 1  # Other threads run while one waits.

    def _accumulator(self, reduction: Reduction) -> DType:
        return accumulator(reduction, self.group.gpu)

    # Where the tiles lie

    def _offset(self, axis: Var) -> Dim:
        """Returns the offset of this thread's tile in the group's."""
        step = self.how.lanes if axis.name == self.how.vector else self.how.tile.get(axis.name, 1)
        return self.team.digits[axis] * step

    def _runs(self, axis: Var) -> Iterator[TileRun]:
        width = self.how.width(axis.name)
        trips = self.trips.get(axis, ceil_div(axis.extent, width))
        trips = 1 if bounds(trips) == (1, 1) else trips  # A block of one tile, which an end may cut short.
        if self.is_segmented and axis in self.stage.reduced:  # Each thread has one unbroken segment.
            copies = self.how.tile.get(axis.name, 1)
            yield TileRun(trips, self._offset(axis) * trips, copies, copies)
        else:
            start = self.corner[axis] if axis in self.trips else 0
            yield TileRun(trips, start + self._offset(axis), width, width)

    def _copies(self, piece: Piece) -> list[Point]:
        axis, start, how = piece.axis, piece.start, self.how
        copies = how.tile.get(axis.name, 1)
        cover = chunk_size(how, axis) if self.staged and axis in self.trips else how.width(axis.name)
        if axis.name == how.vector:
            spacing = how.width(axis.name) // copies
            return [self._vector(axis, start + k * spacing, cover) for k in range(copies)]
        # Copies that are all inside the axis or all outside need one test between them.
        unit = copies if self.team.fills(axis, copies) else 1
        is_square = 1 < unit <= how.lanes <= FLATTEST_SQUARE * unit
        points = []
        for first in range(0, copies, unit):
            at, room = self.team.place(axis, start + first, unit, cover)
            for k in range(unit):
                squares = {axis: (k, unit)} if is_square else {}
                points.append(Point(self._at(axis, at + k, start + first + k), None, squares, room))
        return points

    def _vector(self, axis: Var, start: Dim, cover: int) -> Point:
        at, room = self.team.place(axis, start, self.how.lanes, cover)
        if self.how.lanes == 1:
            return Point(self._at(axis, at, start), room=room)
        lanes = Lanes(self.lane, None if self.team.fills(axis, self.how.lanes) else axis.extent - at)
        return Point(self._at(axis, at + self.lane.expr, start + self.lane.expr), lanes, room=room)

    def _at(self, axis: Var, inside: Dim, wanted: Dim) -> dict[Var, Dim]:
        return {axis: inside, local(axis): wanted - self.corner[axis]} if self.staged else {axis: inside}

    def _tile(self, tile: Tile, values: Values) -> Values:
        self.corner |= {piece.axis: piece.start - self._offset(piece.axis) for piece in tile}
        return super()._tile(tile, values)

    # Storing

    def _store(self, points: Sequence[Point], results: Values = ()) -> None:
        is_mine = [*self.team.room] if self.cooperates else []
        if not self.stage.is_ordered:
            is_mine.append(1 - self.team.rank)
        alike: dict[tuple[Dim, ...], list[int]] = {}
        for k, point in enumerate(points):
            alike.setdefault(point.room, []).append(k)
        with self.builder.when(is_mine):
            for room, numbers in alike.items():
                some = [points[k] for k in numbers]
                with self.builder.when(room), self.builder.when(self._is_in_range(some[0])):
                    super()._store(some, [results[k] for k in numbers if results])

    def _is_in_range(self, point: Point) -> list[Dim]:
        """Returns the test that a scatter's index is valid. All the points of a step have the same one."""
        if self.stage.offset is None:
            return []
        evaluator, is_inside = self._evaluator(), Var(self.builder.name("inside"), 0, 1)
        evaluator.value(self.stage.offset, point)
        self.builder.add(Let(is_inside, (ops.cast(~reduce(or_, evaluator.failures), DType.i64),)))
        return [is_inside.expr]

    # Reducing

    def _mask(self, evaluator: Evaluator, step: Point) -> Node | None:
        if self.is_padded:
            return None
        tests = [ops.index(room) > 0 for room in step.room]
        tests += [] if (lanes := evaluator.mask(step)) is None else [lanes]
        return reduce(and_, tests) if tests else None

    def _operands(self, evaluator: Evaluator, point: Point) -> Values:
        whole = point._replace(lanes=point.lanes and Lanes(self.lane))  # A chunk is never cut short.
        return [
            evaluator.value(self.staged[k].load, whole) if k in self.staged else evaluator.value(x, point)
            for k, x in enumerate(self.stage.operands)
        ]

    def _reduce(self, reduction: Reduction, points: Sequence[Point]) -> Values:
        sums = super()._reduce(reduction, points)
        return sums if reduction.ordered else self.team.combine(reduction.kind, sums)

    def _steps(self, reduction: Reduction, points: Sequence[Point], starts: Values) -> Values:
        if self.staged:
            return self._staged_chunks(reduction, points, starts)
        if self.how.split:
            return self._summed_chunks(reduction, points, starts)
        if self.is_segmented:
            starts = self._before_segment(reduction, points, starts)
        return super()._steps(reduction, points, starts)

    def _before_segment(self, reduction: Reduction, points: Sequence[Point], starts: Values) -> Values:
        """Returns the scan's values at the start of this thread's segment."""
        slots = self.team.publish(super()._steps(replace(reduction, ordered=False), points, starts))

        def add(rank: Dim, sums: Values) -> Values:
            thread = self.group.thread.expr + (rank - self.team.rank) * self.team.spacing
            return [elementwise(reduction.kind, x, slots.read(k, thread)) for k, x in enumerate(sums)]

        sums = self.builder.loop("segment", self.team.rank, starts, add)
        self.group.barrier()
        return sums

    def _summed_chunks(self, reduction: Reduction, points: Sequence[Point], starts: Values) -> Values:
        """Sums each chunk by itself, which keeps the error of a long sum small."""
        sizes = {axis: self.how.split[axis.name] for axis in reduction.axes if axis.name in self.how.split}
        steps = super()._steps

        def chunk(number: Dim, totals: Values) -> Values:
            self.corner |= self._chunk_corner(sizes, number)
            for axis, size in sizes.items():
                width = self.how.width(axis.name)
                most = size // width
                left = (
                    most if self.team.fills(axis, size) else ceil_div(axis.extent - self.corner[axis], width)
                )
                self.trips[axis] = self.builder.let(f"{axis.name}.tiles", [most, left], 1, most)
            sums = steps(reduction, points, starts)
            return [elementwise(reduction.kind, *pair) for pair in zip(totals, sums, strict=True)]

        return self.builder.loop("chunk", product(_counts(sizes)), starts, chunk)

    def _staged_chunks(self, reduction: Reduction, points: Sequence[Point], starts: Values) -> Values:
        sizes = {axis: chunk_size(self.how, axis) for axis in reduction.axes}
        self.trips = {axis: size // self.how.width(axis.name) for axis, size in sizes.items()}
        count, steps = product(_counts(sizes)), super()._steps
        runs_ahead = self.how.prefetch and count != 1 and bounds(count)[0] >= 1

        def fetch(corner: Mapping[Var, Dim]) -> list[Node]:
            return [x for each in self.staged.values() for x in each.fetch({**self.corner, **corner})]

        def chunk(number: Dim, values: Values) -> Values:
            sums, fetched = values[: len(starts)], values[len(starts) :]
            self.corner |= self._chunk_corner(sizes, number)
            vectors = iter(fetched if runs_ahead else fetch({}))
            for each in self.staged.values():
                each.put(self.corner, vectors, padded=self.is_padded)
            self.group.barrier()
            if runs_ahead:  # The last chunk is fetched twice, which spares a branch.
                following = self.builder.let("next", [number + 1, count - 1], 0, count - 1)
                fetched = fetch(self._chunk_corner(sizes, following))
            sums = steps(reduction, points, sums)
            self.group.barrier()
            return [*sums, *fetched]

        first = fetch(dict.fromkeys(sizes, 0)) if runs_ahead else []
        return self.builder.loop("chunk", count, [*starts, *first], chunk)[: len(starts)]

    def _chunk_corner(self, sizes: Mapping[Var, int], number: Dim) -> dict[Var, Dim]:
        counts = _counts(sizes)
        return {
            axis: 0 if count == 1 else size * self.builder.let(f"{axis.name}.chunk", [digit], 0, count - 1)
            for (axis, size), count, digit in zip(
                sizes.items(), counts, unflatten(number, counts), strict=True
            )
        }


def _counts(sizes: Mapping[Var, int]) -> list[Dim]:
    return [ceil_div(axis.extent, size) for axis, size in sizes.items()]
