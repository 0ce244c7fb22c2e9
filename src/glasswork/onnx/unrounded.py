"""Keeps the 16-bit floats between a model's nodes in float32, so that they have its range.

Operators are built on the types that the model declares. What one has built is then restated in float32,
and its result is marked as unrounded. The next operator reads through the mark:

    Mul(d, d), ReduceMean    ->    mark(cast(mean(widen(d) * widen(d)), f16))

A value is rounded where it leaves the model or a Cast asks for it. Inputs and weights that are only moved
stay in 16 bits.
"""

from __future__ import annotations

from collections.abc import Collection

from glasswork.graph.precision import widen
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, walk
from glasswork.ir.op import VIEWS, Op

# The operators whose rounding is their purpose. They read through marks themselves, and are not restated.
ROUNDING = frozenset({"Cast", "CastLike", "DequantizeLinear", "QuantizeLinear"})

_MOVES = VIEWS | {Op.PAD, Op.CONCAT, Op.GATHER, Op.UPDATE, Op.SELECT}


def standing_for(wide: Node, dtype: DType) -> Node:
    """Returns a value of the 16-bit `dtype`, which operators will read as the float32 value `wide`."""
    return ops.mark(ops.cast(wide, dtype), "unrounded")


def is_unrounded(x: Node) -> bool:
    return x.op is Op.MARK


def unrounded(x: Node) -> Node:
    """Returns the float32 value that `x` stands for, or else `x`."""
    return x.inputs[0].inputs[0] if is_unrounded(x) else x


def rounded(x: Node) -> Node:
    return x.inputs[0] if is_unrounded(x) else x


def without_rounding(result: Node, operands: Collection[Node]) -> Node:
    """Returns an operator's result with all the arithmetic between it and the operands done in float32."""
    if result in operands or not any(x.dtype.is_half for x in (result, *operands)):
        return result
    restated: dict[Node, Node] = {}
    for node in walk([result], known=operands):
        restated[node] = _restate(node, [restated.get(x, x) for x in node.inputs])
    return restated[result]


def _restate(node: Node, inputs: list[Node]) -> Node:
    moves = node.op in _MOVES or (node.op is Op.SCATTER and node.attrs["kind"] is Op.UPDATE)
    if not inputs or node.op is Op.BITCAST or (moves and not any(map(is_unrounded, inputs))):
        return node.with_inputs(list(map(rounded, inputs)))
    wide = [widen(unrounded(x)) for x in inputs]
    made = ops.cast(wide[0], node.dtype.accumulator) if node.op is Op.CAST else node.with_inputs(wide)
    return standing_for(made, node.dtype) if node.dtype.is_half else made
