"""Operators that pick or write elements by index, and sorting. Only `x[i]` counts negative indices back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from glasswork.errors import UnsupportedError
from glasswork.graph import indexing
from glasswork.graph.broadcasting import broadcast_shapes, broadcast_to, coerce
from glasswork.graph.movement import axis_of
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.torch.operators.registry import AtenCall, Value, operator, tensor

_REDUCTIONS = {"sum": Op.ADD, "prod": Op.MUL, "amax": Op.MAX, "amin": Op.MIN}


@operator("embedding")
def embedding(c: AtenCall, table: Node, indices: Node, *_: Any) -> Node:
    return indexing.take(table, _from_front(indices, table.shape[0]), 0)


@operator("index_select")
def index_select(c: AtenCall, x: Node, dim: int, indices: Node) -> Node:
    axis = axis_of(dim, x.rank)
    return indexing.take(x, _from_front(ops.reshape(indices, [indices.size]), x.shape[axis]), axis)


@operator("gather")
def gather(c: AtenCall, x: Node, dim: int, indices: Node, **_: Any) -> Node:
    axis = axis_of(dim, x.rank)
    return indexing.take_along_axis(x, _from_front(indices, x.shape[axis]), axis, c.assume)


@operator("scatter.src scatter.value")
def scatter(c: AtenCall, x: Node, dim: int, indices: Node, values: Value, kind: Op = Op.UPDATE) -> Node:
    axis, updates = axis_of(dim, x.rank), tensor(values, x.dtype)
    updates = coerce(updates, indices.shape) if updates.rank else ops.full(indices.shape, updates)
    return indexing.put_along_axis(x, _from_front(indices, x.shape[axis]), updates, axis, kind, c.assume)


@operator("scatter_add")
def scatter_add(c: AtenCall, x: Node, dim: int, indices: Node, values: Node) -> Node:
    return scatter(c, x, dim, indices, values, Op.ADD)


@operator("scatter_reduce.two")
def scatter_reduce(
    c: AtenCall, x: Node, dim: int, indices: Node, values: Node, reduce: str, *, include_self: bool
) -> Node:
    if reduce not in _REDUCTIONS:
        raise UnsupportedError(f"it reduces by {reduce}")
    if not include_self:
        x = scatter(c, x, dim, indices, ops.identity(_REDUCTIONS[reduce], x.dtype))
    return scatter(c, x, dim, indices, values, _REDUCTIONS[reduce])


@operator("index.Tensor")
def index(c: AtenCall, x: Node, indices: Sequence[Node | None]) -> Node:
    order, picks, axis = _side_by_side(c, x, indices)
    x = ops.permute(x, order)
    return indexing.take(x, picks[0], axis) if len(picks) == 1 else ops.gather(x, picks, axis)


@operator("index_put")
def index_put(c: AtenCall, x: Node, indices: Sequence[Node | None], values: Node, accumulate: bool) -> Node:
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype is DType.bool and not values.rank:
        mask = broadcast_to(ops.reshape(mask, [*mask.shape, *[1] * (x.rank - mask.rank)]), x.shape, c.assume)
        values = ops.cast(values, x.dtype)
        return ops.select(mask, x + values if accumulate else values, x)
    order, picks, axis = _side_by_side(c, x, indices)
    shape = ops.gather(ops.permute(x, order), picks, axis).shape
    if order != sorted(order):
        picks = _with_gaps_filled(c, x, order, picks)
    updates = ops.reshape(values, values.shape[max(values.rank - len(shape), 0) :])
    updates = broadcast_to(ops.cast(updates, x.dtype), shape, c.assume)
    return ops.scatter(x, updates, picks, axis, Op.ADD if accumulate else Op.UPDATE)


@operator("sort sort.stable")
def sort(c: AtenCall, x: Node, dim: int, descending: bool, stable: bool | None = None) -> Sequence[Node]:
    axis = axis_of(dim, x.rank)
    return indexing.top_k(x, x.shape[axis], axis, c.assume, largest=descending)


@operator("topk")
def top_k(c: AtenCall, x: Node, count: Dim, dim: int, largest: bool, is_sorted: bool) -> Sequence[Node]:
    return indexing.top_k(x, count, axis_of(dim, x.rank), c.assume, largest=largest)


def _from_front(indices: Node, extent: Dim) -> Node:
    """Moves negative indices out of range, because a gather would count them from the end."""
    indices = ops.cast(indices, DType.i64)
    if indices.op is Op.IOTA:
        return indices
    return ops.select(indices < 0, indices - ops.index(extent), indices)


def _with_gaps_filled(c: AtenCall, x: Node, order: Sequence[int], picks: Sequence[Node]) -> list[Node]:
    """Returns an index for each axis up to the last that has one, so that `x` needs no permuting."""
    given = dict(zip(order, picks, strict=False))
    gaps = [axis for axis in range(max(given)) if axis not in given]
    indices = {axis: ops.reshape(each, [*each.shape, *[1] * len(gaps)]) for axis, each in given.items()}
    for k, axis in enumerate(gaps, 1):
        indices[axis] = ops.reshape(ops.iota(x.shape[axis]), [x.shape[axis], *[1] * (len(gaps) - k)])
    shape = [*picks[0].shape, *(x.shape[axis] for axis in gaps)]
    return [broadcast_to(indices[axis], shape, c.assume) for axis in sorted(indices)]


def _side_by_side(c: AtenCall, x: Node, indices: Sequence[Node | None]) -> tuple[list[int], list[Node], int]:
    """Returns an order of axes that makes the indexed ones adjacent, their indices, and the first of them."""
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    if any(each.dtype in (DType.bool, DType.u8) for each in given.values()):
        raise UnsupportedError("a mask picks as many elements as the data says")
    shape = broadcast_shapes([each.shape for each in given.values()], c.assume)
    picks = [broadcast_to(ops.cast(each, DType.i64), shape, c.assume) for each in given.values()]
    if max(given) - min(given) < len(given):
        return list(range(x.rank)), picks, min(given)
    return [*given, *(axis for axis in range(x.rank) if axis not in given)], picks, 0
