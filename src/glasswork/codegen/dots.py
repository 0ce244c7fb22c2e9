"""Emits dot products of words, with the target's instruction if it has one for the types and lanes.

Integer sums wrap and never saturate, so every way gives the same bits. That rules out x86's `pmaddubsw`.
"""

from __future__ import annotations

from glasswork.codegen.function import LlvmFunction
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node
from glasswork.ir.target import Target

PMADDWD = {128: "x86.sse2.pmadd.wd", 256: "x86.avx2.pmadd.wd", 512: "x86.avx512.pmaddw.d.512"}


def has_instruction(dot: Node, target: Target) -> bool:
    bits = 32 * dot.size
    fits = bits in PMADDWD and bits in range(8 * target.vector_bytes + 1)
    return fits and _size(dot) == target.dot_size(*dot.attrs["elements"])


def spelled_out(dot: Node) -> Node:
    """Returns the same sum by shifts, multiplications and additions."""
    total, *words = dot.inputs
    for k in range(_size(dot)):
        a, b = (
            ops.cast(ops.bitcast(ops.cast(word >> k * x.bits, DType[f"u{x.bits}"]), x), total.dtype)
            for word, x in zip(words, dot.attrs["elements"], strict=True)
        )
        total = ops.fma(a, b, total) if total.dtype.is_float else total + a * b
    return total


def instruction(dot: Node, function: LlvmFunction, target: Target, total: str, *words: str) -> str:
    """Returns the text of the last instruction, given the operands as whole vectors."""
    (lanes,), size, elements = dot.shape, _size(dot), dot.attrs["elements"]
    assert isinstance(lanes, int)
    sums, bits = f"<{lanes} x {'float' if dot.dtype.is_float else 'i32'}>", 32 * lanes

    def unpacked(word: str, dtype: DType) -> tuple[str, str]:
        type = f"<{lanes * size} x {'bfloat' if dtype.is_float else f'i{dtype.bits}'}>"
        value = function.pure(f"bitcast <{lanes} x i{dtype.bits * size}> {word} to {type}")
        if dtype.bits * size == 32:
            return type, value
        wide = f"<{lanes * size} x i16>"
        return wide, function.pure(f"{'sext' if dtype.is_signed else 'zext'} {type} {value} to {wide}")

    a, b = map(unpacked, words, elements)
    if dot.dtype.is_float:
        return function.call(sums, f"x86.avx512bf16.dpbf16ps.{bits}", (sums, total), a, b)
    if target.is_arm:
        return function.call(
            sums, f"aarch64.neon.{'s' if elements[0].is_signed else 'u'}dot", (sums, total), a, b
        )
    if size == 4:
        unsigned, signed = (b, a) if elements[0].is_signed else (a, b)
        return function.call(sums, f"x86.avx512.vpdpbusd.{bits}", (sums, total), unsigned, signed)
    if target.has_vnni:
        return function.call(sums, f"x86.avx512.vpdpwssd.{bits}", (sums, total), a, b)
    return f"add {sums} {total}, {function.assign(function.call(sums, PMADDWD[bits], a, b))}"


def _size(dot: Node) -> int:
    return int(dot.inputs[1].dtype.bits // dot.attrs["elements"][0].bits)
