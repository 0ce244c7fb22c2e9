"""Writes the elementwise primitives that a target lacks in terms of those that it has. Internal.

The results have no branches, no tables and no calls, so they work on vectors as they do on scalars. These are
native, and are all that a printer has to spell:

- on float32 and float64: arithmetic but POW, NEG, ABS, SQRT, MAX, MIN, FMA and the comparisons; and rounding
  to whole numbers, except on plain x86-64;
- on integers and bool: everything but POW;
- CAST among those types, and between float16 and float32 if the target has it;
- SELECT and BITCAST on any type.

docs/numbers.md has the measured errors.
"""

from __future__ import annotations

from collections.abc import Callable

from glasswork.codegen.maths import arctangent, exponential, halves, logarithm, power, rounding, trigonometry
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, constant
from glasswork.ir.op import ELEMENTWISE, Op
from glasswork.ir.target import Target

__all__ = ["expand"]

_FUNCTIONS: dict[Op, Callable[..., Node]] = {
    Op.EXP: exponential.exp,
    Op.EXPM1: exponential.expm1,
    Op.TANH: exponential.tanh,
    Op.ERF: exponential.erf,
    Op.LOG: logarithm.log,
    Op.LOG1P: logarithm.log1p,
    Op.SIN: trigonometry.sin,
    Op.COS: trigonometry.cos,
    Op.ATAN: arctangent.atan,
    Op.POW: power.power,
}
_ROUNDINGS: dict[Op, Callable[[Node], Node]] = {
    Op.FLOOR: rounding.floor,
    Op.CEIL: rounding.ceil,
    Op.TRUNC: rounding.trunc,
    Op.ROUND: rounding.round_,
}


def expand(node: Node, target: Target) -> Node:
    """Returns `node` if it is native, or else an equal expression of native nodes over its inputs."""
    if node.op not in ELEMENTWISE or node.op in (Op.SELECT, Op.BITCAST):
        return node
    if not node.dtype.is_half and not node.inputs[0].dtype.is_half:  # The inputs are all of one type.
        return _expand_wide(node, target)
    inputs = [halves.widen(x, target) for x in node.inputs]
    wide = inputs[0] if node.op is Op.CAST else _expand_wide(node.with_inputs(inputs), target)
    return halves.convert(wide, node.dtype, target)


def _expand_wide(node: Node, target: Target) -> Node:
    if node.op is Op.EXP and target.has_fma and _is_capped_at_zero(node.inputs[0]):
        return exponential.exp_up_to_one(*node.inputs)
    if node.op is Op.CAST and (shorter := rounding.shortened(node)) is not None:
        return shorter
    if node.op in _FUNCTIONS:
        return _FUNCTIONS[node.op](*node.inputs)
    if node.op in _ROUNDINGS and target.name == "x86-64":
        return _ROUNDINGS[node.op](*node.inputs)
    return node


def _is_capped_at_zero(x: Node) -> bool:
    return x.op is Op.MIN and constant(0, DType.f32) in x.inputs
