"""Restates a product of dequantised operands as a product of their codes.

    sum((a - za) * sa * (b - zb) * sb)   ->   (sum(a * b) - za * sum(b - zb) - zb * sum(a)) * sa * sb

The sums are exact in int32, so the target decides only how the codes are stored: with the signs and in the
width that its dot products take. Whatever follows from weights alone is worked out at load. Scales that
change along the sum cut it into blocks, which are summed as integers and then scaled and added as floats.
"""

from __future__ import annotations

from collections.abc import Container
from functools import partial, reduce
from math import gcd, prod
from string import ascii_letters
from typing import NamedTuple

from glasswork.graph.broadcasting import positions
from glasswork.graph.movement import narrow, repeat, replaced
from glasswork.ir import ops
from glasswork.ir.dtype import BYTES, DType
from glasswork.ir.index import Dim, bounds, product
from glasswork.ir.node import Node, constant
from glasswork.ir.op import Op
from glasswork.ir.ranges import value_range
from glasswork.ir.target import Target
from glasswork.ir.types import split_spec
from glasswork.kernel.estimates import typical
from glasswork.kernel.kernel import NIBBLE
from glasswork.passes.codes import (
    NO_ZERO,
    Quantised,
    combined,
    compact,
    laid,
    quantised,
    recast,
    recoded,
    restored,
    run_lengths,
)

_SHORTEST_BLOCK = 16  # With fewer terms, scaling each block costs more than integers save.
_WORD = 4  # bytes


class Factor(NamedTuple):
    """Holds an operand's codes, zeros and scales. The last two have extent 1 where they do not vary."""

    codes: Node
    zero: Node
    scale: Node | None
    letters: str
    is_short: bool = False  # whether its codes are bytes that span at most 4 bits

    def extent(self, letter: str) -> Dim:
        return self.codes.shape[self.letters.index(letter)]

    def split(self, letter: str, letters: str, sizes: list[Dim]) -> Factor:
        """Returns it with one axis cut into several. Zeros and scales may vary along the first of them."""
        at = self.letters.index(letter)

        def cut(x: Node) -> Node:
            own = sizes if x is self.codes else [x.shape[at], *[1] * (len(sizes) - 1)]
            return ops.reshape(x, replaced(x.shape, at, *own))

        parts = Quantised(*self[:3]).moved(cut)
        return Factor(*parts, self.letters.replace(letter, letters), self.is_short)


def multiply_codes(
    node: Node, static: Container[Node], target: Target, sums: DType = DType.i32
) -> Node | None:
    """Returns the contraction as one of integers, if both its operands are dequantised.

    With `sums` of int16, the weights must be small bytes, and the sum of each block must fit that type.
    """
    *spellings, result = split_spec(node.attrs["spec"])
    summed = [letter for letter in spellings[0] if letter not in result]
    found = [quantised(x) for x in node.inputs]
    if not (found[0] and found[1]) or set(summed) != set(spellings[1]) - set(result) or not summed:
        return None
    pairs = sorted(zip(filter(None, found), spellings, strict=True), key=lambda pair: pair[0].codes in static)
    runs = [_runs(x, letters) for x, letters in pairs]
    extents = dict(zip(pairs[0][1], pairs[0][0].codes.shape, strict=True))
    blocks = {c: _common_run(runs[0][c], runs[1][c], extents[c]) for c in summed}
    blocks = {c: run for c, run in blocks.items() if run != extents[c]}
    if blocks and (
        sum(extents[c] != 1 for c in summed) > 1 or target.gpu or typical(*blocks.values()) < _SHORTEST_BLOCK
    ):
        return None
    depth = bounds(product(blocks.get(c, extents[c]) for c in summed))[1]
    if node.dtype.is_float and depth * prod(x.largest_step for x, _ in pairs) > DType.i32.highest:
        return None
    a, b = (_factor(x, letters, blocks) for x, letters in pairs)
    spare = iter(c for c in ascii_letters if c not in node.attrs["spec"])
    for letter, run in blocks.items():
        result = result[:-1] + (outer := next(spare)) + result[-1:]
        a, b = (x.split(letter, outer + letter, [extents[letter] // run, run]) for x in (a, b))
    inner = _innermost(a, summed)
    nibbles = inner is not None and b.codes in static and _has_nibbles(b, inner, _WORD)
    in_halves = sums is DType.i16 and target.favours_small_bytes
    a, b = _in_target_types(a, b, inner, target, nibbles or in_halves)
    size = target.dot_size(a.codes.dtype, b.codes.dtype, nibbles or in_halves)
    if inner and b.codes in static:
        a, b = _in_whole_words(a, b, inner, size)
    corrections = _corrections(a, b, result)
    if inner and b.codes in static and _has_nibbles(b, inner, size):
        a, b = _in_nibbles(a, b, inner, next(spare) + next(spare), size)
    y = ops.contract(a.codes, b.codes, f"{a.letters},{b.letters}->{result}", sums if in_halves else DType.i32)
    y = ops.cast(y, DType.i32)
    for correction in corrections:
        y -= restored(correction, y.shape)
    if in_halves:  # The sum of shifted codes has wrapped, so only the low 16 bits are right.
        y = y << 16 >> 16
    scales = [laid(x.scale, x.letters, result) for x in (a, b) if x.scale is not None]
    if not blocks:
        return _scaled(ops.cast(y, node.dtype), scales)
    at = max(0, y.rank - 2)
    by_block = [x for x in scales if x.rank and x.shape[at] != 1]
    others = [ops.reshape(x, replaced(x.shape, at)) if x.rank else x for x in scales if x not in by_block]
    return _scaled(ops.reduce(_scaled(ops.cast(y, node.dtype), by_block), Op.ADD, [at]), others)


def _scaled(y: Node, scales: list[Node]) -> Node:
    return y * restored(reduce(partial(combined, Op.MUL), scales), y.shape) if scales else y


def decode_in_place(node: Node, static: Container[Node]) -> Node | None:
    """Returns a product of floats and quantised weights, in a form that a kernel decodes as it goes."""
    *spellings, result = split_spec(node.attrs["spec"])
    (x, left), (weights, right) = sorted(
        zip(node.inputs, spellings, strict=True), key=lambda pair: pair[0] in static
    )
    found = quantised(weights) if weights in static and x not in static else None
    summed = [c for c in right if c in left and c not in result]
    if found is None or not summed:
        return None
    runs, spare = _runs(found, right), iter(c for c in ascii_letters if c not in node.attrs["spec"])
    inner = max(summed, key=lambda c: typical(weights.shape[right.index(c)]))
    a, b = Factor(x, NO_ZERO, None, left), _factor(found, right, {inner: runs[inner]})
    if runs[inner] not in (1, b.extent(inner)):
        outer, sizes = next(spare), [b.extent(inner) // runs[inner], runs[inner]]
        a, b = (each.split(inner, outer + inner, sizes) for each in (a, b))
    if runs[inner] != 1 and _has_nibbles(b, inner, 1):
        a, b = _in_nibbles(a, _shifted(b, DType.u8), inner, next(spare) + next(spare), 1)
    scale = None if b.scale is None else restored(b.scale, b.codes.shape)
    decoded = Quantised(b.codes, restored(b.zero, b.codes.shape), scale).decoded(node.dtype)
    return ops.contract(a.codes, decoded, f"{a.letters},{b.letters}->{result}")


def flipped(codes: Node) -> Node:
    """Returns bytes of the other signedness, which are 128 more or less."""
    dtype = DType.u8 if codes.dtype.is_signed else DType.i8
    return ops.bitcast(ops.bitcast(codes, DType.u8) ^ 128, dtype)


def _runs(x: Quantised, letters: str) -> dict[str, Dim]:
    shape = x.codes.shape
    both = zip(letters, run_lengths(x.zero, shape), run_lengths(x.scale, shape), shape, strict=True)
    return {letter: _common_run(*lengths) for letter, *lengths in both}


def _common_run(a: Dim, b: Dim, extent: Dim) -> Dim:
    if extent in (a, b):
        return b if a == extent else a
    return gcd(a, b) if isinstance(a, int) and isinstance(b, int) else 1


def _factor(x: Quantised, letters: str, blocks: dict[str, Dim]) -> Factor:
    def smallest(values: Node) -> Node:
        runs = zip(letters, run_lengths(values, x.codes.shape), x.codes.shape, strict=True)
        return compact(values, [n if run == n else blocks.get(letter, 1) for letter, run, n in runs])

    (low, high), scale = value_range(x.codes), None if x.scale is None else smallest(x.scale)
    return Factor(x.codes, smallest(x.zero), scale, letters, x.codes.dtype in BYTES and high - low <= NIBBLE)


def _innermost(a: Factor, summed: list[str]) -> str | None:
    """Returns the summed axis along which codes can lie side by side. A depthwise filter has only taps."""
    source = a.codes.inputs[0] if a.codes.op is Op.WINDOW else a.codes
    return next((c for c in reversed(a.letters[: source.rank]) if c in summed and a.extent(c) != 1), None)


def _in_target_types(
    a: Factor, b: Factor, inner: str | None, target: Target, is_small: bool
) -> tuple[Factor, Factor]:
    """Converts the codes to the target's types. `b`, the weights if either is, gives way at load."""
    if DType.i16 in (a.codes.dtype, b.codes.dtype):
        return a, _shifted(b, DType.i8) if b.is_short else b
    if inner is None:  # There are few weights, and with their zeros taken out the windows need no sums.
        steps = Quantised(b.codes, restored(b.zero, b.codes.shape)).decoded(DType.i16)
        return a, Factor(steps, NO_ZERO, b.scale, b.letters)
    if target.dot_size(DType.u8, DType.i8, is_small) == 4:
        if b.is_short and a.codes.dtype.is_signed:
            return a, _shifted(b, DType.u8)
        return _shifted(a, DType.u8), _shifted(b, DType.i8)
    if target.dot_size(DType.i8, DType.i8) == 4:
        return _shifted(a, DType.i8), _shifted(b, DType.i8)
    wide = a if target.gpu else a._replace(codes=recoded(a.codes, lambda x: recast(x, DType.i16)))
    return wide, _shifted(b, DType.i8)


def _shifted(x: Factor, dtype: DType) -> Factor:
    """Returns the same values as bytes of this type. Codes of 4 bits come to lie from 0 to 15."""
    if x.is_short:
        low = int(value_range(x.codes)[0])
        codes = recoded(x.codes, lambda codes: ops.bitcast(codes - low if low else codes, dtype))
        return x._replace(codes=codes, zero=_plus(x.zero, -low))
    if x.codes.dtype is dtype:
        return x
    return x._replace(codes=recoded(x.codes, flipped), zero=_plus(x.zero, -128 if dtype.is_signed else 128))


def _plus(zero: Node, amount: int) -> Node:
    if zero.op is Op.CONSTANT:
        return constant(zero.array + amount, DType.i32)
    return zero + amount if amount else zero


def _in_whole_words(a: Factor, b: Factor, inner: str, size: int) -> tuple[Factor, Factor]:
    """Pads a short axis, such as an image's three channels, with terms that add nothing."""
    extra = -a.extent(inner) % size
    (low, high), dtype = value_range(a.zero), a.codes.dtype
    if extra == 0 or a.zero.rank or low < dtype.lowest or high > dtype.highest:
        return a, b
    longer = _padded(a.codes, a.letters.index(inner), extra, recast(a.zero, dtype))
    weights = _padded(b.codes, b.letters.index(inner), extra, constant(0, b.codes.dtype))
    return a._replace(codes=longer), b._replace(codes=weights)


def _padded(x: Node, axis: int, extra: Dim, fill: Node) -> Node:
    """Pads beneath a window, and within a pad that is there already."""
    if x.op is Op.WINDOW and axis not in x.attrs["axes"]:
        return x.with_inputs([_padded(x.inputs[0], axis, extra, fill)])
    widths: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    if x.op is Op.PAD and x.inputs[1] is fill:
        x, widths = x.inputs[0], list(x.attrs["widths"])
    if (count := x.shape[axis]) in range(1, _WORD) and widths[axis] == (0, 0):
        # The stage that makes these few codes fills their word too, and so stores it whole.
        wrapped = narrow(repeat(x, replaced([1] * x.rank, axis, _WORD), each=False), axis, 0, count + extra)
        return ops.pad(
            ops.select(positions(wrapped.shape, axis) < ops.index(count), wrapped, fill), widths, fill
        )
    return ops.pad(x, replaced(widths, axis, (widths[axis][0], widths[axis][1] + extra)), fill)


def _corrections(a: Factor, b: Factor, result: str) -> list[Node]:
    """Returns what the zero points take from the sum of the codes' products."""
    terms = []
    for x, other, own_zero in ((a, b, b.zero), (b, a, NO_ZERO)):
        if x.zero is not NO_ZERO:
            steps = Quantised(other.codes, restored(own_zero, other.codes.shape)).decoded(DType.i32)
            axes = [k for k, letter in enumerate(other.letters) if letter not in result]
            sums = ops.reshape(
                ops.reduce(steps, Op.ADD, axes), [1 if k in axes else n for k, n in enumerate(steps.shape)]
            )
            terms.append(combined(Op.MUL, laid(x.zero, x.letters, result), laid(sums, other.letters, result)))
    return terms


def _has_nibbles(b: Factor, inner: str, size: int) -> bool:
    return b.is_short and b.extent(inner) % (2 * size) == 0


def _in_nibbles(a: Factor, b: Factor, inner: str, letters: str, size: int) -> tuple[Factor, Factor]:
    """Puts two codes in each byte, such that a word of bytes unpacks to two words of neighbouring codes.

    The codes of `b` have to lie from 0 to 15, as `_shifted` leaves them.
    """
    sizes = [b.extent(inner) // (2 * size), 2, size]
    a, b = (x.split(inner, letters + inner, sizes) for x in (a, b))
    half, shape = b.letters.index(letters[1]), b.codes.shape
    low, high = (narrow(ops.bitcast(b.codes, DType.u8), half, k, 1) for k in range(2))
    shifts = ops.reshape(ops.cast(ops.iota(2) * 4, DType.u8), replaced([1] * len(shape), half, 2))
    codes = ops.expand(low | high << 4, shape) >> ops.expand(shifts, shape) & NIBBLE
    return a, b._replace(codes=ops.bitcast(codes, b.codes.dtype))
