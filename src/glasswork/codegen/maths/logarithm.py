"""Computes log and log1p in float32 and float64.

With x = 2^n (1 + f) and 1 + f within a factor of sqrt 2 of 1, log(x) = n ln 2 + log(1 + f). The last term is
an odd series in s = f / (2 + f), which converges much faster than the one in f.
"""

from __future__ import annotations

import math
from fractions import Fraction

from glasswork.codegen.maths import pairs
from glasswork.codegen.maths.coefficients import LOG, LONG_LOG
from glasswork.codegen.maths.exponential import LN2_PARTS
from glasswork.codegen.maths.floats import (
    BIAS,
    FRACTION_BITS,
    bits,
    bits_of,
    polynomial,
    small_to_float,
    split,
)
from glasswork.codegen.maths.pairs import Pair
from glasswork.ir.node import Node, Operand, constant
from glasswork.ir.ops import bitcast, equal, fma, select


def log(x: Node) -> Node:
    return _with_special_cases(x, _log_plus(x, 0))


def log1p(x: Node) -> Node:
    """Returns log(1 + x), and puts back what the sum loses to rounding by the logarithm's slope."""
    rounded = x + 1
    lost = x - (rounded - 1)
    return select(equal(rounded, 1), x, _with_special_cases(rounded, _log_plus(rounded, lost / rounded)))


def log_as_pair(x: Node) -> Pair:
    """Returns log(x) to about 64 bits, for a float64 that is positive and finite."""
    n, f = _reduce(x)
    head, tail = LN2_PARTS[x.dtype]
    two_thirds = Pair(*(constant(c, x.dtype) for c in split(Fraction(2, 3), FRACTION_BITS[x.dtype] + 1)))
    s = pairs.divide(f, pairs.exact_sum(constant(2, x.dtype), f))
    square = pairs.multiply(s, s)
    series = square.head * polynomial(square.head, LONG_LOG[x.dtype])
    factor = pairs.add(two_thirds, Pair(series, constant(0, x.dtype)))
    cubic = pairs.multiply(pairs.multiply(square, s), factor)
    total = pairs.add(Pair(n * head, n * tail), pairs.add(Pair(s.head * 2, s.tail * 2), cubic))
    return pairs.exact_sum(*total)


def _log_plus(x: Node, small: Operand) -> Node:
    """Returns log(x) + small, for an x that is positive and finite."""
    n, f = _reduce(x)
    head, tail = LN2_PARTS[x.dtype]
    s = f / (f + 2)
    square = s * s
    # The series starts with 2s = f - s f. Starting from f, which is exact, hides most of the error of s.
    rest = fma(s, fma(square, polynomial(square, LOG[x.dtype]), -f), fma(n, tail, small))
    return fma(n, head, f) + rest


def _reduce(x: Node) -> tuple[Node, Node]:
    """Returns n and f, both exact, such that x = 2^n (1 + f)."""
    width = FRACTION_BITS[x.dtype]
    is_subnormal = x < 2.0 ** (1 - BIAS[x.dtype])
    normal = bits(select(is_subnormal, x * 2.0**width, x))
    exponent = (normal - bits_of(math.sqrt(0.5), x.dtype)) >> width
    n = small_to_float(exponent, x.dtype)
    return select(is_subnormal, n - width, n), bitcast(normal - (exponent << width), x.dtype) - 1


def _with_special_cases(x: Node, logarithm: Node) -> Node:
    special = select(equal(x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), logarithm, special)
