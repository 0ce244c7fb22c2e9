"""ONNX's tensors, element types and declared inputs and outputs, in Glasswork's terms."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, ValueInfoProto, numpy_helper

from glasswork.errors import ModelError, UnsupportedError
from glasswork.graph.formats import FORMATS, Format
from glasswork.ir.dtype import Array, DType
from glasswork.onnx.wire import DTYPES, REPEATED, SMALL, external_span
from glasswork.program.source import Port, Span

_NARROW = {
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
}


@dataclass(frozen=True)
class OnnxTensor:
    """An initialiser, or the value of a Constant node."""

    dtype: DType
    shape: tuple[int, ...]
    data: Span | bytes
    format: Format | None = None  # If it has one, the elements are its codes, or bytes that hold several.
    repeated: bytes = b""  # The pattern that all but the last byte of a span repeat, and then that byte.

    @property
    def array(self) -> Array | None:
        """The value, if it is part of the skeleton. No graph may depend on any other."""
        data = self.data
        if isinstance(data, Span):
            pattern, last = self.repeated[:-1], self.repeated[-1:]
            if not pattern:
                return None
            data = (pattern * (data.size // len(pattern) + 1))[: data.size - 1] + last
        return np.frombuffer(data, self.dtype.numpy).reshape(self.shape)

    @property
    def is_literal(self) -> bool:
        """Whether the graph holds the value. If not, it is a weight, so that equal layers share code."""
        return math.prod(self.shape) <= (1 if self.dtype.is_float else SMALL)


def dtype_of(code: int) -> DType:
    if code in DTYPES:
        return DTYPES[code]
    if code and code in TensorProto.DataType.values():
        raise UnsupportedError(f"the element type {TensorProto.DataType.Name(code).lower()}")
    raise ModelError(f"{code} is not an element type")


def format_of(code: int) -> Format | None:
    """Returns the format of an element type that is narrower than any of the IR's, or else None."""
    return FORMATS[_NARROW[code]] if code in _NARROW else None


def code_of(dtype: np.dtype[Any]) -> int:
    """Returns ONNX's number for a NumPy type. The helper of onnx 1.18 knows none of `ml_dtypes`."""
    names = {code: x.numpy.name for code, x in DTYPES.items()} | _NARROW
    for code, name in names.items():
        if name == dtype.name:
            return code
    raise UnsupportedError(f"the element type {dtype.name}")


def tensor_of(proto: TensorProto) -> OnnxTensor:
    format, shape = format_of(proto.data_type), tuple(proto.dims)
    dtype = DType.u8 if format else dtype_of(proto.data_type)
    if any(n < 0 for n in shape):
        raise ModelError(f"a tensor has the negative shape {shape}")
    if format and format.bits < 8:
        shape = (-(-math.prod(shape) * format.bits // 8),)
    size = math.prod(shape) * dtype.itemsize
    if proto.data_location == TensorProto.EXTERNAL:
        entries = {e.key: e.value for e in proto.external_data}
        span = external_span(entries, size)
        with suppress(TypeError, ValueError):
            return OnnxTensor(dtype, shape, span, format, bytes.fromhex(entries.get(REPEATED, "")))
    else:
        with suppress(ValueError):
            data = _codes(proto) if format else numpy_helper.to_array(proto).tobytes()
            if len(data) == size:
                return OnnxTensor(dtype, shape, data, format)
    raise ModelError(f"a tensor's data does not fill its shape {tuple(proto.dims)}")


def _codes(proto: TensorProto) -> bytes:
    return bytes(proto.raw_data or (word & 0xFF for word in proto.int32_data))


def port_of(info: ValueInfoProto) -> Port:
    is_optional = info.type.HasField("optional_type")
    inner = info.type.optional_type.elem_type if is_optional else info.type
    is_sequence = inner.HasField("sequence_type")
    inner = inner.sequence_type.elem_type if is_sequence else inner
    kind = inner.WhichOneof("value")
    if kind is None:
        raise ModelError("it has no declared type")
    if kind != "tensor_type":
        raise UnsupportedError(f"a value of {kind.replace('_', ' ')}")
    declared = inner.tensor_type
    # Some exporters write -1 or "?" for a size that they do not know.
    shape = tuple(
        (d.dim_value if d.dim_value >= 0 else None) if d.HasField("dim_value") else _symbol(d.dim_param)
        for d in declared.shape.dim
    )
    known = shape if declared.HasField("shape") and not is_sequence else None
    if format := format_of(info.type.tensor_type.elem_type):
        return Port(text(info.name), DType.u8, known, format=format.name)
    return Port(text(info.name), dtype_of(declared.elem_type), known, is_sequence, is_optional)


def text(value: str | bytes) -> str:
    """Returns a field as text. Protobuf hands over a string that is not valid UTF-8 as bytes."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def _symbol(name: str) -> str | None:
    return None if name in ("", "?") else text(name)
