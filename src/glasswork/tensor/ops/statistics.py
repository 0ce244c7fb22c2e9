"""Reductions and running totals. Integers accumulate in 64 bits, and 16-bit floats in float32."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from glasswork.errors import InputError, ShapeError
from glasswork.graph import reductions
from glasswork.graph.broadcasting import describe
from glasswork.graph.elementary import root_of_squares
from glasswork.graph.movement import narrow, replaced, unsqueeze
from glasswork.graph.precision import widen
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import product
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.tensor.lazy.dtypes import DTypeLike, as_dtype, floating
from glasswork.tensor.lazy.numbers import as_int
from glasswork.tensor.lazy.values import assume
from glasswork.tensor.ops.building import Axes, apply, as_axes, as_axis, as_number, as_tensor, literal
from glasswork.tensor.ops.manipulation import concat
from glasswork.tensor.tensor import Tensor, TensorLike


def sum(
    x: TensorLike, /, *, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    return reduction(lambda x, axes: ops.reduce(_for_totals(x, dtype), Op.ADD, axes), x, axis, keepdims)


def prod(
    x: TensorLike, /, *, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    return reduction(lambda x, axes: ops.reduce(_for_totals(x, dtype), Op.MUL, axes), x, axis, keepdims)


def max(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return reduction(lambda x, axes: _extreme(x, Op.MAX, axes), x, axis, keepdims)


def min(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return reduction(lambda x, axes: _extreme(x, Op.MIN, axes), x, axis, keepdims)


def all(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return reduction(lambda x, axes: ops.reduce(ops.cast(x, DType.bool), Op.MIN, axes), x, axis, keepdims)


def any(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return reduction(lambda x, axes: ops.reduce(ops.cast(x, DType.bool), Op.MAX, axes), x, axis, keepdims)


def count_nonzero(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return sum(apply(lambda x: ops.cast(x, DType.bool), x), axis=axis, keepdims=keepdims)


def mean(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return reduction(lambda x, axes: reductions.mean(as_floats(x), axes), x, axis, keepdims)


def var(x: TensorLike, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """Returns the sum of squared deviations, divided by the count less `correction`."""
    return _spread(lambda variance: variance, x, axis, correction, keepdims)


def std(x: TensorLike, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    return _spread(root_of_squares, x, axis, correction, keepdims)


def logsumexp(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return reduction(lambda x, axes: reductions.log_sum_exp(as_floats(x), axes), x, axis, keepdims)


def argmax(x: TensorLike, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return reduction(lambda x, axes: _place_of(x, Op.MAX, axes), x, axis, keepdims)


def argmin(x: TensorLike, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return reduction(lambda x, axes: _place_of(x, Op.MIN, axes), x, axis, keepdims)


def cumulative_sum(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    return apply(lambda x: _cumulative(_for_totals(x, dtype), Op.ADD, axis, include_initial), x)


def cumulative_prod(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    return apply(lambda x: _cumulative(_for_totals(x, dtype), Op.MUL, axis, include_initial), x)


def diff(
    x: TensorLike,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: TensorLike | None = None,
    append: TensorLike | None = None,
) -> Tensor:
    if as_int(n, "the order of a difference") < 0:
        raise InputError(f"the order of a difference cannot be negative, but is {n}")

    def build(x: Node) -> Node:
        along = as_axis(axis, x.rank)
        for _ in range(n):
            if assume().at_most(1, extent := x.shape[along]):
                later, earlier = narrow(x, along, 1, extent - 1), narrow(x, along, 0, extent - 1)
                x = later ^ earlier if x.dtype is DType.bool else later - earlier
        return x

    return apply(
        build, concat([as_tensor(part) for part in (prepend, x, append) if part is not None], axis=axis)
    )


def reduction(build: Callable[..., Node], x: TensorLike, axis: Axes, keepdims: bool, *more: object) -> Tensor:
    """Applies a reduction. `build` takes the node, its axes, and a node for each of `more`."""

    def reduce(x: Node, *others: Node) -> Node:
        axes = sorted(as_axes(axis, x.rank))
        result = build(x, axes, *others)
        return unsqueeze(result, axes) if keepdims else result

    return apply(reduce, x, *more)


def as_floats(x: Node) -> Node:
    return ops.cast(x, floating(x.dtype))


def _for_totals(x: Node, dtype: DTypeLike | None) -> Node:
    is_unsigned = x.dtype.is_integer and not x.dtype.is_signed
    return ops.cast(
        x, as_dtype(dtype, x.dtype if x.dtype.is_float else DType.u64 if is_unsigned else DType.i64)
    )


def _extreme(x: Node, kind: Op, axes: Sequence[int]) -> Node:
    if assume().equal(product(x.shape[a] for a in axes), 0):
        raise ShapeError(f"there is no {kind} of no elements: the shape is {describe(x.shape, assume())}")
    return ops.reduce(x, kind, axes)


def _place_of(x: Node, kind: Op, axes: Sequence[int]) -> Node:
    if len(axes) == 1:
        return reductions.arg_extreme(x, kind, axes[0], assume())
    if len(axes) != x.rank:
        raise ShapeError(f"arg{kind} takes one axis or None, but was given {list(axes)}")
    return reductions.arg_extreme(ops.reshape(x, [x.size]), kind, 0, assume())


def _spread(
    finish: Callable[[Node], Node], x: TensorLike, axis: Axes, correction: float, keepdims: bool
) -> Tensor:
    def build(x: Node, axes: Sequence[int], lost: Node) -> Node:
        wide = widen(as_floats(x))
        centred = wide - reductions.restore(reductions.mean(wide, axes), axes, x.shape)
        count = reductions.number(product(x.shape[a] for a in axes), DType.f64)
        freedom = ops.cast(ops.maximum(count - lost, 0), wide.dtype)
        return ops.cast(finish(reductions.sum_of_squares(centred, axes) / freedom), floating(x.dtype))

    return reduction(build, x, axis, keepdims, literal(as_number(correction, "the correction"), DType.f64))


def _cumulative(x: Node, kind: Op, axis: int | None, include_initial: bool) -> Node:
    if axis is None:
        if x.rank > 1:
            raise ShapeError(f"a tensor of shape {describe(x.shape, assume())} needs an axis to go along")
        x = ops.reshape(x, [x.size])
    along = as_axis(axis or 0, x.rank)
    widths = replaced([(0, 0)] * x.rank, along, (int(include_initial), 0))
    return ops.pad(ops.scan(x, kind, along), widths, ops.identity(kind, x.dtype))
