"""Operators that read a shape, make a tensor of one, or give a tensor another."""

from __future__ import annotations

import math
from collections.abc import Sequence

from glasswork.errors import ModelError, ShapeError
from glasswork.graph import movement
from glasswork.graph.broadcasting import broadcast_shapes, broadcast_to, positions
from glasswork.graph.movement import axis_of
from glasswork.graph.precision import widen
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, ceil_div, product
from glasswork.ir.node import Node, constant, make
from glasswork.ir.op import Op
from glasswork.onnx.operators.registry import Context, Ints, expect_count, operator
from glasswork.onnx.tensors import OnnxTensor, dtype_of


@operator("Shape")
def shape_of(c: Context, x: Node, *, start: int = 0, end: int | None = None) -> Node:
    dims = x.shape[start:end]
    if all(isinstance(n, int) for n in dims):
        return constant(dims, DType.i64)  # type: ignore[arg-type]
    return ops.concat([ops.reshape(ops.index(n), (1,)) for n in dims], 0)


@operator("Size")
def size_of(c: Context, x: Node) -> Node:
    return ops.index(x.size)


@operator("ConstantOfShape")
def constant_of_shape(c: Context, shape: Node, *, value: OnnxTensor | None = None) -> Node:
    if value is None:
        return ops.full(c.sizes(shape, "shape"), constant(0, DType.f32))
    if value.array is None or value.array.size != 1:
        raise ShapeError(f"expected one value to fill with, but found the shape {value.shape}")
    return ops.full(c.sizes(shape, "shape"), constant(value.array.reshape(())))


@operator("Range", stash_type=(1,))
def range_(c: Context, start: Node, limit: Node, delta: Node) -> Node:
    start, limit, delta = (c.scalar(x, "bounds and step") for x in (start, limit, delta))
    steps = ops.iota(_range_length(c, start, limit, delta))
    values = ops.cast(steps, start.dtype.accumulator)
    if delta is not constant(1, delta.dtype):
        values *= widen(delta)
    return ops.cast(values if start is constant(0, start.dtype) else values + widen(start), start.dtype)


def _range_length(c: Context, start: Node, limit: Node, delta: Node) -> Dim:
    first, step = c.value(start, "start").item(), c.value(delta, "step").item()
    if step == 0:
        raise ModelError("its step is 0")
    if start.dtype.is_float:
        first, step = float(first), float(step)
        if not (first.is_integer() and step.is_integer() and _is_size_as_float(c, limit)):
            return _float_range_length(c, first, limit, step)
        first, step, limit = int(first), int(step), limit.inputs[0]
    distance, step = c.dims(limit, "limit")[0] - first, c.assume.fix(step)
    return c.assume.maximum(ceil_div(distance if step > 0 else -distance, abs(step)), 0)


def _float_range_length(c: Context, first: float, limit: Node, step: float) -> Dim:
    """Returns the length as a symbolic size if integers can follow it, or else for this limit alone."""
    length = ops.cast(make(Op.CEIL, (ops.cast(limit, DType.f64) - first) / step), DType.i64)
    if not c.folder.knows(limit) and c.folder.knows(length):
        return c.assume.maximum(c.dims(length, "limit")[0], 0)
    return max(0, math.ceil((float(c.value(limit, "limit").item()) - first) / step))


def _is_size_as_float(c: Context, x: Node) -> bool:
    """Says whether `x` is a size cast to float. Rotary embeddings count so, and must not fix the length."""
    if x.op is not Op.CAST or x.dtype.is_half or not x.inputs[0].dtype.is_integer:
        return False
    (size,) = c.dims(x.inputs[0], "limit")
    return c.assume.at_most(0, size) and c.assume.at_most(size, 2**24)  # float32 holds these exactly


@operator("EyeLike")
def eye_like(c: Context, x: Node, *, k: int, dtype: int | None = None) -> Node:
    expect_count(x.shape, 2, "input's shape")
    diagonal = ops.equal(positions(x.shape, 1) - positions(x.shape, 0), k)
    return ops.cast(diagonal, x.dtype if dtype is None else dtype_of(dtype))


@operator("Reshape")
def reshape(c: Context, x: Node, shape: Node, *, allowzero: int = 0) -> Node:
    sizes = c.dims(shape, "shape")
    for axis, size in enumerate([] if allowzero else sizes):
        if x.shape[axis : axis + 1] != (size,) and c.assume.equal(size, 0):
            sizes[axis] = x.shape[axis_of(axis, x.rank)]
    return movement.reshape(x, sizes, c.assume)


@operator("Flatten")
def flatten(c: Context, x: Node, *, axis: int) -> Node:
    axis = axis if axis == x.rank else axis_of(axis, x.rank)
    return ops.reshape(x, [product(x.shape[:axis]), product(x.shape[axis:])])


@operator("Squeeze")
def squeeze(c: Context, x: Node, axes: Ints | None = None) -> Node:
    if axes is None:
        axes = [a for a, n in enumerate(x.shape) if c.assume.equal(n, 1)]
    return movement.squeeze(x, c.axes(axes, x.rank), c.assume)


@operator("Unsqueeze")
def unsqueeze(c: Context, x: Node, axes: Ints) -> Node:
    new = c.ints(axes, "axes")
    return movement.unsqueeze(x, c.axes(new, x.rank + len(new)))


@operator("Transpose")
def transpose(c: Context, x: Node, *, perm: Sequence[int] | None = None) -> Node:
    return ops.permute(x, range(x.rank)[::-1] if perm is None else perm)


@operator("Expand")
def expand(c: Context, x: Node, shape: Node) -> Node:
    return broadcast_to(x, broadcast_shapes([tuple(c.sizes(shape, "shape")), x.shape], c.assume), c.assume)


@operator("Tile")
def tile(c: Context, x: Node, repeats: Node) -> Node:
    counts = c.sizes(repeats, "repeats")
    expect_count(counts, x.rank, "repeats")
    return movement.repeat(x, counts, each=False)


@operator("Concat")
def concat(c: Context, *parts: Node, axis: int) -> Node:
    """Builds Concat. As in ONNX Runtime, a part that adds nothing may have any extents on its other axes.

    A Loop that makes no trip gives such a part. It is a vector if the body does not declare its rank.
    """
    rank = max(x.rank for x in parts)
    axis = axis_of(axis, rank)
    ranked = [x for x in parts if x.shape != (0,) or rank == 1]
    filled = [x for x in ranked if x.rank != rank or x.shape[axis] != 0 or x.dtype is not parts[0].dtype]
    return movement.concat(filled or ranked[:1], axis, c.assume)


@operator("Split", outputs=None)
def split(c: Context, x: Node, split: Ints | None = None, *, axis: int, num_outputs: int = 0) -> list[Node]:
    axis, count = axis_of(axis, x.rank), num_outputs or c.outputs
    if split is None:
        size = ceil_div(x.shape[axis], count) if c.opset >= 18 else x.shape[axis] // count
        sizes = [*[size] * (c.outputs - 1), x.shape[axis] - size * (count - 1) if c.opset >= 18 else size]
    else:
        sizes = c.dims(split, "sizes")
    expect_count(sizes, c.outputs, "sizes")
    return movement.split(x, axis, sizes, c.assume)


@operator("DepthToSpace", mode=("DCR", "CRD"))
def depth_to_space(c: Context, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    expect_count(x.shape, 4, "input's shape")
    (batch, depth, height, width), b = x.shape, blocksize
    channels = depth // b**2
    blocks, order = (
        ((b, b, channels), (3, 4, 1, 5, 2)) if mode == "DCR" else ((channels, b, b), (1, 4, 2, 5, 3))
    )
    x = movement.reshape(x, [batch, *blocks, height, width], c.assume)
    return ops.reshape(ops.permute(x, [0, *order]), [batch, channels, height * b, width * b])


@operator("SpaceToDepth", mode=("DCR", "CRD"))
def space_to_depth(c: Context, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    expect_count(x.shape, 4, "input's shape")
    (batch, channels, height, width), b = x.shape, blocksize
    x = movement.reshape(x, [batch, channels, height // b, b, width // b, b], c.assume)
    x = ops.permute(x, [0, *((3, 5, 1) if mode == "DCR" else (1, 3, 5)), 2, 4])
    return ops.reshape(x, [batch, channels * b * b, height // b, width // b])
