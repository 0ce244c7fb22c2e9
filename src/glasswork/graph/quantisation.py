"""Numbers stored as small integers: `real = (code - zero) * scale`. Products of codes are exact.

Scales and zeros broadcast against the tensor that they belong to.
"""

from __future__ import annotations

from glasswork.errors import DTypeError
from glasswork.graph.broadcasting import operand_for
from glasswork.graph.movement import unsqueeze
from glasswork.graph.precision import widen
from glasswork.graph.products import matmul
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.node import Node, constant, make
from glasswork.ir.op import Op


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
    """Returns `(a - a_zero) @ (b - b_zero)` of bytes, as int32. Each zero broadcasts to its codes."""
    for codes in (a, b):
        if codes.dtype not in (DType.i8, DType.u8):
            raise DTypeError(f"expected int8 or uint8 to multiply, but found {codes.dtype.value}")
    return matmul(from_codes(a, a_zero, assume), from_codes(b, b_zero, assume), assume)
