"""Functions that rearrange elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Sized
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from glasswork.errors import DTypeError, InputError, ShapeError
from glasswork.graph import broadcasting, movement
from glasswork.ir import ops
from glasswork.ir.index import Dim
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.tensor.lazy.disputes import whole
from glasswork.tensor.lazy.numbers import as_dim, as_int
from glasswork.tensor.lazy.values import assume
from glasswork.tensor.ops.building import (
    Axes,
    ShapeLike,
    apply,
    apply_promoted,
    as_axes,
    as_axis,
    as_shape,
    as_tensor,
    as_whole,
    checked_shape,
    dims_of,
    dtype_of,
    is_number,
    literal,
)
from glasswork.tensor.tensor import Tensor, TensorLike
from glasswork.tensor.views import view_of


def reshape(x: TensorLike, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """Gives `x` another shape, in which one size may be -1. No tensors share elements, so `copy` is free."""
    result = _rearranged(lambda x: movement.reshape(x, as_shape(shape), assume()), x)
    return result.copy() if copy else result


def permute_dims(x: TensorLike, /, axes: Sequence[int]) -> Tensor:
    return _rearranged(lambda x: _permute(x, as_axes(axes, x.rank)), x)


def matrix_transpose(x: TensorLike, /) -> Tensor:
    return moveaxis(x, -1, -2)


def moveaxis(x: TensorLike, source: int | Sequence[int], destination: int | Sequence[int], /) -> Tensor:
    def build(x: Node) -> Node:
        origins, places = as_axes(source, x.rank), as_axes(destination, x.rank)
        if len(origins) != len(places):
            raise ShapeError(f"cannot move the axes {source} to the places {destination}")
        moved = dict(zip(places, origins, strict=True))
        others = (a for a in range(x.rank) if a not in origins)
        return ops.permute(x, [moved[a] if a in moved else next(others) for a in range(x.rank)])

    return _rearranged(build, x)


def expand_dims(x: TensorLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    added = len(axis) if isinstance(axis, Sequence) else 1
    return _rearranged(lambda x: movement.unsqueeze(x, as_axes(axis, x.rank + added)), x)


def squeeze(x: TensorLike, /, axis: Axes = None) -> Tensor:
    def build(x: Node) -> Node:
        ones = (a for a, n in enumerate(x.shape) if assume().equal(n, 1))
        return movement.squeeze(x, list(ones) if axis is None else as_axes(axis, x.rank), assume())

    return _rearranged(build, x)


def flip(x: TensorLike, /, *, axis: Axes = None) -> Tensor:
    return _rearranged(lambda x: ops.flip(x, as_axes(axis, x.rank)), x)


def broadcast_to(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    return apply(lambda x: broadcasting.broadcast_to(x, checked_shape(shape), assume()), x)


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    shape = broadcasting.broadcast_shapes([(), *map(checked_shape, shapes)], assume())
    return apply(lambda: ops.full(shape, ops.index(0))).shape


def broadcast_arrays(*arrays: TensorLike) -> tuple[Tensor, ...]:
    tensors = list(map(as_tensor, arrays))
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return tuple(broadcast_to(x, shape) for x in tensors)


def concat(arrays: Sequence[TensorLike], /, *, axis: int | None = 0) -> Tensor:
    """Joins tensors along an axis. With `axis=None` they are flattened first."""

    def build(*parts: Node) -> Node:
        if axis is None:
            return movement.concat([ops.reshape(x, [x.size]) for x in parts], 0, assume())
        return movement.concat(parts, as_axis(axis, parts[0].rank), assume())

    return apply_promoted(build, *_some(arrays))


def stack(arrays: Sequence[TensorLike], /, *, axis: int = 0) -> Tensor:
    def build(*parts: Node) -> Node:
        for part in parts:
            if not broadcasting.same_shape(part.shape, parts[0].shape, assume()):
                found = (broadcasting.describe(x.shape, assume()) for x in (parts[0], part))
                raise ShapeError(f"cannot stack the shapes {' and '.join(found)}")
        place = as_axis(axis, parts[0].rank + 1)
        return movement.concat([movement.unsqueeze(x, [place]) for x in parts], place, assume())

    return apply_promoted(build, *_some(arrays))


def unstack(x: TensorLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    x = as_tensor(x)
    axis = as_axis(axis, x.ndim)
    return tuple(x[(*[slice(None)] * axis, k)] for k in range(x.shape[axis]))


def split(x: TensorLike, sections: int | Sequence[int], /, *, axis: int = 0) -> list[Tensor]:
    """Splits into so many equal parts, or at these indices, as NumPy's `split` does."""
    x = as_tensor(x)
    axis = as_axis(axis, x.ndim)
    extent = x.shape[axis]
    if isinstance(sections, np.ndarray | Tensor):
        sections = sections.tolist()
    if not isinstance(sections, Sequence):
        sections = as_int(sections, "the number of parts")
        if sections < 1 or extent % sections != 0:
            raise ShapeError(f"axis {axis} of {x.shape} does not split into {sections} equal parts")
        sections = [k * (extent // sections) for k in range(1, sections)]
    return [x[(*[slice(None)] * axis, slice(a, b))] for a, b in pairwise([0, *sections, extent])]


def tile(x: TensorLike, repetitions: ShapeLike, /) -> Tensor:
    def build(x: Node) -> Node:
        counts = checked_shape(repetitions)
        x = movement.unsqueeze(x, range(max(0, len(counts) - x.rank)))
        return movement.repeat(x, (1,) * (x.rank - len(counts)) + counts, each=False)

    return apply(build, x)


def roll(x: TensorLike, /, shift: int | Sequence[int], *, axis: Axes = None) -> Tensor:
    x = as_tensor(x)
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, axis=0), x.shape)
    axes = (
        list(axis)
        if isinstance(axis, Sequence)
        else [axis] * (len(shift) if isinstance(shift, Sequence) else 1)
    )
    shifts = shift if isinstance(shift, Sequence) else [shift] * len(axes)
    if len(shifts) != len(axes):
        raise ShapeError(f"expected a shift for each of the axes {axis}, but found {shift}")
    for a, by in zip([as_axis(a, x.ndim) for a in axes], shifts, strict=True):
        if (extent := x.shape[a]) > 0:
            start = -as_whole(by, "a shift") % extent
            x = concat([x, x], axis=a)[(*[slice(None)] * a, slice(start, start + extent))]
    return apply(lambda x: x, x)


def pad(
    x: TensorLike,
    /,
    pad_width: int | Sequence[int] | Sequence[Sequence[int]],
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
    *,
    constant_values: float | Tensor = 0,
) -> Tensor:
    """Pads as NumPy does. `pad_width` is one width, one pair `(before, after)`, or a pair for each axis."""
    x = as_tensor(x)
    widths = _widths(pad_width, x.ndim)
    if mode in ("edge", "reflect", "wrap"):
        return apply(lambda x: movement.pad_from_border(x, widths, mode, assume()), x)
    if mode != "constant":
        raise InputError(f"mode must be constant, edge, reflect or wrap, but is {mode!r}")
    fill = literal(constant_values, dtype_of(x)) if is_number(constant_values) else constant_values
    return apply(lambda x, fill: ops.pad(x, widths, ops.cast(fill, x.dtype)), x, fill)


def _rearranged(build: Callable[[Node], Node], x: TensorLike) -> Tensor:
    """Works like `apply`, for a view that has each element of `x` exactly once."""

    def put(base: Node, new: Node) -> Node:
        view = build(base)
        if view.op is Op.PERMUTE:
            return ops.permute(new, np.argsort(view.attrs["order"]).tolist())
        return build(new) if view.op is Op.FLIP else ops.reshape(new, base.shape)

    result = apply(build, x)
    if isinstance(x, Tensor):
        result.view = view_of(
            x, whole(dims_of(x)), lambda x: apply(build, x), lambda x, new: apply(put, x, new)
        )
    return result


def _permute(x: Node, order: list[int]) -> Node:
    if len(order) != x.rank:
        raise ShapeError(
            f"{order} is not an order of the {x.rank} axes of {broadcasting.describe(x.shape, assume())}"
        )
    return ops.permute(x, order)


def _some(arrays: Sequence[TensorLike]) -> Sequence[TensorLike]:
    if not isinstance(arrays, Sized):
        raise DTypeError(f"expected a list or tuple of tensors to join, but found a {type(arrays).__name__}")
    if not len(arrays):
        raise ShapeError("expected at least one tensor to join, but found none")
    return arrays


def _widths(given: Any, rank: int) -> list[tuple[Dim, Dim]]:
    def spread(items: Any, count: int) -> list[Any]:
        found = list(items) if isinstance(items, Sequence | np.ndarray) else [items]
        if len(found) not in (1, count):
            raise ShapeError(f"expected a pair of widths for each of {rank} axes, but found {given}")
        return found * count if len(found) == 1 else found

    is_nested = isinstance(given, Sequence | np.ndarray) and any(
        isinstance(x, Sequence | np.ndarray) for x in given
    )
    pairs = [spread(pair, 2) for pair in spread(given if is_nested else [given], rank)]
    widths = [(as_dim(before, "a width"), as_dim(after, "a width")) for before, after in pairs]
    if not all(assume().at_most(0, width) for pair in widths for width in pair):
        raise ShapeError(f"widths cannot be negative, but they are {given}")
    return widths
