"""Rounds float32 and float64 to whole numbers, where a target's instruction is missing or slow."""

from __future__ import annotations

from glasswork.codegen.maths.floats import FRACTION_BITS, with_sign
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, constant
from glasswork.ir.op import Op
from glasswork.ir.ops import bitcast, cast, not_equal, select

# Adding this rounds a small float32 to a whole number, and leaves that in its lowest bits.
_ROUNDER = 1.5 * 2**23


def round_(x: Node) -> Node:
    return with_sign(_nearest(abs(x)), x)


def trunc(x: Node) -> Node:
    nearest = _nearest(abs(x))
    return with_sign(select(nearest > abs(x), nearest - 1, nearest), x)


def floor(x: Node) -> Node:
    nearest = round_(x)
    return select(nearest > x, nearest - 1, nearest)


def ceil(x: Node) -> Node:
    return -floor(-x)


def shortened(cast_node: Node) -> Node | None:
    """Returns a shorter way to a cast that quantises, or that dequantises what was just quantised."""
    if parts := _quantising(cast_node):
        return cast(bitcast(parts[0] + _ROUNDER, DType.i32) + parts[1], cast_node.dtype)
    (steps,) = cast_node.inputs
    wide, zero = steps.inputs if steps.op is Op.SUB else (steps, constant(0, DType.i32))
    is_undone = cast_node.dtype is DType.f32 and wide.op is Op.CAST and wide.dtype is DType.i32
    parts = _quantising(wide.inputs[0]) if is_undone else None
    return parts[0] + _ROUNDER - _ROUNDER if parts and parts[1] is zero else None


def _quantising(node: Node) -> tuple[Node, Node] | None:
    """For `cast(round(x) + zero)`, returns `x` clamped to what has codes, and the zero as int32."""
    dtype = node.dtype
    if (
        node.op is not Op.CAST
        or node.inputs[0].dtype is not DType.f32
        or not dtype.is_integer
        or dtype.bits > 16
    ):
        return None
    (whole,) = node.inputs
    rounded, zero = whole.inputs if whole.op is Op.ADD else (whole, constant(0, DType.f32))
    if rounded.op is not Op.ROUND or (offset := _small_integer(zero)) is None:
        return None
    (x,), low, high = rounded.inputs, dtype.lowest - zero, dtype.highest - zero
    if dtype.is_signed:  # A NaN has the code 0, which for an unsigned type is what the next line gives it.
        x = select(not_equal(x, x), -zero, x)
    x = select(x > low, x, low)
    return select(x < high, x, high), offset


def _small_integer(x: Node) -> Node | None:
    """Returns a float as int32, if it is known to be a whole number of at most 16 bits."""
    if x.op is Op.CAST and x.inputs[0].dtype.is_integer and x.inputs[0].dtype.bits <= 16:
        return cast(x.inputs[0], DType.i32)
    is_small = x.op is Op.CONSTANT and not x.shape and abs(x.array.item()) < 1 << 16
    return constant(x.array, DType.i32) if is_small and x.array.item().is_integer() else None


def _nearest(size: Node) -> Node:
    whole = 1 << FRACTION_BITS[size.dtype]  # from here on floats have no fraction, so adding it rounds
    return select(size < whole, (size + whole) - whole, size)
