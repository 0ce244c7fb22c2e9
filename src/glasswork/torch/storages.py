"""The fields of PyTorch's storages that Python has no access to: the write hook and the allocator.

Whatever writes to a storage first asks it for a pointer. The storage then calls its hook, if it has one, and
removes it. So a hook that does nothing is a flag which the next write clears. PyTorch's own hook, that of
copy-on-write, will not do, because it fails an assertion once the storage has been resized.

The layout is checked against real storages before anything is written, and then the flag is tried on a
sample. If either check fails, no storage is changed, and every weight is an ordinary input.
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
        _set_hook(tensor)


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


def _set_hook(tensor: torch.Tensor) -> None:
    fields = _fields(tensor)
    fields.hook, fields.checks_writes = DO_NOTHING, True


@cache
def _allocator() -> int:
    storage = torch.UntypedStorage(1, device="cpu")
    return int(_StorageImpl.from_address(storage._cdata).allocator)


@cache
def _is_layout_known() -> bool:
    """Checks the layout on samples in which each written field differs from every other at least once."""
    plain, hooked, viewed = (torch.empty(n, dtype=torch.uint8, device="cpu") for n in (2, 3, 4))
    borrowed = torch.frombuffer(bytearray(5), dtype=torch.uint8)
    torch._lazy_clone(hooked)
    viewed.numpy()  # This keeps the allocator, but forbids resizing.
    expected = {  # resizable, allocator, checks_writes, hook
        plain: (True, True, False, False),
        hooked: (True, True, True, True),
        viewed: (False, True, False, False),
        borrowed: (False, False, False, False),
    }
    for tensor, states in expected.items():
        x = _fields(tensor)
        found = x.data, x.nbytes, x.resizable, bool(x.allocator), x.checks_writes, bool(x.hook)
        if found != (tensor.const_data_ptr(), tensor.nbytes, *states):
            return False
    _set_hook(plain)
    plain.zero_()
    return not _fields(plain).hook  # A hook that outlived a write would leave stale weights in use.
