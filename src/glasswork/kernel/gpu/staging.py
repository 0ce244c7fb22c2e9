"""Copies a chunk of a contraction's operand to shared memory, with all the threads of the group.

Neighbouring threads read neighbouring vectors of the source, whichever way the contraction will read them.
The loads and the stores are apart, so that the next chunk can be on its way while this one is used.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import prod
from typing import NamedTuple

from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Var, total, unflatten
from glasswork.ir.node import Node
from glasswork.kernel.emit.builder import Values
from glasswork.kernel.emit.values import Evaluator, Point
from glasswork.kernel.estimates import typical_stride
from glasswork.kernel.footprint import ALIGNMENT, aligned, box, staged_sizes
from glasswork.kernel.gpu.group import Team
from glasswork.kernel.kernel import Axis, Stage, load
from glasswork.kernel.loops import Lanes, Store
from glasswork.kernel.tactic import StageTactic

_SECTOR = 32  # bytes: the least that global memory gives at a time


def local(axis: Var) -> Var:
    """Returns a variable for the place along an axis within the chunk, which a point binds like an axis."""
    return Axis(f"{axis.name}.local", axis.extent)


class _Round(NamedTuple):
    """Describes one thread's turn at one vector."""

    place: Mapping[Var, Dim]  # within the chunk
    room: Dim  # not above zero if the chunk has run out


class Staged:
    def __init__(
        self, team: Team, stage: Stage, how: StageTactic, number: int, dtype: DType, offset: int
    ) -> None:
        """The operand is widened to `dtype`, and lies `offset` bytes into shared memory."""
        self._team, self._builder, self._reduced = team, team.group.builder, stage.reduced
        self._source, self._sizes = stage.operands[number], staged_sizes(stage, how, number)
        self._strides, size = box(stage, how, self._sizes, dtype)
        self.end = offset + aligned(size * dtype.itemsize)
        index = total(local(axis).expr * step for axis, step in self._strides.items())
        self.load = load(team.group.workspace("staged", dtype, offset), index, dtype)

        steps = {axis: typical_stride(self._source.attrs["index"], axis) for axis in self._sizes}
        self._axes = sorted((axis for axis, n in self._sizes.items() if n > 1), key=lambda x: -steps[x])
        self._dense = next((axis for axis in self._axes[-1:] if steps[axis] == 1), None)
        self._width = self._widest_vector()
        self._lanes = Lanes(Var("lane.", 0, self._width - 1)) if self._width > 1 else None
        self._rounds = list(self._deal())

    def fetch(self, corner: Mapping[Var, Dim]) -> Values:
        """Loads this thread's vectors of the chunk that starts at `corner`."""
        evaluator, values = Evaluator(self._builder), []
        for place, _ in self._rounds:
            at = {
                axis: self._team.place(axis, corner[axis] + place[axis], self._unit(axis), size).at
                for axis, size in self._sizes.items()
            }
            values.append(evaluator.value(self._source, self._point(at)))
        return values

    def put(self, corner: Mapping[Var, Dim], fetched: Iterator[Node], *, padded: bool) -> None:
        """Takes its vectors from `fetched`. If `padded`, those past the end of a reduced axis are zero."""
        ragged = [x for x in self._reduced if padded and not self._team.fills(x, self._sizes[x])]
        for place, room in self._rounds:
            value = ops.cast(next(fetched), self.load.dtype)
            for axis in ragged:
                value = ops.select(ops.index(corner[axis] + place[axis]) < ops.index(axis.extent), value, 0)
            point = self._point(place)
            index = total(point.at[axis] * step for axis, step in self._strides.items())
            with self._builder.when([room]):
                self._builder.add(Store(value, point.access(self.load.attrs["buffer"], index)))

    def _unit(self, axis: Var) -> int:
        return self._width if axis == self._dense else 1

    def _point(self, at: Mapping[Var, Dim]) -> Point:
        if self._dense is None or self._lanes is None:
            return Point(at)
        return Point({**at, self._dense: at[self._dense] + self._lanes.var.expr}, self._lanes)

    def _widest_vector(self) -> int:
        if self._dense is None:
            return 1
        width = ALIGNMENT // max(4, self._source.dtype.itemsize)
        while self._sizes[self._dense] % width or not self._team.fills(self._dense, width):
            width //= 2
        return width

    def _deal(self) -> Iterator[_Round]:
        digits, group = self._digits(), self._team.group
        counts = [count for _, count, _ in digits]
        for first in range(0, prod(counts), group.size):
            wanted = number = first + group.thread.expr
            if first + group.size > prod(counts):
                number = self._builder.let("copy", [wanted, prod(counts) - 1], first, prod(counts) - 1)
            place: dict[Var, Dim] = dict.fromkeys(self._sizes, 0)
            for (axis, _, step), digit in zip(digits, unflatten(number, counts), strict=True):
                place[axis] += digit * step
            yield _Round(place, prod(counts) - wanted)

    def _digits(self) -> list[tuple[Var, int, int]]:
        """Returns the digits of a vector's number in the chunk, highest first, as (axis, count, step)."""
        digits = [(axis, self._sizes[axis] // self._unit(axis), self._unit(axis)) for axis in self._axes]
        sector = _SECTOR // self._source.dtype.itemsize
        if self._dense is None or self._strides[self._dense] == 1 or self._sizes[self._dense] % sector:
            return digits
        # The copy transposes. With just a sector from each row, neighbours store to different banks.
        high = self._dense, self._sizes[self._dense] // sector, sector
        return [high, *digits[:-1], (self._dense, sector // self._width, self._width)]
