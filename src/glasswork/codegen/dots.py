"""Emits dot products of words, with the target's instruction if it has one for the types and lanes.

Integer sums wrap and never saturate, so every way gives the same bits. x86's `pmaddubsw` would saturate on
whole bytes, so it serves only where one operand has 4 bits, or is known to be small enough for halves.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from glasswork.codegen.function import LlvmFunction
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node
from glasswork.ir.target import Target
from glasswork.kernel.kernel import NIBBLE

PMADDWD = {128: "x86.sse2.pmadd.wd", 256: "x86.avx2.pmadd.wd", 512: "x86.avx512.pmaddw.d.512"}
PMADDUBSW = {128: "x86.ssse3.pmadd.ub.sw.128", 256: "x86.avx2.pmadd.ub.sw", 512: "x86.avx512.pmaddubs.w.512"}

_Typed: TypeAlias = tuple[str, str]  # an LLVM type and a value


def has_instruction(dot: Node, target: Target) -> bool:
    fits = dot.dtype.bits == 32 and _bits(dot) in PMADDWD and _bits(dot) <= 8 * target.vector_bytes
    a, b = dot.attrs["elements"]
    if dot.attrs["halves"]:
        return fits and target.has("ssse3")
    return fits and _size(dot) in {
        target.dot_size(a, b),
        target.dot_size(a, b, dot.attrs["nibbles"] is not None),
    }


def spelled_out(dot: Node) -> Node:
    """Returns the same sum by shifts, multiplications and additions."""
    total, *words = dot.inputs
    for k in range(_size(dot)):
        a, b = (
            ops.cast(ops.bitcast(ops.cast(word >> k * x.bits, DType[f"u{x.bits}"]), x), total.dtype)
            for word, x in zip(words, dot.attrs["elements"], strict=True)
        )
        a = a << 16 if dot.attrs["halves"] else a  # Nothing carries from the upper half into the other.
        total = ops.fma(a, b, total) if total.dtype.is_float else total + a * b
    return total


class _Halves(NamedTuple):
    """Describes a sum as an earlier one plus both 16-bit halves of each lane of a vector."""

    base: str
    vector: str
    bound: int  # of the magnitude of a half


class DotPrinter:
    def __init__(self, function: LlvmFunction, target: Target) -> None:
        self.function, self.target = function, target
        self._halves: dict[str, _Halves] = {}  # by the name of the sum

    def value(self, dot: Node, total: str, *words: str) -> str:
        """Emits the target's instruction and returns the new sum, given the operands as whole vectors."""
        function, size, elements = self.function, _size(dot), dot.attrs["elements"]
        sums, bits = f"<{dot.size} x {'float' if dot.dtype.is_float else 'i32'}>", _bits(dot)
        a, b = (self._unpacked(dot, word, dtype) for word, dtype in zip(words, elements, strict=True))
        if dot.dtype.is_float:
            name = f"x86.avx512bf16.dpbf16ps.{bits}"
        elif self.target.is_arm:
            name = f"aarch64.neon.{'s' if elements[0].is_signed else 'u'}dot"
        elif size == 4:
            a, b = (b, a) if elements[0].is_signed else (a, b)  # The unsigned bytes come first.
            if dot.attrs["halves"]:
                return self._add_to_halves(dot, total, a, b)
            if not self.target.has_vnni:
                return self._in_run(dot, total, a, b)
            name = f"x86.avx512.vpdpbusd.{bits}"
        elif self.target.has_vnni:
            name = f"x86.avx512.vpdpwssd.{bits}"
        else:
            return self._add_pairs(dot, total, a, b)
        return function.assign(function.call(sums, name, (sums, total), a, b))

    def _unpacked(self, dot: Node, word: str, dtype: DType) -> _Typed:
        count, bits = _bits(dot) // 32 * _size(dot), dtype.bits * _size(dot)
        type = f"<{count} x {'bfloat' if dtype.is_float else f'i{dtype.bits}'}>"
        value = self.function.pure(f"bitcast <{dot.size} x i{bits}> {word} to {type}")
        if bits == 32:
            return type, value
        wide = f"<{count} x i16>"
        return wide, self.function.pure(f"{'sext' if dtype.is_signed else 'zext'} {type} {value} to {wide}")

    def _add_pairs(self, dot: Node, total: str, a: _Typed, b: _Typed) -> str:
        function, sums = self.function, f"<{dot.size} x i32>"
        pairs = function.assign(function.call(sums, PMADDWD[_bits(dot)], a, b))
        return function.assign(f"add {sums} {total}, {pairs}")

    def _add_to_halves(self, dot: Node, total: str, unsigned: _Typed, signed: _Typed) -> str:
        function, sums, halves = self.function, f"<{dot.size} x i32>", f"<{_bits(dot) // 16} x i16>"
        pairs = function.assign(function.call(halves, PMADDUBSW[_bits(dot)], unsigned, signed))
        before = function.pure(f"bitcast {sums} {total} to {halves}")
        after = function.assign(f"add {halves} {before}, {pairs}")
        return function.pure(f"bitcast {halves} {after} to {sums}")

    def _in_run(self, dot: Node, total: str, unsigned: _Typed, signed: _Typed) -> str:
        """Adds a run of products with nibbles in 16 bits, for as long as that cannot overflow.

        Each step also widens the run so far. LLVM drops that wherever only the next step reads the sum.
        """
        function, halves = self.function, f"<{_bits(dot) // 16} x i16>"
        other = dot.attrs["elements"][1 - dot.attrs["nibbles"]]
        pairs = function.assign(function.call(halves, PMADDUBSW[_bits(dot)], unsigned, signed))
        run = _Halves(total, pairs, 2 * NIBBLE * int(max(-other.lowest, other.highest)))
        if (before := self._halves.get(total)) and before.bound + run.bound <= DType.i16.highest:
            vector = function.assign(f"add {halves} {before.vector}, {pairs}")
            # Without this empty instruction LLVM reorders the additions of a tile, and spills.
            vector = function.assign(f'call {halves} asm sideeffect "", "=v,0"({halves} {vector})')
            run = _Halves(before.base, vector, before.bound + run.bound)
        result = self._add_pairs(dot, run.base, (halves, run.vector), (halves, "splat (i16 1)"))
        self._halves[result] = run
        return result


def _bits(dot: Node) -> int:
    assert isinstance(dot.size, int)
    return 32 * dot.size


def _size(dot: Node) -> int:
    return int(dot.inputs[1].dtype.bits // dot.attrs["elements"][0].bits)
