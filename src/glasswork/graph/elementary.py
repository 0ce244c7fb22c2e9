"""Elementary functions that are not primitives. Operands have one shape, or are scalars.

Special cases are those of the Array API standard. The formulas also have the right derivatives: a branch that
is not taken gets a harmless argument, and no smooth function goes through the kink of `abs`.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from glasswork.graph.precision import widen, widened
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, constant, elementwise, make
from glasswork.ir.op import Op

# Past this, 1 is lost beside x*x even in float64, and x*x is still far from overflow in float32.
_LARGE = 2.0**28
_SIGNED = {16: DType.i16, 32: DType.i32, 64: DType.i64}
# Squares are safe from 1 / limit up to the limit. The factors bring all other floats into that range.
_HYPOT_SCALES = {DType.f32: (2.0**60, 2.0**-70, 2.0**90), DType.f64: (2.0**500, 2.0**-530, 2.0**580)}

# Signs and neighbours


def is_nan(x: Node) -> Node:
    return ops.not_equal(x, x)


def sign(x: Node) -> Node:
    """Returns -1 or 1. Zeros and NaN stay as they are."""
    rest = ops.stop_gradient(x) if x.dtype.is_float else x
    return ops.select(x > 0, constant(1, x.dtype), rest if _unsigned(x) else ops.select(x < 0, -1, rest))


def signbit(x: Node) -> Node:
    return (_bits(x) if x.dtype.is_float else x) < 0


def copysign(size: Node, model: Node) -> Node:
    return _negated_where(signbit(size) ^ signbit(model), size)


def nextafter(x: Node, toward: Node) -> Node:
    bits = _bits(x)
    neighbour = ops.select((x < toward) ^ signbit(x), bits + 1, bits - 1)
    least = (_bits(toward) & bits.dtype.lowest) | 1
    moved = ops.bitcast(ops.select(ops.equal(x, 0), least, neighbour), x.dtype)
    moved = ops.select(ops.equal(x, toward), ops.stop_gradient(toward), moved)
    return ops.select(is_nan(x) | is_nan(toward), math.nan, moved)


# Division and powers


def modulo(a: Node, b: Node) -> Node:
    """Returns the remainder with the sign of the divisor, as Python's `%` gives it."""
    rest = elementwise(Op.REM, a, b)
    if _unsigned(a):
        return rest
    if a.dtype.is_float:
        rest = ops.select(b < 0, -(0 - rest), rest + 0)  # changes nothing but the sign of a zero
    return ops.select(_is_against(rest, b), rest + b, rest)


def floor_divide(a: Node, b: Node) -> Node:
    """Returns the quotient that goes with `modulo`. So 1 // 0.1 is 9, although 1 / 0.1 rounds to 10."""
    if _unsigned(a):
        return a / b
    dtype, a, b = a.dtype, widen(a), widen(b)
    rest = elementwise(Op.REM, a, b)
    borrow = ops.cast(_is_against(rest, b), a.dtype)
    if not dtype.is_float:
        return a / b - borrow
    whole = copysign(make(Op.ROUND, (a - rest) / b) - borrow, a / b)
    is_ordinary = (abs(a / b) < math.inf) & (abs(b) < math.inf)
    return ops.stop_gradient(ops.cast(ops.select(is_ordinary, whole, a / b), dtype))


def power(base: Node, exponent: Node) -> Node:
    """Raises `base` to `exponent`. The result has the type of `base`, whatever that of `exponent`."""
    if base.dtype is exponent.dtype:
        working = base.dtype
    elif base.dtype.is_float and _fits_float32(exponent):
        working = base.dtype.accumulator
    else:
        working = DType.f64 if base.dtype.is_float or exponent.dtype.is_float else DType.i64
    return ops.cast(elementwise(Op.POW, ops.cast(base, working), _convert(exponent, working)), base.dtype)


@widened
def hypot(a: Node, b: Node) -> Node:
    b = widen(b)
    limit, down, up = (constant(value, a.dtype) for value in _HYPOT_SCALES[a.dtype])
    size = ops.maximum(abs(a), abs(b))
    scale = ops.select(size > limit, down, ops.select(size < 1 / limit, up, 1))
    p, q = a * scale, b * scale
    is_endless = ops.equal(abs(a), math.inf) | ops.equal(abs(b), math.inf)  # even beside a NaN
    return ops.select(is_endless, math.inf, root_of_squares(p * p + q * q) / scale)


def root_of_squares(total: Node) -> Node:
    """Returns the square root of a sum of squares. Its gradient at 0 is 0, as for `abs`, and not NaN."""
    is_zero = ops.equal(total, 0)
    return ops.select(is_zero, 0, ops.sqrt(ops.select(is_zero, 1, total)))


# Logarithms


def log2(x: Node) -> Node:
    return _logarithm(x, 2)


def log10(x: Node) -> Node:
    return _logarithm(x, 10)


@widened
def logaddexp(a: Node, b: Node) -> Node:
    b = widen(b)
    top, low = ops.select(a > b, a, b), ops.select(a > b, b, a)
    gap = ops.select(ops.equal(a, b) & ops.equal(abs(a), math.inf), 0, low - top)
    return top + make(Op.LOG1P, ops.exp(gap))


@widened
def _logarithm(x: Node, base: int) -> Node:
    """Returns a logarithm that is exact at the powers of the base, so that its floor counts digits."""
    rough = ops.log(x) / math.log(base)
    whole = make(Op.ROUND, rough)
    is_near = abs(whole - rough) <= abs(whole) * (4 * np.finfo(x.dtype.numpy).eps)  # a subnormal may not be
    is_power = is_near & ops.equal(elementwise(Op.POW, base, whole), x)
    return rough + ops.stop_gradient(ops.select(is_power, whole - rough, 0))


# Angles


@widened
def tan(x: Node) -> Node:
    return make(Op.SIN, x) / make(Op.COS, x)


@widened
def asin(x: Node) -> Node:
    return 2 * make(Op.ATAN, x / (1 + ops.sqrt((1 - x) * (1 + x))))


@widened
def acos(x: Node) -> Node:
    return 2 * make(Op.ATAN, ops.sqrt((1 - x) / (1 + x)))


@widened
def atan2(y: Node, x: Node) -> Node:
    rise, run = _magnitude(y), _magnitude(widen(x))
    is_steep = rise > run
    top, bottom = ops.select(is_steep, run, rise), ops.select(is_steep, rise, run)
    has_no_ratio = ops.equal(top, bottom) & (ops.equal(top, 0) | ops.equal(top, math.inf))
    ratio = ops.select(has_no_ratio, ops.cast(top > 0, y.dtype), top) / ops.select(has_no_ratio, 1, bottom)
    angle = make(Op.ATAN, ratio)
    angle = ops.select(is_steep, math.pi / 2 - angle, angle)
    return _negated_where(signbit(y), ops.select(signbit(x), math.pi - angle, angle))


# Hyperbolic functions


@widened
def sinh(x: Node) -> Node:
    def of_size(size: Node) -> Node:
        grown = make(Op.EXPM1, ops.minimum(size, 20))  # Past 20, exp(-x) is lost beside exp(x) in float64.
        return ops.select(size < 20, (grown + grown / (grown + 1)) * 0.5, _half_exp(size))

    return _odd(of_size, x)


@widened
def cosh(x: Node) -> Node:
    half = _half_exp(_magnitude(x))
    return half + 0.25 / half


@widened
def asinh(x: Node) -> Node:
    def of_size(size: Node) -> Node:
        low, high = ops.minimum(size, _LARGE), ops.maximum(size, 1)
        small = make(Op.LOG1P, low + low * low / (1 + ops.sqrt(1 + low * low)))
        return ops.select(size < _LARGE, small, ops.log(high) + math.log(2))

    return _odd(of_size, x)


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


def _bits(x: Node) -> Node:
    return ops.bitcast(x, _SIGNED[x.dtype.bits])


def _is_against(rest: Node, divisor: Node) -> Node:
    return ops.not_equal(rest, 0) & ((rest < 0) ^ (divisor < 0))


def _fits_float32(x: Node) -> bool:
    if x.op is Op.CONSTANT and x.dtype.is_integer:
        return all(abs(k) <= 2**24 for k in x.array.ravel().tolist())
    return x.dtype.bits <= (32 if x.dtype.is_float else 16)


def _convert(x: Node, dtype: DType) -> Node:
    """Casts `x`. A constant stays a constant, so that rules can see a small whole exponent."""
    return constant(x.array.astype(dtype.numpy)) if x.op is Op.CONSTANT else ops.cast(x, dtype)


def _half_exp(x: Node) -> Node:
    """Returns exp(x) / 2, which stays finite a little longer than exp(x)."""
    root = ops.exp(x * 0.5)
    return root * 0.5 * root


def _negated_where(condition: Node, x: Node) -> Node:
    return ops.select(condition, -x, x)


def _magnitude(x: Node) -> Node:
    """Returns `abs(x)`, but with a slope of 1 or -1 at the zeros too."""
    return _negated_where(signbit(x), x)


def _odd(of_size: Callable[[Node], Node], x: Node) -> Node:
    return _negated_where(signbit(x), of_size(_magnitude(x)))
