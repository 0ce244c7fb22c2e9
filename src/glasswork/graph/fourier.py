"""The discrete Fourier transform along the last axis, as contractions with matrices of roots of unity.

A long transform whose length has factors is two shorter ones, by Cooley and Tukey's identity. A long one
whose length is prime is a convolution of a length that has factors, by Bluestein's.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from glasswork.graph.broadcasting import positions
from glasswork.graph.movement import move_axis, narrow, pad_axis
from glasswork.graph.reductions import restore
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import product
from glasswork.ir.node import Node, elementwise, make
from glasswork.ir.op import Op

# Up to this length, one matrix product costs less than two smaller ones and the pass between them.
_DIRECT = 64
# Up to this prime length, one matrix product costs less than Bluestein's transforms of twice the length.
_DIRECT_PRIME = 256


class Complex(NamedTuple):
    real: Node
    imag: Node


def transform(x: Complex, length: int, *, inverse: bool = False) -> Complex:
    """Transforms the last axis, which has this `length`. The inverse is not divided by the length."""
    sign, lead = 1 if inverse else -1, x.real.shape[:-1]
    rows = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if rows == 1 and length > _DIRECT_PRIME:
        return _by_convolution(x, length, sign)
    if length <= _DIRECT or rows == 1:
        flat = (ops.reshape(part, (product(lead), length)) for part in x)
        y = _product(Complex(*flat), _roots(length, length, length, sign, x.real.dtype))
        return Complex(*(ops.reshape(part, x.real.shape) for part in y))
    columns = length // rows
    x = Complex(*(_swapped(ops.reshape(part, (*lead, rows, columns))) for part in x))
    x = _times(transform(x, rows, inverse=inverse), _roots(columns, rows, length, sign, x.real.dtype))
    y = transform(Complex(*map(_swapped, x)), columns, inverse=inverse)
    return Complex(*(ops.reshape(_swapped(part), (*lead, length)) for part in y))


def _by_convolution(x: Complex, length: int, sign: int) -> Complex:
    """Transforms by 2jk = j² + k² - (k - j)², which makes the sum over j a convolution with a chirp."""
    size, axis, dtype = _with_small_factors(2 * length - 1), x.real.rank - 1, x.real.dtype
    place, distance = ops.iota(length), ops.minimum(ops.iota(size), size - ops.iota(size))
    chirp = _powers(place * place, 2 * length, sign, dtype)
    response = transform(_powers(distance * distance, 2 * length, -sign, dtype), size)
    padded = Complex(*(pad_axis(part, axis, 0, size - length) for part in _times(x, chirp)))
    y = transform(_times(transform(padded, size), response), size, inverse=True)
    return _times(Complex(*(narrow(part, axis, 0, length) / size for part in y)), chirp)


def _with_small_factors(least: int) -> int:
    """Rounds up to a power of two times a number of at most 16."""
    power = 1 << max(0, least.bit_length() - 4)
    return -(-least // power) * power


def _times(x: Complex, factors: Complex) -> Complex:
    """Multiplies elements. The factors have only the last axes."""
    a, b = x
    c, d = (restore(part, range(a.rank - part.rank), a.shape) for part in factors)
    return Complex(a * c - b * d, a * d + b * c)


def _swapped(x: Node) -> Node:
    return move_axis(x, x.rank - 1, x.rank - 2)


def _product(x: Complex, matrix: Complex) -> Complex:
    ac, ad, bc, bd = (ops.contract(part, roots, "mk,kn->mn") for part in x for roots in matrix)
    return Complex(ac - bd, ad + bc)


def _roots(rows: int, columns: int, order: int, sign: int, dtype: DType) -> Complex:
    """Returns the `order`th root of unity, to the power of each row times each column."""
    return _powers(positions((rows, columns), 0) * positions((rows, columns), 1), order, sign, dtype)


def _powers(exponents: Node, order: int, sign: int, dtype: DType) -> Complex:
    """Raises the `order`th root of unity to integer powers.

    The power -1 is exactly real, as the highest frequency of a real signal then is. Otherwise rounding would
    decide whether its phase is pi or -pi.
    """
    exponents = elementwise(Op.REM, exponents, order)
    angles = ops.cast(exponents, dtype) * (sign * 2 * math.pi / order)
    return Complex(make(Op.COS, angles), ops.select(ops.equal(2 * exponents, order), 0, make(Op.SIN, angles)))
