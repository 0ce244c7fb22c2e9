"""The fields of PyTorch's storages that Python has no access to: the write hook and the allocator.

Whatever writes to a storage first asks it for a pointer. The storage then calls its hook, if it has one, and
removes it. So a hook that does nothing is a flag which the next write clears. PyTorch's own hook, that of
copy-on-write, will not do, because it fails an assertion once the storage has been resized.

The layout is checked against real storages before anything is written. If it differs, nothing is changed.
"""

from __future__ import annotations

import ctypes
from functools import cache

import torch

from glasswork.support.system.libc import DO_NOTHING


class _StorageImpl(ctypes.Structure):
    """The start of `c10::StorageImpl`."""

    _fields_ = (
        ("vtable_and_counts", ctypes.c_void_p * 2),
        ("data", ctypes.c_void_p),
        ("deleter_context_and_device", ctypes.c_void_p * 3),
        ("nbytes", ctypes.c_int64),
        ("nbytes_is_symbolic", ctypes.c_bool),
        ("resizable", ctypes.c_bool),
        ("received_cuda", ctypes.c_bool),
        ("checks_writes", ctypes.c_bool),
        ("other_checks", ctypes.c_bool * 3),
        ("hook", ctypes.c_void_p),
        ("allocator", ctypes.c_void_p),
    )


def is_flagged(tensor: torch.Tensor) -> bool:
    """Returns whether nothing has asked to write to the tensor's storage since `set_flag`."""
    return _is_layout_known() and _fields(tensor).hook == DO_NOTHING


def set_flag(tensor: torch.Tensor) -> None:
    if _is_layout_known():
        tensor.untyped_storage().data_ptr()  # This asks to write, so any other hook runs and is removed.
        fields = _fields(tensor)
        fields.hook, fields.checks_writes = DO_NOTHING, True


def owns_memory(tensor: torch.Tensor) -> bool:
    """Returns whether PyTorch allocated the memory, which is the only kind that it can clone lazily."""
    tensor.untyped_storage().data_ptr()  # A lazy clone needs the hook to be free.
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    tensor.untyped_storage().data_ptr()  # The clone has gone, so this ends copy-on-write without a copy.
    return True


def make_resizable(tensor: torch.Tensor) -> None:
    """Lets a tensor over borrowed memory grow, by moving to memory that PyTorch allocates."""
    if _is_layout_known():
        fields = _fields(tensor)
        fields.allocator, fields.resizable = _allocator(), True


def _fields(tensor: torch.Tensor) -> _StorageImpl:
    """Returns a view that is valid only while the tensor keeps its storage."""
    return _StorageImpl.from_address(tensor.untyped_storage()._cdata)


@cache
def _allocator() -> int:
    storage = torch.UntypedStorage(1, device="cpu")
    return int(_StorageImpl.from_address(storage._cdata).allocator)


@cache
def _is_layout_known() -> bool:
    own, borrowed = torch.empty(3, device="cpu"), torch.frombuffer(bytearray(5), dtype=torch.uint8)
    torch._lazy_clone(own)

    def read(tensor: torch.Tensor) -> tuple[int, ...]:
        x = _fields(tensor)
        return x.data, x.nbytes, x.resizable, bool(x.allocator), x.checks_writes, bool(x.hook)

    return (read(own), read(borrowed)) == (
        (own.const_data_ptr(), own.nbytes, True, True, True, True),
        (borrowed.const_data_ptr(), 5, False, False, False, False),
    )
