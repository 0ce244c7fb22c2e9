"""Rounding float32 and float64 to whole numbers, for targets that have no instruction for it."""

from __future__ import annotations

from glasswork.codegen.maths.floats import FRACTION_BITS, with_sign
from glasswork.ir.node import Node
from glasswork.ir.ops import select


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


def _nearest(size: Node) -> Node:
    whole = 1 << FRACTION_BITS[size.dtype]  # from here on floats have no fraction, so adding it rounds
    return select(size < whole, (size + whole) - whole, size)
