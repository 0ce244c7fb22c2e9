"""Arrays from outside as values, and values as NumPy arrays. Neither side can change what the other holds."""

from __future__ import annotations

from typing import Any

import numpy as np

from glasswork.engine.options import SPECS
from glasswork.errors import DeviceError, DTypeError, Error, InputError, OptionError
from glasswork.execute.results import on_host
from glasswork.ir.dtype import Array, DType
from glasswork.ir.types import Type
from glasswork.support.memory import allocate
from glasswork.tensor.lazy.dtypes import DEFAULT_FLOAT, from_numpy, to_numpy
from glasswork.tensor.lazy.residence import in_memory
from glasswork.tensor.lazy.values import ArrayOrigin, Value

COPIED = ArrayOrigin("copy", "from the host")
_SHARED = ArrayOrigin("share", "a host array")
_SMALLEST_ALIGNED = 1 << 14  # in bytes; aligning less costs more than kernels gain by it
DLPACK_CPU = 1


def as_device(device: object) -> str | None:
    try:
        return None if device is None else str(SPECS["device"].parse(device))
    except OptionError as error:
        raise DeviceError(str(error)) from None


def new_array(shape: tuple[int, ...], dtype: DType) -> Array:
    nbytes = int(np.prod(shape, dtype=object)) * dtype.itemsize if len(shape) else 0
    if nbytes < _SMALLEST_ALIGNED:
        return np.empty(shape, to_numpy(dtype))
    return np.ndarray(shape, to_numpy(dtype), allocate(nbytes, brief=True))


def copied(array: Array, dtype: DType) -> Array:
    if array.nbytes < _SMALLEST_ALIGNED and array.dtype is to_numpy(dtype):
        return array.copy()
    result = new_array(array.shape, dtype)
    with np.errstate(all="ignore"):
        np.copyto(result, array, casting="unsafe")
    return result


def from_host(source: Any, dtype: DType | None, device: str | None, copy: bool | None) -> Value:
    """Makes a value of an array. It copies unless `copy` is False, or is None and the source is immutable."""
    array = as_array(source, dtype)
    if dtype is None:
        is_python = array.dtype == np.float64 and _is_python(source)
        dtype = DEFAULT_FLOAT if is_python else from_numpy(array.dtype)
    flags = array.flags
    fits = array.dtype == to_numpy(dtype) and flags.c_contiguous and flags.aligned
    if copy is False and (not fits or isinstance(source, list | tuple | int | float)):
        raise InputError(f"copy=False needs a contiguous and aligned array of {dtype.value}")
    is_shared = copy is False or (copy is None and fits and not flags.writeable and is_frozen(array))
    value = Value(Type(dtype, array.shape), array.view() if is_shared else copied(array, dtype), device)
    value.is_owned, value.origin = not is_shared, _SHARED if is_shared else COPIED
    value.may_change = is_shared and not is_frozen(array)
    return value


def snapshot(value: Value) -> Value:
    """Returns the value, or a copy if its array is one that the user may still write to."""
    return from_host(value.array, value.type.dtype, value.device, True) if value.may_change else value


def lend(value: Value) -> Array:
    """Returns a read-only view of a computed value. No plan writes there afterwards."""
    array = on_host(in_memory(value))
    value.is_owned &= array is not value.array
    view = array.view()
    view.flags.writeable = False
    return view


def import_dlpack(source: Any) -> Array:
    if not hasattr(source, "__dlpack__"):
        raise DTypeError(f"expected an array with a __dlpack__ method, but found {type(source).__name__}")
    if source.__dlpack_device__()[0] != DLPACK_CPU:
        raise DeviceError("expected an array in host memory, but this one is on another device")
    try:
        return np.from_dlpack(source)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InputError(f"cannot take this {type(source).__name__} by DLPack: {error}") from None


def as_array(source: Any, dtype: DType | None) -> Array:
    if type(source) is np.ndarray:
        return source
    if isinstance(source, np.ndarray) and np.any(getattr(source, "mask", False)):
        raise InputError("a tensor has no missing elements, but this array does. Replace them with `filled`")
    if hasattr(source, "__dlpack__") and not hasattr(source, "__array__"):
        return import_dlpack(source)
    try:
        # NumPy would wrap an integer that does not fit if it converted the list in two steps.
        exact = to_numpy(dtype) if dtype and dtype.is_integer and _is_python(source) else None
        array = np.asarray(source, exact)
    except Error:
        raise
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise InputError(f"cannot make a tensor of this {type(source).__name__}: {error}") from None
    if array.dtype.kind in "OSU":
        raise DTypeError(f"expected a tensor, an array or numbers, but found {type(source).__name__}")
    return array


def _is_python(source: object) -> bool:
    while isinstance(source, list | tuple) and source:
        source = source[0]
    return isinstance(source, list | tuple | int | float) and not isinstance(source, np.generic)


def is_frozen(array: Array) -> bool:
    """Says whether nothing can write to the array.

    A view may be read-only while its base is not, and a read-only buffer may show a file that others write.
    """
    base: Any = array
    while isinstance(base, np.ndarray):
        if base.flags.writeable:
            return False
        base = base.base
    if isinstance(base, memoryview):
        base = base.obj
        return is_frozen(base) if isinstance(base, np.ndarray) else isinstance(base, bytes)
    return base is None or isinstance(base, bytes)
