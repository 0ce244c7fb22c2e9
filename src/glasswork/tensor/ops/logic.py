"""The elementwise functions of the Array API standard on booleans and bits, and the comparisons."""

from __future__ import annotations

import math

from glasswork.graph import elementary
from glasswork.graph.broadcasting import broadcast
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.tensor.lazy.values import assume
from glasswork.tensor.ops.building import apply, promoted
from glasswork.tensor.ops.pointwise import logical, on_floats, pointwise
from glasswork.tensor.tensor import Tensor, TensorLike


def equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return pointwise(Op.EQ, x1, x2)


def not_equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return pointwise(Op.NE, x1, x2)


def less(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return pointwise(Op.LT, x1, x2)


def less_equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return pointwise(Op.LE, x1, x2)


def greater(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return less(x2, x1)


def greater_equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return less_equal(x2, x1)


def isnan(x: TensorLike, /) -> Tensor:
    return on_floats(elementary.is_nan, x)


def isinf(x: TensorLike, /) -> Tensor:
    return on_floats(lambda x: ops.equal(abs(x), math.inf), x)


def isfinite(x: TensorLike, /) -> Tensor:
    return on_floats(lambda x: abs(x) < math.inf, x)


def signbit(x: TensorLike, /) -> Tensor:
    return on_floats(elementary.signbit, x)


def logical_not(x: TensorLike, /) -> Tensor:
    return logical(Op.NOT, x)


def logical_and(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return logical(Op.AND, x1, x2)


def logical_or(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return logical(Op.OR, x1, x2)


def logical_xor(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return logical(Op.XOR, x1, x2)


def bitwise_invert(x: TensorLike, /) -> Tensor:
    return pointwise(Op.NOT, x)


def bitwise_and(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return pointwise(Op.AND, x1, x2)


def bitwise_or(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return pointwise(Op.OR, x1, x2)


def bitwise_xor(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return pointwise(Op.XOR, x1, x2)


def bitwise_left_shift(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return pointwise(Op.SHL, x1, x2)


def bitwise_right_shift(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return pointwise(Op.SHR, x1, x2)


def where(condition: TensorLike, x1: TensorLike, x2: TensorLike, /) -> Tensor:
    dtype, inputs = promoted([x1, x2])

    def build(choice: Node, a: Node, b: Node) -> Node:
        operands = ops.cast(choice, DType.bool), ops.cast(a, dtype), ops.cast(b, dtype)
        return ops.select(*broadcast(operands, assume()))

    return apply(build, condition, *inputs)
