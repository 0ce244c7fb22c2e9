"""Cuts the keys of a sum that a softmax weights into chunks, so that few rows still make many tasks.

One kernel becomes two. In the first, each task takes one chunk `c`. It stores its own maximum `m[c]`, and
with `p = exp(score - m[c])` the sums `s[c]` of `p` and `a[c, d]` of `p * value`. The second has the last
stages of the whole kernel, with the chunks in place of the keys:

    top = f(max(m[c] for c))
    power[c] = exp(m[c] - top)
    factor = g(sum(power[c] * s[c] for c))
    weight[c] = power[c] * factor
    out[d] = h(sum(weight[c] * a[c, d] for c))

A chunk that is empty or wholly masked has the maximum -inf and sums of 0, and so adds nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glasswork.ir import ops
from glasswork.ir.index import Dim, Var, bounds, flatten, row_major
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.ir.types import Type
from glasswork.kernel.kernel import Axis, Buffer, ChunkedAxis, Kernel, Reduction, Role, Stage, load, points
from glasswork.kernel.softmax import SoftmaxSum, element, without_nan

PARTIAL = "partial"  # the buffer that the first kernel writes and the second reads


class Chunked(NamedTuple):
    chunks: Kernel
    combination: Kernel
    partial: Type


def in_chunks(kernel: Kernel, found: SoftmaxSum, count: int) -> Chunked:
    partials, dtype = _Partials(kernel, found, count), found.powers.value.dtype
    chunk = Axis("chunk", count)
    first = replace(kernel, stages=_chunk_stages(found, partials, chunk), borders=(), chunk=chunk)
    second = replace(kernel, stages=_combining_stages(found, partials, count))
    shorter = [replace(x, size=count) if x.name in found.by_key else x for x in kernel.buffers]
    return Chunked(
        _with_buffers(first, [Buffer(PARTIAL, dtype, Role.OUTPUT), *kernel.buffers]),
        _with_buffers(second, [*shorter, Buffer(PARTIAL, dtype, Role.INPUT)]),
        Type(dtype, partials.shape),
    )


class _Partials:
    """Lays out a row for each chunk and shared point: the weighted values, the maximum and the sum."""

    def __init__(self, kernel: Kernel, found: SoftmaxSum, count: int) -> None:
        self._shared, self._columns = kernel.shared, found.mix.axes
        self._dtype, self._width = found.powers.value.dtype, points(found.mix.axes)
        self.shape = (count, *(axis.extent for axis in kernel.shared), self._width + 2)

    def values(self, chunk: Var) -> Node:
        strides = row_major([axis.extent for axis in self._columns])
        return self._at(chunk, flatten([axis.expr for axis in self._columns], strides))

    def maximum(self, chunk: Var) -> Node:
        return self._at(chunk, self._width)

    def total(self, chunk: Var) -> Node:
        return self._at(chunk, self._width + 1)

    def _at(self, chunk: Var, column: Dim) -> Node:
        index = [chunk.expr, *(axis.expr for axis in self._shared), column]
        return load(PARTIAL, flatten(index, row_major(self.shape)), self._dtype)


def _chunk_stages(found: SoftmaxSum, partials: _Partials, chunk: Var) -> tuple[Stage, ...]:
    scoring, top, powers, factor, weights, mix, _ = found

    def cut(stage: Stage, like: Stage) -> Stage:
        axis = found.key_axis(like)
        return stage if axis is None else stage.with_axis(axis, ChunkedAxis(axis.name, axis.extent))

    def into(place: Node, stage: Stage) -> Stage:
        assert stage.reduction is not None
        return replace(stage, buffer=PARTIAL, index=place.attrs["index"], value=stage.reduction.result)

    assert top.reduction is not None
    finite = ops.maximum(element(top), float(np.finfo(top.value.dtype.numpy).min))  # -inf - -inf is NaN.
    power = ops.exp(ops.minimum(element(scoring[-1], powers.axes[0]) - finite, 0))
    guard = []
    if weights.value.op is Op.SELECT:  # A NaN reaches the total, and the combination then gives weights of 0.
        guard = [cut(replace(weights, value=without_nan(element(powers, weights.axes[0]))), weights)]
    unweighted = {element(weights, mix.reduced[0]): element(weights if guard else powers, mix.reduced[0])}
    return (
        *(cut(stage, stage) for stage in scoring),
        cut(replace(top, value=top.reduction.result), top),
        Stage(PARTIAL, partials.maximum(chunk).attrs["index"], element(top), ()),
        cut(replace(powers, value=power), powers),
        cut(into(partials.total(chunk), factor), factor),
        *guard,
        cut(into(partials.values(chunk), mix.transformed(lambda x: unweighted.get(x, x))), mix),
    )


def _combining_stages(found: SoftmaxSum, partials: _Partials, count: int) -> tuple[Stage, ...]:
    scoring, top, powers, factor, weights, mix, _ = found
    j, r = Axis("j0", count), Axis("r0", count)
    score = element(scoring[-1], j)
    if bounds(found.keys)[0] < 1:  # With no keys the sum is 0, but the weights of empty chunks may be NaN.
        weights = replace(weights, value=ops.select(ops.index(found.keys) > 0, weights.value, 0))
    return (
        replace(top, reduction=Reduction(Op.MAX, (r,), (partials.maximum(r),))),
        powers.with_axis(powers.axes[0], j).transformed(lambda x: partials.maximum(j) if x is score else x),
        replace(factor, reduction=Reduction(Op.ADD, (r,), (element(powers, r) * partials.total(r),))),
        weights.with_axis(weights.axes[0], j),
        replace(mix, reduction=Reduction(Op.ADD, (r,), (element(weights, r), partials.values(r)))),
    )


def _with_buffers(kernel: Kernel, buffers: Sequence[Buffer]) -> Kernel:
    """Returns the kernel with those of the buffers that it uses."""
    used = {name for x in kernel.stages for name in (x.buffer, *(y.attrs["buffer"] for y in x.loads))}
    return replace(kernel, buffers=tuple(buffer for buffer in buffers if buffer.name in used))
