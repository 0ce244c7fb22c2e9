"""Elementary functions that are not primitives. Operands have one shape, or are scalars."""

from __future__ import annotations

import math

from glasswork.graph.precision import widened
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, constant, elementwise, make
from glasswork.ir.op import Op

# Past this, 1 is lost beside x*x even in float64, and x*x is still far from overflow in float32.
_LARGE = 2.0**28


def is_nan(x: Node) -> Node:
    return ops.not_equal(x, x)


def sign(x: Node) -> Node:
    """Zeros and NaN stay as they are."""
    return ops.select(x > 0, constant(1, x.dtype), x if _unsigned(x) else ops.select(x < 0, -1, x))


def modulo(a: Node, b: Node) -> Node:
    """The remainder with the sign of the divisor, as Python's `%` gives it."""
    rest = elementwise(Op.REM, a, b)
    if _unsigned(a):
        return rest
    if a.dtype.is_float:
        rest = ops.select(ops.equal(rest, 0), ops.select(b < 0, constant(-0.0, a.dtype), 0), rest)
    return ops.select(ops.not_equal(rest, 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def power(base: Node, exponent: Node) -> Node:
    """The result has the type of `base`, whatever that of `exponent`."""
    if base.dtype is exponent.dtype:
        working = base.dtype
    elif base.dtype.is_float and _fits_float32(exponent):
        working = base.dtype.accumulator
    else:
        working = DType.f64 if base.dtype.is_float or exponent.dtype.is_float else DType.i64
    return ops.cast(elementwise(Op.POW, ops.cast(base, working), _convert(exponent, working)), base.dtype)


@widened
def tan(x: Node) -> Node:
    return make(Op.SIN, x) / make(Op.COS, x)


@widened
def sinh(x: Node) -> Node:
    grown = make(Op.EXPM1, abs(x))
    small = (grown + grown / (grown + 1)) * 0.5
    return _with_sign_of(x, ops.select(abs(x) < 20, small, _half_exp(abs(x))))


@widened
def cosh(x: Node) -> Node:
    half = _half_exp(abs(x))
    return half + 0.25 / half


@widened
def asinh(x: Node) -> Node:
    size = abs(x)
    small = make(Op.LOG1P, size + x * x / (1 + ops.sqrt(1 + x * x)))
    return _with_sign_of(x, ops.select(size > _LARGE, ops.log(size) + math.log(2), small))


@widened
def acosh(x: Node) -> Node:
    over = x - 1
    small = make(Op.LOG1P, over + ops.sqrt(over) * ops.sqrt(x + 1))
    return ops.select(x > _LARGE, ops.log(x) + math.log(2), small)


@widened
def atanh(x: Node) -> Node:
    return (make(Op.LOG1P, x) - make(Op.LOG1P, -x)) * 0.5


def _unsigned(x: Node) -> bool:
    return x.dtype.lowest == 0


def _fits_float32(x: Node) -> bool:
    if x.op is Op.CONSTANT and x.dtype.is_integer:
        return all(abs(k) <= 2**24 for k in x.array.ravel().tolist())
    return x.dtype.bits <= (32 if x.dtype.is_float else 16)


def _convert(x: Node, dtype: DType) -> Node:
    """A cast that leaves a constant a constant, so that rules can see a small whole exponent."""
    return constant(x.array.astype(dtype.numpy)) if x.op is Op.CONSTANT else ops.cast(x, dtype)


def _half_exp(x: Node) -> Node:
    """exp(x) / 2, which is finite for a little longer than exp(x)."""
    root = ops.exp(x * 0.5)
    return root * 0.5 * root


def _with_sign_of(x: Node, size: Node) -> Node:
    return ops.select(x > 0, size, ops.select(x < 0, -size, x))
