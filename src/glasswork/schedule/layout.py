"""Chooses the order in which each stored value's axes lie in memory.

A value lies as its producer would rather write it: like the result of its contraction, or else like the
largest thing that it reads. A convolution's result has its channels last, so that order spreads through the
whole network, and the transposes round each layer cost nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import NamedTuple

from glasswork.errors import TacticsError
from glasswork.ir.choices import Choices, Json, Space, StaleChoiceError
from glasswork.ir.index import Dim, Expr, Shape, bounds, flatten, row_major, variables
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.kernel.estimates import CACHE_LINE, COLLIDING_BYTES, typical, typical_points, typical_stride
from glasswork.kernel.kernel import is_plain_load
from glasswork.schedule.drafts import Draft
from glasswork.support.wording import shape_text

LAYOUT = "layout"

_MANY_CHANNELS = 16  # enough to fill a vector
_CROWDING_BYTES = 512  # A column of rows a multiple of this apart, as one head's keys, uses an eighth of L2.

Order = tuple[int, ...]


class Layout(NamedTuple):
    strides: Shape
    size: Dim  # in elements, padding included
    start: Dim = 0  # of a value that lies inside another

    def offset(self, index: Sequence[Dim | None]) -> Dim:
        return self.start + flatten([0 if at is None else at for at in index], self.strides)


def plain_layout(node: Node) -> Layout:
    return Layout(row_major(node.shape), node.size)


def ordered_layout(node: Node, order: Iterable[int], *, padded: bool) -> Layout:
    """Returns the layout with its axes in `order`. Axes that this leaves out take no room."""
    strides: list[Dim] = [0] * node.rank
    size: Dim = 1
    for axis in reversed(list(order)):
        is_row = size in node.shape  # Padding further out would keep two axes from being walked as one.
        if padded and node.shape[axis] != 1 and _collides(size * node.dtype.itemsize, is_row):
            size += CACHE_LINE // node.dtype.itemsize
        strides[axis], size = size, size * node.shape[axis]
    return Layout(tuple(strides), size)


def _collides(step: Dim, is_row: bool) -> bool:
    """Tells whether rows `step` bytes apart crowd into few sets of a cache. Short rows seldom do."""
    is_long_row = is_row and bounds(step)[0] > COLLIDING_BYTES
    return step % (_CROWDING_BYTES if is_long_row else COLLIDING_BYTES) == 0


def choose_order(
    parts: Sequence[Draft], layouts: Mapping[Node, Layout], name: str, choices: Choices, last: int | None
) -> Order:
    """Returns the axes of the value that the drafts store, outermost first. Its readers want `last` last."""
    shape = parts[0].target.shape
    axes = tuple(range(len(shape)))
    long = [axis for axis in axes if shape[axis] != 1]
    if len(long) < 2:
        choices.rule_out(name, LAYOUT, list(axes), "At most one of its axes is longer than 1.")
        return axes
    boxes = [draft for draft in parts if draft.destination is None]
    main = max(boxes, key=lambda draft: (bool(draft.reads), typical_points(draft.axes)))

    def default() -> Order:
        return _with_last(_natural_order(main, layouts)[0], last)

    def reason() -> str:
        inner = next(axis for axis in reversed(default()) if axis in long)
        why = (
            "Dot products read its codes along that axis."
            if inner == last
            else _natural_order(main, layouts)[1]
        )
        return f"It is {shape_text(shape)}, with axis {inner} innermost. {why}"

    def offered() -> Iterable[Order]:
        """Returns the row-major order, and each axis innermost. Axes of extent 1 make no difference."""
        best = default()
        orders = [best, axes, *(_with_last(best, axis) for axis in long)]
        return {tuple(k for k in order if k in long): order for order in reversed(orders)}.values()

    space = Space(
        default=default,
        sample=lambda random: tuple(random.sample(axes, len(axes))),
        decode=lambda data: _decode(data, axes),
        encode=list,
        reason=reason,
        offered=offered,
    )
    return choices.choose(name, LAYOUT, space)


def summed_axes(drafts: Iterable[Draft]) -> dict[Node, int]:
    """Returns the axis along which dot products sum each value of codes, which they read in whole words."""
    found: dict[Node, int] = {}
    for draft in drafts:
        if draft.reduction is not None and "dtype" in draft.anchor.attrs and draft.anchor.op is Op.CONTRACT:
            for value, index in draft.factors:
                for k, at in enumerate(index):
                    if isinstance(at, Expr) and at.variables.issubset(draft.reduction.axes):
                        found[value] = k
    return found


def _with_last(order: Order, last: int | None) -> Order:
    return tuple(sorted(order, key=lambda axis: axis == last))


def _natural_order(draft: Draft, layouts: Mapping[Node, Layout]) -> tuple[Order, str]:
    """Returns the order of the contraction's result or the largest read, and why. Other axes stay put."""
    if _is_padded_input(draft):
        return tuple(
            range(draft.target.rank)
        ), "Padding copies the input anyway, so the channels can go last."
    guide, reason = draft.anchor_offset, "The product that makes it writes its results in that order."
    if guide is None:
        reason = "That follows the largest value that it reads, so nothing is transposed."
        offsets = [layouts[value].offset(index) for value, index in draft.reads]
        guide = max(offsets, key=lambda offset: _reach(offset, draft), default=0)
    steps = [min((typical_stride(guide, axis) for axis in variables(at)), default=0) for at in draft.index]
    moved = iter(sorted((k for k, step in enumerate(steps) if step), key=lambda k: -steps[k]))
    order = [next(moved) if step else k for k, step in enumerate(steps)]
    if draft.gathers:
        order.sort(key=lambda k: steps[k] == 1)
        reason = "Whole rows of the table are then copied, and not single elements."
    return tuple(order), reason


def _is_padded_input(draft: Draft) -> bool:
    """Tells whether it pads an input with many channels, a copy that can put them last for free."""
    is_copy = draft.target.op is Op.PAD and is_plain_load(draft.value) and draft.reads[0].value.op is Op.INPUT
    return is_copy and typical(draft.target.shape[-1]) >= _MANY_CHANNELS


def _reach(offset: Dim, draft: Draft) -> int:
    return prod(typical(axis.extent) for axis in draft.axes if axis in variables(offset))


def _decode(data: Json, axes: Order) -> Order:
    if not isinstance(data, list) or any(type(axis) is not int for axis in data):
        raise TacticsError(f"expected a list of axis numbers, but found {data!r}.")
    if tuple(sorted(data)) != axes:
        raise StaleChoiceError(f"{data} is not an order of the value's {len(axes)} axes")
    return tuple(data)
