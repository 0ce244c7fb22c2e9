"""Holds the steps that the functions share: a float's bits, polynomials, and rounding to integers.

All of them take float32 or float64, and make only native nodes. They rely on each addition being rounded as
it is written, so nothing may reorder their results.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, Operand, constant
from glasswork.ir.ops import bitcast, fma, maximum, minimum

FRACTION_BITS = {DType.f16: 10, DType.f32: 23, DType.f64: 52}
BIAS = {DType.f16: 15, DType.f32: 127, DType.f64: 1023}  # of the exponent field

_INTEGER = {DType.f32: DType.i32, DType.f64: DType.i64}


def bits(x: Node) -> Node:
    """Returns the bits of a float, as a signed integer."""
    return bitcast(x, _INTEGER[x.dtype])


def bits_of(value: float, dtype: DType) -> int:
    return int(constant(value, dtype).array.view(_INTEGER[dtype].numpy))


def sign_bit(x: Node) -> Node:
    return bits(x) & bits_of(-0.0, x.dtype)


def with_sign(magnitude: Node, x: Node) -> Node:
    """Gives the sign of `x` to a value whose sign bit is clear."""
    return bitcast(bits(magnitude) | sign_bit(x), x.dtype)


def clamp(x: Node, low: float, high: float) -> Node:
    return minimum(maximum(x, low), high)


def polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """Evaluates a polynomial by Horner's rule. The lowest power comes first."""
    result = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def split(value: Fraction, head_bits: int) -> tuple[float, float]:
    """Splits a constant into a short head, whose products with short numbers are exact, and the rest."""
    unit = Fraction(2) ** (math.frexp(value)[1] - head_bits)
    head = round(value / unit) * unit
    return float(head), float(value - head)


def nearest_power(x: Node, factor: Operand, offset: int = 0) -> tuple[Node, Node]:
    """Returns the integer n nearest to x * factor, and 2^(n + offset), both as floats.

    The power is 0 one step below the normal range. Beyond that, or above the range, it has no meaning.
    """
    shifter = _shifter(x.dtype) + BIAS[x.dtype] + offset
    shifted = fma(x, factor, shifter)
    return shifted - shifter, bitcast(bits(shifted) << FRACTION_BITS[x.dtype], x.dtype)


def small_to_float(n: Node, dtype: DType) -> Node:
    """Converts an integer that fits well within the fraction. Most CPUs have no vector cast from int64."""
    return bitcast(n + bits_of(_shifter(dtype), dtype), dtype) - _shifter(dtype)


def _shifter(dtype: DType) -> float:
    """Returns a float whose neighbours are 1 apart, so adding it leaves an integer in the low bits."""
    return 1.5 * (1 << FRACTION_BITS[dtype])
