"""Operations that need the position of each tap of a window in a (batch, channels, *space) tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from glasswork.errors import ShapeError
from glasswork.graph.broadcasting import coerce, describe, same_shape
from glasswork.graph.elementary import is_nan
from glasswork.graph.movement import pad
from glasswork.graph.reductions import restore
from glasswork.graph.windows import Sweep, channels_first, channels_last, windows
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Shape, product
from glasswork.ir.node import Node, constant
from glasswork.ir.op import Op


def max_places(x: Node, maxima: Node, sweeps: Sequence[Sweep], assume: Assumptions) -> Node:
    """Returns, for each result of a max pool, the row-major index of the first element that gave it."""
    nowhere = ops.identity(Op.MIN, DType.i64)
    values = _taps(x, sweeps, maxima.shape, constant(0, x.dtype), assume)
    numbers = _taps(ops.reshape(ops.iota(x.size), x.shape), sweeps, maxima.shape, nowhere, assume)
    tap_axes = range(x.rank, values.rank)
    found = ops.equal(values, restore(channels_last(maxima), tap_axes, values.shape))
    if x.dtype.is_float:
        found |= is_nan(values)
    return channels_first(ops.reduce(ops.select(found, numbers, nowhere), Op.MIN, tap_axes))


def window_sums(x: Node, sweeps: Sequence[Sweep], shape: Shape, assume: Assumptions) -> Node:
    """Sums each window. `shape` is the result's, which says whether a last window overhangs."""
    values = _taps(x, sweeps, shape, constant(0, x.dtype), assume)
    return channels_first(ops.reduce(values, Op.ADD, range(x.rank, values.rank)))


def fold_patches(columns: Node, space: Shape, sweeps: Sequence[Sweep], assume: Assumptions) -> Node:
    """Adds (batch, channels * taps, windows) into images, each value at the place of its tap."""
    padded = [s.before + n + s.after for n, s in zip(space, sweeps, strict=True)]
    unpadded = [replace(s, before=0, after=0) for s in sweeps]
    numbers = windows(ops.reshape(ops.iota(product(padded)), (1, *padded)), unpadded, 0, assume)
    taps = product(s.size for s in sweeps)
    count = product(numbers.shape[: 1 + len(space)])
    batch, channels = columns.shape[0], columns.shape[1] // taps
    if not same_shape(columns.shape, (batch, channels * taps, count), assume):
        raise ShapeError(
            f"{assume.hint(count)} windows of {taps} elements do not fit {describe(columns.shape, assume)}"
        )
    targets = ops.permute(ops.reshape(numbers, (count, taps)), [1, 0])
    updates = ops.reshape(coerce(columns, (batch, channels * taps, count)), (batch, channels, taps, count))
    images = ops.full((batch, channels, product(padded)), constant(0, columns.dtype))
    kind = Op.MAX if columns.dtype is DType.bool else Op.ADD
    images = ops.reshape(ops.scatter(images, updates, [targets], 2, kind), (batch, channels, *padded))
    return pad(images, [(0, 0), (0, 0), *((-s.before, -s.after) for s in sweeps)], 0, assume)


def _taps(x: Node, sweeps: Sequence[Sweep], shape: Shape, fill: Node, assume: Assumptions) -> Node:
    """Returns the windows as (batch, *places, channels, *taps), for a pool whose result has this shape."""
    reach = [
        replace(s, after=assume.maximum(0, (count - 1) * s.stride + s.span - s.before - extent))
        for s, extent, count in zip(sweeps, x.shape[2:], shape[2:], strict=True)
    ]
    taps = windows(channels_last(x), reach, fill, assume)
    return coerce(taps, (shape[0], *shape[2:], shape[1], *taps.shape[x.rank :]))
