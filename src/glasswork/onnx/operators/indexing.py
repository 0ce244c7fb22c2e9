"""Operators that pick, write, cut or pad by position."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from glasswork.errors import ModelError, ShapeError
from glasswork.graph import indexing, movement
from glasswork.graph.broadcasting import along, positions
from glasswork.graph.elementary import floor_divide, modulo
from glasswork.graph.movement import Border, axis_of, filled, narrow, replaced
from glasswork.graph.reductions import restore
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim, ceil_div
from glasswork.ir.node import Node, Operand
from glasswork.ir.op import Op
from glasswork.onnx.operators.registry import Context, Ints, expect_count, expect_shape, operator

# No axis is this long, so a bound beyond it means "to the end" without a guard.
_ENDLESS = 2**62
_SCATTER_KINDS = {"none": Op.UPDATE, "add": Op.ADD, "mul": Op.MUL, "max": Op.MAX, "min": Op.MIN}


@operator("Slice")
def slice_(
    c: Context, x: Node, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Node | None = None
) -> Node:
    firsts, lasts = c.dims(starts, "starts"), c.dims(ends, "ends")
    sliced = c.axes(range(len(firsts)) if axes is None else axes, x.rank)
    strides = [1] * len(firsts) if steps is None else c.ints(steps, "steps")
    for role, items in (("ends", lasts), ("axes", sliced), ("steps", strides)):
        expect_count(items, len(firsts), role)
    for axis, start, end, step in zip(sliced, firsts, lasts, strides, strict=True):
        x = narrow(x, axis, *_slice_range(x.shape[axis], start, end, step, c.assume), step)
    return x


def _slice_range(extent: Dim, start: Dim, end: Dim, step: int, assume: Assumptions) -> tuple[Dim, Dim]:
    """Returns the first index of a slice, and its count of elements."""

    def clamp(bound: Dim, low: Dim, high: Dim) -> Dim:
        if isinstance(bound, int) and abs(bound) >= _ENDLESS:
            return high if bound > 0 else low
        if assume.at_most(0, bound):
            return assume.minimum(bound, high)
        return assume.maximum(bound + extent, low)

    if step == 0:
        raise ModelError("a slice's step is 0")
    if step > 0:
        start = clamp(start, 0, extent)
        distance = clamp(end, 0, extent) - start
    elif assume.equal(extent, 0):
        return 0, 0
    else:
        start = clamp(start, 0, extent - 1)
        distance = start - clamp(end, -1, extent - 1)
    return start, ceil_div(assume.maximum(distance, 0), abs(step))


@operator("Gather")
def gather(c: Context, x: Node, indices: Node, *, axis: int) -> Node:
    axis = axis_of(axis, x.rank)
    # Known indices may make a slice. If they do not, they stay as they are, so that no large literal is made.
    sliced = indexing.take(x, c.folder.simplest(indices), axis)
    return indexing.take(x, indices, axis) if sliced.op is Op.GATHER else sliced


@operator("GatherElements")
def gather_elements(c: Context, x: Node, indices: Node, *, axis: int) -> Node:
    return indexing.take_along_axis(x, indices, axis_of(axis, x.rank), c.assume)


@operator("GatherND")
def gather_nd(c: Context, x: Node, indices: Node, *, batch_dims: int = 0) -> Node:
    return indexing.take_points(x, indices, batch_dims, c.assume)


@operator("Scatter")
@operator("ScatterElements", reduction=[*_SCATTER_KINDS, "mean"])
def scatter_elements(
    c: Context, x: Node, indices: Node, updates: Node, *, axis: int, reduction: str = "none"
) -> Node:
    def put(table: Node, values: Node, kind: Op) -> Node:
        return indexing.put_along_axis(table, indices, values, axis_of(axis, x.rank), kind, c.assume)

    return _scatter(put, x, updates, reduction)


@operator("ScatterND", reduction=[*_SCATTER_KINDS, "mean"])
def scatter_nd(c: Context, x: Node, indices: Node, updates: Node, *, reduction: str = "none") -> Node:
    def put(table: Node, values: Node, kind: Op) -> Node:
        return indexing.put_points(table, indices, values, kind, c.assume)

    return _scatter(put, x, updates, reduction)


def _scatter(put: Callable[[Node, Node, Op], Node], x: Node, updates: Node, reduction: str) -> Node:
    if reduction != "mean":
        return put(x, updates, _SCATTER_KINDS[reduction])
    # A sum may not fit the type, although the mean does.
    wide = DType.f64 if x.dtype.is_float else DType.i64 if x.dtype.is_signed else DType.u64
    table, values = ops.cast(x, wide), ops.cast(updates, wide)
    sums, counts = put(table, values, Op.ADD), put(filled(table, 1), filled(values, 1), Op.ADD)
    return ops.cast(sums / counts if wide.is_float else floor_divide(sums, counts), x.dtype)


@operator("TensorScatter", mode=("linear", "circular"))
def tensor_scatter(
    c: Context, cache: Node, update: Node, starts: Node | None = None, *, axis: int, mode: str
) -> Node:
    axis = axis_of(axis, cache.rank)
    if axis == 0:
        raise ShapeError("its axis cannot be the first, which is the batch")
    expect_count(update.shape, cache.rank, "update's shape")
    update = expect_shape(c, update, replaced(cache.shape, axis, update.shape[axis]), "update")
    rows = update.shape[: axis + 1]
    *lead, places = (positions(rows, a) for a in range(axis + 1))
    if starts is not None:
        places += along(ops.cast(starts, DType.i64), 0, rows, c.assume)
    if mode == "circular":
        places = modulo(places, ops.index(cache.shape[axis]))
    return ops.scatter(cache, update, [*lead, places], 0, Op.UPDATE)


@operator("ReverseSequence", batch_axis=(0, 1), time_axis=(0, 1))
def reverse_sequence(c: Context, x: Node, lengths: Node, *, batch_axis: int, time_axis: int) -> Node:
    if batch_axis == time_axis or x.rank < 2:
        raise ShapeError("it needs one axis for the batch and another for time")
    places = [positions(x.shape[:2], axis) for axis in range(2)]
    time, length = places[time_axis], along(ops.cast(lengths, DType.i64), batch_axis, x.shape[:2], c.assume)
    return ops.gather(x, replaced(places, time_axis, ops.select(time < length, length - 1 - time, time)), 0)


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(c: Context, x: Node, indices: Node) -> Node:
    rows = x if x.rank > 1 else ops.reshape(x, (1, x.size))
    return indexing.take(rows, ops.reshape(indices, (indices.size,)), rows.rank - 1)


@operator("TopK", outputs=2, sorted=(0, 1))
def top_k(c: Context, x: Node, k: Node | int, *, axis: int, largest: int = 1) -> Sequence[Node]:
    counts = c.dims(k if isinstance(k, Node) else [k], "k")
    expect_count(counts, 1, "k")
    return indexing.top_k(x, counts[0], axis_of(axis, x.rank), c.assume, largest=bool(largest))


@operator("OneHot")
def one_hot(c: Context, indices: Node, depth: Node, values: Node, *, axis: int) -> Node:
    (classes,) = c.dims(ops.cast(c.scalar(depth, "depth"), DType.i64), "depth")
    axis = axis_of(axis, indices.rank + 1)
    shape = (*indices.shape[:axis], classes, *indices.shape[axis:])
    hot = ops.cast(indices, DType.i64)
    if c.opset >= 11:
        hot = ops.select(hot < 0, hot + ops.index(classes), hot)
    off, on = (c.scalar(part, "values") for part in movement.split(values, 0, [1, 1], c.assume))
    return ops.select(ops.equal(restore(hot, [axis], shape), positions(shape, axis)), on, off)


@operator("Trilu")
def trilu(c: Context, x: Node, k: Node | None = None, *, upper: int) -> Node:
    return indexing.triangle(x, ops.index(0) if k is None else c.scalar(k, "diagonal"), upper=bool(upper))


@operator("Pad", mode=("constant", "edge", "reflect", "wrap"))
def pad(
    c: Context,
    x: Node,
    pads: Ints,
    value: Operand | None = None,
    axes: Node | None = None,
    *,
    mode: Border | Literal["constant"],
) -> Node:
    padded, amounts = c.axes(range(x.rank) if axes is None else axes, x.rank), c.dims(pads, "pads")
    expect_count(amounts, 2 * len(padded), "pads")
    pairs = {axis: (amounts[k], amounts[k + len(padded)]) for k, axis in enumerate(padded)}
    widths = [pairs.get(axis, (0, 0)) for axis in range(x.rank)]
    if mode != "constant":
        return movement.pad_from_border(x, widths, mode, c.assume)
    fill = c.scalar(value, "fill") if isinstance(value, Node) else 0 if value is None else value
    return movement.pad(x, widths, fill, c.assume)
