"""Arithmetic, comparisons, logic, casts and activations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, get_args

from glasswork.graph import activations, elementary, reductions
from glasswork.graph.broadcasting import apply, broadcast, operand_for
from glasswork.graph.formats import Format, Rounding
from glasswork.graph.precision import widen
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, Operand, constant, make
from glasswork.ir.op import Op
from glasswork.onnx.operators.registry import Context, operator
from glasswork.onnx.unrounded import unrounded

_PRIMITIVES = {
    "Abs": Op.ABS,
    "Add": Op.ADD,
    "And": Op.AND,
    "Atan": Op.ATAN,
    "BitwiseAnd": Op.AND,
    "BitwiseNot": Op.NOT,
    "BitwiseOr": Op.OR,
    "BitwiseXor": Op.XOR,
    "Ceil": Op.CEIL,
    "Cos": Op.COS,
    "Div": Op.DIV,
    "Equal": Op.EQ,
    "Erf": Op.ERF,
    "Exp": Op.EXP,
    "Expm1": Op.EXPM1,
    "Floor": Op.FLOOR,
    "Less": Op.LT,
    "LessOrEqual": Op.LE,
    "Log1p": Op.LOG1P,
    "Mul": Op.MUL,
    "Neg": Op.NEG,
    "Not": Op.NOT,
    "Or": Op.OR,
    "Round": Op.ROUND,
    "Sin": Op.SIN,
    "Sqrt": Op.SQRT,
    "Sub": Op.SUB,
    "Tanh": Op.TANH,
    "Where": Op.SELECT,
    "Xor": Op.XOR,
}
_FUNCTIONS: dict[str, Callable[..., Node]] = {
    "Acos": elementary.acos,
    "Acosh": elementary.acosh,
    "Asin": elementary.asin,
    "Asinh": elementary.asinh,
    "Atanh": elementary.atanh,
    "Cosh": elementary.cosh,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "HardSwish": activations.hard_swish,
    "Identity": lambda x: x,
    "IsNaN": elementary.is_nan,
    "Max": lambda *xs: reduce(ops.maximum, xs),
    "Mean": lambda *xs: ops.cast(reduce(Node.__add__, map(widen, xs)) / len(xs), xs[0].dtype),
    "Min": lambda *xs: reduce(ops.minimum, xs),
    "Mish": activations.mish,
    "Pow": elementary.power,
    "Reciprocal": lambda x: 1 / x,
    "Relu": activations.relu,
    "Sigmoid": activations.sigmoid,
    "Sign": elementary.sign,
    "Sinh": elementary.sinh,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "Sum": lambda *xs: ops.cast(reduce(Node.__add__, map(widen, xs)), xs[0].dtype),
    "Tan": elementary.tan,
}


def _register_primitive(name: str, op: Op) -> None:
    operator(name)(lambda c, *inputs: apply(op, inputs, c.assume))


def _register_function(name: str, function: Callable[..., Node]) -> None:
    operator(name)(lambda c, *inputs: function(*(broadcast(inputs, c.assume) if inputs[1:] else inputs)))


for _name, _op in _PRIMITIVES.items():
    _register_primitive(_name, _op)
for _name, _function in _FUNCTIONS.items():
    _register_function(_name, _function)


@operator("Log")
def log(c: Context, x: Node) -> Node:
    """Builds Log. A hand-written log-softmax gets LogSoftmax's arithmetic, which keeps a tiny result."""
    total = x.inputs[0] if x.op is Op.RESHAPE else x
    if total.op is Op.REDUCE and total.attrs["kind"] is Op.ADD and total.inputs[0].op is Op.EXP:
        (shifted,), axes = total.inputs[0].inputs, total.attrs["axes"]
        if _is_below_top(shifted, axes):
            return ops.reshape(reductions.log_sum_exp_below_top(shifted, axes), x.shape)
    return ops.log(x)


def _is_below_top(shifted: Node, axes: Sequence[int]) -> bool:
    if shifted.op is not Op.SUB or shifted.inputs[0].shape != shifted.shape:
        return False
    x, subtracted = shifted.inputs
    return subtracted is reductions.restore(ops.reduce(x, Op.MAX, axes), axes, x.shape)


@operator("Mod", fmod=(0, 1))
def mod(c: Context, a: Node, b: Node, *, fmod: int) -> Node:
    a, b = broadcast([a, b], c.assume)
    return make(Op.REM, a, b) if fmod else elementary.modulo(a, b)


@operator("BitShift", direction=("LEFT", "RIGHT"))
def bit_shift(c: Context, x: Node, count: Node, *, direction: str) -> Node:
    return apply(Op.SHL if direction == "LEFT" else Op.SHR, [x, count], c.assume)


@operator("IsInf")
def is_inf(c: Context, x: Node, *, detect_negative: int, detect_positive: int) -> Node:
    if detect_negative and detect_positive:
        return ops.equal(abs(x), math.inf)
    if detect_negative or detect_positive:
        return ops.equal(x, math.inf if detect_positive else -math.inf)
    return ops.full(x.shape, constant(False))


@operator("Cast", round_mode=get_args(Rounding))
def cast(c: Context, x: Node, *, to: DType | Format, saturate: int = 1, round_mode: Rounding = "up") -> Node:
    """Builds Cast. As in ONNX Runtime, a cast to the type that a value already has does not round it."""
    if isinstance(to, DType):
        return x if to is x.dtype else ops.cast(unrounded(x), to)
    return to.encode(unrounded(x), saturate=bool(saturate), rounding=round_mode)


@operator("CastLike", attributes_of=cast, round_mode=get_args(Rounding))
def cast_like(c: Context, x: Node, model: Node, **how: Any) -> Node:
    return cast(c, x, to=model.dtype, **how)


@operator("BitCast")
def bit_cast(c: Context, x: Node, *, to: DType) -> Node:
    bits = ops.cast(x, DType.u8) if x.dtype is DType.bool else x
    return ops.cast(ops.bitcast(bits, DType.u8 if to is DType.bool else to), to)


@operator("ai.onnx.ml.Binarizer")
def binarizer(c: Context, x: Node, *, threshold: float) -> Node:
    return ops.cast((x if x.dtype.is_float else ops.cast(x, DType.f64)) > threshold, x.dtype)


@operator("Clip")
def clip(c: Context, x: Node, min: Operand | None = None, max: Operand | None = None) -> Node:
    low, high = (c.scalar(bound, "bound") if isinstance(bound, Node) else bound for bound in (min, max))
    return activations.clip(x, low, high)


@operator("PRelu")
def prelu(c: Context, x: Node, slope: Node) -> Node:
    return activations.prelu(x, operand_for(slope, x.shape, c.assume))


@operator("LeakyRelu")
def leaky_relu(c: Context, x: Node, *, alpha: float) -> Node:
    return activations.leaky_relu(x, alpha)


@operator("ThresholdedRelu")
def thresholded_relu(c: Context, x: Node, *, alpha: float) -> Node:
    return activations.thresholded_relu(x, alpha)


@operator("Elu")
def elu(c: Context, x: Node, *, alpha: float) -> Node:
    return activations.elu(x, alpha)


@operator("Selu")
def selu(c: Context, x: Node, *, alpha: float, gamma: float) -> Node:
    return activations.selu(x, alpha, gamma)


@operator("Celu")
def celu(c: Context, x: Node, *, alpha: float) -> Node:
    return activations.celu(x, alpha)


@operator("HardSigmoid")
def hard_sigmoid(c: Context, x: Node, *, alpha: float, beta: float) -> Node:
    return activations.hard_sigmoid(x, alpha, beta)


@operator("Swish")
def swish(c: Context, x: Node, *, alpha: float) -> Node:
    return activations.swish(x, alpha)


@operator("Gelu", approximate=("none", "tanh"))
def gelu(c: Context, x: Node, *, approximate: str) -> Node:
    return activations.gelu(x) if approximate == "none" else activations.gelu_by_tanh(x)
