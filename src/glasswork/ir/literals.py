"""The elements of a constant as text: as short as they can be, and exact to the bit.

A float is the shortest decimal that reads back as itself, `inf`, `-inf` or `nan`. Any NaN but the usual
quiet one shows its bits, as in `nan(0xffc00001)`.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from glasswork.errors import ModelError
from glasswork.ir.dtype import DType

_QUIET_NAN = {DType.f16: 0x7E00, DType.bf16: 0x7FC0, DType.f32: 0x7FC0_0000, DType.f64: 0x7FF8 << 48}


def format_elements(bits: bytes, dtype: DType) -> list[str]:
    width = dtype.itemsize
    return [_format_element(bits[at : at + width], dtype) for at in range(0, len(bits), width)]


def parse_elements(elements: Sequence[ast.expr], dtype: DType) -> bytes:
    return b"".join(_parse_element(element, dtype) for element in elements)


@lru_cache(maxsize=1 << 12)
def _format_element(bits: bytes, dtype: DType) -> str:
    word = int.from_bytes(bits, "little", signed=dtype.is_signed)
    if not dtype.is_float:
        return str(word if dtype.is_integer else bool(word))
    value = float(np.frombuffer(bits, dtype.numpy)[0])
    if math.isnan(value):
        return "nan" if word == _QUIET_NAN[dtype] else f"nan({word:#x})"
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return repr(next(short for short in rounded if _float_bits(short, dtype) == bits))


def _float_bits(value: float, dtype: DType) -> bytes:
    with np.errstate(all="ignore"):
        return np.array(value, dtype.numpy).tobytes()


def _parse_element(element: ast.expr, dtype: DType) -> bytes:
    match element:
        case ast.Name("nan") if dtype.is_float:
            return _QUIET_NAN[dtype].to_bytes(dtype.itemsize, "little")
        case ast.Call(ast.Name("nan"), [ast.Constant(int(word))], []) if word < 1 << dtype.bits:
            bits = word.to_bytes(dtype.itemsize, "little")
            if _format_element(bits, dtype).startswith("nan"):
                return bits
    value = _number(element)
    if dtype.is_float and value is not None:
        return _float_bits(float(value), dtype)
    if isinstance(value, int) and dtype.lowest <= value <= dtype.highest:
        return value.to_bytes(dtype.itemsize, "little", signed=dtype.is_signed)
    raise ModelError(f"expected a value of type {dtype.name}, but found {ast.unparse(element)}")


def _number(element: ast.expr) -> float | None:
    match element:
        case ast.Constant(int(value) | float(value)):
            return value
        case ast.Name("inf"):
            return math.inf
        case ast.UnaryOp(ast.USub(), operand) if (size := _number(operand)) is not None:
            return -size
    return None
