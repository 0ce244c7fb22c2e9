"""Computes sin and cos in float32 and float64, equally accurately for every finite argument.

An angle is a whole number of quarter turns, which picks the polynomial and the sign, and a small remainder.
Finding the remainder of a huge angle takes far more digits of pi than a float holds, so it is done in
integers, by Payne and Hanek's method. With x = m 2^e for an integer m, the early digits of 1 / 2pi only add
whole turns to x / 2pi, and the late ones are too small to matter. Three words of them, chosen by e, do.
"""

from __future__ import annotations

import math

from glasswork.codegen.maths.coefficients import COS, PI, SIN, TURNS_PER_RADIAN
from glasswork.codegen.maths.floats import BIAS, FRACTION_BITS, bits, polynomial, small_to_float, split
from glasswork.codegen.maths.pairs import exact_sum
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, constant
from glasswork.ir.ops import bitcast, cast, equal, fma, not_equal, select

_WORD = {DType.f32: DType.u32, DType.f64: DType.u64}
_WINDOW = 3  # words: one is lost to the size of m, and nearly one more where x is close to a multiple of pi


def sin(x: Node) -> Node:
    quarters, r = _reduce(abs(x))
    result = _sine(x, quarters, r)
    return select(bits(x) < 0, -result, result)


def cos(x: Node) -> Node:
    quarters, r = _reduce(abs(x))
    return _sine(x, quarters + 1, r)


def _sine(x: Node, quarters: Node, r: Node) -> Node:
    """Returns sin(quarters pi / 2 + r), or NaN if x is not finite."""
    square = r * r
    sine = fma(r * square, polynomial(square, SIN[r.dtype]), r)
    cosine = polynomial(square, (1, *COS[r.dtype]))
    result = select(equal(quarters & 1, 0), sine, cosine)
    return select(abs(x) < math.inf, select(equal(quarters & 2, 0), result, -result), math.nan)


def _reduce(size: Node) -> tuple[Node, Node]:
    """Returns the number of quarter turns modulo 4, and the remaining angle, which is at most 1."""
    width = size.dtype.bits
    high, low = _turns(size)
    quarters = (high + (1 << width - 3)) >> width - 2  # the nearest
    r = _radians(high - (quarters << width - 2), low, size.dtype)
    return select(size < 1, 0, quarters), select(size < 1, size, r)


def _turns(size: Node) -> tuple[Node, Node]:
    """Returns the first two words after the point of size / 2pi, for a size of at least 1."""
    fraction_bits = FRACTION_BITS[size.dtype]
    word = bitcast(size, _WORD[size.dtype])
    m = (word & (1 << fraction_bits) - 1) | 1 << fraction_bits
    first, second, third = _digits((word >> fraction_bits) - BIAS[size.dtype], size.dtype)
    low = m * second + _high_product(m, third)
    carry = cast(low < m * second, word.dtype)
    return m * first + _high_product(m, second) + carry, low


def _digits(exponent: Node, dtype: DType) -> list[Node]:
    """Returns the first words after the point of 2^e / 2pi, with e = `exponent` - fraction bits."""
    width = dtype.bits
    positions = (BIAS[dtype] + 1) // width
    count = positions + _WINDOW
    digits = int(TURNS_PER_RADIAN, 16) >> 4 * len(TURNS_PER_RADIAN) + FRACTION_BITS[dtype] - count * width
    words = [constant((digits >> i * width) % (1 << width), exponent.dtype) for i in reversed(range(count))]
    # A shift by whole words, with no table to load from: each bit of the count takes one round of selects.
    while positions := positions // 2:
        skips = not_equal(exponent & positions * width, 0)
        words = [select(skips, words[i + positions], words[i]) for i in range(positions + _WINDOW)]
    shift = exponent & width - 1
    return [(words[i] << shift) | (words[i + 1] >> 1 >> width - 1 - shift) for i in range(_WINDOW)]


def _high_product(a: Node, b: Node) -> Node:
    """Returns the word of a * b that multiplication drops. The top bit of `a` must be clear."""
    half = a.dtype.bits // 2
    mask = (1 << half) - 1
    a_high, a_low, b_high, b_low = a >> half, a & mask, b >> half, b & mask
    cross = a_low * b_high
    middle = a_high * b_low + (cross & mask) + (a_low * b_low >> half)
    return a_high * b_high + (cross >> half) + (middle >> half)


def _radians(high: Node, low: Node, dtype: DType) -> Node:
    """Converts a signed fraction of a turn to an angle, by half words, which a float holds exactly."""
    half = dtype.bits // 2
    mask = (1 << half) - 1
    pieces = [bits(bitcast(high, dtype)) >> half, high & mask, low >> half, low & mask]
    a, b, c, d = (small_to_float(n, dtype) * 2.0 ** (-half * i) for i, n in enumerate(pieces, start=1))
    upper = exact_sum(a, b)
    turns, error = exact_sum(upper.head, c)
    head, tail = split(2 * PI, FRACTION_BITS[dtype] + 1)
    return fma(turns, head, fma(turns, tail, (upper.tail + error + d) * head))
