"""Operations that only rearrange elements, with the checks and guards that the primitives leave out.

Axes are counted from the front. `axis_of` and `axes_of` turn a user's axes into those.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeVar

from glasswork.errors import ShapeError
from glasswork.graph.broadcasting import coerce, describe, same_shape
from glasswork.ir import ops
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim, product, total
from glasswork.ir.node import Node, Operand, constant, elementwise
from glasswork.ir.op import Op

T = TypeVar("T")
Border = Literal["edge", "reflect", "wrap"]


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"there is no axis {axis} in a tensor of rank {rank}")
    return axis % rank


def axes_of(axes: Sequence[int], rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ShapeError(f"the axes {list(axes)} name one axis twice")
    return found


def replaced(items: Sequence[T], place: int, *new: T) -> tuple[T, ...]:
    """Returns `items` with the one at `place` replaced by any number of others."""
    return (*items[:place], *new, *items[place + 1 :])


def filled(model: Node, value: float) -> Node:
    """Returns a tensor of the type and shape of `model`, filled with one number."""
    return ops.full(model.shape, constant(value, model.dtype))


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = [a for a in range(x.rank) if a != source]
    order.insert(destination, source)
    return ops.permute(x, order)


def reshape(x: Node, shape: Sequence[Dim], assume: Assumptions) -> Node:
    """Reshapes `x`. One extent may be -1, which stands for whatever is left."""
    sizes = list(shape)
    if sizes.count(-1) == 1:
        known = -product(sizes)
        if assume.at_most(1, known):
            sizes[sizes.index(-1)] = x.size // known
    if not all(assume.at_most(0, n) for n in sizes) or not assume.equal(product(sizes), x.size):
        raise ShapeError(f"cannot reshape {describe(x.shape, assume)} to {describe(shape, assume)}")
    return ops.reshape(x, sizes)


def squeeze(x: Node, axes: Sequence[int], assume: Assumptions) -> Node:
    if not all(assume.equal(x.shape[a], 1) for a in axes):
        raise ShapeError(f"the axes {list(axes)} of {describe(x.shape, assume)} do not all have size 1")
    x = coerce(x, [1 if a in axes else n for a, n in enumerate(x.shape)])
    return ops.reshape(x, [n for a, n in enumerate(x.shape) if a not in axes])


def unsqueeze(x: Node, axes: Sequence[int]) -> Node:
    """Inserts axes of size 1. `axes` are their positions in the result."""
    old = iter(x.shape)
    return ops.reshape(x, [1 if a in axes else next(old) for a in range(x.rank + len(axes))])


def narrow(x: Node, axis: int, start: Dim, size: Dim, step: int = 1) -> Node:
    """Returns `size` elements of one axis, which the caller knows to exist. `step` may be negative."""
    if size == 0:
        start, step = 0, 1
    elif size == 1:
        step = 1
    elif step < 0:
        x, start, step = ops.flip(x, [axis]), x.shape[axis] - 1 - start, -step
    starts: Sequence[Dim] = (0,) * x.rank
    steps = replaced((1,) * x.rank, axis, step)
    return ops.slice_(x, replaced(starts, axis, start), replaced(x.shape, axis, size), steps)


def split(x: Node, axis: int, sizes: Sequence[Dim], assume: Assumptions) -> list[Node]:
    if not all(assume.at_most(0, n) for n in sizes) or not assume.equal(total(sizes), x.shape[axis]):
        raise ShapeError(
            f"cannot split axis {axis} of {describe(x.shape, assume)} into {describe(sizes, assume)}"
        )
    return [narrow(x, axis, total(sizes[:k]), size) for k, size in enumerate(sizes)]


def unstack(x: Node, axis: int) -> list[Node]:
    """Returns the slices along an axis of a fixed size, each without that axis."""
    count = x.shape[axis]
    assert isinstance(count, int)
    return [ops.reshape(narrow(x, axis, k, 1), replaced(x.shape, axis)) for k in range(count)]


def concat(parts: Sequence[Node], axis: int, assume: Assumptions) -> Node:
    first = parts[0].shape
    for part in parts:
        if part.rank != len(first) or not same_shape(replaced(part.shape, axis, first[axis]), first, assume):
            found = f"{describe(first, assume)} and {describe(part.shape, assume)}"
            raise ShapeError(f"cannot join {found} along axis {axis}")
    filled = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    return ops.concat([coerce(part, replaced(first, axis, part.shape[axis])) for part in filled], axis)


def repeat(x: Node, counts: Sequence[Dim], *, each: bool) -> Node:
    """Repeats each element in place if `each`, or else the whole of every axis, as tiles."""
    pairs = [(n, count) for n, count in zip(x.shape, counts, strict=True)]
    apart = [d for n, count in pairs for d in ((n,) if count == 1 else (n, 1) if each else (1, n))]
    full = [d for n, count in pairs for d in ((n,) if count == 1 else (n, count) if each else (count, n))]
    return ops.reshape(ops.expand(ops.reshape(x, apart), full), [n * count for n, count in pairs])


def pad(x: Node, widths: Sequence[tuple[Dim, Dim]], fill: Operand, assume: Assumptions) -> Node:
    """Pads with `fill`. A negative width removes elements."""
    x = ops.pad(x, [(assume.maximum(a, 0), assume.maximum(b, 0)) for a, b in widths], fill)
    return _crop(x, widths, assume)


def pad_axis(x: Node, axis: int, before: Dim, after: Dim) -> Node:
    """Pads the ends of one axis with zeros."""
    return ops.pad(x, replaced([(0, 0)] * x.rank, axis, (before, after)))


def spread(x: Node, axis: int, step: int) -> Node:
    """Puts `step - 1` zeros after each element of an axis."""
    if step == 1:
        return x
    column = ops.reshape(x, replaced(x.shape, axis, x.shape[axis], 1))
    return ops.reshape(pad_axis(column, axis + 1, 0, step - 1), replaced(x.shape, axis, x.shape[axis] * step))


def pad_from_border(x: Node, widths: Sequence[tuple[Dim, Dim]], border: Border, assume: Assumptions) -> Node:
    """Pads with the tensor's own elements, as NumPy's modes of the same names do."""
    x = _crop(x, widths, assume)
    for axis, pair in enumerate(widths):
        before, after = (assume.maximum(width, 0) for width in pair)
        if (before, after) == (0, 0):
            continue
        if assume.equal(x.shape[axis], 0):
            raise ShapeError(f"axis {axis} of {describe(x.shape, assume)} has no elements to pad with")
        x = ops.gather(x, [_border_index(x.shape[axis], before, after, border)], axis)
    return x


def _crop(x: Node, widths: Sequence[tuple[Dim, Dim]], assume: Assumptions) -> Node:
    for axis, pair in enumerate(widths):
        before, after = (assume.maximum(-width, 0) for width in pair)
        if not assume.at_most(before + after, x.shape[axis]):
            raise ShapeError(f"the negative pads remove more than axis {axis} holds")
        x = narrow(x, axis, before, x.shape[axis] - before - after)
    return x


def _border_index(extent: Dim, before: Dim, after: Dim, border: Border) -> Node:
    place, last = ops.iota(before + extent + after) - ops.index(before), ops.index(extent - 1)
    if border == "edge":
        return ops.minimum(ops.maximum(place, 0), last)
    if border == "wrap":
        return elementwise(Op.REM, place + ops.index(before * extent), ops.index(extent))
    return last - abs(elementwise(Op.REM, abs(place), ops.index(2 * extent - 2)) - last)
