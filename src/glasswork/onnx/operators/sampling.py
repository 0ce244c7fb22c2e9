"""Sampling images at places given as data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from glasswork.errors import ShapeError
from glasswork.graph import interpolation
from glasswork.graph.broadcasting import along, positions
from glasswork.graph.interpolation import Beyond, Method, from_unit_range, interpolate
from glasswork.graph.movement import filled, reshape, unstack
from glasswork.graph.precision import widen
from glasswork.graph.products import einsum
from glasswork.graph.reductions import number, restore
from glasswork.graph.windows import Sweep, channels_first, channels_last, windows
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Shape, product
from glasswork.ir.node import Node, constant, make
from glasswork.ir.op import Op
from glasswork.onnx.operators.registry import Context, expect_count, expect_shape, operator
from glasswork.onnx.operators.windows import kernel_of, sweeps_of
from glasswork.onnx.operators.writer import Writer, scripted

_METHODS: dict[str, Method] = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
    "bicubic": "cubic",
}


@operator("GridSample", mode=_METHODS, padding_mode=("zeros", "border", "reflection"))
def grid_sample(c: Context, x: Node, grid: Node, *, mode: str, padding_mode: str, align_corners: int) -> Node:
    expect_count(grid.shape, max(x.rank, 3), "grid's shape")
    grid = expect_shape(c, grid, (x.shape[0], *grid.shape[1:-1], x.rank - 2), "grid")
    table = widen(x) if x.dtype.is_float else x if mode == "nearest" else ops.cast(x, DType.f64)
    grid = ops.cast(grid, DType.f64) if table.dtype is DType.f64 else widen(grid)
    table = table if mode == "nearest" else ops.cast(table, grid.dtype)
    places = [
        from_unit_range(position, extent, corners=bool(align_corners))
        for position, extent in zip(unstack(grid, grid.rank - 1)[::-1], x.shape[2:], strict=True)
    ]
    beyond: dict[str, Beyond] = {
        "zeros": "zeros",
        "border": "edge",
        "reflection": "mirror" if align_corners else "symmetric",
    }
    batch = positions(grid.shape[:-1], 0)
    y = interpolate(channels_last(table), batch, places, _METHODS[mode], beyond[padding_mode])
    return ops.cast(channels_first(y), x.dtype)


@operator("AffineGrid")
def affine_grid(c: Context, theta: Node, size: Node, *, align_corners: int) -> Node:
    sizes = c.sizes(size, "size")
    if len(sizes) not in (4, 5):
        raise ShapeError(f"expected 4 or 5 values for its size, but found {len(sizes)}")
    batch, _, *space = sizes
    dtype = theta.dtype
    theta = widen(expect_shape(c, theta, (batch, len(space), len(space) + 1), "matrices"))
    shape = (batch, *space, len(space))
    *columns, grid = (restore(x, range(1, len(shape) - 1), shape) for x in unstack(theta, 2))
    for axis, column in enumerate(reversed(columns), 1):
        extent = shape[axis]
        doubled = ops.cast(2 * ops.iota(extent) - ops.index(extent - 1), theta.dtype)
        span = c.assume.maximum(extent - 1, 1) if align_corners else extent
        # A lone element whose middle is both corners goes to the first of them.
        lone = align_corners and c.assume.equal(extent, 1)
        grid += column * along((doubled - int(lone)) / number(span, theta.dtype), axis, shape, c.assume)
    return ops.cast(grid, dtype)


class _Side(NamedTuple):
    """One axis of each region's bins: where they start, their size, and the samples in each."""

    start: Node
    step: Node
    samples: Node


@dataclass(frozen=True)
class _Bins:
    """How each region is cut up."""

    counts: tuple[int, int]  # of rows and columns
    scale: float
    is_centred: bool
    samples: int  # along each side of a bin, or 0 for about one an element

    def sides(self, c: Context, regions: Node) -> list[_Side]:
        """Returns the bins' vertical side, and then their horizontal one."""
        expect_count(regions.shape, 2, "regions' shape")
        corners = widen(expect_shape(c, regions, (regions.shape[0], 4), "regions")) * self.scale
        left, top, right, bottom = unstack(corners - 0.5 if self.is_centred else corners, 1)
        sides = []
        for start, end, count in zip((top, left), (bottom, right), self.counts, strict=True):
            step = (end - start if self.is_centred else ops.maximum(end - start, 1)) / count
            samples = filled(step, self.samples) if self.samples else ops.maximum(make(Op.CEIL, step), 0)
            sides.append(_Side(start, step, samples))
        return sides


@scripted("RoiAlign", mode=("avg", "max"), coordinate_transformation_mode=("half_pixel", "output_half_pixel"))
def roi_align(
    w: Writer,
    x: str,
    regions: str,
    images: str,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> str:
    is_centred = coordinate_transformation_mode == "half_pixel"
    bins = _Bins((output_height, output_width), spatial_scale, is_centred, max(sampling_ratio, 0))
    most = w.step(_most_samples, regions, bins=bins)
    return w.step(_pool, x, regions, images, most, bins=bins, kind=Op.ADD if mode == "avg" else Op.MAX)


def _most_samples(c: Context, regions: Node, *, bins: _Bins) -> Node:
    """Returns the most samples on each side of a bin. All regions take as many, and mask the surplus."""
    if bins.samples:
        return constant([bins.samples] * 2, DType.i64)
    most = [ops.reduce(ops.cast(side.samples, DType.i64), Op.MAX, [0]) for side in bins.sides(c, regions)]
    return ops.concat([ops.reshape(ops.maximum(n, 1), [1]) for n in most], 0)


def _pool(c: Context, x: Node, regions: Node, images: Node, most: Node, *, bins: _Bins, kind: Op) -> Node:
    expect_count(x.shape, 4, "input's shape")
    sides = bins.sides(c, regions)
    images = expect_shape(c, ops.cast(images, DType.i64), regions.shape[:1], "batch indices")
    shape = (images.size, *bins.counts, *c.dims(most, "number of samples"))
    (down, is_row), (across, is_column) = (_samples(side, k, shape) for k, side in enumerate(sides))
    places = [_clamp(down, x.shape[2]), _clamp(across, x.shape[3])]
    batch = restore(images, range(1, 5), shape)
    # The maximum is defined over the weighted neighbours, not over their sums.
    terms = interpolation.weighted_neighbours(channels_last(widen(x)), batch, places, "linear", "edge")
    values = reduce(lambda a, b: make(kind, a, b), terms)
    values = ops.select(
        restore(_near(down, x.shape[2]) & _near(across, x.shape[3]), [5], values.shape), values, 0
    )
    taken = restore(is_row & is_column, [5], values.shape)
    y = ops.reduce(ops.select(taken, values, ops.identity(kind, values.dtype)), kind, [3, 4])
    total = restore(sides[0].samples * sides[1].samples, [1, 2, 3], y.shape)
    return ops.cast(channels_first(ops.select(total > 0, y / total if kind is Op.ADD else y, 0)), x.dtype)


def _samples(side: _Side, axis: int, shape: Shape) -> tuple[Node, Node]:
    """Returns the samples' positions and which count, as (regions, rows, columns, down, across)."""
    start, step, count = (restore(v, range(1, 5), shape) for v in side)
    bin_, sample = (ops.cast(positions(shape, a), start.dtype) for a in (1 + axis, 3 + axis))
    return start + bin_ * step + (sample + 0.5) * step / count, sample < count


def _near(places: Node, extent: Dim) -> Node:
    return (places >= -1) & (places <= number(extent, places.dtype))


def _clamp(places: Node, extent: Dim) -> Node:
    return ops.minimum(ops.maximum(places, 0), number(extent - 1, places.dtype))


@operator("DeformConv")
def deform_conv(
    c: Context,
    x: Node,
    weights: Node,
    offsets: Node,
    bias: Node | None = None,
    mask: Node | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Node:
    weights, sizes = kernel_of(c, weights, kernel_shape)
    sweeps = sweeps_of(x, sizes, strides, dilations, pads)
    (batch, channels, *space), outputs, taps = x.shape, weights.shape[0], product(sizes)
    out = windows(channels_last(x), sweeps, 0, c.assume).shape[1 : 1 + len(space)]
    expect_shape(c, weights, (outputs, channels // group, *sizes), "weights")
    offsets = expect_shape(c, offsets, (batch, offset_group * taps * len(space), *out), "offsets")
    # Channels that share their offsets count as one image.
    images = reshape(widen(x), (batch * offset_group, channels // offset_group, *space), c.assume)
    points = (batch * offset_group, *sizes, *out)
    shifts = unstack(ops.reshape(widen(offsets), (points[0], *sizes, len(space), *out)), 1 + len(space))
    places = [shift + ops.cast(_grid(points, k, sweeps), shift.dtype) for k, shift in enumerate(shifts)]
    read = interpolate(channels_last(images), positions(points, 0), places, "linear", "zeros")
    if mask is not None:
        mask = expect_shape(c, mask, (batch, offset_group * taps, *out), "mask")
        read *= restore(ops.reshape(widen(mask), points), [len(points)], read.shape)
    columns = reshape(channels_first(read), (batch, group, -1, product(out)), c.assume)
    rows = reshape(widen(weights), (group, outputs // group, -1), c.assume)
    y = ops.reshape(einsum("ngkp,gmk->ngmp", [columns, rows], c.assume), (batch, outputs, *out))
    return ops.cast(y if bias is None else y + along(widen(bias), 1, y.shape, c.assume), x.dtype)


def _grid(points: Shape, k: int, sweeps: Sequence[Sweep]) -> Node:
    """Returns where a plain convolution reads on spatial axis `k`, for (batch, *taps, *outputs)."""
    tap, place, s = positions(points, 1 + k), positions(points, 1 + len(sweeps) + k), sweeps[k]
    return place * s.stride + tap * s.dilation - ops.index(s.before)
