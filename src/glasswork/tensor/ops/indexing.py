"""`x[key]` and `x[key] = value`, with NumPy's meaning.

A key is taken in two steps. Its integers and slices cut out a region. Its arrays then pick from that region.
Outside a trace the place where a region starts is a literal, so a loop over `x[i]` compiles once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from glasswork.errors import BoundsError, InputError, ShapeError
from glasswork.graph import indexing
from glasswork.graph.broadcasting import broadcast_shapes, broadcast_to, coerce, describe
from glasswork.graph.movement import replaced, squeeze
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.tensor.lazy.disputes import AxisRange, Disputed
from glasswork.tensor.lazy.host import as_array
from glasswork.tensor.lazy.numbers import as_dim, as_int, plain
from glasswork.tensor.lazy.values import Value, assume, tracing
from glasswork.tensor.ops.building import (
    apply,
    as_axis,
    as_tensor,
    as_value,
    dims_of,
    dtype_of,
    holds_tensors,
    is_number,
    literal,
)
from glasswork.tensor.ops.logic import where
from glasswork.tensor.ops.searching import nonzero
from glasswork.tensor.tensor import Tensor, TensorLike, assign, peek, read
from glasswork.tensor.views import change_base, view_of

_WHOLE = slice(None)


class _Key:
    def __init__(self, key: Any, shape: Sequence[Dim]) -> None:
        self.ranges: list[AxisRange] = []
        self.shape: list[Dim] = []  # of the region, less the axes of integers and with the new ones
        self.arrays: dict[int, Tensor] = {}  # by the axis of the region that each picks from
        items = _spelt_out(key, shape)
        fronts = []
        for number, item in enumerate(items):
            axis = len(self.ranges)
            if not (item is None or item is ... or isinstance(item, slice)):
                fronts.append((number, len(self.shape)))
            if isinstance(item, _Truth):
                self.arrays[len(self.shape)] = as_tensor(np.zeros(int(item.value), np.int64))
            elif isinstance(item, Tensor):
                self.arrays[len(self.shape)] = item
            if item is None or isinstance(item, _Truth):
                self.shape.append(1)
            elif isinstance(item, slice | Tensor):
                self.ranges.append(_range(item if isinstance(item, slice) else _WHOLE, shape[axis]))
                self.shape.append(self.ranges[-1].size)
            elif item is not ...:
                self.ranges.append(AxisRange(_position(item, shape[axis], axis), 1))
        # NumPy puts the picked axes where the arrays stood, or first if anything stood between them.
        is_together = bool(fronts) and fronts[-1][0] - fronts[0][0] == len(fronts) - 1
        self.front = fronts[0][1] if is_together else 0
        others = [a for a in range(len(self.shape)) if a not in self.arrays]
        self.order = [*others[: self.front], *self.arrays, *others[self.front :]]
        self.is_element = not self.shape and not any(item is ... for item in items)
        self.places = {} if tracing.get() else _places(self.ranges, shape)

    @property
    def operands(self) -> list[Any]:
        return [*self.places.values(), *self.arrays.values()]

    def bind(self, parameters: Sequence[Any]) -> tuple[list[AxisRange], list[Node]]:
        """Returns the ranges and the indices, given a parameter for each of the operands."""
        starts = dict(zip(self.places, parameters, strict=False))
        ranges = [r._replace(start=starts[a] - 1) if a in starts else r for a, r in enumerate(self.ranges)]
        indices = parameters[len(starts) :]
        shape = broadcast_shapes([(), *(x.shape for x in indices)], assume())
        return ranges, [broadcast_to(ops.cast(_unwrapped(x), DType.i64), shape, assume()) for x in indices]

    def region(self, x: Node, ranges: Sequence[AxisRange]) -> Node:
        """Returns the region of `x`, with the axes that arrays pick from side by side."""
        x = ops.slice_(x, [r.start for r in ranges], [r.size for r in ranges], [r.step for r in ranges])
        return ops.permute(ops.reshape(_flipped(x, ranges), self.shape), self.order)


class _Truth(NamedTuple):
    """A lone bool: a new axis, from which one element is picked, or none."""

    value: bool


def get_item(x: Tensor, key: Any) -> Tensor:
    parsed = _Key(key, dims_of(x))

    def build(x: Node, *parameters: Any) -> Node:
        ranges, indices = parsed.bind(parameters)
        region = parsed.region(x, ranges)
        return ops.gather(region, indices, parsed.front) if indices else region

    region = tuple(parsed.ranges)
    if isinstance(held := peek(x), Disputed):
        held.check(region, assume())
    result = apply(build, _elements(x), *parsed.operands)
    if not parsed.arrays:  # As in NumPy, what arrays pick is a copy.
        result.view = view_of(
            x, region, lambda x: get_item(x, key), lambda x, part: with_item(x, key, part), parsed.is_element
        )
    return result


def set_item(x: Tensor, key: Any, value: TensorLike, is_unnamed: bool) -> Tensor:
    """Does `x[key] = value`, and returns the tensor that changed. For an unnamed `x`, that is its base."""
    changed, held = with_item(x, key, value), peek(x)
    if isinstance(held, Disputed) and _lone_mask(key, x) is None:
        parsed = _Key(key, dims_of(x))
        if not parsed.arrays:
            held.resolve(tuple(parsed.ranges), assume())
    if is_unnamed:
        # `x[0][1] += y` changes a view of `x[0]` and assigns it back, which resolves its dispute in `x` too.
        if isinstance(held, Disputed) and not held.layers and x.view:
            for base, region in x.view.behind():
                if isinstance(outer := peek(base), Disputed):
                    outer.layers.pop(region, None)
        x, changed = change_base(x.view, lambda view: with_item(view, key, value))
    if isinstance(held := peek(x), Disputed) and held.layers:
        held.replace_elements(read(changed))
        assign(x, held)
    else:
        assign(x, read(changed))
    return x


def with_item(x: Tensor, key: Any, value: TensorLike) -> Tensor:
    """Returns `x` with the elements that `key` names replaced. Of repeated indices, the last wins."""
    new = literal(value, dtype_of(x)) if is_number(value) else as_value(value)
    if (mask := _lone_mask(key, x)) is not None and len(new.type.shape) <= x.ndim - mask.ndim:
        # No count is needed, so this also works in a trace.
        fill = apply(lambda x, new: _fitted(new, x.dtype, x.shape[mask.ndim :]), _elements(x), new)
        return where(mask[(..., *[None] * (x.ndim - mask.ndim))], fill, Tensor(_elements(x)))
    parsed = _Key(key, dims_of(x))

    def build(x: Node, new: Node, *parameters: Any) -> Node:
        ranges, indices = parsed.bind(parameters)
        region = parsed.region(x, ranges)
        if indices:
            picked = _fitted(new, x.dtype, ops.gather(region, indices, parsed.front).shape)
            part = ops.scatter(region, picked, indices, parsed.front, Op.UPDATE)
        else:
            part = _fitted(new, x.dtype, region.shape)
        part = ops.permute(part, [parsed.order.index(a) for a in range(part.rank)])
        return _put(x, _flipped(ops.reshape(part, [r.size for r in ranges]), ranges), ranges)

    return apply(build, _elements(x), new, *parsed.operands)


def take(x: TensorLike, indices: TensorLike, /, *, axis: int | None = None) -> Tensor:
    """Returns the elements at `indices` along `axis`, or of the flattened tensor if there is no axis."""

    def build(x: Node, indices: Node) -> Node:
        indices = _unwrapped(indices)
        if axis is None:
            return indexing.take(ops.reshape(x, [x.size]), indices, 0)
        return indexing.take(x, indices, as_axis(axis, x.rank))

    return apply(build, x, indices)


def take_along_axis(x: TensorLike, indices: TensorLike, /, *, axis: int = -1) -> Tensor:
    def build(x: Node, indices: Node) -> Node:
        indices = _unwrapped(indices)
        along = as_axis(axis, x.rank)
        if indices.rank != x.rank:
            found = f"{describe(indices.shape, assume())} and {describe(x.shape, assume())}"
            raise ShapeError(f"the indices and the tensor must have one rank, but their shapes are {found}")
        common = broadcast_shapes([replaced(y.shape, along, 1) for y in (x, indices)], assume())
        x, indices = (
            broadcast_to(y, replaced(common, along, y.shape[along]), assume()) for y in (x, indices)
        )
        return indexing.take_along_axis(x, indices, along, assume())

    return apply(build, x, indices)


def _elements(x: Tensor) -> Value:
    """Returns the tensor's value for something that makes use of none of its disputed elements."""
    return held.elements if isinstance(held := peek(x), Disputed) else held


def _unwrapped(indices: Node) -> Node:
    """Clamps unsigned indices, so that a huge one stays out of range and does not count from the end."""
    return ops.minimum(indices, DType.i64.highest) if indices.dtype is DType.u64 else indices


def _put(x: Node, part: Node, ranges: Sequence[AxisRange]) -> Node:
    """Returns `x` with `part` in the place of a region."""
    if part.size == 0:
        return x
    starts = [r.start for r in ranges]
    if all(r.step == 1 for r in ranges):
        return ops.update(x, part, starts)
    # The region is spread out over the box that holds it, and merged with what lies between its elements.
    spans = [(r.size - 1) * r.step + 1 for r in ranges]
    apart = ops.reshape(part, [n for r in ranges for n in (r.size, 1)])
    gaps = [pair for r in ranges for pair in ((0, 0), (0, r.step - 1))]

    def spread(y: Node) -> Node:
        whole = ops.reshape(ops.pad(y, gaps), [r.size * r.step for r in ranges])
        return ops.slice_(whole, [0] * x.rank, spans)

    is_new = spread(ops.full(apart.shape, ops.cast(ops.index(1), DType.bool)))
    return ops.update(x, ops.select(is_new, spread(apart), ops.slice_(x, starts, spans)), starts)


def _flipped(x: Node, ranges: Sequence[AxisRange]) -> Node:
    return ops.flip(x, [a for a, r in enumerate(ranges) if r.is_flipped])


def _fitted(new: Node, dtype: DType, shape: Sequence[Dim]) -> Node:
    spare = range(max(0, new.rank - len(shape)))
    try:
        return broadcast_to(squeeze(ops.cast(new, dtype), spare, assume()), shape, assume())
    except ShapeError:
        found, wanted = describe(new.shape, assume()), describe(shape, assume())
        raise ShapeError(f"cannot assign a value of shape {found} to elements of shape {wanted}") from None


def _lone_mask(key: Any, x: Tensor) -> Tensor | None:
    if not isinstance(key, Tensor) or dtype_of(key) is not DType.bool:
        return None
    _check_mask(key.shape, x.shape[: key.ndim])
    return apply(lambda mask: coerce(mask, dims_of(x)[: mask.rank]), key)


def _check_mask(shape: Sequence[int], extents: Sequence[int]) -> None:
    if tuple(shape) != tuple(extents):
        raise BoundsError(f"a mask of shape {tuple(shape)} does not fit axes of sizes {tuple(extents)}")


def _spelt_out(key: Any, shape: Sequence[Dim]) -> list[Any]:
    """Expands the key to an item for each old or new axis. An ellipsis stays, since it separates arrays."""
    items = list(map(_item, key if isinstance(key, tuple) else [key]))
    widths = [
        x.ndim if _is_mask(x) else int(not (x is None or x is ... or isinstance(x, _Truth))) for x in items
    ]
    ellipses = sum(x is ... for x in items)
    if ellipses > 1:
        raise BoundsError("an index can have only one ellipsis")
    if (spare := len(shape) - sum(widths)) < 0:
        raise BoundsError(f"{sum(widths)} indices are too many for the shape {describe(shape, assume())}")
    spelt: list[Any] = []
    axis = 0
    for item, width in zip(items, widths, strict=True):
        if _is_mask(item):
            _check_mask(item.shape, [assume().fix(n) for n in shape[axis : axis + width]])
            spelt += nonzero(item) if isinstance(item, Tensor) else map(as_tensor, item.nonzero())
        else:
            spelt += [..., *[_WHOLE] * spare] if item is ... else [item]
        axis += spare if item is ... else width
    return spelt if ellipses else spelt + [_WHOLE] * spare


def _item(item: Any) -> Any:
    """Converts one item of a key. A mask from the host stays there, so that even a trace can read it."""
    if isinstance(item, bool | np.bool_):
        return _Truth(bool(item))
    if item is None or item is ... or isinstance(item, slice | int | np.integer):
        return item
    if isinstance(item, list | tuple | range) and not holds_tensors(item):
        item = as_array(item, None if len(item) else DType.i64)
    if isinstance(item, np.ndarray) and item.dtype == bool:
        return item if item.ndim else _Truth(bool(item))
    if isinstance(item, Tensor | list | tuple) or (hasattr(item, "__array__") and not is_number(item)):
        item = as_tensor(item)
        if not dtype_of(item).is_float:
            return _Truth(bool(item)) if _is_mask(item) and not item.ndim else item
    found = f"a tensor of {item.dtype}" if isinstance(item, Tensor) else repr(plain(item))
    raise BoundsError(
        f"indices are integers, slices, None, ... and tensors of integers or bools, not {found}"
    )


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray) or (isinstance(item, Tensor) and dtype_of(item) is DType.bool)


def _position(index: Any, extent: Dim, axis: int) -> Dim:
    place = as_dim(index)
    place = place if assume().at_most(0, place) else place + extent
    if not (assume().at_most(0, place) and assume().at_most(place + 1, extent)):
        raise BoundsError(
            f"index {plain(index)} is out of range for axis {axis}, of size {assume().hint(extent)}"
        )
    return place


def _range(item: slice, extent: Dim) -> AxisRange:
    step = 1 if item.step is None else as_int(item.step, "the step of a slice")
    if step == 0:
        raise InputError("the step of a slice cannot be 0")
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def bound(given: Any, default: Dim) -> Dim:
        if given is None:
            return default
        place = as_dim(given, "the bound of a slice")
        if assume().at_most(0, place):
            return assume().minimum(place, high)
        return assume().maximum(place + extent, low)

    first, stop = (
        (bound(item.start, low), bound(item.stop, high))
        if step > 0
        else (bound(item.start, high), bound(item.stop, low))
    )
    length = stop - first if step > 0 else first - stop
    if not assume().at_most(1, length):
        return AxisRange(0, 0)
    size = (length + abs(step) - 1) // abs(step)
    if size == 1:
        return AxisRange(first, 1)
    return AxisRange(first if step > 0 else first + (size - 1) * step, size, abs(step), step < 0)


def _places(ranges: Sequence[AxisRange], shape: Sequence[Any]) -> dict[int, Value]:
    """Returns a literal for each range that could have started elsewhere."""
    places = {}
    for axis, (r, extent) in enumerate(zip(ranges, shape, strict=True)):
        if r.size != 0 and (count := extent - (r.size - 1) * r.step) > 1:
            places[axis] = literal(r.start + 1, DType.i64)
            places[axis].places = count
    return places
