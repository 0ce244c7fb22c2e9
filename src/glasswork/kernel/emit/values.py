"""Turns a stage's scalar expressions into values at one point of a tile.

Whatever depends on the vector axis becomes a vector, and the rest stays scalar. Each load is emitted when it
is first needed, and only once, so the points of a tile share what they have in common.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import NamedTuple

from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Var, stride, substitute, variables
from glasswork.ir.node import Node, constant, make
from glasswork.ir.op import Op
from glasswork.ir.types import Type
from glasswork.kernel.emit.builder import LoopBuilder
from glasswork.kernel.kernel import is_plain_load
from glasswork.kernel.loops import Access, Fail, Lanes, Load, Spread


class Point(NamedTuple):
    """Describes one copy within a tile."""

    at: Mapping[Var, Dim]
    lanes: Lanes | None = None
    # For each axis along which the tile is about as long as a vector: this copy's place, and that length.
    squares: Mapping[Var, tuple[int, int]] = {}
    # On a GPU, indices that are all above zero unless this copy is past an end, and only repeats another.
    room: tuple[Dim, ...] = ()
    word: tuple[Var, int] | None = None  # an axis, if the copy stands for so many neighbours along it

    def joined(self, other: Point) -> Point:
        at, squares = {**self.at, **other.at}, {**self.squares, **other.squares}
        return Point(at, self.lanes or other.lanes, squares, self.room + other.room, self.word or other.word)

    def neighbours(self) -> list[Point]:
        """Returns the single points that a word stands for."""
        assert self.word is not None
        axis, size = self.word
        return [self._replace(at={**self.at, axis: self.at[axis] + k}, word=None) for k in range(size)]

    def access(self, buffer: str, index: Dim, offset: Node | None = None) -> Access:
        index = substitute(index, self.at)
        varies = self.varies(index) or (offset is not None and offset.size != 1)
        return Access(buffer, index, self.lanes if varies else None, offset)

    def varies(self, index: Dim) -> bool:
        return self.lanes is not None and self.lanes.var in variables(index)


class Evaluator:
    """Evaluates expressions for one run of statements with no loop in it."""

    def __init__(self, builder: LoopBuilder) -> None:
        self._builder = builder
        self._loaded: dict[Access, Node] = {}
        self._by_place: dict[tuple[object, ...], Node] = {}  # saves working out the same access again

    def value(self, root: Node, point: Point, reduced: Node | None = None) -> Node:
        if not root.inputs:
            return self._combine(root, (), point, reduced)
        done: dict[Node, Node] = {}
        stack = [root]
        while stack:
            node = stack[-1]
            needed = _needed(node, point)
            if waiting := [x for x in reversed(needed) if x not in done]:
                stack += waiting
            elif stack.pop() not in done:
                done[node] = self._combine(node, [done[x] for x in needed], point, reduced)
        return done[root]

    def word(self, root: Node, point: Point) -> Node:
        """Returns the values at a point's neighbours, side by side in one unsigned integer for each lane."""
        points, bits = point.neighbours(), root.dtype.bits
        dtype, element = DType[f"u{bits * len(points)}"], DType[f"u{bits}"]
        if is_plain_load(root) and (access := word_access(root.attrs["buffer"], root.attrs["index"], point)):
            return self._read(access, dtype)
        if root.op is Op.BITCAST:
            return self.word(root.inputs[0], point)
        # Unpacking is a shift and a mask, and these work on a whole word as they do on each of its bytes.
        if root.op in (Op.AND, Op.SHR) and root.dtype is element:
            x, other = root.inputs
            first, *others = (self.value(other, each) for each in points)
            if all(value is first for value in others):
                ones = dtype.highest // element.highest
                if root.op is Op.AND:
                    return self.word(x, point) & ops.cast(first, dtype) * ones
                kept = ops.cast(constant(element.highest, element) >> first, dtype) * ones
                return self.word(x, point) >> ops.cast(first, dtype) & kept
        parts = (ops.cast(ops.bitcast(self.value(root, each), element), dtype) for each in points)
        return reduce(or_, (part << bits * k if k else part for k, part in enumerate(parts)))

    def mask(self, point: Point) -> Node | None:
        """Returns the mask of the lanes in use, or None if all are."""
        if point.lanes is None or point.lanes.active is None:
            return None
        return self._index(point.lanes.var.expr, point) < ops.index(point.lanes.active)

    def _combine(self, node: Node, inputs: Sequence[Node], point: Point, reduced: Node | None) -> Node:
        if node.op is Op.LOAD:
            return self._load(node, point, *inputs)
        if node.op is Op.INDEX:
            return self._index(substitute(node.attrs["value"], point.at), point)
        if node.op is Op.CHECK:
            return self._check(inputs[0], point, **node.attrs)
        if node.op is Op.PICK:
            return self._pick(inputs, substitute(node.attrs["index"], point.at), point)
        return reduced if node.op is Op.VALUE and reduced is not None else node.with_inputs(inputs)

    def _pick(self, options: Sequence[Node], index: Dim, point: Point) -> Node:
        result, number = options[0], self._index(index, point)
        for k, option in enumerate(options[1:], 1):
            result = ops.select(ops.equal(number, k), option, result)
        return result

    def _index(self, index: Dim, point: Point) -> Node:
        if point.lanes is None or not point.varies(index):
            return ops.index(index)
        value = self._builder.value("lanes", Type(DType.i64, (point.lanes.width,)))
        self._builder.add(Spread(value, index, point.lanes))
        return value

    def _check(self, index: Node, point: Point, extent: Dim, code: int) -> Node:
        size = ops.index(extent)
        counted = ops.select(index < 0, index + size, index)
        outside = (counted < 0) | (counted >= size)
        if index.size != 1 and (mask := self.mask(point)) is not None:
            outside &= mask
        self._builder.add(Fail(outside, code, index))
        return self._after_check(counted, outside, extent)

    def _after_check(self, index: Node, outside: Node, extent: Dim) -> Node:
        """Returns the index to go on with. A task that fails goes no further, so any will do."""
        return index

    def _load(self, node: Node, point: Point, offset: Node | None = None) -> Node:
        place = (node, offset, point.lanes, *map(point.at.get, variables(node.attrs["index"])))
        if (value := self._by_place.get(place)) is None:
            access = point.access(node.attrs["buffer"], node.attrs["index"], offset)
            if access.lanes and offset is None and access not in self._loaded:
                self._avoid_gather(node, point, access, access.lanes)
            value = self._by_place[place] = self._read(access, node.dtype)
        return value

    def _read(self, access: Access, dtype: DType) -> Node:
        if (value := self._loaded.get(access)) is None:
            value = self._builder.value("x", Type(dtype, (access.lanes.width,) if access.lanes else ()))
            self._builder.add(Load(value, access))
            self._loaded[access] = value
        return value

    def _avoid_gather(self, node: Node, point: Point, access: Access, lanes: Lanes) -> None:
        """Reads strided lanes as whole vectors and shuffles them, where there is a way."""
        step, count = stride(access.index, lanes.var), lanes.width if lanes.active is None else lanes.active
        # One lane is one load. LLVM 22 also picks the wrong lane from a square of one row, on AVX-512.
        if step is None or step == 1 or not isinstance(count, int) or count == 1:
            return

        def row(start: Dim, length: int) -> Node:
            dense = Lanes(lanes.var, length if length < lanes.width else None)
            return self._read(Access(access.buffer, start + lanes.var.expr, dense), node.dtype)

        count, start = min(count, lanes.width), substitute(access.index, {lanes.var: 0})
        if along := [axis for axis in point.squares if stride(node.attrs["index"], axis) == 1]:
            # A square of the tile is contiguous the other way. Lanes that are not in use repeat the last.
            place, length = point.squares[along[0]]
            rows = [row(start - place + step * min(k, count - 1), length) for k in range(lanes.width)]
            for k, column in enumerate(_transposed(rows)[:length]):
                self._loaded[replace(access, index=access.index - place + k)] = column
        elif step == 2:
            # Two vectors that overlap, so that the second ends on the last element that is wanted.
            span = 2 * count - 1
            gap = max(0, span - lanes.width)
            picks = [min(2 * k, span - 1) for k in range(lanes.width)]
            picks = [k if k < lanes.width else k - gap + lanes.width for k in picks]
            self._loaded[access] = shuffle(row(start, span), row(start + gap, span), picks)


def word_access(buffer: str, index: Dim, point: Point) -> Access | None:
    """Returns the access to all of a point's neighbours, if they lie side by side."""
    first, *others = (each.access(buffer, index) for each in point.neighbours())
    is_dense = all(access.index - first.index == k for k, access in enumerate(others, 1))
    return replace(first, word=1 + len(others)) if is_dense else None


def _needed(node: Node, point: Point) -> Sequence[Node]:
    """Returns the node's inputs, or only the one that it picks if the place in the tile settles that."""
    if node.op is Op.PICK and isinstance(number := substitute(node.attrs["index"], point.at), int):
        return [node.inputs[number]]
    return node.inputs


def shuffle(a: Node, b: Node, picks: Sequence[int]) -> Node:
    return make(Op.SHUFFLE, a, b, picks=tuple(picks))


def _transposed(rows: list[Node]) -> list[Node]:
    """Transposes vectors. Each round swaps one bit of the row's number with that bit of the lane's."""
    n = len(rows)
    for bit in (1 << k for k in range(n.bit_length() - 1)):
        low = [n + lane - bit if lane & bit else lane for lane in range(n)]
        high = [pick + bit for pick in low]
        rows = [shuffle(rows[k & ~bit], rows[k | bit], high if k & bit else low) for k in range(n)]
    return rows
