"""Emits the start of a task that takes only some of the keys: one chunk of them, or those that its rows see.

The stages that follow walk a range whose start and length only the task knows.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from glasswork.ir import ops
from glasswork.ir.index import Dim, Var, bounds, ceil_div, stride, substitute
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.kernel.cpu.masks import FARTHEST, Horizon
from glasswork.kernel.emit.builder import LoopBuilder
from glasswork.kernel.emit.values import Evaluator, Point
from glasswork.kernel.kernel import KEY_GRAIN, Axis, ChunkedAxis, Kernel, Reduction, Stage, axes_of
from glasswork.kernel.loops import Let
from glasswork.kernel.softmax import SoftmaxSum
from glasswork.kernel.tactic import StageTactic

Parts: TypeAlias = "Mapping[Var, tuple[Var, Dim]]"  # a task's own axis for each shared one, and its place
Reducer: TypeAlias = Callable[[Stage, StageTactic], Node]  # emits a stage with one result, and returns that

_CHAINS = 4  # sums that run side by side, so that none waits for its last addition


class KeyRange(NamedTuple):
    axes: Sequence[Var | None]  # along which each stage walks the keys, if it does
    start: Dim
    length: Dim
    keys: Dim  # how many there are in all

    def narrowed(self, kernel: Kernel) -> Kernel:
        stages = (
            stage.with_axis(axis, Axis(axis.name, self.length), self.start) if axis else stage
            for stage, axis in zip(kernel.stages, self.axes, strict=True)
        )
        return replace(kernel, stages=tuple(stages))


def keys_in_chunk(kernel: Kernel, number: Dim, count: Dim, builder: LoopBuilder) -> KeyRange:
    """Returns one of `count` chunks, which may be empty."""
    own = ((*stage.axes, *stage.reduced) for stage in kernel.stages)
    axes = [next((axis for axis in each if isinstance(axis, ChunkedAxis)), None) for each in own]
    axis = next(filter(None, axes))
    keys, first, end = axis.extent, axis.chunk_start(number, count), axis.chunk_start(number + 1, count)
    start = KEY_GRAIN * builder.let("chunk.first", [first // KEY_GRAIN], 0, keys)
    return KeyRange(axes, start, builder.let("chunk.length", [end - start, keys - start], 0, keys), keys)


def keys_in_sight(
    kernel: Kernel, horizon: Horizon, parts: Parts, lanes: int, builder: LoopBuilder, reduce: Reducer
) -> KeyRange | None:
    """Returns the keys that a task's rows see and a few more, or None if the rows' offsets differ.

    The range ends at a multiple of `KEY_GRAIN`, and holds at least one hidden key if there is any.
    """
    (attention, place, offset), keys = horizon, horizon.attention.keys
    if any(parts[axis][0].extent != 1 for axis in axes_of(offset) & parts.keys()):
        return None
    farthest = {
        axis: substitute(at, {own: own.extent - 1 if bounds(stride(place, axis) or 0)[0] > 0 else 0})
        for axis, (own, at) in parts.items()
    }
    offset = Evaluator(builder).value(offset, Point(farthest))
    last = ops.maximum(ops.minimum(offset, FARTHEST), -FARTHEST) + ops.index(substitute(place, farthest))
    seen = _least("keys.seen", ops.maximum(last + 1, 0), keys, builder)
    needed = builder.let("keys.needed", [ceil_div(seen + 1, KEY_GRAIN) * KEY_GRAIN, keys], 0, keys)
    hidden = builder.let("keys.hidden", [keys - needed], 0, keys)
    is_finite = ops.equal(reduce(*_zeros_times_values(attention, needed, hidden, parts, lanes)), 0)
    length = _least("keys.length", ops.select(is_finite, ops.index(needed), FARTHEST), keys, builder)
    return KeyRange(list(map(attention.key_axis, kernel.stages)), 0, length, keys)


def _zeros_times_values(
    attention: SoftmaxSum, first: Dim, count: Dim, parts: Parts, lanes: int
) -> tuple[Stage, StageTactic]:
    """Returns a stage whose result is 0 if a task's values are finite for these keys, and else NaN."""
    (key,), values = attention.mix.reduced, attention.values
    shared = {axis: part for axis, part in parts.items() if axis in axes_of(values)}
    columns, rest = [axis for axis in attention.mix.axes if axis in axes_of(values)], Axis(key.name, count)
    axes = (*(own for own, _ in shared.values()), rest, *columns)
    reduction = Reduction(Op.ADD, axes, (ops.cast(values, attention.powers.value.dtype) * 0,))
    places = {key: first + rest.expr} | {axis: at for axis, (_, at) in shared.items()}
    stage = Stage("", 0, reduction.result, (), reduction).substituted(places)
    dense = [x.name for x in axes if any(stride(y.attrs["index"], x) == 1 for y in stage.loads)]
    return stage, StageTactic(dense[0], lanes, {dense[0]: _CHAINS}) if dense and lanes > 1 else StageTactic()


def _least(stem: str, count: Node, most: Dim, builder: LoopBuilder) -> Dim:
    """Returns as an index the lesser of `most` and an i64 that comes from data and is not negative."""
    var = Var(builder.name(stem), 0, most)
    builder.add(Let(var, (count, most)))
    return var.expr
