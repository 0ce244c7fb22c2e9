"""Element types as users name them, which is as NumPy does, and how two of them combine.

Within a kind, promotion is the Array API standard's. Across kinds, which it leaves open, the type of the
higher kind wins whatever its width: a mask of int64 does not turn float32 into float64.
"""

from __future__ import annotations

from functools import cache
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from glasswork.errors import DTypeError
from glasswork.ir.dtype import Array, DType

DTypeLike: TypeAlias = npt.DTypeLike
NumpyDType: TypeAlias = np.dtype[Any]

DEFAULT_FLOAT, DEFAULT_INTEGER = DType.f32, DType.i64
_OF_PYTHON: dict[object, DType] = {bool: DType.bool, int: DEFAULT_INTEGER, float: DEFAULT_FLOAT}
_SIGNED = {dtype.bits: dtype for dtype in DType if dtype.is_signed}


@cache
def to_numpy(dtype: DType) -> NumpyDType:
    return dtype.numpy


@cache
def from_numpy(dtype: NumpyDType) -> DType:
    return DType.of(dtype)


def as_dtype(dtype: DTypeLike | None, default: DType = DEFAULT_FLOAT) -> DType:
    if dtype is None:
        return default
    if isinstance(dtype, type) and dtype in _OF_PYTHON:
        return _OF_PYTHON[dtype]
    if isinstance(dtype, str) and dtype == DType.bf16.value:  # which NumPy may not know yet
        return DType.bf16
    try:
        found = np.dtype(dtype)
    except (TypeError, ValueError):
        raise DTypeError(f"expected an element type such as gw.float32, but found {dtype!r}") from None
    return from_numpy(found)


def default_for(number: object) -> DType:
    """Returns the type that a Python number has when no tensor is beside it."""
    if isinstance(number, bool | np.bool_):
        return DType.bool
    return DEFAULT_INTEGER if isinstance(number, int | np.integer) else DEFAULT_FLOAT


def promote(a: DType, b: DType) -> DType:
    if a is b:
        return a
    if _kind(a) != _kind(b):
        return max(a, b, key=_kind)
    if a.is_half and b.is_half:
        return DType.f32
    if a.is_signed == b.is_signed:
        return a if a.bits > b.bits else b
    signed, unsigned = (a, b) if a.is_signed else (b, a)
    if unsigned is DType.u64:
        raise DTypeError(f"no type holds both {a.value} and {b.value}. Convert one of them with astype")
    return _SIGNED[max(signed.bits, 2 * unsigned.bits)]


def promote_number(dtype: DType, number: object) -> DType:
    """Returns the type of an operation with a number: the tensor's, unless the number's kind is higher."""
    own = default_for(number)
    return own if _kind(own) > _kind(dtype) else dtype


def floating(dtype: DType) -> DType:
    return dtype if dtype.is_float else DEFAULT_FLOAT


def scalar_array(number: Any, dtype: DType) -> Array:
    """Converts a number. A float that is too large becomes infinite, but such an integer is an error."""
    try:
        if dtype.is_float and dtype is not DType.f64 and not -65504 < number < 65504:
            with np.errstate(over="ignore"):
                return np.array(float(number), to_numpy(dtype))
        return np.array(int(number) if dtype.is_integer else number, to_numpy(dtype))
    except (OverflowError, ValueError):
        raise DTypeError(f"the number {number} does not fit in {dtype.value}") from None


def _kind(dtype: DType) -> int:
    return 2 if dtype.is_float else int(dtype.is_integer)
