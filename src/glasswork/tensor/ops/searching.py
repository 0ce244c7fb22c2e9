"""Sorting and searching, and the functions whose results have a size that depends on the data.

Those compute that size at once, and so cannot be used inside `jit`.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from glasswork.errors import DTypeError, InputError, ShapeError
from glasswork.graph import indexing, movement
from glasswork.graph.broadcasting import describe
from glasswork.graph.elementary import is_nan
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, constant, elementwise
from glasswork.ir.op import Op
from glasswork.tensor.lazy.numbers import as_dim
from glasswork.tensor.lazy.values import assume
from glasswork.tensor.ops import statistics
from glasswork.tensor.ops.building import (
    apply,
    apply_promoted,
    as_axis,
    as_tensor,
    checked_shape,
    dtype_of,
    is_number,
)
from glasswork.tensor.ops.manipulation import broadcast_to, reshape
from glasswork.tensor.tensor import Tensor, TensorLike, computed


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def argsort(x: TensorLike, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Returns the indices that sort an axis. The sort is always stable, and NaN is the greatest."""
    return apply(lambda x: ops.argsort(x, as_axis(axis, x.rank), descending), x)


def sort(x: TensorLike, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    x = as_tensor(x)
    return _picked(x, argsort(x, axis=axis, descending=descending), axis)


def top_k(x: TensorLike, k: int, /, *, axis: int = -1, largest: bool = True) -> TopK:
    """Returns the `k` largest elements along an axis, or the smallest, in order. Ties go to the earlier."""

    def build(x: Node) -> Node:
        along, count = as_axis(axis, x.rank), as_dim(k, "k")
        if not (assume().at_most(0, count) and assume().at_most(count, x.shape[along])):
            raise ShapeError(f"cannot take {k} elements from axis {axis} of {describe(x.shape, assume())}")
        return indexing.top_k(x, count, along, assume(), largest=largest)[1]

    x = as_tensor(x)
    indices = apply(build, x)
    return TopK(_picked(x, indices, axis), indices)


def searchsorted(
    x1: TensorLike,
    x2: TensorLike,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: TensorLike | None = None,
) -> Tensor:
    """Returns where each element of `x2` would go in the sorted vector `x1`."""
    if side not in ("left", "right"):
        raise InputError(f"side must be 'left' or 'right', but is {side!r}")
    table = as_tensor(x1)
    if table.ndim != 1:
        raise ShapeError(f"searchsorted looks in a vector, but the shape is {table.shape}")
    return apply_promoted(
        lambda a, b: _bisect(a, b, side == "right"), table if sorter is None else table[sorter], x2
    )


def isin(x1: TensorLike, x2: TensorLike, /, *, invert: bool = False) -> Tensor:
    """Returns whether each element of `x1` is one of those of `x2`."""

    def build(wanted: Node, known: Node) -> Node:
        if assume().equal(known.size, 0):
            return ops.full(wanted.shape, constant(bool(invert), DType.bool))
        flat = ops.reshape(known, [known.size])
        table = ops.gather(flat, [ops.argsort(flat, 0, False)], 0)
        place = ops.minimum(_bisect(table, wanted, False), ops.index(table.size - 1))
        return elementwise(Op.NE if invert else Op.EQ, ops.gather(table, [place], 0), wanted)

    return apply_promoted(build, x1, x2)


def nonzero(x: TensorLike, /) -> tuple[Tensor, ...]:
    x = as_tensor(x)
    if not x.ndim:
        raise ShapeError("nonzero needs a tensor of rank 1 or more")
    # Room for all, so that one plan serves whatever the count is. The count comes last.
    packed = computed(apply(_pack_places, x))
    places = as_tensor(packed[: packed[-1]])
    if x.ndim == 1:
        return (places,)
    return tuple(places // math.prod(x.shape[a + 1 :]) % n for a, n in enumerate(x.shape))


def unique_all(x: TensorLike, /) -> UniqueAll:
    """Returns the sorted distinct values, with their indices and counts. Each NaN is a value of its own."""
    x = as_tensor(x)
    flat = reshape(x, x.size)
    order = argsort(flat)
    is_first = apply(_differs_from_previous, flat[order])
    (starts,) = nonzero(is_first)
    counts = statistics.diff(starts, append=as_tensor([x.size]))
    indices = order[starts]
    return UniqueAll(flat[indices], indices, reshape(apply(_ranks, is_first, order), x.shape), counts)


def unique_counts(x: TensorLike, /) -> UniqueCounts:
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: TensorLike, /) -> UniqueInverse:
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: TensorLike, /) -> Tensor:
    return unique_all(x).values


def repeat(x: TensorLike, repeats: int | TensorLike, /, *, axis: int | None = None) -> Tensor:
    """Repeats each element so many times, along `axis` or else in the flattened tensor."""
    x = as_tensor(x)
    x, along = (reshape(x, x.size), 0) if axis is None else (x, as_axis(axis, x.ndim))
    if is_number(repeats):
        counts = movement.replaced((1,) * x.ndim, along, *checked_shape(repeats))
        return apply(lambda x: movement.repeat(x, counts, each=True), x)
    each = broadcast_to(repeats, x.shape[along])
    if each.size and not dtype_of(each).is_integer:
        raise DTypeError(f"the repeats must be integers, but they are {each.dtype}")
    if statistics.any(each < 0):
        raise InputError("the repeats cannot be negative")
    ends = statistics.cumulative_sum(each, dtype=int)
    total = int(statistics.sum(each))
    return apply(lambda x, ends: ops.gather(x, [_bisect(ends, ops.iota(total), True)], along), x, ends)


def _picked(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return apply(lambda x, k: indexing.take_along_axis(x, k, as_axis(axis, x.rank), assume()), x, indices)


def _bisect(table: Node, wanted: Node, after_equals: bool) -> Node:
    """Returns how many of the table's elements come before each of `wanted`, by binary search."""
    bits = assume().hint(table.size).bit_length()
    assume().at_most(table.size, (1 << bits) - 1)
    size, found = ops.index(table.size), ops.full(wanted.shape, constant(0, DType.i64))
    for bit in reversed(range(bits)):
        further = found + (1 << bit)
        probe = ops.gather(table, [ops.minimum(further, size) - 1], 0)
        passes = ~_precedes(wanted, probe) if after_equals else _precedes(probe, wanted)
        found = ops.select(passes & (further <= size), further, found)
    return found


def _precedes(a: Node, b: Node) -> Node:
    return (a < b) | (is_nan(b) & ~is_nan(a)) if a.dtype.is_float else a < b


def _pack_places(x: Node) -> Node:
    """Returns the flat indices of the nonzero elements, then padding, and last their count."""
    is_set = ops.cast(ops.reshape(x, [x.size]), DType.bool)
    ones = ops.cast(is_set, DType.i64)
    goals = ops.select(is_set, ops.scan(ones, Op.ADD, 0) - 1, ops.index(x.size))
    counts = ops.full([x.size + 2], ops.reduce(ones, Op.ADD, [0]))
    return ops.scatter(counts, ops.iota(x.size), [goals], 0, Op.UPDATE)


def _differs_from_previous(x: Node) -> Node:
    previous = movement.narrow(ops.pad(x, [(1, 0)]), 0, 0, x.size)
    return elementwise(Op.NE, x, previous) | ops.equal(ops.iota(x.size), 0)


def _ranks(is_first: Node, order: Node) -> Node:
    """Returns, for each element in its original order, the number of its run of equal elements."""
    runs = ops.scan(ops.cast(is_first, DType.i64), Op.ADD, 0) - 1
    return ops.scatter(ops.full(order.shape, ops.index(0)), runs, [order], 0, Op.UPDATE)
