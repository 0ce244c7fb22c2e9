"""PyTorch's tensors as types and as arrays. A dense tensor crosses by DLPack, and is never copied.

Kernels read and write row-major arrays. So a tensor crosses with its axes in the order in which they lie in
memory, and the graph permutes them: a channels-last image is an array of (batch, height, width, channels).
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import torch

from glasswork.errors import UnsupportedError
from glasswork.ir.dtype import Array, DType
from glasswork.ir.index import product
from glasswork.torch.sizes import typical
from glasswork.torch.storages import is_flagged, make_resizable

Order: TypeAlias = "tuple[int, ...]"  # a tensor's axes, from the longest stride to the shortest

_DTYPES = {getattr(torch, dtype.value): dtype for dtype in DType if hasattr(torch, dtype.value)}


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise UnsupportedError(f"there is no type {dtype}")
    return _DTYPES[dtype]


def check_plain(tensor: torch.Tensor) -> None:
    dtype_of(tensor.dtype)
    if tensor.device.type != "cpu":
        raise UnsupportedError(f"a tensor is on {tensor.device}, not on PyTorch's CPU")
    if tensor.layout is not torch.strided:
        raise UnsupportedError(f"a tensor has the layout {tensor.layout}")


def memory_order(tensor: torch.Tensor) -> Order:
    sizes, strides = list(map(typical, tensor.shape)), list(map(typical, tensor.stride()))
    steps = [stride for size, stride in zip(sizes, strides, strict=True) if size > 1]
    if 0 in steps or steps == sorted(steps, reverse=True):
        return tuple(range(len(sizes)))
    return tuple(sorted(range(len(sizes)), key=lambda axis: (-strides[axis], sizes[axis] == 1)))


def inverse(order: Sequence[int]) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def is_dense(tensor: torch.Tensor) -> bool:
    """Says whether the tensor's elements fill a range of memory, without gaps or overlaps."""
    order = memory_order(tensor)
    sizes = [typical(tensor.shape[axis]) for axis in order]
    return all(
        sizes[k] == 1 or typical(tensor.stride(axis)) == product(sizes[k + 1 :])
        for k, axis in enumerate(order)
    )


def to_array(tensor: torch.Tensor, order: Order) -> Array:
    tensor = tensor.detach().resolve_neg()
    if is_flagged(tensor) and tensor.permute(order).is_contiguous():
        return read_in_place(tensor, order)  # It is another graph's weight, as a frozen layer's is backward.
    if tensor.dtype is torch.bfloat16:  # which NumPy's DLPack lacks
        array = np.from_dlpack(tensor.view(torch.int16)).view(DType.bf16.numpy)
    else:
        array = np.from_dlpack(tensor)
    array = array.transpose(order)
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def read_in_place(tensor: torch.Tensor, order: Order) -> Array:
    """Views the tensor by address, as an export counts as a write. The array does not keep it alive."""
    memory = (ctypes.c_char * tensor.nbytes).from_address(tensor.const_data_ptr())
    return np.frombuffer(memory, dtype_of(tensor.dtype).numpy).reshape([tensor.shape[axis] for axis in order])


def to_tensor(array: Array, axes: Order, dtype: DType) -> torch.Tensor:
    """Wraps an array as a tensor. `axes` is the inverse of the memory order that the tensor is to have."""
    if dtype is DType.bf16:
        tensor = torch.from_dlpack(array.view(np.int16).transpose(axes)).view(torch.bfloat16)
    else:
        tensor = torch.from_dlpack(array.transpose(axes))
    make_resizable(tensor)
    return tensor
