"""The elementwise functions of the Array API standard that give numbers."""

from __future__ import annotations

from glasswork.graph import elementary
from glasswork.graph.movement import filled
from glasswork.ir.dtype import DType
from glasswork.ir.node import make
from glasswork.ir.op import Op
from glasswork.tensor.ops.pointwise import on_floats, pointwise
from glasswork.tensor.tensor import Tensor, TensorLike

# Arithmetic


def abs(x: TensorLike, /) -> Tensor:
    return pointwise(Op.ABS, x)


def negative(x: TensorLike, /) -> Tensor:
    return pointwise(Op.NEG, x)


def positive(x: TensorLike, /) -> Tensor:
    return pointwise(lambda x: x, x)


def sign(x: TensorLike, /) -> Tensor:
    return pointwise(elementary.sign, x)


def square(x: TensorLike, /) -> Tensor:
    return pointwise(lambda x: x * x, x)


def reciprocal(x: TensorLike, /) -> Tensor:
    return on_floats(lambda x: 1 / x, x)


def add(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return pointwise(lambda a, b: a | b if a.dtype is DType.bool else a + b, x1, x2)


def subtract(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return pointwise(Op.SUB, x1, x2)


def multiply(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return pointwise(lambda a, b: a & b if a.dtype is DType.bool else a * b, x1, x2)


def divide(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return on_floats(Op.DIV, x1, x2)


def floor_divide(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return pointwise(elementary.floor_divide, x1, x2)


def remainder(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return pointwise(elementary.modulo, x1, x2)


def pow(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return pointwise(Op.POW, x1, x2)


def maximum(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return pointwise(Op.MAX, x1, x2)


def minimum(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return pointwise(Op.MIN, x1, x2)


def copysign(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return on_floats(elementary.copysign, x1, x2)


def nextafter(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return on_floats(elementary.nextafter, x1, x2)


def hypot(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return on_floats(elementary.hypot, x1, x2)


def logaddexp(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return on_floats(elementary.logaddexp, x1, x2)


def atan2(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return on_floats(elementary.atan2, x1, x2)


def clip(x: TensorLike, /, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """Clamps `x` between the bounds. Where they cross, `max` wins."""
    x = x if min is None else maximum(x, min)
    return positive(x) if max is None else minimum(x, max)


def real(x: TensorLike, /) -> Tensor:
    return positive(x)


def conj(x: TensorLike, /) -> Tensor:
    return positive(x)


def imag(x: TensorLike, /) -> Tensor:
    return pointwise(lambda x: filled(x, 0), x)


# Rounding


def floor(x: TensorLike, /) -> Tensor:
    return _rounded(Op.FLOOR, x)


def ceil(x: TensorLike, /) -> Tensor:
    return _rounded(Op.CEIL, x)


def trunc(x: TensorLike, /) -> Tensor:
    return _rounded(Op.TRUNC, x)


def round(x: TensorLike, /) -> Tensor:
    return _rounded(Op.ROUND, x)


# Functions of floats


def sqrt(x: TensorLike, /) -> Tensor:
    return on_floats(Op.SQRT, x)


def exp(x: TensorLike, /) -> Tensor:
    return on_floats(Op.EXP, x)


def expm1(x: TensorLike, /) -> Tensor:
    return on_floats(Op.EXPM1, x)


def log(x: TensorLike, /) -> Tensor:
    return on_floats(Op.LOG, x)


def log1p(x: TensorLike, /) -> Tensor:
    return on_floats(Op.LOG1P, x)


def sin(x: TensorLike, /) -> Tensor:
    return on_floats(Op.SIN, x)


def cos(x: TensorLike, /) -> Tensor:
    return on_floats(Op.COS, x)


def atan(x: TensorLike, /) -> Tensor:
    return on_floats(Op.ATAN, x)


def tanh(x: TensorLike, /) -> Tensor:
    return on_floats(Op.TANH, x)


def erf(x: TensorLike, /) -> Tensor:
    return on_floats(Op.ERF, x)


def log2(x: TensorLike, /) -> Tensor:
    return on_floats(elementary.log2, x)


def log10(x: TensorLike, /) -> Tensor:
    return on_floats(elementary.log10, x)


def tan(x: TensorLike, /) -> Tensor:
    return on_floats(elementary.tan, x)


def asin(x: TensorLike, /) -> Tensor:
    return on_floats(elementary.asin, x)


def acos(x: TensorLike, /) -> Tensor:
    return on_floats(elementary.acos, x)


def sinh(x: TensorLike, /) -> Tensor:
    return on_floats(elementary.sinh, x)


def cosh(x: TensorLike, /) -> Tensor:
    return on_floats(elementary.cosh, x)


def asinh(x: TensorLike, /) -> Tensor:
    return on_floats(elementary.asinh, x)


def acosh(x: TensorLike, /) -> Tensor:
    return on_floats(elementary.acosh, x)


def atanh(x: TensorLike, /) -> Tensor:
    return on_floats(elementary.atanh, x)


def _rounded(op: Op, x: TensorLike) -> Tensor:
    return pointwise(lambda x: make(op, x) if x.dtype.is_float else x, x)
