"""The derivative of a window: each tap's cotangent is added to the element that the tap read.

    place p, tap t   ->   element stride * p + dilation * t

None of the forms scatters. The taps are laid out as rows of `stride` phases, so that element stride * q + r
is the sum over rows j of phase r at place q - j. A convolution's cotangent is a contraction, and takes that
sum in: its gradient is another convolution. For any other cotangent the rows are shifted and added, and where
windows do not overlap there is only one row.
"""

from __future__ import annotations

import string
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from glasswork.graph.movement import move_axis, narrow, pad_axis, replaced, spread
from glasswork.graph.transposed import Stride, transposed
from glasswork.ir import ops
from glasswork.ir.index import Dim, ceil_div, proves_at_most
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.ir.types import split_spec

# Each row is a load in one stage. More rows than this are summed by a reduction.
_MOST_SHIFTS = 16


class _Axis(NamedTuple):
    """One axis along which the window moves."""

    place: int  # its number, in the window's input and in its result
    tap: int  # the number of its taps' axis in the result
    stride: int
    dilation: int


def window(node: Node, g: Node, k: int) -> Node:
    (x,), attrs = node.inputs, node.attrs
    axes = list(map(_Axis, attrs["axes"], range(x.rank, g.rank), attrs["strides"], attrs["dilations"]))
    result = _convolved(g, axes)
    if result is None:
        result = reduce(_overlapped, reversed(axes), g)
    for axis in axes:
        result = _resized(result, axis.place, x.shape[axis.place], axis.stride - 1)
    return result


def cropped(g: Node, starts: Sequence[Dim], sizes: Sequence[Dim]) -> Node:
    """Returns a box of `g`. If `g` is a convolution, the elements outside the box are never computed."""
    whole = ops.slice_(g, starts, sizes)
    if g.op is not Op.CONTRACT or g.inputs[0].op is not Op.WINDOW:
        return whole
    (taps, weights), (left, right, result) = g.inputs, split_spec(g.attrs["spec"])
    (padded,), strides = taps.inputs, dict(zip(taps.attrs["axes"], taps.attrs["strides"], strict=True))
    if padded.op is not Op.PAD:
        return whole
    widths = list(padded.attrs["widths"])
    for letter, extent, start, size in zip(result, g.shape, starts, sizes, strict=True):
        if (start, size) == (0, extent):
            continue
        axis = left.find(letter)
        if letter in right or strides.get(axis) != 1:
            return whole
        widths[axis] = (widths[axis][0] - start, widths[axis][1] - (extent - start - size))
    if not all(proves_at_most(0, width) for pair in widths for width in pair):
        return whole
    inside, fill = padded.inputs
    return g.with_inputs([taps.with_inputs([ops.pad(inside, widths, fill)]), weights])


def _convolved(g: Node, axes: Sequence[_Axis]) -> Node | None:
    """Returns the sum as one contraction, if `g` contracts an operand of places with one of taps."""
    if g.op is not Op.CONTRACT:
        return None
    *spellings, result = split_spec(g.attrs["spec"])
    places, taps = {result[a.place] for a in axes}, {result[a.tap] for a in axes}
    (signal, left), (weights, right) = sorted(
        zip(g.inputs, spellings, strict=True), key=lambda operand: places.isdisjoint(operand[1])
    )
    spare = [letter for letter in string.ascii_letters if letter not in left + right]
    if not places.isdisjoint(right) or not taps.isdisjoint(left) or len(spare) < len(axes):
        return None
    if not all(axis.stride == 1 or isinstance(g.shape[axis.tap], int) for axis in axes):
        return None
    strides = [
        Stride(result[a.place], result[a.tap], c * (a.stride > 1), a.stride, a.dilation)
        for a, c in zip(axes, spare, strict=False)
    ]
    phases = {each.place: each.phase for each in strides}
    written = [letter + phases.get(letter, "") for letter in result[: g.rank - len(axes)]]
    y = transposed(signal, weights, f"{left},{right}->{''.join(written)}", strides)
    extents = iter(y.shape)
    return ops.reshape(y, [next(extents) * (next(extents) if each[1:] else 1) for each in written])


def _overlapped(g: Node, axis: _Axis) -> Node:
    """Adds up the taps of one axis, which are the last axis of `g`."""
    at = axis.place
    g = _in_phases(move_axis(g, axis.tap, at + 1), at + 1, axis)
    places, rows = g.shape[at : at + 2]
    length = places + rows - 1
    if isinstance(rows, int) and rows <= _MOST_SHIFTS:
        padded = pad_axis(g, at, rows - 1, rows - 1)
        shifted = (narrow(narrow(padded, at + 1, j, 1), at, rows - 1 - j, length) for j in range(rows))
        summed = reduce(Node.__add__, shifted)
    else:
        # Rows that are read back one element shorter than they were written each start one later.
        before, after = g.shape[:at], g.shape[at + 2 :]
        longer = pad_axis(move_axis(g, at + 1, at), at + 1, 0, rows)
        flat = narrow(ops.reshape(longer, (*before, rows * (length + 1), *after)), at, 0, rows * length)
        summed = ops.reduce(ops.reshape(flat, (*before, rows, length, *after)), Op.ADD, [at])
    return ops.reshape(summed, (*g.shape[:at], length * axis.stride, *g.shape[at + 3 :]))


def _in_phases(x: Node, tap: int, axis: _Axis) -> Node:
    """Turns the axis `tap` into rows and phases, with zeros between dilated taps and after the last."""
    span = (x.shape[tap] - 1) * axis.dilation + 1
    rows = ceil_div(span, axis.stride)
    x = pad_axis(narrow(spread(x, tap, axis.dilation), tap, 0, span), tap, 0, rows * axis.stride - span)
    return ops.reshape(x, replaced(x.shape, tap, rows, axis.stride))


def _resized(x: Node, axis: int, extent: Dim, most_missing: int) -> Node:
    """Drops zeros from the end of an axis, or adds them for the elements that no window reached."""
    missing = extent - x.shape[axis]
    if not proves_at_most(missing, 0):
        x = pad_axis(x, axis, 0, missing if proves_at_most(0, missing) else most_missing)
    return narrow(x, axis, 0, extent)
