"""Reading a tensor between its elements, at places that may come from data.

A place is in elements: 0.0 is the first, and 0.5 lies halfway to the second. Tensors are (batch, *space,
channels), so that a place is worked out once for all the channels.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Literal, NamedTuple

from glasswork.graph.reductions import number, restore
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim
from glasswork.ir.node import Node, elementwise, make
from glasswork.ir.op import Op

Method = Literal["nearest", "linear", "cubic"]
# What lies beyond the ends. `mirror` turns at the last element's middle, and `symmetric` at its far side.
Beyond = Literal["zeros", "edge", "mirror", "symmetric"]

# Places are kept within this, so that adding to their whole part cannot overflow.
_FAR = 2.0**40
# The slope at a distance of 1 that image libraries give the cubic.
USUAL_SLOPE = -0.75


class _Tap(NamedTuple):
    element: Node
    weight: Node | None  # None for 1


def tent(distance: Node) -> Node:
    """Returns the weight of an element in linear interpolation."""
    return ops.maximum(1 - abs(distance), 0)


def cubic(distance: Node, slope: float) -> Node:
    """Returns the weight of an element in Keys's cubic convolution."""
    d = abs(distance)
    inner = (d - 1) * (((slope + 2) * d - 1) * d - 1)
    outer = slope * (d - 1) * (d - 2) * (d - 2)
    return ops.select(d >= 2, 0, ops.select(d <= 1, inner, outer))


def interpolate(x: Node, batch: Node, places: Sequence[Node], method: Method, beyond: Beyond) -> Node:
    """Returns the channels at each point. `batch` and each axis's `places` have the points' shape."""
    return reduce(Node.__add__, weighted_neighbours(x, batch, places, method, beyond))


def weighted_neighbours(
    x: Node, batch: Node, places: Sequence[Node], method: Method, beyond: Beyond
) -> list[Node]:
    """Returns the terms that `interpolate` adds up."""
    axes = [
        [_Tap(_fold(index, extent, beyond), weight) for index, weight in _taps(place, method)]
        for place, extent in zip(places, x.shape[1:-1], strict=True)
    ]
    if beyond == "zeros":
        x = ops.pad(x, [(0, 0), *[(1, 1)] * len(places), (0, 0)])
    terms = []
    for taps in itertools.product(*axes):
        term = ops.gather(x, [batch, *(tap.element for tap in taps)], 0)
        if weights := [tap.weight for tap in taps if tap.weight is not None]:
            term *= restore(reduce(Node.__mul__, weights), [batch.rank], term.shape)
        terms.append(term)
    return terms


def from_unit_range(position: Node, extent: Dim, *, corners: bool) -> Node:
    """Converts a position to elements. -1 and 1 are the end elements' centres if `corners`, else edges."""
    if corners:
        return (position + 1) * 0.5 * number(extent - 1, position.dtype)
    return ((position + 1) * number(extent, position.dtype) - 1) * 0.5


def _taps(place: Node, method: Method) -> list[_Tap]:
    place = ops.minimum(ops.maximum(place, -_FAR), _FAR)
    if method == "nearest":
        return [_Tap(ops.cast(make(Op.ROUND, place), DType.i64), None)]
    whole = make(Op.FLOOR, place)
    low, share = ops.cast(whole, DType.i64), place - whole
    if method == "linear":
        return [_Tap(low, 1 - share), _Tap(low + 1, share)]
    return [_Tap(low + k, cubic(share - k, USUAL_SLOPE)) for k in range(-1, 3)]


def _fold(index: Node, extent: Dim, beyond: Beyond) -> Node:
    """Returns the element that stands for `index`. With "zeros", the axis is padded by one at each end."""
    last = ops.index(extent - 1)
    if beyond == "zeros":
        return ops.minimum(ops.maximum(index + 1, 0), last + 2)
    if beyond == "edge":
        return ops.minimum(ops.maximum(index, 0), last)
    if beyond == "mirror":
        return last - abs(elementwise(Op.REM, abs(index), 2 * last) - last)
    phase = elementwise(Op.REM, ops.maximum(index, -1 - index), 2 * last + 2)
    return ops.minimum(phase, 2 * last + 1 - phase)
