"""Operators that make tensors, copy them, or rearrange their elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from glasswork.errors import UnsupportedError
from glasswork.graph import movement
from glasswork.graph.broadcasting import broadcast_to, coerce, positions
from glasswork.graph.movement import axis_of, narrow, replaced
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, total
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.torch.operators.registry import AtenCall, Value, operator, tensor
from glasswork.torch.tensors import is_dense, memory_order

# Creation and copies. Types and strides are those of the result, so the arguments for them are not needed.


@operator("empty.memory_format empty_permuted empty_strided zeros zeros_like new_zeros")
def zeros(c: AtenCall, *_: Any, **__: Any) -> Node:
    return c.filled(0)


@operator("ones ones_like new_ones")
def ones(c: AtenCall, *_: Any, **__: Any) -> Node:
    return c.filled(1)


@operator("full full_like fill.Scalar fill.Tensor copy")
def fill(c: AtenCall, model: Any, value: Value, *_: Any, **__: Any) -> Node:
    return c.filled(value)


@operator("scalar_tensor clone alias detach lift_fresh_copy _to_copy prims::convert_element_type")
def same(c: AtenCall, value: Value, *_: Any, **__: Any) -> Node:
    return tensor(value, c.dtype)


@operator("arange")
def count(c: AtenCall, end: Value, **_: Any) -> Node:
    return ops.iota(c.shape[0])


@operator("arange.start arange.start_step")
def arange(c: AtenCall, start: Value, end: Value, step: Value = 1, **_: Any) -> Node:
    wide = DType.f64 if c.dtype.is_float else DType.i64
    return ops.cast(ops.iota(c.shape[0]), wide) * tensor(step, wide) + tensor(start, wide)


# Views


@operator("view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims")
def view(c: AtenCall, x: Node, *_: Any) -> Node:
    return movement.reshape(x.inputs[0] if x.op is Op.RESHAPE else x, c.shape, c.assume)


@operator("view.dtype")
def view_bits(c: AtenCall, x: Node, dtype: Any) -> Node:
    return ops.bitcast(x, c.dtype)


@operator("expand")
def expand(c: AtenCall, x: Node, *_: Any, **__: Any) -> Node:
    return broadcast_to(x, c.shape, c.assume)


@operator("permute")
def permute(c: AtenCall, x: Node, dims: Sequence[int]) -> Node:
    return ops.permute(x, movement.axes_of(dims, x.rank))


@operator("transpose.int t")
def transpose(c: AtenCall, x: Node, first: int = 0, second: int = -1) -> Node:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return ops.permute(x, order)


@operator("slice.Tensor")
def slice_(c: AtenCall, x: Node, dim: int, start: Dim | None, end: Dim | None, step: Dim) -> Node:
    axis = axis_of(dim, x.rank)
    return narrow(x, axis, _clamped(c, start, x.shape[axis]), c.shape[axis], c.assume.fix(step))


@operator("select.int")
def select(c: AtenCall, x: Node, dim: int, index: Dim) -> Node:
    axis = axis_of(dim, x.rank)
    return ops.reshape(narrow(x, axis, _clamped(c, index, x.shape[axis]), 1), replaced(x.shape, axis))


@operator("split.Tensor split_with_sizes")
def split(c: AtenCall, x: Node, sizes: Any, dim: int) -> list[Node]:
    axis = axis_of(dim, x.rank)
    return movement.split(x, axis, [c.shape_of(k)[axis] for k in range(len(c.results))], c.assume)


@operator("unbind.int")
def unbind(c: AtenCall, x: Node, dim: int) -> list[Node]:
    return [select(c, x, dim, k) for k in range(len(c.results))]


@operator("unfold")
def unfold(c: AtenCall, x: Node, dim: int, size: int, step: int) -> Node:
    return ops.window(x, [axis_of(dim, x.rank)], [size], [step], [1])


@operator("diagonal")
def diagonal(c: AtenCall, x: Node, offset: int, first: int, second: int) -> Node:
    pair = movement.axes_of([first, second], x.rank)
    x = ops.permute(x, [*(axis for axis in range(x.rank) if axis not in pair), *pair])
    places = ops.iota(c.shape[-1])
    return ops.gather(x, [places + max(-offset, 0), places + max(offset, 0)], x.rank - 2)


@operator("as_strided")
def as_strided(
    c: AtenCall, x: Node, shape: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None
) -> Node:
    base = c.arguments[0]
    last = total((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    is_whole = is_dense(base) and c.sizes.dim(base.storage_offset()) == 0
    if not is_whole or offset not in (None, 0) or not c.assume.at_most(last + 1, x.size):
        raise UnsupportedError("it may read memory outside its tensor")
    places = ops.full(shape, ops.index(0))
    for axis, stride in enumerate(strides):
        places += positions(tuple(shape), axis) * ops.index(stride)
    return ops.gather(ops.reshape(ops.permute(x, memory_order(base)), [x.size]), [places], 0)


# Rearranged copies


@operator("cat")
def concat(c: AtenCall, parts: Sequence[Node], dim: int) -> Node:
    kept = [ops.cast(x, c.dtype) for x in parts if x.rank == len(c.shape)]  # An empty vector fits anywhere.
    return movement.concat(kept, axis_of(dim, len(c.shape)), c.assume)


@operator("flip")
def flip(c: AtenCall, x: Node, dims: Sequence[int]) -> Node:
    return ops.flip(x, movement.axes_of(dims, x.rank)) if x.rank else x


@operator("repeat")
def repeat(c: AtenCall, x: Node, counts: Sequence[Dim]) -> Node:
    return movement.repeat(movement.unsqueeze(x, range(len(counts) - x.rank)), counts, each=False)


@operator("constant_pad_nd")
def pad(c: AtenCall, x: Node, widths: Sequence[Dim], value: Value) -> Node:
    pairs = list(zip(widths[::2], widths[1::2], strict=True))
    return movement.pad(x, [(0, 0)] * (x.rank - len(pairs)) + pairs[::-1], tensor(value, x.dtype), c.assume)


@operator("slice_scatter")
def slice_scatter(
    c: AtenCall, x: Node, part: Node, dim: int, start: Dim | None, end: Dim | None, step: Dim
) -> Node:
    axis = axis_of(dim, x.rank)
    first, size = _clamped(c, start, x.shape[axis]), part.shape[axis]
    part = coerce(ops.cast(part, x.dtype), replaced(x.shape, axis, size))
    if step == 1:
        starts: Sequence[Dim] = [0] * x.rank
        return ops.update(x, part, replaced(starts, axis, first))
    return ops.scatter(x, part, [ops.iota(size) * ops.index(step) + ops.index(first)], axis, Op.UPDATE)


@operator("select_scatter")
def select_scatter(c: AtenCall, x: Node, part: Node, dim: int, index: Dim) -> Node:
    return slice_scatter(c, x, movement.unsqueeze(part, [axis_of(dim, x.rank)]), dim, index, None, 1)


def _clamped(c: AtenCall, index: Dim | None, extent: Dim) -> Dim:
    """Returns the start of a slice, counted from the front and clamped to the axis."""
    if index is None or c.assume.at_most(0, index):
        return 0 if index is None else c.assume.minimum(index, extent)
    return c.assume.maximum(index + extent, 0)
