"""Computes exp, expm1, tanh and erf in float32 and float64.

An exponential writes x as n ln 2 + r, with n an integer and r small, so that exp(x) = 2^n exp(r): the power
is a shift into a float's exponent field, and exp(r) is a polynomial. The float32 exp, tanh and erf are in the
hot loops of transformers, so they have no special cases: clamping x makes the ends come out right, and a NaN
passes through the polynomial.
"""

from __future__ import annotations

from glasswork.codegen.maths.coefficients import (
    ERF_CENTRE,
    ERF_EXPONENT,
    ERF_TAIL,
    EXP,
    EXP2,
    EXPM1,
    LN2,
    TANH,
)
from glasswork.codegen.maths.floats import (
    BIAS,
    FRACTION_BITS,
    clamp,
    nearest_power,
    polynomial,
    split,
    with_sign,
)
from glasswork.codegen.maths.pairs import Pair, exact_sum
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, constant
from glasswork.ir.ops import fma, maximum, minimum, select

# The heads are short enough that their product with any exponent of the type is exact.
LN2_PARTS = {DType.f32: split(LN2, 15), DType.f64: split(LN2, 41)}

_LN2 = float(LN2)
_TANH_IS_ONE = 20  # from here on, in both types
_ERF_IS_ONE = {DType.f32: 4, DType.f64: 6}


def exp(x: Node) -> Node:
    """Returns exp(r) 2^n 2^n, as one power of two reaches neither the subnormals nor the largest floats."""
    head, tail = LN2_PARTS[x.dtype]
    x = _in_range(x)
    n, power = nearest_power(x, 0.5 / _LN2)
    r = fma(n, -2 * tail, fma(n, -2 * head, x))
    return polynomial(r, (1, *EXP[x.dtype])) * power * power


def exp_up_to_one(x: Node) -> Node:
    """Returns exp(x) for a float32 that is not positive, with fused multiply-adds.

    It is (2^r / 2^k) 2^(n + k): with nothing above 1 to reach, one power of two gets to the subnormals.
    """
    k = FRACTION_BITS[x.dtype] + 1
    head, tail = split(1 / LN2, k)
    x = maximum(x, -(BIAS[x.dtype] + k) * _LN2)  # where the power is 0, so that no product underflows
    n, power = nearest_power(x, head, offset=k)
    r = fma(x, tail, fma(x, head, -n))
    return polynomial(r, [c / 2**k for c in (1, *(-c for c in EXP2[x.dtype]))]) * power


def exp_of_pair(x: Pair) -> Node:
    """Returns exp(x), more slowly than `exp` but so accurately that a representable result is exact."""
    dtype = x.head.dtype
    head, tail = LN2_PARTS[dtype]
    clamped = _in_range(x.head)
    n, _ = nearest_power(clamped, 1 / _LN2)
    x_tail = select(abs(x.head) < BIAS[dtype], x.tail, 0)  # that of an infinite head is NaN
    r = exact_sum(fma(n, -head, clamped), fma(n, -tail, x_tail))
    linear = exact_sum(constant(1, dtype), r.head)
    rest = fma(r.head * r.head, polynomial(r.head, EXPM1[dtype]), fma(r.tail, linear.head, linear.tail))
    half, first_power = nearest_power(n, 0.5)
    _, second_power = nearest_power(n - half, 1)
    return (linear.head + rest) * first_power * second_power


def expm1(x: Node) -> Node:
    """Returns 2^n expm1(r) + (2^n - 1), which is computed halved because 2^n itself may overflow."""
    head, tail = LN2_PARTS[x.dtype]
    precision = FRACTION_BITS[x.dtype] + 2
    clamped = clamp(x, -precision, (BIAS[x.dtype] + 1.25) * _LN2)
    n, half_power = nearest_power(clamped, 1 / _LN2, offset=-1)
    r = fma(n, -tail, fma(n, -head, clamped))
    small = fma(r * r, polynomial(r, EXPM1[x.dtype]), r)
    return select(abs(x) < 2.0**-precision, x, fma(half_power, small, half_power - 0.5) * 2)


def tanh(x: Node) -> Node:
    """Finds y = tanh x from y / (1 - y) = expm1(2x) / 2, so it never passes 1 and errors shrink near 1."""
    size = minimum(abs(x), _TANH_IS_ONE)
    n, power = nearest_power(size, 2 / _LN2)
    r = fma(n, -_LN2 / 2, size)  # ln 2 needs no tail: its error grows with n, but its effect falls as 2^-n
    small = fma(r * r, polynomial(r, TANH[x.dtype]), r)
    odds = fma(power, small, fma(power, 0.5, -0.5))
    return with_sign(odds / (odds + 1), x)


def erf(x: Node) -> Node:
    size = minimum(abs(x), _ERF_IS_ONE[x.dtype])
    return with_sign(_short_erf(size) if x.dtype is DType.f32 else _long_erf(size), x)


def _short_erf(x: Node) -> Node:
    """Returns (1 - 2^n) + 2^n (1 - 2^r), with n + r = log2(1 - erf x). Near 0, n is 0: nothing cancels."""
    slope = polynomial(x, ERF_EXPONENT[x.dtype])
    n, power = nearest_power(x, slope)
    r = fma(x, slope, -n)
    return fma(power * r, polynomial(r, EXP2[x.dtype]), 1 - power)


def _long_erf(x: Node) -> Node:
    square = x * x
    centre = fma(x, polynomial(square, ERF_CENTRE[x.dtype]), x)
    tail = 1 - exp(-square) * polynomial((x - 2) / (x + 2), ERF_TAIL[x.dtype])
    return select(x < 1, centre, tail)


def _in_range(x: Node) -> Node:
    """Clamps x to where exp overflows. An x whose exp rounds to 0 moves to where its powers are 0 too.

    So a masked score meets no product that underflows, which on many CPUs is far slower than any other.
    """
    bias = BIAS[x.dtype]
    vanishes = x < -(bias + FRACTION_BITS[x.dtype] + 1) * _LN2
    return minimum(select(vanishes, -2 * bias * _LN2, x), (bias + 2) * _LN2)
