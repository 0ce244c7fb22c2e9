"""Element types."""

from __future__ import annotations

from enum import Enum
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from glasswork.errors import DTypeError

Array: TypeAlias = npt.NDArray[Any]


class DType(Enum):
    """An element type. A member's name is its spelling in IR text, and its value is NumPy's name for it."""

    bool = "bool"
    i8 = "int8"
    i16 = "int16"
    i32 = "int32"
    i64 = "int64"
    u8 = "uint8"
    u16 = "uint16"
    u32 = "uint32"
    u64 = "uint64"
    f16 = "float16"
    bf16 = "bfloat16"
    f32 = "float32"
    f64 = "float64"

    def __init__(self, name: str) -> None:
        self.bits = int("".join(filter(str.isdigit, name)) or 8)
        self.itemsize = self.bits // 8
        self.is_float = "float" in name
        self.is_half = self.is_float and self.bits == 16
        self.is_integer = "int" in name
        self.is_signed = name.startswith("int")  # of integers; false for floats

    # Enum's own hash is a Python call, and every node that is made hashes its type.
    __hash__ = object.__hash__

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.bf16:
            import ml_dtypes  # slow to import, and few models need it

            dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return dtype
        return np.dtype(str(self.value))

    @property
    def accumulator(self) -> DType:
        """The type in which sums of this type are kept."""
        return DType.f32 if self.is_half else self

    @property
    def lowest(self) -> float:
        if self.is_float:
            return -np.inf
        return -(1 << self.bits - 1) if self.is_signed else 0

    @property
    def highest(self) -> float:
        if self.is_float:
            return np.inf
        return (1 << self.bits - self.is_signed) - 1 if self.is_integer else 1

    @staticmethod
    def of(dtype: npt.DTypeLike) -> DType:
        name = np.dtype(dtype).name
        try:
            return DType(name)
        except ValueError:
            raise DTypeError(f"Glasswork has no element type for {name}.") from None


BYTES = (DType.i8, DType.u8)
CODES = (*BYTES, DType.i16)  # the types in which quantised values are multiplied
