"""A builder for each primitive that `Node`'s operators do not cover. `Op` says what each one means.

Nothing here broadcasts, promotes or takes negative axes: that is for `glasswork.graph`. A builder whose
result would equal its input returns the input.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import SupportsFloat

from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim
from glasswork.ir.node import Node, Operand, constant, elementwise, make
from glasswork.ir.op import Op
from glasswork.ir.types import Type


def input_(name: str, dtype: DType, shape: Sequence[Dim]) -> Node:
    return make(Op.INPUT, name=name, type=Type(dtype, tuple(shape)))


def weight(name: str, dtype: DType, shape: Sequence[int]) -> Node:
    return make(Op.WEIGHT, name=name, type=Type(dtype, tuple(shape)))


def index(value: Dim) -> Node:
    return constant(value, DType.i64) if isinstance(value, int) else make(Op.INDEX, value=value)


def iota(size: Dim) -> Node:
    return make(Op.IOTA, size=size)


def full(shape: Sequence[Dim], value: Node) -> Node:
    """Returns a tensor of this shape that is filled with a scalar."""
    return expand(reshape(value, (1,) * len(shape)), shape)


def sqrt(x: Node) -> Node:
    return make(Op.SQRT, x)


def exp(x: Node) -> Node:
    return make(Op.EXP, x)


def log(x: Node) -> Node:
    return make(Op.LOG, x)


def maximum(a: Operand, b: Operand) -> Node:
    return elementwise(Op.MAX, a, b)


def minimum(a: Operand, b: Operand) -> Node:
    return elementwise(Op.MIN, a, b)


def equal(a: Operand, b: Operand) -> Node:
    return elementwise(Op.EQ, a, b)


def not_equal(a: Operand, b: Operand) -> Node:
    return elementwise(Op.NE, a, b)


def fma(a: Operand, b: Operand, c: Operand) -> Node:
    return elementwise(Op.FMA, a, b, c)


def select(condition: Node, a: Operand, b: Operand) -> Node:
    return elementwise(Op.SELECT, condition, a, b)


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else make(Op.CAST, x, dtype=dtype)


def bitcast(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else make(Op.BITCAST, x, dtype=dtype)


def reshape(x: Node, shape: Sequence[Dim]) -> Node:
    return x if x.shape == tuple(shape) else make(Op.RESHAPE, x, shape=tuple(shape))


def permute(x: Node, order: Sequence[int]) -> Node:
    return x if list(order) == list(range(x.rank)) else make(Op.PERMUTE, x, order=tuple(order))


def expand(x: Node, shape: Sequence[Dim]) -> Node:
    return x if x.shape == tuple(shape) else make(Op.EXPAND, x, shape=tuple(shape))


def slice_(x: Node, starts: Sequence[Dim], sizes: Sequence[Dim], steps: Sequence[int] | None = None) -> Node:
    steps = (1,) * x.rank if steps is None else tuple(steps)
    if (tuple(starts), tuple(sizes), steps) == ((0,) * x.rank, x.shape, (1,) * x.rank):
        return x
    return make(Op.SLICE, x, starts=tuple(starts), sizes=tuple(sizes), steps=steps)


def flip(x: Node, axes: Sequence[int]) -> Node:
    return make(Op.FLIP, x, axes=tuple(sorted(axes))) if axes else x


def window(
    x: Node, axes: Sequence[int], sizes: Sequence[Dim], strides: Sequence[int], dilations: Sequence[int]
) -> Node:
    return make(
        Op.WINDOW, x, axes=tuple(axes), sizes=tuple(sizes), strides=tuple(strides), dilations=tuple(dilations)
    )


def pad(x: Node, widths: Sequence[tuple[Dim, Dim]], fill: Operand = 0) -> Node:
    if list(widths) == [(0, 0)] * x.rank:
        return x
    return make(Op.PAD, x, fill if isinstance(fill, Node) else constant(fill, x.dtype), widths=tuple(widths))


def concat(parts: Sequence[Node], axis: int) -> Node:
    return parts[0] if len(parts) == 1 else make(Op.CONCAT, *parts, axis=axis)


def gather(table: Node, indices: Sequence[Node], axis: int) -> Node:
    return make(Op.GATHER, table, *indices, axis=axis)


def scatter(table: Node, updates: Node, indices: Sequence[Node], axis: int, kind: Op) -> Node:
    return make(Op.SCATTER, table, updates, *indices, axis=axis, kind=kind)


def update(base: Node, part: Node, starts: Sequence[Dim]) -> Node:
    if part.type == base.type and tuple(starts) == (0,) * base.rank:
        return part
    return make(Op.UPDATE, base, part, starts=tuple(starts))


def argsort(x: Node, axis: int, descending: bool = False) -> Node:
    return make(Op.ARGSORT, x, axis=axis, descending=bool(descending))


def reduce(x: Node, kind: Op, axes: Sequence[int]) -> Node:
    return make(Op.REDUCE, x, kind=kind, axes=tuple(sorted(axes))) if axes else x


def contract(a: Node, b: Node, spec: str, dtype: DType | None = None) -> Node:
    return make(Op.CONTRACT, a, b, spec=spec, **({} if dtype is None else {"dtype": dtype}))


def scan(x: Node, kind: Op, axis: int) -> Node:
    return make(Op.SCAN, x, kind=kind, axis=axis)


def mix(x: Node, axis: int, rows: Sequence[Sequence[SupportsFloat]], name: str = "mix") -> Node:
    return make(
        Op.MIX, x, axis=axis, rows=tuple(tuple(float(w) + 0.0 for w in row) for row in rows), name=name
    )


def fallback(fast: Node, failed: Node, exact: Node) -> Node:
    return make(Op.FALLBACK, fast, failed, exact)


def custom(name: str, inputs: Sequence[Node], type: Type) -> Node:
    return make(Op.CUSTOM, *inputs, name=name, type=type)


def copy(x: Node, source: str, device: str) -> Node:
    return make(Op.COPY, x, source=source, device=device)


def mark(x: Node, name: str) -> Node:
    return make(Op.MARK, x, name=name)


def stop_gradient(x: Node) -> Node:
    return make(Op.STOP_GRADIENT, x)


def identity(kind: Op, dtype: DType) -> Node:
    """Returns the identity element of a reduction, which is its result over an empty axis."""
    return constant({Op.ADD: 0, Op.MUL: 1, Op.MAX: dtype.lowest, Op.MIN: dtype.highest}[kind], dtype)
