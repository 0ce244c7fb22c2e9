"""Computes atan in float32 and float64: one polynomial up to 1, and beyond it pi / 2 - atan(1 / x)."""

from __future__ import annotations

from glasswork.codegen.maths.coefficients import ATAN, PI
from glasswork.codegen.maths.floats import FRACTION_BITS, polynomial, split, with_sign
from glasswork.ir.node import Node
from glasswork.ir.ops import fma, select


def atan(x: Node) -> Node:
    size = abs(x)
    r = select(size > 1, 1 / size, size)
    square = r * r
    angle = fma(r * square, polynomial(square, ATAN[x.dtype]), r)
    head, tail = split(PI / 2, FRACTION_BITS[x.dtype] + 1)
    return with_sign(select(size > 1, head - (angle - tail), angle), x)
