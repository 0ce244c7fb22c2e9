"""ONNX's tensors, element types and declared inputs and outputs, in Glasswork's terms."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, ValueInfoProto, numpy_helper

from glasswork.errors import ModelError, UnsupportedError
from glasswork.ir.dtype import Array, DType
from glasswork.onnx.wire import DTYPES, SMALL, external_span
from glasswork.runtime.source import Port, Span


@dataclass(frozen=True)
class Tensor:
    """An initialiser, or the value of a Constant node."""

    dtype: DType
    shape: tuple[int, ...]
    data: Span | bytes

    @property
    def array(self) -> Array | None:
        """The value, if it is part of the skeleton. No graph may depend on any other."""
        if isinstance(self.data, Span):
            return None
        return np.frombuffer(self.data, self.dtype.numpy).reshape(self.shape)

    @property
    def is_literal(self) -> bool:
        """Whether the graph holds the value. If not it is a weight, and equal layers share their code."""
        return math.prod(self.shape) <= (1 if self.dtype.is_float else SMALL)


def dtype_of(code: int) -> DType:
    if code in DTYPES:
        return DTYPES[code]
    if code and code in TensorProto.DataType.values():
        raise UnsupportedError(f"the element type {TensorProto.DataType.Name(code).lower()}")
    raise ModelError(f"{code} is not an element type")


def tensor_of(proto: TensorProto) -> Tensor:
    dtype, shape = dtype_of(proto.data_type), tuple(proto.dims)
    if any(n < 0 for n in shape):
        raise ModelError(f"a tensor has the negative shape {shape}")
    size = math.prod(shape) * dtype.itemsize
    if proto.data_location == TensorProto.EXTERNAL:
        return Tensor(dtype, shape, external_span({e.key: e.value for e in proto.external_data}, size))
    try:
        return Tensor(dtype, shape, numpy_helper.to_array(proto).tobytes())
    except ValueError:
        raise ModelError(f"a tensor's data does not fill its shape {shape}") from None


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
    return Port(text(info.name), dtype_of(declared.elem_type), known, is_sequence, is_optional)


def text(value: str | bytes) -> str:
    """Protobuf hands over a string that is not valid UTF-8 as bytes."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def _symbol(name: str) -> str | None:
    return None if name in ("", "?") else text(name)
