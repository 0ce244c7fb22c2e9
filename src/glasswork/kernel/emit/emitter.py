"""Turns a stage and its tactic into loops over register tiles, for every device.

    for each tile of the kept axes:
        accumulators = identity                      # one for each copy in the tile
        for each tile of the reduced axes:
            accumulators = combine(accumulators, operands)
        store epilogue(accumulators)

A matrix product, a convolution and a row sum differ only in their indices and their tiles. No access falls
outside an axis: what whole tiles leave over runs as smaller tiles, or under a mask. On a GPU,
`gpu/emit.py` deals the same tiles out to the threads of a group.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import product, zip_longest
from typing import NamedTuple, TypeAlias

import numpy as np

from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Var, bounds, ceil_div, substitute
from glasswork.ir.node import Node, constant, elementwise, make
from glasswork.ir.op import Op
from glasswork.kernel.emit.builder import LoopBuilder, Values
from glasswork.kernel.emit.coverage import Cut, TileRun, check_coverage
from glasswork.kernel.emit.values import Evaluator, Point, shuffle, word_access
from glasswork.kernel.estimates import interleaved_copies
from glasswork.kernel.kernel import Reduction, Stage, axes_of
from glasswork.kernel.loops import Access, Compute, Interleave, Lanes, Prefetch, Store
from glasswork.kernel.packing import FLATTEST_SQUARE
from glasswork.kernel.tactic import StageTactic

# A tile with no more sums than this waits for each multiply-add, and that hides a loop's own instructions.
_SUMS_IN_FLIGHT = 8


@dataclass(frozen=True)
class Nest:
    """Holds a stage whose axes cover just one task's part of it."""

    stage: Stage
    how: StageTactic
    cuts: Mapping[str, Cut]  # by name, for the axes of which it has only a part
    # Buffers and indices to prefetch: in each step of the reduction, or in each tile if there is none.
    prefetches: Sequence[tuple[str, Dim]] = ()
    claims: Sequence[tuple[str, Dim]] = ()  # likewise, for each row of a tile before its reduction starts
    for_remainders: StageTactic | None = None  # how a small remainder's sum is unrolled, if not as `how` says


class Piece(NamedTuple):
    """Describes a tile's part of one axis."""

    axis: Var
    start: Dim
    size: int
    active: Dim | None = None  # how much of the axis is left, where only the run can tell


Tile: TypeAlias = "tuple[Piece, ...]"


def emit(nest: Nest, builder: LoopBuilder) -> None:
    emitter = Emitter(nest, builder)
    emitter.check_coverage()
    emitter.run()


class Emitter:
    def __init__(self, nest: Nest, builder: LoopBuilder) -> None:
        self.nest, self.stage, self.how, self.builder = nest, nest.stage, nest.how, builder
        self.lane = Var("lane.", 0, nest.how.lanes - 1)
        self.across_lanes = any(axis.name == self.how.vector for axis in self.stage.reduced)
        # Each vector of a tile on a reduced axis has an accumulator of its own, so that none waits.
        self.chains = self.how.tile.get(self.how.vector or "", 1) if self.across_lanes else 1

    def run(self) -> None:
        rank = {name: k for k, name in enumerate(self.how.order)}
        axes = sorted(self.stage.axes, key=lambda axis: rank.get(axis.name, -1))
        # A block of one tile is whole or a remainder, and that is better asked once than in every loop.
        axes.sort(key=lambda axis: not self._is_one_cut_tile(axis))
        self._each_tile(axes, self._tile, (), ())

    def check_coverage(self) -> None:
        """Raises RuntimeError unless the loops reach every point of the stage once."""
        for axis in (*self.stage.axes, *self.stage.reduced):
            cut = self.nest.cuts.get(axis.name) or Cut(axis.extent, 1, 0, 0, axis.extent)
            check_coverage(axis, cut, list(self._runs(axis)), self.builder.bindings)

    def _is_one_cut_tile(self, axis: Var) -> bool:
        low, high = bounds(axis.extent)
        return self._uncut_extent(axis) is not None and low < high <= self.how.width(axis.name)

    def _uncut_extent(self, axis: Var) -> Dim | None:
        """Returns the extent before the cut, if only the last part can leave a remainder."""
        cut = self.nest.cuts.get(axis.name)
        return cut.extent if cut and cut.is_in_whole_tiles(self.how.width(axis.name)) else None

    def _each_tile(
        self, axes: Sequence[Var], body: Callable[[Tile, Values], Values], tile: Tile, values: Values
    ) -> Values:
        if not axes:
            return body(tile, values)

        def inner(run: TileRun, step: Dim, values: Values) -> Values:
            moved = run.advance * step
            piece = Piece(
                axes[0], run.start + moved, run.size, None if run.active is None else run.active - moved
            )
            return self._each_tile(axes[1:], body, (*tile, piece), values)

        for run in self._runs(axes[0]):
            values = self.builder.loop(axes[0].name, run.trips, values, partial(inner, run))
        return values

    def _runs(self, axis: Var) -> Iterator[TileRun]:
        """Yields the loops that cover an axis, one after another."""
        width, lanes, extent = self.how.width(axis.name), self.how.lanes, axis.extent
        yield TileRun(extent // width, 0, width, width)
        done, left = extent // width * width, extent % width
        rest = (extent if (uncut := self._uncut_extent(axis)) is None else uncut) % width
        if isinstance(rest, int):
            if rest:
                yield TileRun(left // rest, done, rest)
        elif axis.name == self.how.vector:
            yield TileRun(ceil_div(left, lanes), done, lanes, lanes, left)
        elif axis in self.stage.reduced or axis.name in self.how.dot:
            yield TileRun(left, done, 1, 1)
        else:  # A tile for each binary digit of what is left, since a tile of one row is slow.
            for size in (1 << k for k in reversed(range((width - 1).bit_length()))):
                yield TileRun(left // size % 2, done + left // (2 * size) * (2 * size), size)

    def _copies(self, piece: Piece) -> list[Point]:
        axis, start, size, active = piece
        lanes = self.how.lanes
        if (word := self.how.dot.get(axis.name, 1)) > 1:
            whole = size // word * word
            words = [Point({axis: start + k}, word=(axis, word)) for k in range(0, whole, word)]
            return words + [Point({axis: start + k}) for k in range(whole, size)]
        if axis.name != self.how.vector:
            is_square = 1 < size <= lanes <= FLATTEST_SQUARE * size
            return [
                Point({axis: start + k}, None, {axis: (k, size)} if is_square else {}) for k in range(size)
            ]
        first = start + self.lane.expr
        return [
            Point({axis: first + k}, Lanes(self.lane, size - k if size - k < lanes else active))
            for k in range(0, size, lanes)
        ]

    def _points(self, tile: Tile) -> list[Point]:
        return [reduce(Point.joined, copies, Point({})) for copies in product(*map(self._copies, tile))]

    def _tile(self, tile: Tile, _: Values) -> Values:
        points = self._points(tile)
        if self.stage.reduction is None:
            self._prefetch(points[0], self.nest.prefetches)
            self._store(points)
        elif not self.stage.operands:
            self._each_tile(self.stage.reduced, partial(self._scatter, points), (), ())
        else:
            self._claim(tile)
            order = _streaming_order(points, self.stage.operands)
            sums = self._summing(tile, len(points))._reduce(self.stage.reduction, [points[k] for k in order])
            results = dict(zip(order, sums, strict=True))
            if not self.stage.is_ordered:
                self._store(points, [results[k] for k in range(len(points))])
        return ()

    def _summing(self, tile: Tile, copies: int) -> Emitter:
        """Returns the emitter for a tile's reduction."""
        is_remainder = any(piece.size < self.how.width(piece.axis.name) for piece in tile)
        if self.nest.for_remainders and is_remainder and copies <= _SUMS_IN_FLIGHT:
            return Emitter(replace(self.nest, how=self.nest.for_remainders), self.builder)
        return self

    def _evaluator(self) -> Evaluator:
        return Evaluator(self.builder)

    def _claim(self, tile: Tile) -> None:
        column = tuple(x._replace(size=1) if x.axis.name == self.how.vector else x for x in tile)
        for row in self._points(column) if self.nest.claims else ():
            self._prefetch(row, self.nest.claims)

    def _prefetch(self, point: Point, places: Sequence[tuple[str, Dim]]) -> None:
        for buffer, index in places:
            self.builder.add(
                Prefetch(Access(buffer, substitute(substitute(index, point.at), {self.lane: 0})))
            )

    def _store(self, points: Sequence[Point], results: Values = ()) -> None:
        stage, evaluator = self.stage, self._evaluator()
        pairs, count = list(zip_longest(points, results)), self._interleaved()
        for first in range(0, len(pairs), count):
            stores = []
            for point, result in pairs[first : first + count]:
                if point.word:
                    access = word_access(stage.buffer, stage.index, point)
                    assert access is not None
                    stores.append(Store(evaluator.word(stage.value, point), access))
                    continue
                value, *offset = (evaluator.value(root, point, result) for root in stage.epilogue)
                stores.append(Store(value, point.access(stage.buffer, stage.index, *offset), self.how.stream))
            if len(stores) > 1:
                self.builder.add(Interleave(tuple(store.value for store in stores)))
            for store in stores:
                self.builder.add(store)

    def _interleaved(self) -> int:
        return interleaved_copies(self.stage)

    def _scatter(self, points: Sequence[Point], tile: Tile, _: Values) -> Values:
        for step in self._points(tile):  # Each step loads afresh, since the last may have stored there.
            self._store([point.joined(step) for point in points])
        return ()

    def _reduce(self, reduction: Reduction, points: Sequence[Point]) -> Values:
        start = self._start(reduction.kind, self._accumulator(reduction))
        if reduction.term is not None:
            outer, block = reduction.axes[: reduction.blocks], partial(self._add_blocks, reduction, points)
            return self._each_tile(outer, block, (), [start] * len(points))
        sums = self._steps(reduction, points, [start] * (len(points) * self.chains))
        if self.across_lanes:
            sums = [_fold(reduction.kind, sums[k :: len(points)]) for k in range(len(points))]
        return sums

    def _start(self, kind: Op, dtype: DType) -> Node:
        start = ops.identity(kind, dtype)
        return constant(np.full(self.how.lanes, start.array), dtype) if self.how.lanes > 1 else start

    def _add_blocks(
        self, reduction: Reduction, points: Sequence[Point], tile: Tile, before: Values
    ) -> Values:
        """Sums each of a tile's blocks by itself, and adds the term that comes of that to the totals."""
        assert reduction.term is not None
        totals, inner = list(before), replace(reduction, axes=reduction.axes[reduction.blocks :])
        # A product of 16-bit floats is rounded before it is added, so it cannot join a fused multiply-add.
        is_fused = reduction.term.op is Op.MUL and not reduction.term.dtype.is_half
        factors = reduction.term.inputs if is_fused else [reduction.term]
        for block in self._points(tile):
            here = [point.joined(block) for point in points]
            sums = self._steps(inner, here, [self._start(Op.ADD, reduction.accumulator)] * len(here))
            evaluator = self._evaluator()
            for k, point in enumerate(here):
                values = (ops.cast(evaluator.value(x, point, sums[k]), totals[k].dtype) for x in factors)
                totals[k] = _combine(Op.ADD, totals[k], *values)
                self.builder.add(Compute(totals[k]))
        return totals

    def _accumulator(self, reduction: Reduction) -> DType:
        return reduction.result.dtype

    def _steps(self, reduction: Reduction, points: Sequence[Point], starts: Values) -> Values:
        sum_from = partial(self._each_tile, reduction.axes, partial(self._accumulate, reduction, points), ())
        if not self._keeps_halves(reduction):
            return sum_from(starts)
        return [_both_halves(x) for x in sum_from([ops.cast(start, DType.i32) for start in starts])]

    def _keeps_halves(self, reduction: Reduction) -> bool:
        """Tells whether each lane holds its sum as two of 16 bits, which are added when it is complete."""
        return reduction.in_halves and self.how.lanes > 1 and 4 in self.how.dot.values()

    def _mask(self, evaluator: Evaluator, step: Point) -> Node | None:
        """Returns the mask of where a step of the reduction counts, or None if it does everywhere."""
        return evaluator.mask(step)

    def _operands(self, evaluator: Evaluator, point: Point) -> Values:
        return [evaluator.value(x, point) for x in self.stage.operands]

    def _step(self, reduction: Reduction, evaluator: Evaluator, point: Point, total: Node) -> Node:
        halves = self._keeps_halves(reduction)
        if point.word:
            words = (evaluator.word(x, point) for x in reduction.operands)
            elements = tuple(x.dtype for x in reduction.operands)
            return make(Op.DOT, total, *words, elements=elements, nibbles=reduction.nibbles, halves=halves)
        first, *others = (ops.cast(x, total.dtype) for x in self._operands(evaluator, point))
        # A single product goes to the upper half, from which nothing carries into the other.
        return _combine(reduction.kind, total, first << 16 if halves else first, *others)

    def _accumulate(
        self, reduction: Reduction, points: Sequence[Point], tile: Tile, before: Values
    ) -> Values:
        sums = list(before)
        evaluator = self._evaluator()
        steps = self._points(tile)
        self._prefetch(points[0].joined(steps[0]), self.nest.prefetches)
        for number, step in enumerate(steps):
            mask = self._mask(evaluator, step)
            here = [point.joined(step) for point in points]
            first = number % self.chains * len(points)
            for k, point in enumerate(here, first):
                combined = self._step(reduction, evaluator, point, sums[k])
                sums[k] = combined if mask is None else ops.select(mask, combined, sums[k])
                self.builder.add(Compute(sums[k]))
            if reduction.ordered:
                self._store(here, sums)
        return sums


def _streaming_order(points: Sequence[Point], operands: Sequence[Node]) -> list[int]:
    """Orders the points by the operand with the most values, so that only the other is held."""

    def groups(operand: Node) -> list[list[int]]:
        used = axes_of(operand)
        found: dict[tuple[Dim, ...], list[int]] = {}
        for k, point in enumerate(points):
            found.setdefault(tuple(at for axis, at in point.at.items() if axis in used), []).append(k)
        return list(found.values())

    return [k for group in max(map(groups, operands), key=len) for k in group]


def _combine(kind: Op, total: Node, x: Node, y: Node | None = None) -> Node:
    if y is None:
        return elementwise(kind, total, x)
    return ops.fma(x, y, total) if total.dtype.is_float else total + x * y


def _both_halves(sums: Node) -> Node:
    """Returns the sum of the two int16 in each lane. Their dot product with ones is one instruction."""
    zeros, ones = constant(np.zeros(sums.shape), DType.i32), constant(0x0001_0001, DType.u32)
    words = ops.bitcast(sums, DType.u32), ones
    return ops.cast(
        make(Op.DOT, zeros, *words, elements=(DType.i16,) * 2, nibbles=None, halves=False), DType.i16
    )


def in_pairs(kind: Op, values: Values) -> Node:
    pending = list(values)
    while len(pending) > 1:
        pending = [*pending[2:], elementwise(kind, *pending[:2])]
    return pending[0]


def _fold(kind: Op, vectors: Values) -> Node:
    """Combines all lanes of all the vectors, in pairs."""
    total = in_pairs(kind, vectors)
    while isinstance(lanes := total.size, int) and lanes > 1:
        halves = range(lanes // 2), range(lanes // 2, lanes)
        total = elementwise(kind, *(shuffle(total, total, half) for half in halves))
    return total
