"""Bounds the elements of a value from the operations that make it."""

from __future__ import annotations

from glasswork.ir.node import Node
from glasswork.ir.op import VIEWS, Op


def value_range(node: Node) -> tuple[float, float]:
    """Returns bounds of a value that is known to be whole, and infinite ones for any other."""
    widest = node.dtype.lowest, node.dtype.highest
    if node.op is Op.CONSTANT and node.size != 0 and (node.array == node.array.round()).all():
        return node.array.min().item(), node.array.max().item()
    if node.op in VIEWS or node.op in (Op.CONCAT, Op.PAD, Op.CAST, Op.BITCAST):
        lows, highs = zip(*map(value_range, node.inputs), strict=True)
        is_exact = node.op is not Op.BITCAST or all(x.dtype.is_integer for x in (node, *node.inputs))
        if is_exact and widest[0] <= min(lows) and max(highs) <= widest[1]:
            return min(lows), max(highs)
    if node.op in (Op.MAX, Op.MIN) and node.dtype.is_integer and node.inputs[1].op is Op.CONSTANT:
        pick, (low, high), (least, most) = max if node.op is Op.MAX else min, *map(value_range, node.inputs)
        return pick(low, least), pick(high, most)
    if node.op in (Op.AND, Op.SHR) and node.inputs[1].op is Op.CONSTANT:
        bits, mask = map(int, value_range(node.inputs[1]))
        if bits >= 0:
            return (0, mask) if node.op is Op.AND else (int(widest[0]) >> bits, int(widest[1]) >> bits)
    return widest
