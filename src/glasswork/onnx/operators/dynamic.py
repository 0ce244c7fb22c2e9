"""Sizes that depend on data. Each operator counts in one step, and takes that many in the next."""

from __future__ import annotations

from collections.abc import Sequence

from glasswork.errors import DTypeError, ShapeError
from glasswork.graph import indexing, movement
from glasswork.graph.broadcasting import apply, coerce, describe, positions, same_shape
from glasswork.graph.elementary import is_nan
from glasswork.graph.movement import axis_of, filled, move_axis, narrow, unsqueeze
from glasswork.graph.reductions import restore
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import product, row_major
from glasswork.ir.node import Node, constant, elementwise
from glasswork.ir.op import Op
from glasswork.ir.types import Type
from glasswork.onnx.operators.registry import Context, expect_count
from glasswork.onnx.operators.writer import Trip, Writer, scripted


def _true_places(w: Writer, mask: str) -> str:
    """Writes steps that give the row-major indices of the true elements."""
    return w.step(_places, mask, w.step(_count, mask))


def _count(c: Context, mask: Node) -> Node:
    if mask.dtype is not DType.bool:
        raise DTypeError(f"expected bools for its condition, but found {mask.dtype.value}")
    return ops.reduce(ops.cast(mask, DType.i64), Op.ADD, range(mask.rank))


def _places(c: Context, mask: Node, counted: Node) -> Node:
    (count,), mask = c.dims(counted, "count"), _flat(mask)
    if count == 0:
        return ops.iota(0)
    # Each false element goes to one more slot, which is then dropped.
    slots = ops.select(mask, _true_so_far(mask) - 1, ops.index(count))
    table = ops.full([count + 1], ops.index(0))
    return narrow(ops.scatter(table, ops.iota(mask.size), [slots], 0, Op.UPDATE), 0, 0, count)


def _true_so_far(mask: Node) -> Node:
    return ops.scan(ops.cast(mask, DType.i64), Op.ADD, 0)


def _flat(x: Node) -> Node:
    return ops.reshape(x, [x.size])


def _coordinates(c: Context, places: Node, x: Node) -> Node:
    """Turns row-major indices into coordinates, with a row for each axis of `x`."""
    rows = [
        elementwise(Op.REM, places / ops.index(stride), ops.index(extent))
        for stride, extent in zip(row_major(x.shape), x.shape, strict=True)
    ]
    if not rows:
        return ops.full([0, places.size], ops.index(0))
    return ops.concat([unsqueeze(row, [0]) for row in rows], 0)


@scripted("NonZero")
def non_zero(w: Writer, x: str) -> str:
    mask = w.step(_is_not_zero, x)
    return w.step(_coordinates, _true_places(w, mask), mask)


def _is_not_zero(c: Context, x: Node) -> Node:
    return ops.not_equal(x, 0)


@scripted("Compress")
def compress(w: Writer, x: str, condition: str, *, axis: int | None = None) -> str:
    return w.step(_take, x, _true_places(w, condition), axis=axis)


def _take(c: Context, x: Node, places: Node, *, axis: int | None) -> Node:
    return (
        ops.gather(_flat(x), [places], 0) if axis is None else ops.gather(x, [places], axis_of(axis, x.rank))
    )


@scripted("Unique", sorted=(0, 1))
def unique(w: Writer, x: str, *, sorted: int, axis: int | None = None) -> list[str]:
    """Sorts the rows by one column after another, from the last. All NaNs count as one value."""
    rows, columns, unsorted = w.steps(3, _rows, x, axis=axis)

    def trip(number: str, states: Sequence[str]) -> Trip:
        return Trip([w.step(_sort, rows, number, *states)])

    (order,) = w.loop(trip, [unsorted], limit=columns, most_unrolled=2)
    is_first = w.step(_starts_group, rows, order)
    firsts, groups, sizes = w.steps(3, _groups, order, is_first, _true_places(w, is_first), is_sorted=sorted)
    return [w.step(_take, x, firsts, axis=axis), firsts, groups, sizes]


def _rows(c: Context, x: Node, *, axis: int | None) -> list[Node]:
    x = _flat(x) if axis is None else move_axis(x, axis_of(axis, x.rank), 0)
    count, columns = x.shape[0], product(x.shape[1:])
    return [ops.reshape(x, [count, columns]), ops.index(columns), ops.iota(count)]


def _sort(c: Context, rows: Node, number: Node, order: Node) -> Node:
    keys = ops.gather(indexing.take(rows, c.folder.simplest(-1 - number), 1), [order], 0)
    return ops.gather(order, [ops.argsort(keys, 0)], 0)


def _starts_group(c: Context, rows: Node, order: Node) -> Node:
    place = ops.iota(order.size)
    before = ops.gather(order, [ops.maximum(place - 1, 0)], 0)
    a, b = ops.gather(rows, [order], 0), ops.gather(rows, [before], 0)
    differs = ops.not_equal(a, b) & ~(is_nan(a) & is_nan(b)) if a.dtype.is_float else ops.not_equal(a, b)
    return ops.equal(place, 0) | ops.reduce(differs, Op.MAX, [1])


def _groups(c: Context, order: Node, is_first: Node, starts: Node, *, is_sorted: int) -> list[Node]:
    """Returns each group's first row, each row's group, and each group's size."""
    if order.size == 0:
        return [order] * 3
    ends = narrow(ops.pad(starts, [(0, 1)], ops.index(order.size)), 0, 1, starts.size)
    firsts, sizes = ops.gather(order, [starts], 0), ends - starts
    groups = _unsort(coerce(_true_so_far(is_first) - 1, order.shape), order)
    if is_sorted:
        return [firsts, groups, sizes]
    by_place = ops.argsort(firsts, 0)
    groups = ops.gather(_unsort(ops.iota(by_place.size), by_place), [groups], 0)
    return [ops.gather(firsts, [by_place], 0), groups, ops.gather(sizes, [by_place], 0)]


def _unsort(x: Node, order: Node) -> Node:
    return ops.scatter(filled(x, 0), x, [order], 0, Op.UPDATE)


@scripted("NonMaxSuppression", center_point_box=(0, 1))
def non_max_suppression(
    w: Writer,
    boxes: str,
    scores: str,
    most: str = "",
    overlap: str = "",
    least_score: str = "",
    *,
    center_point_box: int,
) -> str:
    """Writes a loop whose every trip picks the best remaining box, for all images and classes at once."""
    edges, left, any_left = w.steps(3, _candidates, boxes, scores, least_score, is_centred=center_point_box)

    def trip(number: str, states: Sequence[str]) -> Trip:
        best, left, any_left = w.steps(3, _suppress, edges, scores, overlap, *states)
        return Trip([left], [best], any_left)

    limit, scans = most or w.step(_none), [Type(DType.i64, (0, 0))]
    _, stacked = w.loop(trip, [left], limit=limit, condition=any_left, scans=scans, most_unrolled=0)
    picks, is_found = w.steps(2, _by_class, stacked)
    return w.step(_selected, picks, _true_places(w, is_found))


def _none(c: Context) -> Node:
    return ops.index(0)


def _candidates(c: Context, boxes: Node, scores: Node, least: Node | None, *, is_centred: int) -> list[Node]:
    """Returns the boxes' low and high edges, which boxes score enough, and whether any do."""
    expect_count(scores.shape, 3, "scores' shape")
    if not same_shape(boxes.shape, [scores.shape[0], scores.shape[2], 4], c.assume):
        found = (
            f"{describe(boxes.shape, c.assume)} do not fit scores of shape {describe(scores.shape, c.assume)}"
        )
        raise ShapeError(f"boxes of shape {found}")
    a, b = movement.split(boxes, 2, [2, 2], c.assume)
    edges = [a - b / 2, a + b / 2] if is_centred else [ops.minimum(a, b), ops.maximum(a, b)]
    left = ~is_nan(scores) if least is None else scores > c.scalar(least, "score threshold")
    return [ops.concat(edges, 2), left, ops.reduce(left, Op.MAX, range(3))]


def _suppress(c: Context, edges: Node, scores: Node, most: Node | None, left: Node) -> list[Node]:
    shape, count = scores.shape, ops.index(scores.shape[2])
    left, place = coerce(left, shape), positions(shape, 2)
    top = restore(ops.reduce(ops.select(left, scores, scores.dtype.lowest), Op.MAX, [2]), [2], shape)
    best = ops.reduce(ops.select(left & ops.equal(scores, top), place, count), Op.MIN, [2])
    picked = ops.gather(edges, [positions(best.shape, 0), ops.minimum(best, count - 1)], 0)
    overlap = _overlap(c, unsqueeze(picked, [2]), unsqueeze(edges, [1]))
    is_close = overlap > (constant(0, overlap.dtype) if most is None else c.scalar(most, "IoU threshold"))
    left &= ~coerce(is_close, shape) & ops.not_equal(place, restore(best, [2], shape))
    return [ops.select(best < count, best, -1), left, ops.reduce(left, Op.MAX, range(3))]


def _overlap(c: Context, a: Node, b: Node) -> Node:
    """Returns the intersection over union of boxes with edges on the last axis, or NaN if both are empty."""

    def edges(box: Node) -> list[Node]:
        return [indexing.take(box, ops.index(k), 3) for k in range(4)]

    def area(y0: Node, x0: Node, y1: Node, x1: Node) -> Node:
        return ops.maximum(y1 - y0, 0) * ops.maximum(x1 - x0, 0)

    kinds = (Op.MAX, Op.MAX, Op.MIN, Op.MIN)
    shared = area(*(apply(op, pair, c.assume) for op, *pair in zip(kinds, edges(a), edges(b), strict=True)))
    return shared / (apply(Op.ADD, [area(*edges(a)), area(*edges(b))], c.assume) - shared)


def _by_class(c: Context, stacked: Node) -> list[Node]:
    picks = move_axis(stacked, 0, 2)
    return [picks, picks >= 0]


def _selected(c: Context, picks: Node, places: Node) -> Node:
    image_and_class = narrow(_coordinates(c, places, picks), 0, 0, 2)
    box = unsqueeze(ops.gather(_flat(picks), [places], 0), [0])
    return ops.permute(ops.concat([image_and_class, box], 0), [1, 0])
