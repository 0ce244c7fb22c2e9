"""Convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from glasswork.errors import ModelError, ShapeError, UnsupportedError
from glasswork.graph import convolution, patches, pooling
from glasswork.graph.broadcasting import coerce, describe
from glasswork.graph.movement import unsqueeze
from glasswork.graph.precision import widen
from glasswork.graph.windows import Sweep
from glasswork.ir import ops
from glasswork.ir.index import Dim, Shape, product
from glasswork.ir.node import Node, constant, elementwise
from glasswork.ir.op import Op
from glasswork.onnx.operators.registry import Context, expect_count, expect_shape, operator

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@operator("Conv", auto_pad=AUTO_PADS)
def conv(
    c: Context,
    x: Node,
    weights: Node,
    bias: Node | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Node:
    weights, sizes = kernel_of(c, weights, kernel_shape)
    sweeps = _auto_padded(c, x, sweeps_of(x, sizes, strides, dilations, pads), auto_pad)
    return convolution.convolve(x, weights, bias, sweeps, group, c.assume)


@operator("ConvTranspose", auto_pad=AUTO_PADS)
def conv_transpose(
    c: Context,
    x: Node,
    weights: Node,
    bias: Node | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> Node:
    weights, sizes = kernel_of(c, weights, kernel_shape)
    sweeps = sweeps_of(x, sizes, strides, dilations, () if auto_pad == "VALID" else pads)
    extras = output_padding or [0] * len(sweeps)
    expect_count(extras, len(sweeps), "output_padding")
    wanted: Sequence[Dim] = output_shape[2:] if len(output_shape) == x.rank else output_shape
    if not wanted and auto_pad.startswith("SAME"):
        wanted = [n * s.stride for n, s in zip(x.shape[2:], sweeps, strict=True)]
    if wanted:
        expect_count(wanted, len(sweeps), "output_shape")
        for k, s in enumerate(sweeps):
            surplus = (x.shape[2 + k] - 1) * s.stride + s.span + extras[k] - wanted[k]
            before = _share_before(c.assume.maximum(surplus, 0), auto_pad)
            sweeps[k] = replace(s, before=before, after=surplus - before)
    sweeps = [replace(s, after=s.after - extra) for s, extra in zip(sweeps, extras, strict=True)]
    return convolution.convolve_transposed(x, weights, bias, sweeps, group, c.assume)


@operator("MaxPool", outputs=2, auto_pad=AUTO_PADS, storage_order=(0, 1))
def max_pool(
    c: Context,
    x: Node,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> list[Node]:
    sweeps = _auto_padded(c, x, sweeps_of(x, kernel_shape, strides, dilations, pads), auto_pad)
    reach, empty = _reach(c, x, sweeps, _rounds_up(ceil_mode, auto_pad))
    results = [pooling.max_pool(x, reach, c.assume)]
    if c.outputs > 1:
        places = patches.max_places(x, results[0], sweeps, c.assume)
        results.append(_column_major(places, x.shape) if storage_order else places)
    return [_emptied(y, empty) for y in results]


def _reach(c: Context, x: Node, sweeps: Sequence[Sweep], ceil: bool) -> tuple[list[Sweep], list[int]]:
    """Returns a pool's sweeps, padded for the last window of each, and the axes that have no window.

    ONNX Runtime rounds the count of strides toward zero. So a window that is too long for its axis by less
    than a stride still gives one result, and by less than two strides an empty one.
    """
    reach, empty = pooling.with_overhang(x, sweeps, c.assume) if ceil else list(sweeps), []
    for k, (extent, s) in enumerate(zip(x.shape[2:], sweeps, strict=True)):
        excess = s.span - s.before - extent - s.after
        if c.assume.at_most(excess, reach[k].after - s.after):
            continue
        if c.assume.at_most(1, extent) and c.assume.at_most(excess, 2 * s.stride - 1):
            reach[k] = replace(s, after=s.after + excess)
            empty += [2 + k] if c.assume.at_most(s.stride, excess) else []
    return reach, empty


def _emptied(y: Node, axes: Sequence[int]) -> Node:
    shape = [0 if axis in axes else extent for axis, extent in enumerate(y.shape)]
    return ops.full(shape, constant(0, y.dtype)) if axes else y


def _column_major(numbers: Node, shape: Shape) -> Node:
    """Renumbers the elements within each image so that its first axis counts fastest."""
    result = numbers - elementwise(Op.REM, numbers, ops.index(product(shape[2:])))
    for axis in range(2, len(shape)):
        place = elementwise(Op.REM, numbers / ops.index(product(shape[axis + 1 :])), ops.index(shape[axis]))
        result += place * ops.index(product(shape[2:axis]))
    return result


@operator("MaxUnpool")
def max_unpool(
    c: Context,
    x: Node,
    places: Node,
    output_shape: Node | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Node:
    sweeps = sweeps_of(x, kernel_shape, strides, (), pads)
    space = [
        (n - 1) * s.stride + s.size - s.before - s.after for n, s in zip(x.shape[2:], sweeps, strict=True)
    ]
    shape = [*x.shape[:2], *space] if output_shape is None else c.sizes(output_shape, "output's shape")
    expect_count(shape, x.rank, "output's shape")
    zeros = ops.full([product(shape)], constant(0, x.dtype))
    places = expect_shape(c, places, x.shape, "indices")
    return ops.reshape(ops.scatter(zeros, x, [places], 0, Op.UPDATE), shape)


@operator("Col2Im")
def col2im(
    c: Context,
    x: Node,
    image_shape: Node,
    block_shape: Node,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Node:
    expect_count(x.shape, 3, "input's shape")
    space, sizes = c.sizes(image_shape, "image's shape"), c.ints(block_shape, "block's shape")
    expect_count(sizes, len(space), "block's shape")
    return patches.fold_patches(x, tuple(space), _sweeps(sizes, strides, dilations, pads), c.assume)


@operator("LpPool", auto_pad=AUTO_PADS)
def lp_pool(
    c: Context,
    x: Node,
    *,
    p: int,
    auto_pad: str,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    ceil_mode: int = 0,
) -> Node:
    sweeps = _auto_padded(c, x, sweeps_of(x, kernel_shape, strides, dilations, pads), auto_pad)
    reach, empty = _reach(c, x, sweeps, _rounds_up(ceil_mode, auto_pad))
    shape = pooling.max_pool(x, reach, c.assume).shape
    sums = patches.window_sums(elementwise(Op.POW, abs(widen(x)), p), sweeps, shape, c.assume)
    return _emptied(ops.cast(_root(sums, p), x.dtype), empty)


@operator("GlobalLpPool")
def global_lp_pool(c: Context, x: Node, *, p: int) -> Node:
    sums = ops.reduce(elementwise(Op.POW, abs(widen(x)), p), Op.ADD, range(2, x.rank))
    return ops.cast(unsqueeze(_root(sums, p), range(2, x.rank)), x.dtype)


def _root(x: Node, degree: int) -> Node:
    if degree < 1:
        raise ModelError(f"its p must be positive, but is {degree}")
    return ops.sqrt(x) if degree == 2 else elementwise(Op.POW, x, 1 / degree)


@operator("AveragePool", auto_pad=AUTO_PADS)
def average_pool(
    c: Context,
    x: Node,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Node:
    sweeps = _auto_padded(c, x, sweeps_of(x, kernel_shape, strides, dilations, pads), auto_pad)
    ceil = _rounds_up(ceil_mode, auto_pad)
    if ceil and count_include_pad and any(map(partial(_overhangs_with_gaps, c), x.shape[2:], sweeps)):
        # The standard's tests count what overhangs such a window, and ONNX Runtime does not.
        raise UnsupportedError("count_include_pad with a dilated window that overhangs is not supported")
    reach, empty = _reach(c, x, sweeps, ceil)
    # Before opset 19, ONNX Runtime counts all of a window that is longer than the padded input.
    padded = reach if c.opset < 19 and not ceil else sweeps
    y = pooling.averages(x, padded, reach, c.assume, count_padding=bool(count_include_pad))
    return _emptied(y, empty)


def _overhangs_with_gaps(c: Context, extent: Dim, s: Sweep) -> bool:
    return s.dilation > 1 and not c.assume.equal((s.before + extent + s.after - s.span) % s.stride, 0)


@operator("GlobalAveragePool")
def global_average_pool(c: Context, x: Node) -> Node:
    return pooling.global_pool(x, average=True)


@operator("GlobalMaxPool")
def global_max_pool(c: Context, x: Node) -> Node:
    return pooling.global_pool(x, average=False)


def kernel_of(c: Context, weights: Node, declared: Sequence[int]) -> tuple[Node, list[int]]:
    sizes = [c.assume.fix(n) for n in weights.shape[2:]]
    if declared and list(declared) != sizes:
        found = describe(weights.shape, c.assume)
        raise ShapeError(f"its kernel_shape is {tuple(declared)}, but its weights have the shape {found}")
    return coerce(weights, [*weights.shape[:2], *sizes]), sizes


def sweeps_of(
    x: Node, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Sequence[int]
) -> list[Sweep]:
    if not sizes or x.rank != len(sizes) + 2:
        raise ShapeError(f"a window of {tuple(sizes)} does not fit an input of rank {x.rank}")
    return _sweeps(sizes, strides, dilations, pads)


def _sweeps(
    sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Sequence[int]
) -> list[Sweep]:
    count = len(sizes)
    strides, dilations, pads = strides or [1] * count, dilations or [1] * count, pads or [0] * 2 * count
    expect_count(strides, count, "strides")
    expect_count(dilations, count, "dilations")
    expect_count(pads, 2 * count, "pads")
    return list(map(Sweep, sizes, strides, dilations, pads[:count], pads[count:]))


def _auto_padded(c: Context, x: Node, sweeps: list[Sweep], auto_pad: str) -> list[Sweep]:
    if auto_pad == "NOTSET":
        return sweeps
    padded = []
    for extent, s in zip(x.shape[2:], sweeps, strict=True):
        # What SAME needs for ceil(extent / stride) windows.
        needed = 0 if auto_pad == "VALID" else s.span - 1 - (extent - 1) % s.stride
        needed = 0 if s.span == 1 else c.assume.maximum(needed, 0)
        before = _share_before(needed, auto_pad)
        # Padding up to span - 1 adds no window, and keeps the count's formula free of remainders.
        padded.append(
            replace(s, before=before, after=(needed if isinstance(needed, int) else s.span - 1) - before)
        )
    return padded


def _share_before(padding: Dim, auto_pad: str) -> Dim:
    return padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2


def _rounds_up(ceil_mode: int, auto_pad: str) -> bool:
    """Says whether `ceil_mode` applies. With automatic padding, both modes give the same count."""
    return bool(ceil_mode) and auto_pad == "NOTSET"
