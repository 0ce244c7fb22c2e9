"""The type of a value, and the type that each primitive gives its result.

`infer` rejects what is provably wrong. What it cannot decide about symbols (that a slice stays inside its
axis, that a reshape keeps the size) is for the front end to guard.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from glasswork.errors import DeviceError, DTypeError, OutOfMemoryError, ShapeError
from glasswork.ir.devices import FILE, HOST, gpu_name
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Shape, bounds, product, total
from glasswork.ir.op import (
    ARITHMETIC,
    BINARY,
    COMPARISONS,
    ELEMENTWISE,
    FLOAT_FUNCTIONS,
    REDUCTION_KINDS,
    UNARY,
    Op,
)

MOST_AXES = 64  # as in NumPy
MOST_ELEMENTS = 2**59  # with empty axes left out. Their bytes, and so every stride, fit in 63 bits.
LARGEST_MIX = 8  # rows or columns. Every product in a mix is spelled out as an instruction.


class Type(NamedTuple):
    dtype: DType
    shape: Shape = ()

    @property
    def nbytes(self) -> Dim:
        return product(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return self.dtype.name + (f"[{', '.join(map(str, self.shape))}]" if self.shape else "")


class OpSignature(NamedTuple):
    """The operands and attributes that a primitive takes."""

    operands: int
    takes_more: bool
    attrs: frozenset[str]
    optional: frozenset[str] = frozenset()  # among `attrs`

    def accepts(self, count: int) -> bool:
        return count == self.operands or (self.takes_more and count > self.operands)

    def __str__(self) -> str:
        count = f"{self.operands}{' or more' * self.takes_more} operand(s)"
        return f"{count} and {', '.join(sorted(self.attrs - self.optional)) or 'no attributes'}"


@cache
def signature(op: Op) -> OpSignature:
    if op in (Op.CAST, Op.BITCAST):
        return OpSignature(1, False, frozenset({"dtype"}))
    if op in ELEMENTWISE:
        return OpSignature(1 if op in UNARY else 2 if op in BINARY else 3, False, frozenset())
    found = inspect.getfullargspec(_RULES[op])
    return OpSignature(
        len(found.args),
        found.varargs is not None,
        frozenset(found.kwonlyargs),
        frozenset(found.kwonlydefaults or ()),
    )


def infer(op: Op, inputs: Sequence[Type], attrs: Mapping[str, Any]) -> Type:
    if op in ELEMENTWISE:
        return Type(_elementwise_dtype(op, [t.dtype for t in inputs], **attrs), _common_shape(op, inputs))
    return _within_limits(_RULES[op](*inputs, **attrs))


def _within_limits(type: Type) -> Type:
    if len(type.shape) > MOST_AXES:
        raise ShapeError(f"a tensor has at most {MOST_AXES} axes, but this would have {len(type.shape)}")
    if type.shape and math.prod([n for n in type.shape if isinstance(n, int) and n]) > MOST_ELEMENTS:
        raise OutOfMemoryError(f"a tensor {type} is larger than any memory")
    return type


def split_spec(spec: str) -> tuple[str, str, str]:
    """Returns the letters of a contraction's left operand, right operand and result."""
    operands, _, result = spec.partition("->")
    left, _, right = operands.partition(",")
    return left, right, result


def _need(condition: bool, message: str) -> None:
    if not condition:
        raise ShapeError(message)


def _is_negative(dim: Dim) -> bool:
    return bounds(dim)[1] < 0


def _differ(a: Dim, b: Dim) -> bool:
    return _is_negative(a - b) or _is_negative(b - a)


def _check_axes(x: Type, axes: Sequence[int]) -> None:
    distinct = len(set(axes)) == len(axes)
    _need(distinct and all(a in range(len(x.shape)) for a in axes), f"{x} has no distinct axes {axes}")


def _common_shape(op: Op, inputs: Sequence[Type]) -> Shape:
    shape: Shape = ()
    for operand in inputs:
        if operand.shape and shape and operand.shape != shape:
            raise ShapeError(f"{op} needs operands of one shape, but got {' and '.join(map(str, inputs))}")
        shape = operand.shape or shape
    return shape


def _common_dtype(op: Op, dtypes: Sequence[DType]) -> DType:
    if len(set(dtypes)) != 1:
        found = " and ".join(dtype.value for dtype in dtypes)
        raise DTypeError(f"{op} needs operands of one type, but got {found}")
    return dtypes[0]


def _accepts(op: Op, dtype: DType) -> bool:
    if op in FLOAT_FUNCTIONS or op is Op.FMA:
        return dtype.is_float
    if op in (Op.NOT, Op.AND, Op.OR, Op.XOR):
        return not dtype.is_float
    if op in (Op.SHL, Op.SHR):
        return dtype.is_integer
    return dtype is not DType.bool or not (op in ARITHMETIC or op in (Op.NEG, Op.ABS))


def _elementwise_dtype(op: Op, dtypes: list[DType], dtype: DType | None = None) -> DType:
    takes = signature(op)
    if len(dtypes) != takes.operands or bool(takes.attrs) != isinstance(dtype, DType):
        raise TypeError(f"{op} takes {takes}")
    if dtype is not None:
        if op is Op.BITCAST and (dtype.bits != dtypes[0].bits or DType.bool in (dtype, dtypes[0])):
            raise DTypeError(f"the bits of {dtypes[0].value} cannot be read as {dtype.value}")
        return dtype
    if op is Op.SELECT and dtypes.pop(0) is not DType.bool:
        raise DTypeError("select needs a bool condition")
    common = _common_dtype(op, dtypes)
    if not _accepts(op, common):
        raise DTypeError(f"{op} does not take {common.value}")
    return DType.bool if op in COMPARISONS else common


def _named(*, name: str, type: Type) -> Type:
    _need(not any(map(_is_negative, type.shape)), f"{name!r} has a negative size: {type}")
    return type


def _constant(*, bits: bytes, type: Type) -> Type:
    _need(len(bits) == type.nbytes, f"{len(bits)} bytes do not make a constant {type}")
    return type


def _iota(*, size: Dim) -> Type:
    _need(not _is_negative(size), f"cannot count to {size}")
    return Type(DType.i64, (size,))


def _reshape(x: Type, *, shape: Shape) -> Type:
    if any(map(_is_negative, shape)) or _differ(product(shape), product(x.shape)):
        raise ShapeError(f"cannot reshape {x} to {shape}")
    return Type(x.dtype, shape)


def _permute(x: Type, *, order: tuple[int, ...]) -> Type:
    _need(sorted(order) == list(range(len(x.shape))), f"{order} is not an order of the axes of {x}")
    return Type(x.dtype, tuple(x.shape[a] for a in order))


def _expand(x: Type, *, shape: Shape) -> Type:
    fits = len(shape) == len(x.shape) and all(
        old in (1, new) for old, new in zip(x.shape, shape, strict=True)
    )
    _need(fits and not any(map(_is_negative, shape)), f"cannot expand {x} to {shape}")
    return Type(x.dtype, shape)


def _slice(x: Type, *, starts: Shape, sizes: Shape, steps: tuple[int, ...]) -> Type:
    _need(len(starts) == len(sizes) == len(steps) == len(x.shape), f"a slice of {x} needs a range per axis")
    for extent, start, size, step in zip(x.shape, starts, sizes, steps, strict=True):
        room = 0 if size == 0 else extent - 1 - start - (size - 1) * step
        if step < 1 or any(map(_is_negative, (start, size, room))):
            raise ShapeError(f"{size} elements from {start} in steps of {step} do not fit in {x}")
    return Type(x.dtype, sizes)


def _flip(x: Type, *, axes: tuple[int, ...]) -> Type:
    _check_axes(x, axes)
    return x


def _window(
    x: Type, *, axes: tuple[int, ...], sizes: Shape, strides: tuple[int, ...], dilations: tuple[int, ...]
) -> Type:
    _check_axes(x, axes)
    _need(len(axes) == len(sizes) == len(strides) == len(dilations), "a window needs one size per axis")
    shape = list(x.shape)
    for a, size, stride, dilation in zip(axes, sizes, strides, dilations, strict=True):
        _need(min(stride, dilation) > 0 and not _is_negative(size - 1), "a window's sizes must be positive")
        room = shape[a] - (size - 1) * dilation - 1
        _need(not _is_negative(room), f"a window of {size}, dilated by {dilation}, does not fit in {x}")
        shape[a] = room // stride + 1
    return Type(x.dtype, (*shape, *sizes))


def _pad(x: Type, fill: Type, *, widths: tuple[tuple[Dim, Dim], ...]) -> Type:
    fits = len(widths) == len(x.shape) and not any(_is_negative(w) for pair in widths for w in pair)
    _need(fits and not fill.shape, f"cannot pad {x} by {widths} with {fill}")
    shape = tuple(before + n + after for n, (before, after) in zip(x.shape, widths, strict=True))
    return Type(_common_dtype(Op.PAD, [x.dtype, fill.dtype]), shape)


def _concat(first: Type, *rest: Type, axis: int) -> Type:
    _check_axes(first, (axis,))
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in rest:
        others = part.shape[:axis], part.shape[axis + 1 :]
        if len(part.shape) != len(first.shape) or others != (before, after):
            raise ShapeError(f"cannot join {first} and {part} along axis {axis}")
    dtype = _common_dtype(Op.CONCAT, [part.dtype for part in (first, *rest)])
    return Type(dtype, (*before, total(part.shape[axis] for part in (first, *rest)), *after))


def _gather(table: Type, first: Type, *rest: Type, axis: int) -> Type:
    end = axis + 1 + len(rest)
    _check_axes(table, range(axis, end))
    _need(all(index.shape == first.shape for index in rest), "gather needs indices of one shape")
    if any(index.dtype is not DType.i64 for index in (first, *rest)):
        raise DTypeError("gather needs int64 indices")
    return Type(table.dtype, (*table.shape[:axis], *first.shape, *table.shape[end:]))


def _scatter(table: Type, updates: Type, first: Type, *rest: Type, axis: int, kind: Op) -> Type:
    if kind is not Op.UPDATE:
        _check_kind(table, kind)
    picked = _gather(table, first, *rest, axis=axis)
    _need(updates.shape == picked.shape, f"a scatter into {table} needs updates {picked}, but got {updates}")
    return Type(_common_dtype(Op.SCATTER, [table.dtype, updates.dtype]), table.shape)


def _update(base: Type, part: Type, *, starts: Shape) -> Type:
    fits = len(base.shape) == len(part.shape) == len(starts) and not any(
        _is_negative(start) or _is_negative(extent - start - size)
        for extent, size, start in zip(base.shape, part.shape, starts, strict=True)
    )
    _need(fits, f"{part} does not fit in {base} at {starts}")
    return Type(_common_dtype(Op.UPDATE, [base.dtype, part.dtype]), base.shape)


def _argsort(x: Type, *, axis: int, descending: bool) -> Type:
    _check_axes(x, (axis,))
    return Type(DType.i64, x.shape)


def _check_kind(x: Type, kind: Op) -> None:
    if kind not in REDUCTION_KINDS or not _accepts(kind, x.dtype):
        raise DTypeError(f"cannot reduce {x.dtype.value} by {kind}")


def _reduce(x: Type, *, kind: Op, axes: tuple[int, ...]) -> Type:
    _check_kind(x, kind)
    _check_axes(x, axes)
    return Type(x.dtype, tuple(n for a, n in enumerate(x.shape) if a not in axes))


def _scan(x: Type, *, kind: Op, axis: int) -> Type:
    _check_kind(x, kind)
    _check_axes(x, (axis,))
    return x


def _mix(x: Type, *, axis: int, rows: tuple[tuple[float, ...], ...], name: str) -> Type:
    _check_axes(x, (axis,))
    if x.dtype not in (DType.f32, DType.f64, DType.i16, DType.i32):
        raise DTypeError(f"mix does not take {x.dtype.value}")
    is_whole = all(float(w).is_integer() and abs(w) <= x.dtype.highest for row in rows for w in row)
    _need(x.dtype.is_float or is_whole, f"cannot mix integers by {rows}")
    fits = all(len(row) == x.shape[axis] and len(row) <= LARGEST_MIX for row in rows)
    _need(fits and 0 < len(rows) <= LARGEST_MIX, f"cannot mix axis {axis} of {x} by {rows}")
    return Type(x.dtype, (*x.shape[:axis], len(rows), *x.shape[axis + 1 :]))


def _fallback(fast: Type, failed: Type, exact: Type) -> Type:
    _need(
        fast == exact and failed == Type(DType.bool), f"cannot fall back from {fast} to {exact} on {failed}"
    )
    return fast


def _contract(a: Type, b: Type, *, spec: str, dtype: DType | None = None) -> Type:
    _check_kind(a, Op.ADD)
    left, right, result = split_spec(spec)
    message = f"cannot contract {a} with {b} as {spec!r}"
    _need(all(len(set(s)) == len(s) for s in (left, right, result)) and "->" in spec, message)
    _need((len(left), len(right)) == (len(a.shape), len(b.shape)), message)
    _need(all(letter.isascii() and letter.isalpha() for letter in left + right), message)
    extents = dict(zip(left, a.shape, strict=True))
    _need(all(extents.setdefault(letter, n) == n for letter, n in zip(right, b.shape, strict=True)), message)
    _need(set(result) <= set(extents), message)
    if dtype is None:
        dtype = _common_dtype(Op.CONTRACT, [a.dtype, b.dtype])
    elif not all(x.is_integer and x.bits <= dtype.bits for x in (a.dtype, b.dtype, dtype)):
        raise DTypeError(f"cannot sum the products of {a.dtype.value} and {b.dtype.value} in {dtype.value}")
    return Type(dtype, tuple(extents[letter] for letter in result))


def _copy(x: Type, *, source: str, device: str) -> Type:
    for name, others in ((source, (HOST, FILE)), (device, (HOST,))):
        if name not in others and gpu_name(name) != name:
            raise DeviceError(f"a copy is between devices such as cpu, opencl:0 and cuda:1, not {name!r}")
    return x


_RULES: dict[Op, Callable[..., Type]] = {
    Op.INPUT: _named,
    Op.WEIGHT: _named,
    Op.CONSTANT: _constant,
    Op.INDEX: lambda *, value: Type(DType.i64),
    Op.IOTA: _iota,
    Op.RESHAPE: _reshape,
    Op.PERMUTE: _permute,
    Op.EXPAND: _expand,
    Op.SLICE: _slice,
    Op.FLIP: _flip,
    Op.WINDOW: _window,
    Op.PAD: _pad,
    Op.CONCAT: _concat,
    Op.GATHER: _gather,
    Op.SCATTER: _scatter,
    Op.UPDATE: _update,
    Op.ARGSORT: _argsort,
    Op.REDUCE: _reduce,
    Op.CONTRACT: _contract,
    Op.SCAN: _scan,
    Op.MIX: _mix,
    Op.FALLBACK: _fallback,
    Op.CUSTOM: lambda *inputs, name, type: _named(name=name, type=type),
    Op.COPY: _copy,
    Op.MARK: lambda x, *, name: x,
    Op.STOP_GRADIENT: lambda x: x,
    Op.LOAD: lambda *offset, buffer, index, dtype: Type(dtype),
    Op.CHECK: lambda index, *, extent, code: index,
    Op.VALUE: lambda *, name, type: type,
    Op.PICK: lambda first, *rest, index: first,
    Op.DOT: lambda total, a, b, *, elements, nibbles, halves: total,
    Op.SHUFFLE: lambda a, b, *, picks: Type(a.dtype, (len(picks),)),
}
