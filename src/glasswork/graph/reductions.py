"""Reductions made of the primitive ones, and softmax. Reduced axes are dropped; `restore` undoes that."""

from __future__ import annotations

import math
from collections.abc import Sequence

from glasswork.errors import ShapeError
from glasswork.graph.broadcasting import positions
from glasswork.graph.elementary import is_nan, root_of_squares
from glasswork.graph.movement import narrow, replaced, unsqueeze
from glasswork.graph.precision import widened
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim, Shape, product
from glasswork.ir.node import Node, constant, make
from glasswork.ir.op import Op


def number(value: Dim, dtype: DType) -> Node:
    """Returns a size as a scalar of any type."""
    if isinstance(value, int) and value <= dtype.highest:
        return constant(value, dtype)
    return ops.cast(ops.index(value), dtype)


def restore(reduced: Node, axes: Sequence[int], shape: Shape) -> Node:
    """Returns a reduction's result, repeated along the axes that it dropped."""
    return ops.expand(unsqueeze(reduced, axes), shape)


@widened
def mean(x: Node, axes: Sequence[int]) -> Node:
    if x.dtype.is_integer:  # the sum may not fit the type, although the mean does
        x = ops.cast(x, DType.i64 if x.dtype.is_signed else DType.u64)
    return ops.reduce(x, Op.ADD, axes) / number(product(x.shape[a] for a in axes), x.dtype)


@widened
def sum_of_squares(x: Node, axes: Sequence[int]) -> Node:
    return ops.reduce(x * x, Op.ADD, axes)


@widened
def norm(x: Node, axes: Sequence[int], order: int) -> Node:
    """Returns the L1 or the L2 norm."""
    return ops.reduce(abs(x), Op.ADD, axes) if order == 1 else root_of_squares(sum_of_squares(_real(x), axes))


@widened
def log_sum(x: Node, axes: Sequence[int]) -> Node:
    return ops.log(ops.reduce(_real(x), Op.ADD, axes))


@widened
def log_sum_exp(x: Node, axes: Sequence[int]) -> Node:
    x = _real(x)
    top = _top(x, axes)
    shift = ops.select(abs(top) < math.inf, top, 0)  # inf - inf would turn an infinite result into NaN
    return log_sum(ops.exp(x - restore(shift, axes, x.shape)), axes) + shift


@widened
def softmax(x: Node, axes: Sequence[int]) -> Node:
    powers = ops.exp(_below_top(x, axes))
    return powers * restore(1 / ops.reduce(powers, Op.ADD, axes), axes, x.shape)


@widened
def masked_softmax(x: Node, axes: Sequence[int]) -> Node:
    """Returns a softmax in which a row that is all -inf gives zeros, and passes back no gradient."""
    top = _top(x, axes)
    powers = ops.exp(x - restore(ops.select(ops.equal(top, -math.inf), 0, top), axes, x.shape))
    total = ops.reduce(powers, Op.ADD, axes)
    return powers * restore(1 / ops.select(ops.equal(total, 0), 1, total), axes, x.shape)


@widened
def log_softmax(x: Node, axes: Sequence[int]) -> Node:
    shifted = _below_top(x, axes)
    return shifted - restore(log_sum_exp_below_top(shifted, axes), axes, x.shape)


@widened
def log_sum_exp_below_top(shifted: Node, axes: Sequence[int]) -> Node:
    """Returns the log of the sum of exponentials, for values whose maximum is 0."""
    # The maximum's own 1 is kept out of the sum, where it would round away the other terms.
    is_top = ops.cast(ops.equal(shifted, 0), shifted.dtype)
    others = ops.reduce(ops.exp(shifted) - is_top, Op.ADD, axes)
    ties = ops.reduce(is_top, Op.ADD, axes) - 1
    return make(Op.LOG1P, others + ties)


def arg_extreme(x: Node, kind: Op, axis: int, assume: Assumptions, *, last: bool = False) -> Node:
    """Returns the first or last index of the maximum or minimum. As in NumPy, NaN beats every number."""
    if assume.equal(x.shape[axis], 0):
        raise ShapeError(f"axis {axis} is empty, so it has no {kind}")
    found = ops.equal(x, restore(ops.reduce(x, kind, [axis]), [axis], x.shape))
    if x.dtype.is_float:
        found |= is_nan(x)
    pick = Op.MAX if last else Op.MIN
    return ops.reduce(
        ops.select(found, positions(x.shape, axis), ops.identity(pick, DType.i64)), pick, [axis]
    )


def cumulative(x: Node, kind: Op, axis: int, *, exclusive: bool, reverse: bool) -> Node:
    flipped = [axis] if reverse else []
    x = ops.flip(x, flipped)
    if exclusive:
        widths = replaced([(0, 0)] * x.rank, axis, (1, 0))
        x = narrow(ops.pad(x, widths, ops.identity(kind, x.dtype)), axis, 0, x.shape[axis])
    return ops.flip(ops.scan(x, kind, axis), flipped)


def _real(x: Node) -> Node:
    return x if x.dtype.is_float else ops.cast(x, DType.f64)


def _top(x: Node, axes: Sequence[int]) -> Node:
    """Returns the maximum, as a shift against overflow. It cancels in the result, so has no gradient."""
    return ops.stop_gradient(ops.reduce(x, Op.MAX, axes))


def _below_top(x: Node, axes: Sequence[int]) -> Node:
    return x - restore(_top(x, axes), axes, x.shape)
