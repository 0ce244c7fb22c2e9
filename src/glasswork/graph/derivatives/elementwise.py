"""The derivatives of the elementwise primitives."""

from __future__ import annotations

import math
from collections.abc import Callable

from glasswork.graph.precision import widen
from glasswork.ir import ops
from glasswork.ir.node import Node, constant, make
from glasswork.ir.op import Op


def by_slope(node: Node, g: Node, k: int) -> Node:
    term = SLOPES[node.op][k](widen(g), widen(node), *map(_wide_operand, node.inputs))
    return ops.cast(_fitted(term, node.inputs[k]), node.dtype)


def select(node: Node, g: Node, k: int) -> Node:
    """Selects the cotangent, since multiplying by a mask would let inf or NaN into the other branch."""
    condition = node.inputs[0]
    return _fitted(ops.select(condition, g, 0) if k == 1 else ops.select(condition, 0, g), node.inputs[k])


def cast(node: Node, g: Node, k: int) -> Node:
    return ops.cast(g, node.inputs[0].dtype)


def _wide_operand(x: Node) -> Node:
    """Widens an operand. A constant stays a constant, so that rewrite rules can match it."""
    return constant(x.array, x.dtype.accumulator) if x.op is Op.CONSTANT else widen(x)


def _fitted(term: Node, operand: Node) -> Node:
    """Sums the term if the operand is a scalar, which took part in every element."""
    return term if operand.rank else ops.reduce(term, Op.ADD, range(term.rank))


def _times_power(g: Node, power: Node) -> Node:
    """Returns `g * power`, or 0 where an overflow had no effect, as in 1 / (1 + exp(-x)) far below 0."""
    return g * ops.select(ops.equal(g, 0) & ops.equal(power, math.inf), 0, power)


def _pow_by_base(g: Node, y: Node, base: Node, exponent: Node) -> Node:
    # x^0 is flat at 0 too, where x^-1 is infinite.
    lowered = ops.select(ops.equal(exponent, 0) & ops.equal(base, 0), 0, exponent - 1)
    return g * (exponent * make(Op.POW, base, lowered))


def _pow_by_exponent(g: Node, y: Node, base: Node, exponent: Node) -> Node:
    return g * (y * ops.log(ops.select(ops.equal(base, 0), 1, base)))


def _extreme(loses: Callable[[Node, Node], Node]) -> tuple[Callable[..., Node], ...]:
    def share(g: Node, y: Node, own: Node, other: Node) -> Node:
        if other.op is Op.CONSTANT and not other.rank:
            # A constant bound wins a tie, as in relu. The result then suffices, so `own` is not kept.
            return ops.select(ops.equal(y, other), 0, g)
        return ops.select(loses(own, other), 0, ops.select(ops.equal(own, other), g * 0.5, g))

    return share, lambda g, y, a, b: share(g, y, b, a)


# For each operand, its cotangent from the result's cotangent, the result and the operands.
SLOPES: dict[Op, tuple[Callable[..., Node], ...]] = {
    Op.NEG: (lambda g, y, x: -g,),
    Op.ABS: (lambda g, y, x: ops.select(x > 0, g, ops.select(x < 0, -g, 0)),),
    Op.SQRT: (lambda g, y, x: g * 0.5 / y,),
    Op.EXP: (lambda g, y, x: _times_power(g, y),),
    Op.EXPM1: (lambda g, y, x: _times_power(g, ops.exp(x)),),
    Op.LOG: (lambda g, y, x: g / x,),
    Op.LOG1P: (lambda g, y, x: g / (1 + x),),
    Op.SIN: (lambda g, y, x: g * make(Op.COS, x),),
    Op.COS: (lambda g, y, x: -g * make(Op.SIN, x),),
    Op.ATAN: (lambda g, y, x: g / (1 + x * x),),
    Op.TANH: (lambda g, y, x: g * ((1 - y) * (1 + y)),),
    Op.ERF: (lambda g, y, x: g * (ops.exp(-(x * x)) * (2 / math.sqrt(math.pi))),),
    Op.ADD: (lambda g, y, a, b: g, lambda g, y, a, b: g),
    Op.SUB: (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    Op.MUL: (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    Op.DIV: (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y),
    Op.REM: (lambda g, y, a, b: g, lambda g, y, a, b: -g * make(Op.ROUND, (a - y) / b)),
    Op.POW: (_pow_by_base, _pow_by_exponent),
    Op.MAX: _extreme(Node.__lt__),
    Op.MIN: _extreme(Node.__gt__),
    Op.FMA: (lambda g, y, a, b, c: g * b, lambda g, y, a, b, c: g * a, lambda g, y, a, b, c: g),
}
