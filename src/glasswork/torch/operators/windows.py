"""Convolutions and pools. Their backward operators are the gradients of the same composites."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from glasswork.errors import UnsupportedError
from glasswork.graph import pooling
from glasswork.graph.broadcasting import positions
from glasswork.graph.convolution import convolve, convolve_transposed
from glasswork.graph.elementary import is_nan
from glasswork.graph.indexing import put_along_axis
from glasswork.graph.movement import filled, replaced, unsqueeze
from glasswork.graph.precision import widen
from glasswork.graph.reductions import mean, restore
from glasswork.graph.windows import Sweep, channels_first, channels_last, windows
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, product
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.torch.operators.registry import AtenCall, operator

Dims = Sequence[Dim]


@operator("convolution")
def convolution(
    c: AtenCall,
    x: Node,
    weights: Node,
    bias: Node | None,
    strides: Dims,
    padding: Dims,
    dilations: Dims,
    is_transposed: bool,
    extra: Dims,
    groups: Dim,
) -> Node:
    sweeps = _sweeps(c, weights.rank - 2, weights.shape[2:], strides, padding, dilations)
    if is_transposed:
        sweeps = [
            replace(s, after=s.after - n) for s, n in zip(sweeps, c.fixed(extra, len(sweeps)), strict=True)
        ]
    return (convolve_transposed if is_transposed else convolve)(
        x, weights, bias, sweeps, c.assume.fix(groups), c.assume
    )


@operator("convolution_backward")
def convolution_backward(
    c: AtenCall, g: Node, x: Node, weights: Node, bias_shape: Any, *rest: Any
) -> list[Node]:
    both = c.gradients(g, lambda x, weights: convolution(c, x, weights, None, *rest[:-1]), x, weights)
    return [*both, ops.reduce(g, Op.ADD, [0, *range(2, g.rank)])]


def _max_pool(
    rank: int, c: AtenCall, x: Node, sizes: Dims, strides: Dims, padding: Dims, dilations: Dims, ceil: bool
) -> list[Node]:
    """Returns the maxima, and the first index of each within its channel."""
    x, sweeps = _batched(x, rank), _sweeps(c, rank, sizes, strides, padding, dilations)
    y = pooling.max_pool(x, sweeps, c.assume, ceil=ceil)
    reach = pooling.with_overhang(x, sweeps, c.assume) if ceil else sweeps
    taps = windows(channels_last(x), reach, x.dtype.lowest, c.assume)
    nowhere = ops.identity(Op.MIN, DType.i64)
    numbers = ops.reshape(ops.iota(product(x.shape[2:])), [1, *x.shape[2:], 1])
    places = ops.expand(windows(numbers, reach, nowhere, c.assume), taps.shape)
    axes = range(x.rank, taps.rank)
    is_best = ops.equal(taps, restore(channels_last(y), axes, taps.shape)) | is_nan(taps)
    first = channels_first(ops.reduce(ops.select(is_best, places, nowhere), Op.MIN, axes))
    return [_unbatched(c, y), _unbatched(c, first)]


def _max_pool_backward(rank: int, c: AtenCall, g: Node, x: Node, *rest: Any) -> Node:
    def by_channel(each: Node) -> Node:
        return ops.reshape(each, [*each.shape[:-rank], product(each.shape[-rank:])])

    zeros = filled(by_channel(x), 0)
    return ops.reshape(
        put_along_axis(zeros, by_channel(rest[-1]), by_channel(g), zeros.rank - 1, Op.ADD, c.assume), x.shape
    )


def _average_pool(
    rank: int,
    c: AtenCall,
    x: Node,
    sizes: Dims,
    strides: Dims,
    padding: Dims,
    ceil: bool,
    count_padding: bool,
    divisor: int | None,
) -> Node:
    if divisor is not None:
        raise UnsupportedError("it has a divisor of its own")
    sweeps = _sweeps(c, rank, sizes, strides, padding, [1])
    y = pooling.average_pool(_batched(x, rank), sweeps, c.assume, ceil=ceil, count_padding=count_padding)
    return ops.reshape(y, y.shape[y.rank - x.rank :])


def _adaptive_pool(c: AtenCall, x: Node, sizes: Dims) -> Node:
    """Cuts each axis into equal stretches, and returns the mean of the elements that overlap each."""
    x = widen(x)
    for axis, size in enumerate(sizes, x.rank - len(sizes)):
        extent, pairs = x.shape[axis], replaced(x.shape, axis, size, x.shape[axis])
        if (extent % size) == 0:
            x = mean(ops.reshape(x, replaced(x.shape, axis, size, extent // size)), [axis + 1])
            continue
        i, j = (positions(pairs, k) for k in (axis, axis + 1))
        n, m = ops.index(extent), ops.index(size)
        overlaps = (j * m < (i + 1) * n) & (i * n < (j + 1) * m)
        sums = ops.reduce(ops.select(overlaps, restore(x, [axis], pairs), 0), Op.ADD, [axis + 1])
        x = sums / ops.reduce(ops.cast(overlaps, x.dtype), Op.ADD, [axis + 1])
    return x


def _adaptive_pool_backward(rank: int, c: AtenCall, g: Node, x: Node) -> Node:
    return _backward(_adaptive_pool, c, g, x, g.shape[-rank:])


def _backward(forward: Callable[..., Node], c: AtenCall, g: Node, x: Node, *rest: Any) -> Node:
    return c.gradients(g, lambda x: forward(c, x, *rest), x)[0]


for _rank in (2, 3):
    operator(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    operator(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool_backward, _rank))
    operator(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    operator(f"avg_pool{_rank}d_backward")(partial(_backward, partial(_average_pool, _rank)))
    operator(f"_adaptive_avg_pool{_rank}d")(_adaptive_pool)
    operator(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_pool_backward, _rank))


def _sweeps(
    c: AtenCall, rank: int, sizes: Dims, strides: Dims, padding: Dims, dilations: Dims
) -> list[Sweep]:
    """Returns how the window moves on each axis. Without strides, the stride is the window's size."""
    columns = (c.fixed(each, rank) for each in (sizes, strides or sizes, dilations, padding, padding))
    return [Sweep(*row) for row in zip(*columns, strict=True)]


def _batched(x: Node, rank: int) -> Node:
    return x if x.rank == rank + 2 else unsqueeze(x, [0])


def _unbatched(c: AtenCall, y: Node) -> Node:
    return ops.reshape(y, y.shape[y.rank - len(c.shape) :])
