"""The elementwise primitives in NumPy, with the corners that NumPy leaves open settled as `Op` says."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from glasswork.ir.dtype import Array, DType
from glasswork.ir.op import Op
from glasswork.ir.types import split_spec


def apply(op: Op, dtype: DType, inputs: Sequence[Array]) -> Array:
    if op is Op.CAST:
        return convert(inputs[0], dtype)
    if op is Op.BITCAST:
        return inputs[0].view(dtype.numpy)
    if op is Op.SELECT:
        return np.where(*inputs)
    return convert(np.asarray(_FUNCTIONS[op](*map(widen, inputs))), dtype)


def widen(x: Array) -> Array:
    """Converts floats to float64, which is wide enough that a sum, product or root rounds back exactly."""
    return x.astype(np.float64, copy=False) if DType.of(x.dtype).is_float else x


def contract(spec: str, a: Array, b: Array) -> Array:
    """Returns an einsum in 64 bits. Integers take the far quicker way of floats where that is exact."""
    if a.dtype.kind not in "iu":
        return np.asarray(np.einsum(spec, widen(a), widen(b), optimize=True))
    a, b = a.astype(np.int64), b.astype(np.int64)
    left, right, result = split_spec(spec)
    extents = dict(zip(left + right, a.shape + b.shape, strict=True))
    largest = (max(-int(x.min(initial=0)), int(x.max(initial=0))) for x in (a, b))
    if prod(largest) * prod(n for letter, n in extents.items() if letter not in result) >= 1 << 53:
        return np.asarray(np.einsum(spec, a, b))
    return contract(spec, a.astype(np.float64), b.astype(np.float64)).astype(np.int64)


def convert(x: Array, dtype: DType) -> Array:
    if x.dtype == dtype.numpy:
        return x
    if dtype.is_integer and DType.of(x.dtype).is_float:
        wide = widen(x)
        low, high = wide <= dtype.lowest, wide >= dtype.highest
        result = np.where(low | high | np.isnan(wide), 0, wide).astype(dtype.numpy)
        result[low], result[high] = dtype.lowest, dtype.highest
        return result
    if dtype is DType.bf16:
        return x.astype(np.float32).astype(dtype.numpy)  # through float32, as PyTorch and ml_dtypes do
    return widen(x).astype(dtype.numpy)


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    return (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind != "i":
        # Broadcast first: for a scalar exponent of 0.5 NumPy takes a root, which differs at -inf and -0.0.
        return np.power(*(np.array(x, ndmin=1) for x in np.broadcast_arrays(a, b))).reshape(
            np.broadcast_shapes(a.shape, b.shape)
        )
    return np.where(b >= 0, np.power(a, np.maximum(b, 0)), np.where(np.abs(a) == 1, np.power(a, b & 1), 0))


_FUNCTIONS: dict[Op, Callable[..., Any]] = {
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.NOT: np.invert,
    Op.SQRT: np.sqrt,
    Op.EXP: np.exp,
    Op.EXPM1: np.expm1,
    Op.LOG: np.log,
    Op.LOG1P: np.log1p,
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.ATAN: np.arctan,
    Op.TANH: np.tanh,
    Op.ERF: np.vectorize(math.erf, otypes=[np.float64]),
    Op.FLOOR: np.floor,
    Op.CEIL: np.ceil,
    Op.TRUNC: np.trunc,
    Op.ROUND: np.rint,
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: _divide,
    Op.REM: np.fmod,
    Op.POW: _power,
    Op.MAX: np.maximum,
    Op.MIN: np.minimum,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHL: np.left_shift,
    Op.SHR: np.right_shift,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.FMA: lambda a, b, c: a * b + c,
}
