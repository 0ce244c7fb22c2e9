"""Elementwise operators. Each computes in its result's type, which is how PyTorch's promotion is followed."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from glasswork.errors import UnsupportedError
from glasswork.graph import activations, elementary
from glasswork.graph.broadcasting import broadcast
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, elementwise, make
from glasswork.ir.op import Op
from glasswork.torch.operators.registry import AtenCall, Value, operator, tensor


def _ignoring_nan(pick: Callable[[Node, Node], Node], a: Node, b: Node) -> Node:
    return ops.select(elementary.is_nan(a), b, ops.select(elementary.is_nan(b), a, pick(a, b)))


_FUNCTIONS: dict[str, Callable[..., Node]] = {
    **{op.value: partial(make, op) for op in (Op.NEG, Op.SQRT, Op.EXP, Op.EXPM1, Op.LOG, Op.LOG1P)},
    **{op.value: partial(make, op) for op in (Op.SIN, Op.COS, Op.ATAN, Op.TANH, Op.ERF, Op.ABS)},
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / ops.sqrt(x),
    "exp2": lambda x: elementwise(Op.POW, 2, x),
    "log2": elementary.log2,
    "log10": elementary.log10,
    "tan": elementary.tan,
    "asin": elementary.asin,
    "acos": elementary.acos,
    "atan2": elementary.atan2,
    "sinh": elementary.sinh,
    "cosh": elementary.cosh,
    "asinh": elementary.asinh,
    "acosh": elementary.acosh,
    "atanh": elementary.atanh,
    "hypot": elementary.hypot,
    "copysign.Tensor copysign.Scalar": elementary.copysign,
    "div.Tensor div.Scalar true_divide.Tensor": Node.__truediv__,
    "maximum clamp_min clamp_min.Tensor": ops.maximum,
    "minimum clamp_max clamp_max.Tensor": ops.minimum,
    "fmax": partial(_ignoring_nan, ops.maximum),
    "fmin": partial(_ignoring_nan, ops.minimum),
    "bitwise_not": Node.__invert__,
    "bitwise_and.Tensor bitwise_and.Scalar": Node.__and__,
    "bitwise_or.Tensor bitwise_or.Scalar": Node.__or__,
    "bitwise_xor.Tensor bitwise_xor.Scalar": Node.__xor__,
    "bitwise_left_shift.Tensor __lshift__.Tensor __lshift__.Scalar": Node.__lshift__,
    "bitwise_right_shift.Tensor __rshift__.Tensor __rshift__.Scalar": Node.__rshift__,
    "relu": activations.relu,
    "hardtanh": activations.clip,
    "sigmoid": activations.sigmoid,
    "silu": lambda x: activations.swish(x, 1),
    "mish": activations.mish,
    "hardswish": activations.hard_swish,
    "hardsigmoid": lambda x: activations.hard_sigmoid(x, 1 / 6, 0.5),
    "leaky_relu": activations.prelu,
}
_COMPARISONS: dict[str, Callable[..., Node]] = {
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": Node.__lt__,
    "le": Node.__le__,
    "gt": Node.__gt__,
    "ge": Node.__ge__,
}
_LOGIC: dict[str, Callable[..., Node]] = {
    "logical_not": Node.__invert__,
    "logical_and": Node.__and__,
    "logical_or": Node.__or__,
    "logical_xor": Node.__xor__,
}


def _function(function: Callable[..., Node], c: AtenCall, *values: Value) -> Node:
    return function(*c.operands(*values))


def _comparison(function: Callable[..., Node], c: AtenCall, a: Value, b: Value) -> Node:
    return function(*c.operands(a, b, dtype=c.promoted()))


def _rounding(op: Op, c: AtenCall, x: Node) -> Node:
    return make(op, x) if x.dtype.is_float else x


for _names, _each in (_FUNCTIONS | _LOGIC).items():
    operator(_names)(partial(_function, _each))
for _name, _each in _COMPARISONS.items():
    operator(f"{_name}.Tensor {_name}.Scalar")(partial(_comparison, _each))
for _op in (Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND):
    operator(_op.value)(partial(_rounding, _op))


@operator("add.Tensor add.Scalar")
def add(c: AtenCall, a: Value, b: Value, alpha: Value) -> Node:
    x, y = c.operands(a, _scaled(c, b, alpha))
    return x | y if c.dtype is DType.bool else x + y


@operator("sub.Tensor sub.Scalar")
def subtract(c: AtenCall, a: Value, b: Value, alpha: Value) -> Node:
    x, y = c.operands(a, _scaled(c, b, alpha))
    return x - y


@operator("mul.Tensor mul.Scalar")
def multiply(c: AtenCall, a: Value, b: Value) -> Node:
    x, y = c.operands(a, b)
    return x & y if c.dtype is DType.bool else x * y


def _scaled(c: AtenCall, x: Value, factor: Value) -> Value:
    return x if factor == 1 else multiply(c, x, factor)


@operator("div.Tensor_mode div.Scalar_mode")
def divide(c: AtenCall, a: Value, b: Value, *, rounding_mode: str | None) -> Node:
    x, y = _dividend_and_divisor(c, a, b)
    if rounding_mode == "floor":
        return elementary.floor_divide(x, y)
    return _rounding(Op.TRUNC, c, x / y) if rounding_mode else x / y


@operator("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def remainder(c: AtenCall, a: Value, b: Value) -> Node:
    return elementary.modulo(*_dividend_and_divisor(c, a, b))


@operator("fmod.Tensor fmod.Scalar")
def fmod(c: AtenCall, a: Value, b: Value) -> Node:
    return make(Op.REM, *_dividend_and_divisor(c, a, b))


def _dividend_and_divisor(c: AtenCall, a: Value, b: Value) -> list[Node]:
    if not c.dtype.is_float and (isinstance(b, Node) or b == 0):
        raise UnsupportedError("an integer divisor may be 0, for which PyTorch raises an error")
    return c.operands(a, b)


@operator("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def power(c: AtenCall, base: Value, exponent: Value) -> Node:
    x, y = c.operands(base, exponent)
    if exponent in (0.5, -0.5):  # PyTorch takes a root too, which differs from the power at -0.0 and -inf.
        return ops.sqrt(x) if exponent == 0.5 else 1 / ops.sqrt(x)
    return make(Op.POW, x, y)


@operator("sign")
def sign(c: AtenCall, x: Node) -> Node:
    """Returns the sign, which in PyTorch is 0 for NaN."""
    return x if x.dtype is DType.bool else ops.cast(x > 0, x.dtype) - ops.cast(x < 0, x.dtype)


@operator("signbit")
def signbit(c: AtenCall, x: Node) -> Node:
    return elementary.signbit(x)


@operator("isnan")
def is_nan(c: AtenCall, x: Node) -> Node:
    return elementary.is_nan(x)


@operator("isinf")
def is_infinite(c: AtenCall, x: Node) -> Node:
    return ops.equal(abs(x), math.inf) if x.dtype.is_float else c.filled(False)


@operator("clamp clamp.Tensor")
def clamp(c: AtenCall, x: Node, low: Value | None, high: Value | None) -> Node:
    for bound, limit in ((low, ops.maximum), (high, ops.minimum)):
        x = x if bound is None else limit(*c.operands(x, bound))
    return x


@operator("where.self")
def where(c: AtenCall, condition: Node, a: Value, b: Value) -> Node:
    return ops.select(
        *broadcast([ops.cast(condition, DType.bool), *(tensor(x, c.dtype) for x in (a, b))], c.assume)
    )


@operator("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(c: AtenCall, x: Node, mask: Node, value: Value) -> Node:
    return where(c, mask, value, x)


@operator("gelu")
def gelu(c: AtenCall, x: Node, *, approximate: str) -> Node:
    return activations.gelu_by_tanh(x) if approximate == "tanh" else activations.gelu(x)
