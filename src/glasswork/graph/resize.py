"""Resizing, one axis at a time.

The place that each result is read from is an exact fraction in integer arithmetic. So sizes may be symbols,
and no rounding of a float decides which neighbour is the nearest.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from glasswork.graph.broadcasting import along, positions
from glasswork.graph.elementary import floor_divide
from glasswork.graph.movement import repeat, replaced
from glasswork.graph.precision import widened
from glasswork.graph.reductions import restore
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim
from glasswork.ir.node import Node
from glasswork.ir.op import Op

Rounding = Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


@dataclass(frozen=True)
class Sampling:
    """Result `i` of `size` on `axis` is read at `(step * i + start) / unit`, clamped to the axis."""

    axis: int
    size: Dim
    step: Dim
    start: Dim
    unit: Dim


def resize_nearest(x: Node, sampling: Sampling, rounding: Rounding) -> Node:
    # In units half as large, every kind of rounding is a floor after a shift.
    step, unit = 2 * sampling.step, 2 * sampling.unit
    half = sampling.unit
    shifts = {"floor": 0, "ceil": unit - 1, "round_prefer_floor": half - 1, "round_prefer_ceil": half}
    floored = Sampling(sampling.axis, sampling.size, step, 2 * sampling.start + shifts[rounding], unit)
    copies = _copies(floored, x.shape[sampling.axis])
    if copies is not None:
        return repeat(x, replaced([1] * x.rank, sampling.axis, copies), each=True)
    return ops.gather(x, [_places(floored, x.shape[sampling.axis]) / ops.index(unit)], sampling.axis)


@widened
def resize_linear(x: Node, samplings: Sequence[Sampling], assume: Assumptions) -> Node:
    for sampling in samplings:
        axis, unit = sampling.axis, ops.index(sampling.unit)
        places = _places(sampling, x.shape[axis])
        low = places / unit
        high = ops.minimum(low + 1, ops.index(x.shape[axis] - 1))
        share = ops.cast(places - low * unit, x.dtype) / ops.cast(unit, x.dtype)
        a, b = ops.gather(x, [low], axis), ops.gather(x, [high], axis)
        x = a * along(1 - share, axis, a.shape, assume) + b * along(share, axis, a.shape, assume)
    return x


@dataclass(frozen=True)
class Filter:
    """An element at the distance `d` from a place has the weight `weight(d)`, which is 0 from `reach` on."""

    weight: Callable[[Node], Node]
    reach: int
    normalised: bool = False  # whether each place's weights are scaled to add up to 1
    inside_only: bool = False  # whether the weights beyond the ends are 0. If not, the ends repeat


def split_places(sampling: Sampling, dtype: DType) -> tuple[Node, Node]:
    """Returns the whole part and the fraction of each position, without clamping."""
    places, unit = _unclamped(sampling), ops.index(sampling.unit)
    low = floor_divide(places, unit)
    return low, ops.cast(places - low * unit, dtype) / ops.cast(unit, dtype)


def resample(x: Node, axis: int, low: Node, share: Node, filter: Filter) -> Node:
    """Returns a weighted sum of the elements round each place `low + share`."""
    shape = (low.size, 2 * filter.reach)
    offsets = positions(shape, 1) - (filter.reach - 1)
    taps = restore(low, [1], shape) + offsets
    inside = ops.minimum(ops.maximum(taps, 0), ops.index(x.shape[axis] - 1))
    weights = filter.weight(ops.cast(offsets, x.dtype) - restore(share, [1], shape))
    if filter.inside_only:
        weights = ops.select(ops.equal(taps, inside), weights, 0)
    if filter.normalised:
        total = ops.reduce(weights, Op.ADD, [1])
        weights /= restore(ops.select(ops.equal(total, 0), 1, total), [1], shape)
    values = ops.gather(x, [inside], axis)
    others = [a for a in range(values.rank) if a not in (axis, axis + 1)]
    return ops.reduce(values * restore(weights, others, values.shape), Op.ADD, [axis + 1])


def _places(sampling: Sampling, extent: Dim) -> Node:
    return ops.minimum(ops.maximum(_unclamped(sampling), 0), ops.index((extent - 1) * sampling.unit))


def _unclamped(sampling: Sampling) -> Node:
    return ops.iota(sampling.size) * ops.index(sampling.step) + ops.index(sampling.start)


def _copies(floored: Sampling, extent: Dim) -> int | None:
    """Returns how often each element is repeated, if that is all that the sampling does."""
    step, start, unit = floored.step, floored.start, floored.unit
    if isinstance(step, int) and isinstance(start, int) and isinstance(unit, int) and 0 <= start < step:
        return unit // step if unit % step == 0 and floored.size == extent * (unit // step) else None
    return None
