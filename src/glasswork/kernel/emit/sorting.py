"""Emits a sorting stage as a bottom-up merge sort with no branches, for one row at a time.

It is stable, and takes n log n steps whatever the data. Keys are integers: `sort_key` maps other types to
integers that are in the same order.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Var, bounds
from glasswork.ir.node import Node
from glasswork.ir.types import Type
from glasswork.kernel.emit.builder import LoopBuilder, Values
from glasswork.kernel.emit.values import Evaluator, Point
from glasswork.kernel.kernel import Stage
from glasswork.kernel.loops import Access, Let, Load, Store

_LONGEST_ROW = 1 << 48  # what an address space can hold


def most_passes(length: Dim) -> int:
    return int(min(bounds(length)[1], _LONGEST_ROW) - 1).bit_length()


class _Rows(NamedTuple):
    """Names two temporaries that each hold a row twice: a pass reads one half and writes the other."""

    keys: str
    places: str
    dtype: DType
    length: Dim


def emit_sort(stage: Stage, builder: LoopBuilder, allocate: Callable[[str, DType, Dim], str]) -> None:
    (key,), (axis,) = stage.operands, stage.reduced
    keys = allocate(builder.name("keys"), key.dtype, 2 * axis.extent)
    places = allocate(builder.name("places"), DType.i64, 2 * axis.extent)
    rows = _Rows(keys, places, key.dtype, axis.extent)

    def each_row(axes: Sequence[Var], at: Mapping[Var, Dim]) -> Values:
        if axes:
            first, *others = axes
            return builder.loop(first.name, first.extent, (), lambda k, _: each_row(others, {**at, first: k}))
        return _sort_row(stage, builder, rows, at)

    each_row(stage.axes, {})


def _sort_row(stage: Stage, builder: LoopBuilder, rows: _Rows, at: Mapping[Var, Dim]) -> Values:
    (key,), (axis,) = stage.operands, stage.reduced

    def fill(k: Dim, _: Values) -> Values:
        builder.add(Store(Evaluator(builder).value(key, Point({**at, axis: k})), Access(rows.keys, k)))
        builder.add(Store(ops.index(k), Access(rows.places, k)))
        return ()

    def drain(k: Dim, _: Values) -> Values:
        place, point = _load(builder, rows.places, DType.i64, half + ops.index(k)), Point({**at, axis: k})
        value = Evaluator(builder).value(stage.value, point, place)
        builder.add(Store(value, point.access(stage.buffer, stage.index)))
        return ()

    builder.loop("fill", rows.length, (), fill)
    passes = most_passes(rows.length)
    start = ops.index(1), ops.index(0)
    _, half = builder.loop("pass", passes, start, lambda _, state: _merge_runs(builder, rows, *state))
    return builder.loop("drain", rows.length, (), drain)


def _merge_runs(builder: LoopBuilder, rows: _Rows, width: Node, source: Node) -> Values:
    """Merges each pair of runs, unless only one is left. Returns the new runs' width and half."""
    length = ops.index(rows.length)
    is_needed, target = width < length, length - source
    trips = Var(builder.name("trips"), 0, None)
    builder.add(Let(trips, (ops.select(is_needed, length, 0),)))

    def step(number: Dim, state: Values) -> Values:
        k = ops.index(number)
        middle = ops.minimum(k + width, length)
        fresh = k, middle, middle, ops.minimum(middle + width, length)
        starts_pair = ops.equal(k, state[3])
        left, middle, right, end = (ops.select(starts_pair, *x) for x in zip(fresh, state, strict=True))
        a, b = (
            _load(builder, rows.keys, rows.dtype, source + ops.minimum(x, length - 1)) for x in (left, right)
        )
        from_left = (left < middle) & ((right >= end) | (a <= b))
        place = _load(builder, rows.places, DType.i64, source + ops.select(from_left, left, right))
        builder.add(Store(ops.select(from_left, a, b), Access(rows.keys, number, None, target)))
        builder.add(Store(place, Access(rows.places, number, None, target)))
        taken = ops.cast(from_left, DType.i64)
        return left + taken, middle, right + (1 - taken), end

    builder.loop("merge", trips.expr, [ops.index(0)] * 4, step)
    return width + width, ops.select(is_needed, target, source)


def _load(builder: LoopBuilder, buffer: str, dtype: DType, offset: Node) -> Node:
    value = builder.value("x", Type(dtype))
    builder.add(Load(value, Access(buffer, 0, None, offset)))
    return value
