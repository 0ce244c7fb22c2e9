"""Follows sizes through arithmetic in floats, as exporters write it.

    int(floor(float(h) * 0.5))  ->  h // 2

Such a float is held as a *formula*: a scalar node whose leaves are constants and sizes. Floats round, so no
algebra is trusted. A formula of one size is computed for each value of that size up to a bound, and is
replaced by a quotient of integers only if that gives the same for all of them.
"""

from __future__ import annotations

from fractions import Fraction
from functools import lru_cache

import numpy as np

from glasswork.ir.dtype import Array, DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim
from glasswork.ir.node import Node, walk
from glasswork.ir.op import Op
from glasswork.program.segments import LARGEST_DENOMINATOR
from glasswork.reference import evaluate

_LARGEST_SIZE = 2**20  # that is tried. It takes some milliseconds.
_LARGEST_DIVISOR = 512  # A slope with a larger one could not be told from its neighbours.
_LARGEST_RESULT = 2**40  # so that the check cannot overflow
# Up to this, the rounded quotient is nearest to the true one, so a plan for fixed sizes finds the same ratio.
_LARGEST_NUMERATOR = 2**23 // LARGEST_DENOMINATOR - 1


def as_size(formula: Node, assume: Assumptions) -> Dim | None:
    """Returns integer arithmetic that gives the formula's value, if there is any."""
    leaves = [node for node in walk([formula]) if node.op is Op.INDEX]
    if len(leaves) != 1 or (line := _fit_line(formula)) is None:
        return None
    size, (slope, offset, divisor) = leaves[0].attrs["value"], line
    is_tried = assume.at_most(0, size) and assume.at_most(size, _LARGEST_SIZE)
    return (slope * size + offset) // divisor if is_tried else None


def as_ratio(formula: Node, assume: Assumptions) -> tuple[Dim, Dim] | None:
    """Returns the sizes that a formula divides, if it is just a size over a size."""
    while formula.op is Op.CAST and formula.dtype is DType.f32 and formula.inputs[0].dtype is DType.f64:
        formula = formula.inputs[0]
    if formula.op is not Op.DIV or formula.dtype.is_half:
        return None
    top, bottom = map(_whole_number, formula.inputs)
    if top is None or bottom is None or not (assume.at_most(1, top) and assume.at_most(1, bottom)):
        return None
    if formula.dtype is DType.f64:
        return top, bottom
    is_exact = assume.at_most(top, _LARGEST_NUMERATOR) and assume.at_most(bottom, LARGEST_DENOMINATOR)
    return (top, bottom) if is_exact else None


def value_now(formula: Node, assume: Assumptions) -> Array:
    """Returns the formula's value at the present sizes, and makes the plan good for those alone."""
    leaves = (node for node in walk([formula]) if node.op is Op.INDEX)
    return _compute(formula, {x: np.array(assume.fix(x.attrs["value"]), np.int64) for x in leaves})


def _whole_number(node: Node) -> Dim | None:
    if node.op is Op.CONSTANT and float(node.array).is_integer():
        return int(node.array)
    if node.op is Op.CAST and node.inputs[0].op is Op.INDEX:
        size: Dim = node.inputs[0].attrs["value"]
        return size
    return None


@lru_cache(maxsize=64)
def _fit_line(formula: Node) -> tuple[int, int, int] | None:
    """Returns `a`, `b` and `c` such that the formula of a size `x` is `(a*x + b) // c`, if there are any."""
    sizes = np.arange(_LARGEST_SIZE + 1, dtype=np.int64)
    values = _compute(formula, {x: sizes for x in walk([formula]) if x.op is Op.INDEX}).astype(np.float64)
    if not (np.abs(values) <= _LARGEST_RESULT).all():  # NaN too
        return None
    whole = values.astype(np.int64)
    slope = Fraction(int(whole[-1] - whole[0]), _LARGEST_SIZE).limit_denominator(_LARGEST_DIVISOR)
    a, c = slope.as_integer_ratio()
    b = int((c * whole - a * sizes).max())
    return (a, b, c) if np.array_equal((a * sizes + b) // c, values) else None


def _compute(formula: Node, sizes: dict[Node, Array]) -> Array:
    values = dict(sizes)
    for node in walk([formula], known=sizes):
        values[node] = evaluate(node, [values[x] for x in node.inputs])
    return values[formula]
