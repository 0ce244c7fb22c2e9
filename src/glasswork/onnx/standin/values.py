"""Defines `OrtValue`: a tensor in the host's or a GPU's memory, a sequence of tensors, or nothing."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Sequence
from importlib import import_module
from math import prod
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import numpy.typing as npt

from glasswork.devices.gpus import find_gpu
from glasswork.errors import DeviceError, DTypeError, InputError, ShapeError
from glasswork.execute.gpu.arrays import GpuArray, bytes_of, transfer_now
from glasswork.execute.results import on_host
from glasswork.ir.dtype import Array
from glasswork.onnx.standin.description import tensor_type

if TYPE_CHECKING:
    from glasswork.devices.cuda.device import CudaGpu
    from glasswork.devices.cuda.memory import CudaMemory
    from glasswork.devices.gpu import Gpu


class OrtValue:
    """Holds a value. One that is made on the host from an array or an address shares that memory."""

    def __init__(self, value: Any) -> None:
        self._value = value  # an array, a `GpuArray`, a list of arrays or None

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        array = np.asarray(numpy_obj, order="C")
        element_dtype(array.dtype)  # refuses strings and objects
        if device_type == "cpu":
            return cls(array)
        value = cls.ortvalue_from_shape_and_type(array.shape, array.dtype, device_type, device_id)
        value.update_inplace(array)
        return value

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> OrtValue:
        """Takes the array's bits as elements of an ONNX type that is as wide, such as bfloat16."""
        dtype = element_dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise DTypeError(f"elements of type {data.dtype.name} cannot be read as {dtype.name}.")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: npt.DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        sizes, dtype = _sizes(shape), element_dtype(element_type)
        if (gpu := find_device(device_type, device_id)) is None:
            return cls(np.zeros(sizes, dtype))
        return cls(GpuArray(gpu, sizes, dtype))

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        """Takes a tensor of any library, or the capsule that one has exported."""
        if not hasattr(data, "__dlpack__"):
            capsule, data = data, SimpleNamespace()
            data.__dlpack__ = lambda **request: capsule
        return cls(np.from_dlpack(data))

    def numpy(self) -> Array:
        return on_host(_settled(self._tensor()))

    def contents(self, gpu: Gpu | None = None) -> Any:
        """Returns the value as `Model.run` takes it, whether it is a tensor or not. It may stay on `gpu`."""
        if isinstance(tensor := self._value, GpuArray) and tensor.gpu is gpu:
            _settled(tensor)
            return tensor.copy() if self.data_ptr() % gpu.alignment else tensor  # Kernels load whole vectors.
        return self.numpy() if self.is_tensor() else self._value

    def update_inplace(self, data: Array | OrtValue) -> None:
        tensor = _settled(self._tensor())
        gpu = tensor.gpu if isinstance(tensor, GpuArray) else None
        array = data.contents(gpu) if isinstance(data, OrtValue) else np.asarray(data)
        if array.dtype != tensor.dtype:
            raise DTypeError(f"a buffer of type {tensor.dtype.name} cannot take {array.dtype.name}.")
        if prod(array.shape) != prod(tensor.shape):
            raise ShapeError(f"a buffer of shape {tensor.shape} cannot take the shape {array.shape}.")
        if isinstance(tensor, GpuArray):
            source = array.memory if isinstance(array, GpuArray) else bytes_of(np.ascontiguousarray(array))
            transfer_now(tensor.gpu, source, tensor.memory)
        elif not tensor.flags.writeable:
            raise InputError("a buffer that is read-only cannot be written.")
        else:
            tensor[...] = array.reshape(tensor.shape)

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self._value:
            return f"seq({tensor_type(self._value[0].dtype)})"
        return tensor_type(self._tensor().dtype)

    def element_type(self) -> int:
        from glasswork.onnx.tensors import code_of

        return code_of(self._tensor().dtype)

    def tensor_size_in_bytes(self) -> int:
        return prod(self._tensor().shape) * self._tensor().dtype.itemsize

    def data_ptr(self) -> int:
        tensor = self._tensor()
        return (
            cast("CudaMemory", tensor.memory).address if isinstance(tensor, GpuArray) else tensor.ctypes.data
        )

    def device_name(self) -> str:
        return "cuda" if isinstance(self._value, GpuArray) else "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray | GpuArray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **request: Any) -> Any:
        """Exports the tensor on the host, as a copy if it lies on a GPU."""
        return self.numpy().__dlpack__(**request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def _tensor(self) -> Array | GpuArray:
        if not isinstance(self._value, np.ndarray | GpuArray):
            raise DTypeError(
                f"this OrtValue is {'a sequence' if self.has_value() else 'empty'}, not a tensor."
            )
        return self._value


def _settled(tensor: Array | GpuArray) -> Array | GpuArray:
    """Returns the tensor once nothing uses it on its GPU, where another library may have work queued."""
    if isinstance(tensor, GpuArray):
        cast("CudaGpu", tensor.gpu).wait_for_all()
    return tensor


def value_at(
    address: int, shape: Sequence[int], element_type: npt.DTypeLike | int, gpu: CudaGpu | None
) -> OrtValue:
    """Returns a value over dense memory that the caller keeps alive."""
    sizes, dtype = _sizes(shape), element_dtype(element_type)
    nbytes = prod(sizes) * dtype.itemsize
    if nbytes and not address:
        raise InputError(f"a buffer of shape {sizes} cannot lie at the address {address}.")
    if gpu is not None:
        return OrtValue(GpuArray(gpu, sizes, dtype, gpu.borrow(address, nbytes)))
    block = (ctypes.c_uint8 * nbytes).from_address(address) if nbytes else bytearray()
    return OrtValue(np.ndarray(sizes, dtype, memoryview(block)))


def find_device(device_type: str, device_id: int) -> CudaGpu | None:
    """Returns the GPU that ONNX Runtime calls so, or None for the host."""
    if device_type not in ("cpu", "cuda", "gpu"):
        raise DeviceError(f"values can lie on 'cpu' or on 'cuda', but not on {device_type!r}.")
    return None if device_type == "cpu" else cast("CudaGpu", find_gpu(f"cuda:{device_id}"))


def element_dtype(element_type: npt.DTypeLike | int) -> np.dtype[Any]:
    """Reads an element type that is given as one of NumPy's, or by its number in ONNX."""
    if isinstance(element_type, int):
        from glasswork.onnx.tensors import dtype_of, format_of

        if (format := format_of(element_type)) is None:
            return dtype_of(element_type).numpy
        if format.bits < 8:
            raise DTypeError(f"an OrtValue cannot hold packed elements of type {format.name}.")
        element_type = getattr(import_module("ml_dtypes"), format.name)
    dtype = np.dtype(element_type)
    if dtype.kind in "OSU":
        raise DTypeError(f"Glasswork has no tensors of type {dtype.name}.")
    return dtype


def _sizes(shape: Sequence[int]) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape))
    if any(size < 0 for size in sizes):
        raise ShapeError(f"a buffer cannot have the shape {sizes}.")
    return sizes
