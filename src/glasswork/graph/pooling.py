"""Pools of (batch, channels, *space) tensors: permute -> pad -> window -> reduce -> permute.

With `ceil`, a last window may hang over the end, provided that it starts inside the tensor. What hangs over
is never counted in an average.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from glasswork.graph.precision import widened
from glasswork.graph.reductions import mean, number
from glasswork.graph.windows import Sweep, channels_first, channels_last, windows
from glasswork.ir import ops
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim, product
from glasswork.ir.node import Node, constant
from glasswork.ir.op import Op


def max_pool(x: Node, sweeps: Sequence[Sweep], assume: Assumptions, *, ceil: bool = False) -> Node:
    reach = with_overhang(x, sweeps, assume) if ceil else sweeps
    return channels_first(_pool(channels_last(x), Op.MAX, reach, assume))


def average_pool(
    x: Node, sweeps: Sequence[Sweep], assume: Assumptions, *, ceil: bool = False, count_padding: bool = False
) -> Node:
    reach = with_overhang(x, sweeps, assume) if ceil else sweeps
    return averages(x, sweeps, reach, assume, count_padding=count_padding)


@widened
def averages(
    x: Node, sweeps: Sequence[Sweep], reach: Sequence[Sweep], assume: Assumptions, *, count_padding: bool
) -> Node:
    """Averages each window. `reach` is the sweeps with what the last windows overhang as further padding."""
    sums = _pool(channels_last(x), Op.ADD, reach, assume)
    space = x.shape[2:]
    if count_padding:
        space = tuple(s.before + n + s.after for n, s in zip(space, sweeps, strict=True))
        reach = [replace(r, before=0, after=r.after - s.after) for r, s in zip(reach, sweeps, strict=True)]
    if all((s.before, s.after) == (0, 0) for s in reach):
        return channels_first(sums / number(product(s.size for s in sweeps), x.dtype))
    counts = _pool(ops.full((1, *space, 1), constant(1, x.dtype)), Op.ADD, reach, assume)
    return channels_first(sums / ops.expand(counts, sums.shape))


def global_pool(x: Node, *, average: bool) -> Node:
    """Returns the mean or the maximum of each channel. The spatial axes stay, with size 1."""
    last, space = channels_last(x), range(1, x.rank - 1)
    pooled = mean(last, space) if average else ops.reduce(last, Op.MAX, space)
    return ops.reshape(pooled, [*x.shape[:2], *[1] * len(space)])


def _pool(x: Node, kind: Op, sweeps: Sequence[Sweep], assume: Assumptions) -> Node:
    sweeps = list(map(_without_idle_taps, x.shape[1:], sweeps))
    taps = windows(x, sweeps, ops.identity(kind, x.dtype), assume)
    return ops.reduce(taps, kind, range(x.rank, taps.rank))


def _without_idle_taps(extent: Dim, sweep: Sweep) -> Sweep:
    """Drops the taps of a lone window that lie past the end, as in a global pool with a huge size."""
    length, after = sweep.before + extent, sweep.after
    if not isinstance(length, int) or not isinstance(after, int) or not 0 < length < sweep.span:
        return sweep
    if not 0 <= length + after - sweep.span < sweep.stride:
        return sweep
    return replace(sweep, size=-(-length // sweep.dilation), stride=sweep.dilation, after=0)


def with_overhang(x: Node, sweeps: Sequence[Sweep], assume: Assumptions) -> list[Sweep]:
    return [
        replace(s, after=s.after + _overhang(n, s, assume)) for n, s in zip(x.shape[2:], sweeps, strict=True)
    ]


def _overhang(extent: Dim, sweep: Sweep, assume: Assumptions) -> Dim:
    # Padding of stride - 1 rounds the count up, and with less than a span no window starts in the padding.
    most = assume.maximum(0, assume.minimum(sweep.stride - 1, sweep.span - 1 - sweep.after))
    needed = (sweep.span - sweep.before - extent - sweep.after) % sweep.stride
    if isinstance(needed, int) and isinstance(most, int):
        return needed if needed <= most else 0
    return most
