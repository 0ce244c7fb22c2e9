"""Numbers stored as small integers: `real = (code - zero) * scale`. Products of codes are exact.

Scales and zeros broadcast against the tensor that they belong to.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

from glasswork.errors import DTypeError
from glasswork.graph.broadcasting import operand_for
from glasswork.graph.movement import replaced
from glasswork.graph.precision import widen
from glasswork.graph.products import matmul
from glasswork.graph.reductions import restore
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.node import Node, make
from glasswork.ir.op import Op

_SMALLEST = 1e-30  # of a largest magnitude. The reciprocal of a scale below this could overflow.
_RELATIVE_LARGEST = 4  # Divided by any float32 it stays normal, so no processor flushes it to zero.


class CodeLimits(NamedTuple):
    """Bounds a vector of codes. By Cauchy and Schwarz, no part of a dot product exceeds that of two norms."""

    norm: int
    magnitude: int


def to_codes(steps: Node, zero: Node, assume: Assumptions) -> Node:
    """Returns the saturated codes, of the type of `zero`, that lie nearest to so many steps from it."""
    whole = make(Op.ROUND, widen(steps))
    return ops.cast(whole + operand_for(ops.cast(zero, whole.dtype), whole.shape, assume), zero.dtype)


def from_codes(codes: Node, zero: Node, assume: Assumptions) -> Node:
    """Returns how many steps each code lies from `zero`, as int32."""
    return ops.cast(codes, DType.i32) - operand_for(ops.cast(zero, DType.i32), codes.shape, assume)


def integer_matmul(a: Node, a_zero: Node, b: Node, b_zero: Node, assume: Assumptions) -> Node:
    """Returns `(a - a_zero) @ (b - b_zero)` of bytes, as int32. Each zero broadcasts to its codes."""
    for codes in (a, b):
        if codes.dtype not in (DType.i8, DType.u8):
            raise DTypeError(f"expected int8 or uint8 to multiply, but found {codes.dtype.value}")
    return matmul(from_codes(a, a_zero, assume), from_codes(b, b_zero, assume), assume)


# Scales that are taken from the values themselves. One that is not finite still shows in the results.


def largest_magnitude(x: Node, axes: Sequence[int]) -> Node:
    return ops.maximum(ops.reduce(abs(x), Op.MAX, axes), _SMALLEST)


def to_steps(x: Node, scale: Node, axes: Sequence[int], dtype: DType) -> Node:
    """Returns the nearest whole multiples of a scale, which lacks the `axes`."""
    return ops.cast(make(Op.ROUND, x * restore(1 / scale, axes, x.shape)), dtype)


def scale_by_norm(
    x: Node, summed: Sequence[int], slid: Sequence[int], terms: int, taps: int, limits: CodeLimits
) -> Node:
    """Returns the scale under which the codes of any sum of `terms` products keep to the limits.

    A sum runs along the axes `summed`, at `taps` places along the axes `slid`. The scale lacks all of these.
    """
    axes = sorted([*summed, *slid])
    largest = largest_magnitude(x, axes)
    # Its squares neither overflow nor vanish.
    relative = x * restore(_RELATIVE_LARGEST / largest, axes, x.shape)
    energy = ops.reduce(relative * relative, Op.ADD, summed)
    energy = ops.reduce(energy, Op.MAX, [axis - sum(k < axis for k in summed) for axis in slid])
    room = limits.norm - sqrt(terms) / 2  # Rounding moves each code by a half at the most.
    # The largest element gets a whole code, so that a row of equal ones has no error to add up.
    largest_code = _RELATIVE_LARGEST * room / sqrt(taps) / ops.sqrt(energy)
    return largest / make(Op.FLOOR, ops.minimum(largest_code, limits.magnitude))


def in_blocks(x: Node, axis: int, block: int, bits: int) -> tuple[Node, Node]:
    """Returns int8 codes of 4 or 8 bits, with `axis` cut in two, and a float scale for each block."""
    blocks = ops.reshape(x, replaced(x.shape, axis, x.shape[axis] // block, block))
    if bits == 8:
        scale = largest_magnitude(blocks, [axis + 1]) / DType.i8.highest
        return to_steps(blocks, scale, [axis + 1], DType.i8), scale
    # The largest magnitude gets the code -8, whatever its sign, so that all sixteen codes are used.
    largest, highest = largest_magnitude(blocks, [axis + 1]), ops.reduce(blocks, Op.MAX, [axis + 1])
    # Beside codes so short, a scale is worth shortening too. bfloat16 keeps its range.
    scale = ops.cast(ops.cast(ops.select(highest < largest, largest, -largest) / 8, DType.bf16), x.dtype)
    return ops.minimum(ops.maximum(to_steps(blocks, scale, [axis + 1], DType.i8), -8), 7), scale


def in_bounded_blocks(x: Node, axis: int, block: int, limits: CodeLimits) -> tuple[Node, Node]:
    """Returns what `in_blocks` does, with the codes of each block within the limits."""
    blocks = ops.reshape(x, replaced(x.shape, axis, x.shape[axis] // block, block))
    scale = scale_by_norm(blocks, [axis + 1], [], block, 1, limits)
    return to_steps(blocks, scale, [axis + 1], DType.i8), scale


def from_blocks(codes: Node, scale: Node, axis: int) -> Node:
    """Undoes `in_blocks`."""
    values = ops.cast(codes, scale.dtype) * restore(scale, [axis + 1], codes.shape)
    shape = codes.shape
    return ops.reshape(values, (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]))


def block_size(extent: int, most: int) -> int:
    """Returns the longest block that divides an axis and fills whole words, or else the whole axis."""
    return next((n for n in range(most, most // 4 - 1, -8) if extent % n == 0), extent)
