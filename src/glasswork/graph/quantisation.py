"""Numbers stored as small integers: `real = (code - zero) * scale`. Products of codes are exact.

Scales and zeros broadcast against the tensor that they belong to.
"""

from __future__ import annotations

from functools import reduce

from glasswork.errors import DTypeError, ShapeError
from glasswork.graph.broadcasting import apply, describe, operand_for
from glasswork.graph.movement import narrow, squeeze, unsqueeze
from glasswork.graph.precision import widen
from glasswork.graph.products import matmul
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import ceil_div
from glasswork.ir.node import Node, constant, make
from glasswork.ir.op import Op

# Two signed bytes multiply to at most 2^14, and float32 holds every integer up to 2^24.
_EXACT_TERMS = 1024


def to_codes(steps: Node, zero: Node, assume: Assumptions) -> Node:
    """The codes, of the type of `zero`, that lie nearest to so many steps from it. They saturate."""
    whole = make(Op.ROUND, widen(steps))
    return ops.cast(whole + operand_for(ops.cast(zero, whole.dtype), whole.shape, assume), zero.dtype)


def from_codes(codes: Node, zero: Node, assume: Assumptions) -> Node:
    """How many steps each code lies from `zero`, as int32."""
    return ops.cast(codes, DType.i32) - operand_for(ops.cast(zero, DType.i32), codes.shape, assume)


def round_to_int8_blocks(x: Node, block: int, assume: Assumptions) -> Node:
    """Returns `x` quantised to int8 and dequantised, with a scale for each `block` elements of its last axis.

    A block of zeros divides 0 by 0, and the code of NaN is 0. A NaN or an infinity makes its block's scale
    one too, and so the whole block NaN.
    """
    blocks = ops.reshape(x, (*x.shape[:-1], x.shape[-1] // block, block))
    largest = ops.reduce(abs(blocks), Op.MAX, [x.rank])
    scale = ops.expand(unsqueeze(largest / DType.i8.highest, [x.rank]), blocks.shape)
    zero = constant(0, DType.i8)
    codes = to_codes(blocks / scale, zero, assume)
    return ops.reshape(ops.cast(from_codes(codes, zero, assume), x.dtype) * scale, x.shape)


def integer_matmul(a: Node, a_zero: Node, b: Node, b_zero: Node, assume: Assumptions) -> Node:
    """`(a - a_zero) @ (b - b_zero)` of bytes, as int32. A zero is for a whole row of `a` or column of `b`.

    The zeros are left out of the product and made up for afterwards. So its operands stay small enough to be
    multiplied exactly in float32, which is the arithmetic that every target does fastest.
    """
    if not a.rank or not b.rank:
        raise ShapeError(f"cannot multiply {describe(a.shape, assume)} and {describe(b.shape, assume)}")
    is_row, is_column = a.rank == 1, b.rank == 1
    a, a_zero = _centred(unsqueeze(a, [0] * is_row), a_zero)
    b, b_zero = _centred(unsqueeze(b, [1] * is_column), b_zero)
    y = _exact_matmul(a, b, assume)
    for zero, sums in ((b_zero, _sums(a, -1)), (a_zero, _sums(from_codes(b, b_zero, assume), -2))):
        y -= operand_for(apply(Op.MUL, [zero, sums], assume), y.shape, assume)
    return squeeze(y, [y.rank - 2] * is_row + [y.rank - 1] * is_column, assume)


def _centred(codes: Node, zero: Node) -> tuple[Node, Node]:
    """Both as int32, moved together so that the codes are those of a signed byte."""
    if codes.dtype not in (DType.i8, DType.u8):
        raise DTypeError(f"expected int8 or uint8 to multiply, but found {codes.dtype.value}")
    middle = 0 if codes.dtype.is_signed else 128
    return ops.cast(codes, DType.i32) - middle, ops.cast(zero, DType.i32) - middle


def _exact_matmul(a: Node, b: Node, assume: Assumptions) -> Node:
    a, b = ops.cast(a, DType.f32), ops.cast(b, DType.f32)
    depth = assume.fix(a.shape[-1])
    if depth <= _EXACT_TERMS or not assume.equal(b.shape[-2], depth):  # `matmul` reports the misfit
        return ops.cast(matmul(a, b, assume), DType.i32)
    size = assume.fix(ceil_div(depth, ceil_div(depth, _EXACT_TERMS)))
    runs = [(start, min(size, depth - start)) for start in range(0, depth, size)]
    parts = (matmul(narrow(a, a.rank - 1, *run), narrow(b, b.rank - 2, *run), assume) for run in runs)
    return reduce(Node.__add__, (ops.cast(part, DType.i32) for part in parts))


def _sums(x: Node, axis: int) -> Node:
    return unsqueeze(ops.reduce(x, Op.ADD, [x.rank + axis]), [x.rank + axis])
