"""Normalisations. Where there are channels, they are on axis 1.

A variance is taken of centred values, since E[x^2] - E[x]^2 cancels when the mean is large. Roots and
reciprocals are taken once per row, and the rows are multiplied by them.
"""

from __future__ import annotations

from collections.abc import Sequence

from glasswork.errors import ShapeError
from glasswork.graph.broadcasting import along, describe, operand_for
from glasswork.graph.movement import axis_of, replaced
from glasswork.graph.precision import widen, widened
from glasswork.graph.reductions import mean, norm, restore
from glasswork.ir import ops
from glasswork.ir.guards import Assumptions
from glasswork.ir.node import Node, elementwise
from glasswork.ir.op import Op


def statistics(x: Node, axes: Sequence[int], epsilon: float) -> tuple[Node, Node]:
    """Returns the mean and the reciprocal of the standard deviation, in float32 at least."""
    x = widen(x)
    centre = mean(x, axes)
    return centre, reciprocal_rms(x - restore(centre, axes, x.shape), axes, epsilon)


def reciprocal_rms(x: Node, axes: Sequence[int], epsilon: float) -> Node:
    return 1 / ops.sqrt(mean(x * x, axes) + epsilon)


@widened
def layer_norm(
    x: Node, scale: Node, shift: Node | None, axes: Sequence[int], epsilon: float, assume: Assumptions
) -> Node:
    y = _standardise(x, axes, epsilon) * operand_for(ops.cast(scale, x.dtype), x.shape, assume)
    return y if shift is None else y + operand_for(ops.cast(shift, x.dtype), x.shape, assume)


@widened
def rms_norm(x: Node, scale: Node, axes: Sequence[int], epsilon: float, assume: Assumptions) -> Node:
    y = x * restore(reciprocal_rms(x, axes, epsilon), axes, x.shape)
    return y * operand_for(ops.cast(scale, x.dtype), x.shape, assume)


@widened
def batch_norm(
    x: Node, scale: Node, shift: Node, centre: Node, variance: Node, epsilon: float, assume: Assumptions
) -> Node:
    """Normalises with stored statistics. Only one multiply and one add depend on `x`."""
    scale, shift, centre, variance = (ops.cast(v, x.dtype) for v in (scale, shift, centre, variance))
    factor = scale / ops.sqrt(variance + epsilon)
    return _per_channel(x, factor, shift - centre * factor, assume)


@widened
def instance_norm(x: Node, scale: Node, shift: Node, epsilon: float, assume: Assumptions) -> Node:
    return _per_channel(_standardise(x, range(2, x.rank), epsilon), scale, shift, assume)


@widened
def group_norm(x: Node, scale: Node, shift: Node, groups: int, epsilon: float, assume: Assumptions) -> Node:
    channels = x.shape[axis_of(1, x.rank)]
    if groups < 1 or not assume.equal(channels % groups, 0):
        raise ShapeError(f"the channels of {describe(x.shape, assume)} do not make {groups} equal groups")
    grouped = ops.reshape(x, replaced(x.shape, 1, groups, channels // groups))
    y = _standardise(grouped, range(2, grouped.rank), epsilon)
    return _per_channel(ops.reshape(y, x.shape), scale, shift, assume)


@widened
def local_response_norm(x: Node, size: int, alpha: float, beta: float, bias: float) -> Node:
    widths = replaced([(0, 0)] * x.rank, axis_of(1, x.rank), ((size - 1) // 2, size // 2))
    neighbours = ops.window(ops.pad(x * x, widths), [1], [size], [1], [1])
    energy = ops.reduce(neighbours, Op.ADD, [x.rank]) * (alpha / size) + bias
    return x * elementwise(Op.POW, energy, -beta)


@widened
def unit_norm(x: Node, axis: int, order: int) -> Node:
    """Scales each vector along `axis` to length 1. A vector of zeros stays so."""
    length = norm(x, [axis], order)
    return x / restore(ops.select(ops.equal(length, 0), 1, length), [axis], x.shape)


def _standardise(x: Node, axes: Sequence[int], epsilon: float) -> Node:
    centre, factor = statistics(x, axes, epsilon)
    return (x - restore(centre, axes, x.shape)) * restore(factor, axes, x.shape)


def _per_channel(x: Node, scale: Node, shift: Node, assume: Assumptions) -> Node:
    axis = axis_of(1, x.rank)
    scale, shift = (along(ops.cast(v, x.dtype), axis, x.shape, assume) for v in (scale, shift))
    return x * scale + shift
