"""The derivatives of reductions, scans and contractions. Those of products hold where factors are zero."""

from __future__ import annotations

from collections.abc import Sequence

from glasswork.graph.broadcasting import positions
from glasswork.graph.elementary import is_nan
from glasswork.graph.movement import filled, replaced
from glasswork.graph.precision import widen
from glasswork.graph.reductions import cumulative, restore
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import product
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.ir.types import split_spec


def reduce(node: Node, g: Node, k: int) -> Node:
    (x,), kind, axes = node.inputs, node.attrs["kind"], node.attrs["axes"]
    if kind is Op.ADD:
        return restore(g, axes, x.shape)
    if kind is Op.MUL:
        return ops.cast(restore(widen(g), axes, x.shape) * _product_of_others(widen(x), axes), x.dtype)
    wins = ops.equal(x, restore(node, axes, x.shape))
    share = widen(g) / ops.reduce(ops.cast(wins, x.dtype.accumulator), Op.ADD, axes)
    return ops.select(wins, restore(ops.cast(share, x.dtype), axes, x.shape), 0)


def scan(node: Node, g: Node, k: int) -> Node:
    (x,), kind, axis = node.inputs, node.attrs["kind"], node.attrs["axis"]
    if kind is Op.ADD:
        return _sum_to_end(g, axis)
    if kind is Op.MUL:
        return ops.cast(_running_product(widen(x), widen(g), axis), x.dtype)
    places = [positions(x.shape, a) for a in range(x.rank)]
    source = ops.scan(ops.select(ops.equal(x, node) | is_nan(x), places[axis], 0), Op.MAX, axis)
    return ops.cast(
        ops.scatter(filled(widen(x), 0), widen(g), replaced(places, axis, source), 0, Op.ADD), x.dtype
    )


def contract(node: Node, g: Node, k: int) -> Node:
    *spellings, result = split_spec(node.attrs["spec"])
    own, other = spellings[k], spellings[1 - k]
    alone = [a for a, letter in enumerate(own) if letter not in other + result]
    kept = "".join(letter for letter in own if letter in other + result)
    # `g` takes the place of the operand, so that a weight stays on the side that it was on.
    if k == 0:
        term = ops.contract(g, node.inputs[1], f"{result},{other}->{kept}")
    else:
        term = ops.contract(node.inputs[0], g, f"{other},{result}->{kept}")
    return restore(term, alone, node.inputs[k].shape)


def _sum_to_end(x: Node, axis: int) -> Node:
    return cumulative(x, Op.ADD, axis, exclusive=False, reverse=True)


def _product_of_others(x: Node, axes: Sequence[int]) -> Node:
    """Returns, for each element, the product of all before it times the product of all after it."""
    order = [*axes, *(a for a in range(x.rank) if a not in axes)]
    moved = ops.permute(x, order)
    line = ops.reshape(moved, (product(moved.shape[: len(axes)]), *moved.shape[len(axes) :]))
    before, after = (cumulative(line, Op.MUL, 0, exclusive=True, reverse=back) for back in (False, True))
    return ops.permute(ops.reshape(before * after, moved.shape), [order.index(a) for a in range(x.rank)])


def _running_product(x: Node, g: Node, axis: int) -> Node:
    is_zero = ops.equal(x, 0)
    result = _sum_to_end(g * ops.scan(x, Op.MUL, axis), axis) / ops.select(is_zero, 1, x)
    # A zero cannot be divided out, so it is left out. The second one matters only to second derivatives.
    count = ops.scan(ops.cast(is_zero, DType.i64), Op.ADD, axis)
    for nth in (1, 2):
        is_nth = is_zero & ops.equal(count, nth)
        without = ops.scan(ops.select(is_nth, 1, x), Op.MUL, axis)
        result = ops.select(is_nth, _sum_to_end(g * without, axis), result)
    return result
