"""Emits a sort for a group of threads: a bottom-up merge sort in which each key finds its own place.

A pass merges pairs of sorted runs. A key's place is its place in its own run, plus the number of keys in the
other run that go before it, which a binary search finds. The keys do not wait on each other, ties go to the
left run, and so the sort is parallel and stable, at n (log n)^2 steps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Var, ceil_div
from glasswork.ir.node import Node
from glasswork.kernel.emit.builder import Values
from glasswork.kernel.emit.sorting import most_passes
from glasswork.kernel.emit.values import Point
from glasswork.kernel.gpu.emit import GroupEvaluator
from glasswork.kernel.gpu.group import Team
from glasswork.kernel.kernel import Stage
from glasswork.kernel.loops import Access, Let, Store
from glasswork.kernel.tactic import StageTactic

Allocate = Callable[[str, DType, Dim], tuple[str, Dim]]  # gives the buffer, and where the task's part starts


class _Row(NamedTuple):
    """Holds a row twice over: a pass reads one half and writes the other."""

    buffer: str
    start: Dim
    dtype: DType

    def at(self, place: Node) -> Access:
        return Access(self.buffer, self.start, None, place)


def emit_group_sort(stage: Stage, how: StageTactic, team: Team, allocate: Allocate) -> None:
    _Sorter(stage, how, team, allocate).each_row(stage.axes, Point({}, room=team.room))


class _Sorter:
    def __init__(self, stage: Stage, how: StageTactic, team: Team, allocate: Allocate) -> None:
        self.stage, self.how, self.team = stage, how, team
        self.group, self.builder = team.group, team.group.builder
        (self.key,), (self.axis,) = stage.operands, stage.reduced
        self.length = ops.index(self.axis.extent)
        rows, row = 1, 0 * team.rank
        for axis in stage.axes:
            rows, row = rows * how.width(axis.name), row * how.width(axis.name) + team.digits[axis]

        def room_for(stem: str, dtype: DType) -> _Row:
            buffer, start = allocate(self.builder.name(stem), dtype, 2 * self.axis.extent * rows)
            return _Row(buffer, start + 2 * self.axis.extent * row, dtype)

        self.keys, self.places = room_for("keys", self.key.dtype), room_for("places", DType.i64)
        self.passes = self._count_passes()

    def each_row(self, axes: Sequence[Var], row: Point) -> Values:
        if not axes:
            return self._sort(row)
        axis, width = axes[0], self.how.width(axes[0].name)

        def rows(step: Dim, _: Values) -> Values:
            at, room = self.team.place(axis, step * width + self.team.digits[axis], 1, width)
            return self.each_row(axes[1:], row.joined(Point({axis: at}, room=room)))

        return self.builder.loop(axis.name, ceil_div(axis.extent, width), (), rows)

    def _count_passes(self) -> Dim:
        most = most_passes(self.axis.extent)
        if isinstance(self.axis.extent, int):
            return most

        def count(number: Dim, so_far: Values) -> Values:
            return [so_far[0] + ops.cast((ops.index(1) << ops.index(number)) < self.length, DType.i64)]

        passes = Var(self.builder.name("passes"), 0, most)
        self.builder.add(Let(passes, tuple(self.builder.loop("bit", most, [ops.index(0)], count))))
        return passes.expr

    def _each_key(self, row: Point, body: Callable[[Dim], None]) -> None:
        """Has the row's threads take its keys in turns, and then wait for each other."""
        first, count = self.team.rank, self.team.members

        def turn(step: Dim, _: Values) -> Values:
            with self.builder.when([self.axis.extent - (step * count + first)]):
                body(step * count + first)
            return ()

        with self.builder.when(row.room):
            self.builder.loop("key", ceil_div(self.axis.extent, count), (), turn)
        self.group.barrier()

    def _sort(self, row: Point) -> Values:
        stage, builder = self.stage, self.builder

        def fill(k: Dim) -> None:
            key = GroupEvaluator(builder).value(self.key, row.joined(Point({self.axis: k})))
            builder.add(Store(key, self.keys.at(ops.index(k))))
            builder.add(Store(ops.index(k), self.places.at(ops.index(k))))

        def merge(number: Dim, _: Values) -> Values:
            self._each_key(row, lambda k: self._move(ops.index(k), number))
            return ()

        def drain(k: Dim) -> None:
            place = self._read(self.places, self._half(self.passes) + ops.index(k))
            point = row.joined(Point({self.axis: k}))
            value = GroupEvaluator(builder).value(stage.value, point, place)
            builder.add(Store(value, point.access(stage.buffer, stage.index)))

        self._each_key(row, fill)
        builder.loop("pass", self.passes, (), merge)
        self._each_key(row, drain)
        return ()

    def _move(self, k: Node, number: Dim) -> None:
        """Takes one key to its place in pass `number`."""
        width, source = ops.index(1) << ops.index(number), self._half(number)
        key, place = self._read(self.keys, source + k), self._read(self.places, source + k)
        other, is_right = (k ^ width) & -width, ops.not_equal(k & width, 0)
        end = ops.minimum(other + width, self.length)

        def narrow(step: Dim, found: Values) -> Values:
            count = found[0] + (width >> ops.index(step))
            rival = self._read(self.keys, source + ops.minimum(other + count, self.length) - 1)
            goes_first = (other + count <= end) & ops.select(is_right, rival <= key, rival < key)
            return [ops.select(goes_first, count, found[0])]

        (before,) = self.builder.loop("search", number + 1, [ops.index(0)], narrow)
        target = self._half(number + 1) + (k & ~width) + before
        self.builder.add(Store(key, self.keys.at(target)))
        self.builder.add(Store(place, self.places.at(target)))

    def _half(self, passes: Dim) -> Node:
        """Returns where the row lies after so many passes."""
        return ops.index(passes % 2 * self.axis.extent)

    def _read(self, row: _Row, place: Node) -> Node:
        return self.group.load(row.at(place), row.dtype)
