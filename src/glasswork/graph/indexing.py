"""Picking and writing elements by index or by position. Indices may be negative, and of any integer type."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from glasswork.errors import DTypeError, ShapeError
from glasswork.graph.broadcasting import coerce, describe, positions, same_shape
from glasswork.graph.movement import narrow, replaced, unsqueeze
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim, proves_at_most, proves_within
from glasswork.ir.node import Node
from glasswork.ir.op import Op

_BLOCK = 32  # elements: a few vectors to reduce, and little to sort for each block that is chosen
_LEAST_SAVING = 4  # Blocks take several more steps, so they must shorten the sort by this factor.


def take(x: Node, indices: Node, axis: int) -> Node:
    """Computes NumPy's `take`. Indices that are known to advance evenly become a slice."""
    indices = _as_indices(indices)
    run = _progression(indices, x.shape[axis])
    if run is None:
        return ops.gather(x, [indices], axis)
    start, step = run
    return ops.reshape(narrow(x, axis, start, indices.size, step), replaced(x.shape, axis, *indices.shape))


def take_along_axis(x: Node, indices: Node, axis: int, assume: Assumptions) -> Node:
    """Gathers `x[i, indices[i, j]]`, for `axis` 1. On the other axes `indices` may be shorter than `x`."""
    return ops.gather(x, _along_axis(x, indices, axis, assume), 0)


def take_points(x: Node, points: Node, batch_rank: int, assume: Assumptions) -> Node:
    """Gathers at `points`, whose last axis indexes the axes of `x` after the `batch_rank` shared ones."""
    return ops.gather(x, _of_points(x, points, batch_rank, assume), 0)


def put_along_axis(x: Node, indices: Node, updates: Node, axis: int, kind: Op, assume: Assumptions) -> Node:
    """Writes where `take_along_axis` reads. `kind` is that of a scatter."""
    return _put(x, _along_axis(x, indices, axis, assume), updates, kind, assume)


def put_points(x: Node, points: Node, updates: Node, kind: Op, assume: Assumptions) -> Node:
    """Writes where `take_points` reads, with no shared axes."""
    return _put(x, _of_points(x, points, 0, assume), updates, kind, assume)


def top_k(x: Node, count: Dim, axis: int, assume: Assumptions, *, largest: bool = True) -> tuple[Node, Node]:
    """Returns the values, best first, and their indices. Of equal values the earlier comes first."""
    if not assume.at_most(0, count) or not assume.at_most(count, x.shape[axis]):
        found = f"axis {axis} of {describe(x.shape, assume)}"
        raise ShapeError(f"cannot take the top {assume.hint(count)} from {found}")
    indices = _best_places(x, count, axis, largest, assume)
    return take_along_axis(x, indices, axis, assume), indices


def sort_key(x: Node, *, descending: bool) -> Node:
    """Returns integers that ascend as a sort does. NaN is the greatest, and the two zeros are equal."""
    if x.dtype.is_float:
        x = ops.cast(x, x.dtype.accumulator)
        integer = DType[f"i{x.dtype.bits}"]
        size = ops.bitcast(x, integer) & integer.highest
        x = ops.select(ops.not_equal(x, x), integer.highest, ops.select(x < 0, -size, size))
    return ~x if descending else x


def triangle(x: Node, diagonal: Node, *, upper: bool) -> Node:
    """Zeroes the elements on one side of a diagonal of the last two axes. `diagonal` is an int64 scalar."""
    if x.rank < 2:
        raise ShapeError(f"a triangle needs a tensor of rank 2 or more, but the rank is {x.rank}")
    offset = positions(x.shape, x.rank - 1) - positions(x.shape, x.rank - 2)
    return ops.select(offset >= diagonal if upper else offset <= diagonal, x, 0)


def _best_places(x: Node, count: Dim, axis: int, largest: bool, assume: Assumptions) -> Node:
    """Returns the top indices. They lie in the blocks whose own best are best, so only those are sorted."""
    if count == 0 or not assume.at_most((count + 1) * _BLOCK * _LEAST_SAVING, x.shape[axis]):
        return narrow(ops.argsort(x, axis, descending=largest), axis, 0, count)
    places = _candidates(x, count, axis, largest, assume)
    order = ops.argsort(take_along_axis(x, places, axis, assume), axis, descending=largest)
    return take_along_axis(places, narrow(order, axis, 0, count), axis, assume)


def _candidates(x: Node, count: Dim, axis: int, largest: bool, assume: Assumptions) -> Node:
    """Returns the places in the best blocks and in the row's ragged end. They ascend, which settles ties."""
    blocks, rest = x.shape[axis] // _BLOCK, x.shape[axis] % _BLOCK
    whole = ops.reshape(narrow(x, axis, 0, blocks * _BLOCK), replaced(x.shape, axis, blocks, _BLOCK))
    bests = ops.reduce(sort_key(whole, descending=largest), Op.MIN, [axis + 1])
    chosen = _best_places(bests, count, axis, False, assume)
    chosen = take_along_axis(chosen, ops.argsort(chosen, axis), axis, assume)
    shape = replaced(x.shape, axis, count, _BLOCK)
    places = ops.expand(unsqueeze(chosen, [axis + 1]), shape) * _BLOCK + positions(shape, axis + 1)
    places = ops.reshape(places, replaced(x.shape, axis, count * _BLOCK))
    if rest == 0:
        return places
    return ops.concat(
        [places, positions(replaced(x.shape, axis, rest), axis) + ops.index(blocks * _BLOCK)], axis
    )


def _along_axis(x: Node, indices: Node, axis: int, assume: Assumptions) -> Sequence[Node]:
    others = [a for a in range(x.rank) if a != axis]
    if indices.rank != x.rank or not all(assume.at_most(indices.shape[a], x.shape[a]) for a in others):
        raise ShapeError(_misfit(x, indices, assume))
    return replaced([positions(indices.shape, a) for a in range(x.rank)], axis, _as_indices(indices))


def _of_points(x: Node, points: Node, batch_rank: int, assume: Assumptions) -> Sequence[Node]:
    depth = assume.fix(points.shape[-1]) if 0 <= batch_rank < points.rank else 0
    batch = points.shape[:batch_rank]
    if not 1 <= depth <= x.rank - batch_rank or not same_shape(x.shape[:batch_rank], batch, assume):
        raise ShapeError(_misfit(x, points, assume))
    shape = points.shape[:-1]
    points = coerce(_as_indices(points), (*shape, depth))
    columns = [ops.reshape(narrow(points, len(shape), k, 1), shape) for k in range(depth)]
    return [positions(shape, a) for a in range(batch_rank)] + columns


def _put(x: Node, indices: Sequence[Node], updates: Node, kind: Op, assume: Assumptions) -> Node:
    shape = ops.gather(x, indices, 0).shape
    if not same_shape(updates.shape, shape, assume):
        found = describe(updates.shape, assume)
        raise ShapeError(f"expected updates of shape {describe(shape, assume)}, but found {found}")
    return ops.scatter(x, coerce(updates, shape), indices, 0, kind)


def _as_indices(indices: Node) -> Node:
    if not indices.dtype.is_integer:
        raise DTypeError(f"indices must be integers, but they are {indices.dtype.value}")
    return ops.cast(indices, DType.i64)


def _misfit(x: Node, indices: Node, assume: Assumptions) -> str:
    return f"indices of shape {describe(indices.shape, assume)} do not fit {describe(x.shape, assume)}"


def _progression(indices: Node, extent: Dim) -> tuple[Dim, int] | None:
    """Returns the start and the step, if the indices are evenly spaced and provably inside the axis."""
    source = indices.inputs[0] if indices.op is Op.CAST else indices
    if source.op is Op.IOTA:
        return (0, 1) if proves_at_most(source.size, extent) else None
    if source.op is Op.INDEX:
        values = [source.attrs["value"]]
    elif source.op is Op.CONSTANT and source.dtype.is_integer and source.size != 0:
        values = [k + extent if k < 0 else k for k in source.array.ravel().tolist()]
    else:
        return None
    step, *other_steps = {b - a for a, b in pairwise(values)} or {1}
    inside = proves_within(values[0], extent) and proves_within(values[-1], extent)
    return (values[0], step) if inside and not other_steps and isinstance(step, int) and step else None
