"""The discrete Fourier transform along the last axis, as contractions with matrices of roots of unity.

A long transform whose length has factors is two shorter ones, by Cooley and Tukey's identity.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from glasswork.graph.broadcasting import positions
from glasswork.graph.movement import move_axis
from glasswork.graph.reductions import restore
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import product
from glasswork.ir.node import Node, elementwise, make
from glasswork.ir.op import Op

# Up to this length, one matrix product costs less than two smaller ones and the pass between them.
_DIRECT = 64


class Complex(NamedTuple):
    real: Node
    imag: Node


def transform(x: Complex, length: int, *, inverse: bool = False) -> Complex:
    """Transforms the last axis, which has this `length`. The inverse is not divided by the length."""
    sign, lead = 1 if inverse else -1, x.real.shape[:-1]
    rows = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if length <= _DIRECT or rows == 1:
        flat = (ops.reshape(part, (product(lead), length)) for part in x)
        y = _product(Complex(*flat), _roots(length, length, length, sign, x.real.dtype))
        return Complex(*(ops.reshape(part, x.real.shape) for part in y))
    columns = length // rows
    x = Complex(*(_swapped(ops.reshape(part, (*lead, rows, columns))) for part in x))
    a, b = transform(x, rows, inverse=inverse)
    c, d = (restore(r, range(len(lead)), a.shape) for r in _roots(columns, rows, length, sign, a.dtype))
    y = transform(Complex(_swapped(a * c - b * d), _swapped(a * d + b * c)), columns, inverse=inverse)
    return Complex(*(ops.reshape(_swapped(part), (*lead, length)) for part in y))


def _swapped(x: Node) -> Node:
    return move_axis(x, x.rank - 1, x.rank - 2)


def _product(x: Complex, matrix: Complex) -> Complex:
    ac, ad, bc, bd = (ops.contract(part, roots, "mk,kn->mn") for part in x for roots in matrix)
    return Complex(ac - bd, ad + bc)


def _roots(rows: int, columns: int, order: int, sign: int, dtype: DType) -> Complex:
    """Returns the `order`th root of unity, to the power of each row times each column."""
    powers = elementwise(Op.REM, positions((rows, columns), 0) * positions((rows, columns), 1), order)
    angles = ops.cast(powers, dtype) * (sign * 2 * math.pi / order)
    return Complex(make(Op.COS, angles), make(Op.SIN, angles))
