"""Computes x to the power y, for integers, float32 and float64."""

from __future__ import annotations

import math

from glasswork.codegen.maths import pairs
from glasswork.codegen.maths.exponential import exp, exp_of_pair
from glasswork.codegen.maths.floats import clamp
from glasswork.codegen.maths.logarithm import log, log_as_pair
from glasswork.codegen.maths.rounding import round_
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, constant
from glasswork.ir.ops import cast, equal, not_equal, select

# Any base but 1 overflows or underflows by this power, and its product with a logarithm is still finite.
_HUGE_POWER = 2.0**64


def power(x: Node, y: Node) -> Node:
    if x.dtype.is_integer:
        return _integer_power(x, y)
    size = _positive_power(abs(x), y)
    is_whole = equal(round_(y), y)
    is_odd = is_whole & not_equal(round_(y * 0.5), y * 0.5)
    is_negative = (x < 0) | (1 / x < 0)  # -0.0 too
    result = select(is_odd & is_negative, -size, size)
    return select(~is_whole & (x < 0) & (x > -math.inf), math.nan, result)


def _positive_power(x: Node, y: Node) -> Node:
    """Returns exp(y log x). The product has extra bits, as its error is the result's relative error."""
    if x.dtype is DType.f32:
        result = cast(exp(cast(y, DType.f64) * log(cast(x, DType.f64))), DType.f32)
    else:
        limited = pairs.Pair(clamp(y, -_HUGE_POWER, _HUGE_POWER), constant(0, y.dtype))
        result = exp_of_pair(pairs.multiply(limited, log_as_pair(x)))
        at_the_ends = select(y > 0, x, select(y < 0, 1 / x, y))  # for an x of 0, infinity or NaN
        result = select((x > 0) & (x < math.inf), result, at_the_ends)
    return select(equal(x, 1) | equal(y, 0), 1, result)


def _integer_power(x: Node, y: Node) -> Node:
    """Raises by squaring, once for each bit of y. Where y is a constant, unused steps fold away."""
    result, square = constant(1, x.dtype), x
    for bit in range(x.dtype.bits - x.dtype.is_signed):
        result = select(not_equal(y & (1 << bit), 0), result * square, result)
        square = square * square
    if not x.dtype.is_signed:
        return result
    return select((y < 0) & not_equal(abs(x), 1), 0, result)
