"""Number formats of 8 bits or fewer. No kernel knows them: a value is a u8 that holds its code.

`encode` and `decode` are ordinary integer and float arithmetic, so they fuse, and run on every device.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from glasswork.graph.elementary import is_nan, signbit
from glasswork.graph.movement import narrow
from glasswork.graph.reductions import restore
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Shape, product
from glasswork.ir.node import Node, make
from glasswork.ir.op import Op

Rounding: TypeAlias = Literal["up", "down", "nearest"]

# The width of the fraction, the bias of the exponent, and the integers of the same size.
_LAYOUTS = {DType.f32: (23, 127, DType.i32), DType.f64: (52, 1023, DType.i64)}


@dataclass(frozen=True)
class SmallInteger:
    name: str  # as the ml_dtypes package spells it
    bits: int
    is_signed: bool

    @property
    def range(self) -> tuple[int, int]:
        lowest = -(1 << self.bits - 1) if self.is_signed else 0
        return lowest, lowest + (1 << self.bits) - 1

    def decode(self, codes: Node) -> Node:
        spare = 8 - self.bits
        return ops.bitcast(codes << spare, DType.i8 if self.is_signed else DType.u8) >> spare

    def encode(self, x: Node, *, saturate: bool, rounding: Rounding) -> Node:
        """Encodes `x`. An integer wraps, and a float out of range gives 0, as in the ml_dtypes package."""
        if x.dtype.is_float:
            lowest, highest = self.range
            x = ops.cast(ops.select((x > lowest - 1) & (x < highest + 1), x, 0), DType.i8)
        return ops.cast(x, DType.u8) & (1 << self.bits) - 1


@dataclass(frozen=True)
class SmallFloat:
    """A sign, an exponent and a fraction, with subnormal numbers. The codes here are without the sign."""

    name: str
    bits: int
    fraction: int  # bits
    bias: int
    largest: int  # the code of the largest finite number
    nan: int  # If that is the sign bit alone, there is no negative zero.
    infinity: int | None = None
    is_finite: bool = False  # It has no NaN either: `nan` is only what one turns into.

    @property
    def _sign(self) -> int:
        return 1 << self.bits - 1

    @property
    def _least(self) -> float:
        return 2.0 ** (1 - self.bias - self.fraction)

    def decode(self, codes: Node) -> Node:
        width, bias, integer = _LAYOUTS[DType.f32]
        codes = ops.cast(codes, integer)
        size = codes & self._sign - 1
        normal = ops.bitcast((size << width - self.fraction) + (bias - self.bias << width), DType.f32)
        x = ops.select(size < 1 << self.fraction, ops.cast(size, DType.f32) * self._least, normal)
        if not self.is_finite:
            x = ops.select(ops.equal(codes, self.nan) | (size > self.largest), math.nan, x)
        if self.infinity is not None:
            x = ops.select(ops.equal(size, self.infinity), math.inf, x)
        return ops.select(ops.equal(codes & self._sign, 0), x, -x)

    def encode(self, x: Node, *, saturate: bool, rounding: Rounding) -> Node:
        """Encodes `x`, rounding to the nearest and halves to even, whatever `rounding` says."""
        x = ops.cast(x, DType.f64 if x.dtype is DType.f64 else DType.f32)
        width, bias, integer = _LAYOUTS[x.dtype]
        word, dropped = ops.bitcast(abs(x), integer), width - self.fraction
        rounded = word + ((1 << dropped - 1) - 1) + (word >> dropped & 1) >> dropped
        subnormal = ops.cast(make(Op.ROUND, abs(x) * (1 / self._least)), integer)
        is_subnormal = abs(x) < self._least * (1 << self.fraction)
        size = ops.select(is_subnormal, subnormal, rounded - (bias - self.bias << self.fraction))
        beyond = self.largest if saturate or self.is_finite else self.infinity or self.nan
        size = ops.select(is_nan(x), self.nan, ops.select(size > self.largest, beyond, size))
        is_negative = signbit(x)
        if self.nan == self._sign and not self.is_finite:
            is_negative &= size > 0
        return ops.cast(ops.select(is_negative, size | self._sign, size), DType.u8)


@dataclass(frozen=True)
class PowerOfTwo:
    """Only an exponent, biased as that of float32. There is no zero, and the last code is NaN."""

    name: str
    bits: int = 8

    def decode(self, codes: Node) -> Node:
        width, _, integer = _LAYOUTS[DType.f32]
        x = ops.bitcast(ops.maximum(ops.cast(codes, integer) << width, 1 << width - 1), DType.f32)
        return ops.select(ops.equal(codes, 255), math.nan, x)

    def encode(self, x: Node, *, saturate: bool, rounding: Rounding) -> Node:
        x = ops.cast(x, DType.f64)  # where no power that has a code is subnormal
        width, bias, integer = _LAYOUTS[DType.f64]
        carry = {"up": (1 << width) - 1, "nearest": 1 << width - 1, "down": 0}[rounding]
        codes = (ops.bitcast(abs(x), integer) + carry >> width) - (bias - _LAYOUTS[DType.f32][1])
        codes = ops.minimum(ops.maximum(codes, 0), 254 if saturate else 255)
        return ops.cast(ops.select(is_nan(x), 255, codes), DType.u8)


Format: TypeAlias = SmallInteger | SmallFloat | PowerOfTwo

FORMATS: dict[str, Format] = {
    format.name: format
    for format in (
        SmallInteger("int2", 2, is_signed=True),
        SmallInteger("int4", 4, is_signed=True),
        SmallInteger("uint2", 2, is_signed=False),
        SmallInteger("uint4", 4, is_signed=False),
        SmallFloat("float4_e2m1fn", 4, fraction=1, bias=1, largest=0x7, nan=0x8, is_finite=True),
        SmallFloat("float8_e4m3fn", 8, fraction=3, bias=7, largest=0x7E, nan=0x7F),
        SmallFloat("float8_e4m3fnuz", 8, fraction=3, bias=8, largest=0x7F, nan=0x80),
        SmallFloat("float8_e5m2", 8, fraction=2, bias=15, largest=0x7B, nan=0x7E, infinity=0x7C),
        SmallFloat("float8_e5m2fnuz", 8, fraction=2, bias=16, largest=0x7F, nan=0x80),
        PowerOfTwo("float8_e8m0fnu"),
    )
}


def unpack(packed: Node, bits: int, shape: Shape) -> Node:
    """Returns one code to a byte, from bytes that each hold several, the first in the lowest bits."""
    grid = (packed.size, 8 // bits)
    shifts = restore(ops.cast(ops.iota(8 // bits) * bits, DType.u8), [0], grid)
    codes = restore(packed, [1], grid) >> shifts & (1 << bits) - 1
    return ops.reshape(narrow(ops.reshape(codes, [codes.size]), 0, 0, product(shape)), shape)
