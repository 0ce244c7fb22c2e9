"""Converts to and from float16 and bfloat16 with integer operations.

Narrowing rounds to the nearest value, and a tie to the even one. Subnormals, infinities and signs are kept,
and a NaN stays a NaN.
"""

from __future__ import annotations

import math

from glasswork.codegen.maths.floats import BIAS, FRACTION_BITS, bits, bits_of
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, constant
from glasswork.ir.op import Op
from glasswork.ir.ops import bitcast, cast, equal, minimum, select
from glasswork.ir.target import Target

_SIGN = 0x8000
_F16_INFINITY = 0x7C00
_F16_NAN = 0x7E00
_BF16_NAN = 0x7FC0
_F16_LEAST_NORMAL = 2.0**-14
_F16_LEAST = 2.0**-24


def widen(x: Node, target: Target) -> Node:
    """Returns a 16-bit float as the equal float32, and any other type as it is."""
    if not x.dtype.is_half:
        return x
    if x.op is Op.CONSTANT:
        return constant(x.array, DType.f32)
    if x.dtype is DType.f16 and target.has_half_casts:
        return cast(x, DType.f32)
    word = cast(bitcast(x, DType.u16), DType.i32)
    return bitcast(word << 16 if x.dtype is DType.bf16 else _from_f16(word), DType.f32)


def convert(x: Node, dtype: DType, target: Target) -> Node:
    """Converts `x`, which is not a 16-bit float, to any type."""
    if not dtype.is_half:
        return cast(x, dtype)
    # Through float32, a float64 would be rounded twice. An integer that it rounds is infinite in float16.
    if (x.dtype, dtype) != (DType.f64, DType.f16):
        x = cast(x, DType.f32)
    if (x.dtype, dtype) == (DType.f32, DType.f16) and target.has_half_casts:
        return cast(x, dtype)
    word = _to_bf16(x) if dtype is DType.bf16 else _to_f16(x)
    return bitcast(cast(word | (bits(x) >> x.dtype.bits - 16) & _SIGN, DType.u16), dtype)


def _from_f16(word: Node) -> Node:
    size = word & _SIGN - 1
    moved = size << _extra_bits(DType.f32)
    ruler = _subnormal_ruler(DType.f32)
    subnormal = bits(bitcast(size + bits_of(ruler, DType.f32), DType.f32) - ruler)
    finite = select(size < 1 << FRACTION_BITS[DType.f16], subnormal, moved + _extra_bias(DType.f32))
    return select(size < _F16_INFINITY, finite, moved | bits_of(math.inf, DType.f32)) | (word & _SIGN) << 16


def _to_f16(x: Node) -> Node:
    """Returns the bits of the magnitude in float16."""
    size = abs(x)
    ruler = _subnormal_ruler(x.dtype)
    subnormal = bits(size + ruler) - bits_of(ruler, x.dtype)
    normal = _round_off(bits(size) - _extra_bias(x.dtype), _extra_bits(x.dtype))
    number = select(size < _F16_LEAST_NORMAL, subnormal, minimum(normal, _F16_INFINITY))
    return select(equal(x, x), number, _F16_NAN)


def _to_bf16(x: Node) -> Node:
    """Returns the bits of the magnitude in bfloat16."""
    return select(equal(x, x), _round_off(bits(abs(x)), 16), _BF16_NAN)


def _round_off(word: Node, count: int) -> Node:
    """Drops the low bits, rounding to even. A carry out of the fraction rightly raises the exponent."""
    is_odd = (word >> count) & 1
    return (word + ((1 << count - 1) - 1) + is_odd) >> count


def _subnormal_ruler(dtype: DType) -> float:
    """Returns the float above which floats are as far apart as float16's subnormals."""
    return _F16_LEAST * (1 << FRACTION_BITS[dtype])


def _extra_bits(dtype: DType) -> int:
    return FRACTION_BITS[dtype] - FRACTION_BITS[DType.f16]


def _extra_bias(dtype: DType) -> int:
    return BIAS[dtype] - BIAS[DType.f16] << FRACTION_BITS[dtype]
