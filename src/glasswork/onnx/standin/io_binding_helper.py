"""Stands in for the one tool of ONNX Runtime that optimum needs to run a model."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from glasswork.errors import UnsupportedError
from glasswork.ir.dtype import DType
from glasswork.onnx.standin.description import tensor_type
from glasswork.onnx.wire import DTYPES

_DTYPES = {tensor_type(dtype.numpy): dtype for dtype in DTYPES.values()}


class TypeHelper:
    """Translates the `type` of an input or output, such as "tensor(float)"."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return _dtype(ort_type).numpy.type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(import_module("torch"), _dtype(ort_type).value)


def _dtype(ort_type: str) -> DType:
    if ort_type not in _DTYPES:
        raise UnsupportedError(f"TypeHelper has no translation of {ort_type!r}.")
    return _DTYPES[ort_type]
