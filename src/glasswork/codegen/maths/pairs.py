"""Holds numbers as the sum of two floats, for the few steps that need more precision than one has.

Products keep about one and a half times a float's bits. They need no fused multiply-add, and one does them no
harm.
"""

from __future__ import annotations

from typing import NamedTuple

from glasswork.codegen.maths.floats import FRACTION_BITS, bits
from glasswork.ir.node import Node
from glasswork.ir.ops import bitcast, fma


class Pair(NamedTuple):
    head: Node
    tail: Node  # about as small as the head's last bit


def exact_sum(large: Node, small: Node) -> Pair:
    """Returns the rounded sum and its error. `large` must be 0, or have at least the exponent of `small`."""
    head = large + small
    return Pair(head, small - (head - large))


def add(large: Pair, small: Pair) -> Pair:
    head, error = exact_sum(large.head, small.head)
    return Pair(head, error + (large.tail + small.tail))


def product(a: Node, b: Node) -> Pair:
    a_top, b_top = _top_half(a), _top_half(b)
    return exact_sum(a_top * b_top, fma(a_top, b - b_top, (a - a_top) * b))


def multiply(a: Pair, b: Pair) -> Pair:
    head, error = product(a.head, b.head)
    return Pair(head, fma(a.head, b.tail, fma(a.tail, b.head, error)))


def divide(top: Node, bottom: Pair) -> Pair:
    head = top / bottom.head
    back = product(head, bottom.head)
    remainder = (top - back.head) - fma(head, bottom.tail, back.tail)
    return Pair(head, remainder / bottom.head)


def _top_half(x: Node) -> Node:
    """Returns few enough of the leading bits that the product of two such numbers is exact."""
    return bitcast(bits(x) & -(1 << FRACTION_BITS[x.dtype] // 2 + 1), x.dtype)
