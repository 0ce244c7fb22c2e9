"""New tensors, and conversions between types and devices."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

from glasswork.errors import InputError, ShapeError, SharingError
from glasswork.graph import indexing
from glasswork.graph.broadcasting import positions
from glasswork.ir import ops
from glasswork.ir.devices import FILE, HOST
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim
from glasswork.ir.node import Node, constant
from glasswork.ir.types import Type
from glasswork.tensor.lazy import tree
from glasswork.tensor.lazy.compute import compute
from glasswork.tensor.lazy.dtypes import DEFAULT_FLOAT, DEFAULT_INTEGER, DTypeLike, as_dtype, default_for
from glasswork.tensor.lazy.host import as_device, from_host, import_dlpack, new_array
from glasswork.tensor.lazy.numbers import as_dim, is_varying, plain
from glasswork.tensor.lazy.values import REFERENCE, ArrayOrigin, Value, assume, pinning, tracing
from glasswork.tensor.ops.building import (
    ShapeLike,
    adopt,
    apply,
    as_number,
    as_tensor,
    as_value,
    as_whole,
    checked_shape,
    holds_tensors,
    is_number,
    literal,
    own_dtype,
)
from glasswork.tensor.ops.manipulation import broadcast_arrays, reshape, stack
from glasswork.tensor.tensor import Tensor, TensorLike, peek, read

_EMPTY = ArrayOrigin("empty", "a new buffer")


def asarray(
    obj: Any, /, *, dtype: DTypeLike | None = None, device: str | None = None, copy: bool | None = None
) -> Tensor:
    """Makes a tensor of an array, numbers or nested lists. Python's floats become float32, its ints int64.

    An array that can be written to is copied, so a later change to it changes no tensor. With `copy=False` it
    is shared, and each operation on the tensor gets the elements that the array has at that line.
    """
    wanted, device = None if dtype is None else as_dtype(dtype), as_device(device)
    if is_varying(obj):
        obj = adopt(literal(obj, wanted or own_dtype(obj)))
    elif isinstance(obj, list | tuple) and holds_tensors(obj):
        obj = stack([x if is_number(x) and not wanted else asarray(x, dtype=dtype) for x in obj])
    if not isinstance(obj, Tensor):
        return adopt(from_host(plain(obj), wanted, device, copy))
    value = read(obj)
    if wanted in (None, value.type.dtype) and device in (None, value.device):
        return obj.copy() if copy else obj
    if copy is False and wanted not in (None, value.type.dtype):
        raise InputError(f"copy=False cannot turn {value.type.dtype.value} into another type")
    if device is not None and device != value.device:
        if (source := obj.device) != device and REFERENCE not in (source, device):
            if copy is False:
                raise SharingError(f"copy=False cannot take a tensor from {source} to {device}")
            return _copied_to(device, source, value, wanted or value.type.dtype)
        if value.tracer is None and pinning.get() is None:
            compute([value])  # where it is, before it gets another label
    return apply(lambda x: ops.cast(x, wanted or x.dtype), value, device=device)


def _copied_to(device: str, source: str, value: Value, dtype: DType) -> Tensor:
    """Records a copy between devices, which becomes a step of whichever plan needs the result."""
    if source == HOST and value.origin and value.origin.step == FILE:
        source = FILE
    return apply(lambda x: ops.cast(ops.copy(x, source, device), dtype), value, device=device)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """Returns a tensor that shares another library's array, if that is contiguous and `copy` allows."""
    if isinstance(x, Tensor):
        return asarray(x, device=device, copy=copy)
    array = import_dlpack(x)
    can_share = copy is None and array.flags.c_contiguous and array.flags.aligned
    return asarray(array, device=device, copy=False if can_share else copy)


def astype(x: TensorLike, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None) -> Tensor:
    return asarray(as_tensor(x), dtype=dtype, device=device, copy=copy or None)


def realize(*tensors: Any) -> Any:
    """Computes tensors, and containers of them, in one plan. Returns what it was given."""
    values = [read(x) for x in tree.leaves(tensors) if isinstance(x, Tensor)]
    if tracing.get() is None:  # A jitted function computes all its results anyway.
        compute(values)
    return tensors[0] if len(tensors) == 1 else tensors


def empty(shape: ShapeLike, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    """Returns a buffer whose elements are unspecified until they are assigned to."""
    if tracing.get() is not None:
        return zeros(shape, dtype=dtype, device=device)
    sizes: Any = checked_shape(shape)
    array = new_array(sizes, as_dtype(dtype))
    value = Value(Type(as_dtype(dtype), sizes), array, as_device(device), True)
    if value.type.dtype is DType.bool:  # Kernels rely on a bool's being 0 or 1.
        array.fill(False)
    value.origin = _EMPTY
    return Tensor(value)


def full(
    shape: ShapeLike, fill_value: float | Tensor, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    sizes = checked_shape(shape)
    if is_number(fill_value):
        fill = literal(fill_value, as_dtype(dtype, default_for(fill_value)))
    elif (fill := as_value(fill_value)).type.shape:
        raise ShapeError(f"the fill value must be a scalar, but is {fill.type}")
    wanted = as_dtype(dtype, fill.type.dtype)
    return apply(lambda x: ops.full(sizes, ops.cast(x, wanted)), fill, device=as_device(device))


def zeros(shape: ShapeLike, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    return _filled(shape, 0, dtype, device)


def ones(shape: ShapeLike, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    return _filled(shape, 1, dtype, device)


def empty_like(x: TensorLike, /, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    return _like(empty, x, dtype, device)


def zeros_like(x: TensorLike, /, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    return _like(zeros, x, dtype, device)


def ones_like(x: TensorLike, /, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    return _like(ones, x, dtype, device)


def full_like(
    x: TensorLike, /, fill_value: float | Tensor, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    return _like(full, x, dtype, device, fill_value)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    given: Any = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = [as_number(x, "a bound or the step of arange") for x in given]
    assert stop is not None
    if step == 0:
        raise InputError("the step of arange cannot be 0")
    is_whole = not any(default_for(x).is_float for x in (start, stop, step))
    if is_whole:
        count = (stop - start + step - 1) // step if step > 0 else (start - stop - step - 1) // -step
    elif math.isfinite(plain(steps := (stop - start) / step)):
        count = math.ceil(steps)
    else:
        raise InputError(f"arange cannot count from {start} to {stop} in steps of {step}")
    wanted = as_dtype(dtype, DEFAULT_INTEGER if is_whole else DEFAULT_FLOAT)
    size = assume().maximum(as_dim(count), 0)
    working = DType.f64 if not is_whole else DType.u64 if wanted is DType.u64 and step > 0 else DType.i64
    return _progression(size, start, step, working, wanted, device)


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Tensor:
    (size,) = checked_shape(num)
    start, stop = (as_number(x, "an end of linspace") for x in (start, stop))
    gaps = num - 1 if endpoint else num
    values = _progression(size, start, (stop - start) / gaps if gaps > 0 else 0, DType.f64, DType.f64, device)
    wanted = as_dtype(dtype)

    def finish(x: Node, last: Node) -> Node:
        if endpoint and gaps > 0:  # exactly, whatever the steps add up to
            x = ops.select(ops.equal(ops.iota(size), ops.index(size - 1)), last, x)
        return ops.cast(x, wanted)

    return apply(finish, values, literal(stop, DType.f64))


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    shape = checked_shape((n_rows, n_rows if n_cols is None else n_cols))

    def build(diagonal: Node) -> Node:
        return ops.cast(ops.equal(positions(shape, 1) - positions(shape, 0), diagonal), as_dtype(dtype))

    return apply(build, literal(as_whole(k, "k"), DType.i64), device=as_device(device))


def tril(x: TensorLike, /, *, k: int = 0) -> Tensor:
    return apply(lambda x, k: indexing.triangle(x, k, upper=False), x, literal(as_whole(k, "k"), DType.i64))


def triu(x: TensorLike, /, *, k: int = 0) -> Tensor:
    return apply(lambda x, k: indexing.triangle(x, k, upper=True), x, literal(as_whole(k, "k"), DType.i64))


def meshgrid(*arrays: TensorLike, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    if indexing not in ("xy", "ij"):
        raise InputError(f"indexing must be 'xy' or 'ij', but is {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    spread = (
        reshape(x, [-1 if a == own else 1 for a in range(len(axes))])
        for x, own in zip(arrays, axes, strict=True)
    )
    return broadcast_arrays(*spread)


def _filled(shape: ShapeLike, value: int, dtype: DTypeLike | None, device: str | None) -> Tensor:
    sizes = checked_shape(shape)
    return apply(lambda: ops.full(sizes, constant(value, as_dtype(dtype))), device=as_device(device))


def _like(
    make: Callable[..., Tensor], x: TensorLike, dtype: DTypeLike | None, device: str | None, *fill: Any
) -> Tensor:
    x = as_tensor(x)
    return make(x.shape, *fill, dtype=x.dtype if dtype is None else dtype, device=device or peek(x).device)


def _progression(
    size: Dim, start: float, step: float, working: DType, wanted: DType, device: str | None
) -> Tensor:
    def build(first: Node, gap: Node) -> Node:
        return ops.cast(ops.cast(ops.iota(size), working) * gap + first, wanted)

    return apply(build, literal(start, working), literal(step, working), device=as_device(device))
