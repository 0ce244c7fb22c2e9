"""Questions about element types, and about what this implementation of the Array API standard offers."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from glasswork.devices.gpus import survey
from glasswork.engine.options import DEVICES, resolve
from glasswork.errors import DTypeError, InputError
from glasswork.ir.devices import GPU_KINDS
from glasswork.ir.dtype import DType
from glasswork.ir.types import MOST_AXES, Type
from glasswork.tensor.lazy.dtypes import (
    DEFAULT_FLOAT,
    DEFAULT_INTEGER,
    DTypeLike,
    NumpyDType,
    as_dtype,
    promote,
    to_numpy,
)
from glasswork.tensor.lazy.host import as_device
from glasswork.tensor.lazy.values import Value
from glasswork.tensor.ops.building import common_dtype, dtype_of, is_number
from glasswork.tensor.tensor import Tensor

_KINDS = {
    "bool": {DType.bool},
    "signed integer": {x for x in DType if x.is_signed},
    "unsigned integer": {x for x in DType if x.is_integer and not x.is_signed},
    "integral": {x for x in DType if x.is_integer},
    "real floating": {x for x in DType if x.is_float},
    "complex floating": set(),
    "numeric": set(DType) - {DType.bool},
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: NumpyDType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: NumpyDType


def finfo(type: DTypeLike | Tensor, /) -> FloatInfo:
    from ml_dtypes import finfo as limits

    if not (dtype := _dtype(type)).is_float:
        raise DTypeError(f"finfo takes a floating-point type, but was given {dtype.value}")
    found = limits(to_numpy(dtype))  # type: ignore[no-untyped-call]
    numbers = map(float, (found.eps, found.max, found.min, found.smallest_normal))
    return FloatInfo._make((dtype.bits, *numbers, to_numpy(dtype)))


def iinfo(type: DTypeLike | Tensor, /) -> IntegerInfo:
    if not (dtype := _dtype(type)).is_integer:
        raise DTypeError(f"iinfo takes an integer type, but was given {dtype.value}")
    return IntegerInfo(dtype.bits, int(dtype.highest), int(dtype.lowest), to_numpy(dtype))


def isdtype(dtype: DTypeLike, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return as_dtype(dtype) is as_dtype(kind)
    if kind not in _KINDS:
        raise InputError(f"there is no kind {kind!r}. The kinds are {', '.join(map(repr, _KINDS))}")
    return as_dtype(dtype) in _KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> NumpyDType:
    if not arrays_and_dtypes:
        raise InputError("result_type needs at least one tensor or type")
    return to_numpy(common_dtype([x if is_number(x) else Value(Type(_dtype(x))) for x in arrays_and_dtypes]))


def can_cast(from_: DTypeLike | Tensor, to: DTypeLike, /) -> bool:
    """Says whether promotion within one kind leads from the one type to the other."""
    source, goal = _dtype(from_), as_dtype(to)
    if (source.is_float, source.is_integer) != (goal.is_float, goal.is_integer):
        return False
    return source.lowest >= goal.lowest and source.highest <= goal.highest and promote(source, goal) is goal


class Info:
    """What `__array_namespace_info__()` returns."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MOST_AXES}

    def default_device(self) -> str:
        return resolve({}).device

    def devices(self) -> tuple[str, ...]:
        """Returns the names of all devices. It loads the driver of each kind of GPU to ask it."""
        return (*DEVICES, *(name for kind in GPU_KINDS for name in survey(kind).devices))

    def default_dtypes(self, *, device: str | None = None) -> dict[str, NumpyDType]:
        as_device(device)
        integer = to_numpy(DEFAULT_INTEGER)
        return {"real floating": to_numpy(DEFAULT_FLOAT), "integral": integer, "indexing": integer}

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, NumpyDType]:
        """Returns the standard's types by name, which leaves out the 16-bit floats."""
        as_device(device)
        standard = {x.value: to_numpy(x) for x in DType if not x.is_half}
        return {name: x for name, x in standard.items() if kind is None or isdtype(x, kind)}


def _dtype(x: Any) -> DType:
    if isinstance(x, Tensor):
        return dtype_of(x)
    return as_dtype(x.dtype if isinstance(x, np.ndarray) else x)
