"""Resizing. Sizes may be symbols."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, get_args

from glasswork.errors import DTypeError, ModelError, ShapeError
from glasswork.graph import interpolation
from glasswork.graph.broadcasting import along
from glasswork.graph.movement import unstack
from glasswork.graph.precision import widen
from glasswork.graph.reductions import number
from glasswork.graph.resize import (
    Filter,
    Rounding,
    Sampling,
    resample,
    resize_linear,
    resize_nearest,
    split_places,
)
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim
from glasswork.ir.node import Node, make
from glasswork.ir.op import Op
from glasswork.onnx.operators.registry import Context, expect_count, expect_shape, operator
from glasswork.onnx.scaled_sizes import scaled_size
from glasswork.program.segments import meant_fraction

_CROP = "tf_crop_and_resize"
_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    _CROP,
)


class _Stretch(NamedTuple):
    """An axis goes from `extent` to `size`, at a scale of `top / bottom`."""

    axis: int
    extent: Dim
    size: Dim
    top: Dim
    bottom: Dim


@dataclass(frozen=True)
class _Method:
    """How values are made from their neighbours."""

    mode: str
    rounding: Rounding | None = None
    slope: float = interpolation.USUAL_SLOPE
    antialias: bool = False
    inside_only: bool = False

    def filter(self, c: Context, s: _Stretch) -> Filter:
        is_cubic = self.mode == "cubic"
        weight = partial(interpolation.cubic, slope=self.slope) if is_cubic else interpolation.tent
        reach = 2 if is_cubic else 1
        if not self.antialias or c.assume.at_most(s.bottom, s.top):
            return Filter(weight, reach, self.inside_only, self.inside_only)
        # Shrinking widens the filter, so that every element counts.
        wide = -(-reach * c.assume.hint(s.bottom) // c.assume.hint(s.top))
        c.assume.at_most(reach * s.bottom, wide * s.top)

        def widened(distance: Node) -> Node:
            return weight(distance * (number(s.top, distance.dtype) / number(s.bottom, distance.dtype)))

        return Filter(widened, wide, True, self.inside_only)


@operator(
    "Resize",
    mode=("nearest", "linear", "cubic"),
    coordinate_transformation_mode=_COORDINATES,
    nearest_mode=get_args(Rounding),
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
)
def resize(
    c: Context,
    x: Node,
    roi: Node | None = None,
    scales: Node | None = None,
    sizes: Node | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: Rounding | None = None,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    antialias: int = 0,
    exclude_outside: int = 0,
    cubic_coeff_a: float = interpolation.USUAL_SLOPE,
    extrapolation_value: float = 0,
) -> Node:
    if c.opset < 11:
        scales = roi  # the second input, before there was a region
    resized = c.axes(axes or range(x.rank), x.rank)
    if sizes is not None and sizes.size != 0:
        stretches = _keeping_aspect(c, _to_sizes(c, x, resized, sizes), keep_aspect_ratio_policy)
    elif scales is not None:
        stretches = _by_scales(c, x, resized, scales)
    else:
        raise ModelError("it has neither scales nor sizes")
    method = _Method(mode, nearest_mode, cubic_coeff_a, bool(antialias), bool(exclude_outside))
    if coordinate_transformation_mode != _CROP:
        return _resize(c, x, stretches, method, coordinate_transformation_mode)
    if roi is None:
        raise ModelError(f"{_CROP} needs a region")
    return _crop(c, x, stretches, method, roi, extrapolation_value)


@operator("Upsample", mode=("nearest", "linear"))
def upsample(c: Context, x: Node, scales: Node | Sequence[float], *, mode: str) -> Node:
    return _resize(c, x, _by_scales(c, x, range(x.rank), scales), _Method(mode), "asymmetric")


def _resize(c: Context, x: Node, stretches: list[_Stretch], method: _Method, coordinates: str) -> Node:
    stretches = [s for s in stretches if not _is_unchanged(c, s, coordinates)]
    samplings = [_sampling(c, s, coordinates) for s in stretches]
    if method.mode == "nearest":
        for s, sampling in zip(stretches, samplings, strict=True):
            # Opsets before 11 do not say how to round. This is how ONNX Runtime does it.
            rounding = method.rounding or ("floor" if c.assume.at_most(s.bottom, s.top) else "ceil")
            x = resize_nearest(x, sampling, rounding)
        return x
    y = _as_floats(x)
    if method.mode == "linear" and not method.antialias:  # Leaving out what is outside changes nothing.
        return _as_type(resize_linear(y, samplings, c.assume), x.dtype)
    for s, sampling in zip(stretches, samplings, strict=True):
        y = resample(y, s.axis, *split_places(sampling, y.dtype), method.filter(c, s))
    return _as_type(y, x.dtype)


def _is_unchanged(c: Context, s: _Stretch, coordinates: str) -> bool:
    """Says whether to leave an axis alone, because its scale is 1.

    A batch or channels must be, or a NaN would reach its neighbours. A height or a width may have that scale
    by chance, so it is resized all the same, and the plan serves other scales too.
    """
    if coordinates == "tf_half_pixel_for_nn":  # This shifts an axis even at a scale of 1.
        return c.assume.equal(s.top, s.bottom)
    may_be_spatial = s.axis >= 2 and not isinstance(s.extent, int)
    if may_be_spatial or c.assume.hint(s.top) != c.assume.hint(s.bottom):
        return s.top == s.bottom
    return c.assume.equal(s.top, s.bottom)


def _crop(c: Context, x: Node, stretches: list[_Stretch], method: _Method, roi: Node, fill: float) -> Node:
    """Resizes a region that comes from data. Positions are float64, so that whole ones stay whole."""
    bounds = unstack(ops.cast(expect_shape(c, roi, [2 * len(stretches)], "region"), DType.f64), 0)
    y = x if method.mode == "nearest" else _as_floats(x)
    for s, start, end in zip(stretches, bounds, bounds[len(stretches) :], strict=False):
        last, gaps = number(s.extent - 1, DType.f64), number(s.size - 1, DType.f64)
        steps = ops.cast(ops.iota(s.size), DType.f64)
        spread = (start * (gaps - steps) + end * steps) * last / gaps
        places = ops.select(gaps > 0, spread, (start + end) * last / 2)
        inside = ops.minimum(ops.maximum(places, 0), last)
        if method.mode == "nearest":
            y = ops.gather(y, [ops.cast(_rounded(inside, method.rounding), DType.i64)], s.axis)
        else:
            low = make(Op.FLOOR, inside)
            below = ops.cast(low, DType.i64)
            blended = resample(y, s.axis, below, ops.cast(inside - low, y.dtype), method.filter(c, s))
            if _is_unchanged(c, s, _CROP):  # Only a run shows whether the region takes all of such an axis.
                is_whole = along(ops.equal(inside, low), s.axis, blended.shape, c.assume)
                blended = ops.select(is_whole, ops.gather(y, [below], s.axis), blended)
            y = blended
        y = ops.select(along(ops.equal(places, inside), s.axis, y.shape, c.assume), y, fill)
    return _as_type(y, x.dtype)


def _rounded(places: Node, rounding: Rounding | None) -> Node:
    if rounding in ("floor", "round_prefer_ceil"):
        return make(Op.FLOOR, places if rounding == "floor" else places + 0.5)
    return make(Op.CEIL, places if rounding == "ceil" else places - 0.5)


def _as_floats(x: Node) -> Node:
    return widen(x) if x.dtype.is_float else ops.cast(x, DType.f32 if x.dtype.bits <= 16 else DType.f64)


def _as_type(y: Node, dtype: DType) -> Node:
    return ops.cast(make(Op.ROUND, y) if y.dtype.is_float and not dtype.is_float else y, dtype)


def _keeping_aspect(c: Context, stretches: list[_Stretch], policy: str) -> list[_Stretch]:
    """Applies the least or the greatest of the scales to all the axes, as the policy says."""
    if policy == "stretch":
        return stretches
    top, bottom = stretches[0].top, stretches[0].bottom
    for s in stretches[1:]:
        if c.assume.at_most(s.top * bottom, top * s.bottom) == (policy == "not_larger"):
            top, bottom = s.top, s.bottom
    return [
        _Stretch(s.axis, s.extent, (2 * s.extent * top + bottom) // (2 * bottom), top, bottom)
        for s in stretches
    ]


def _to_sizes(c: Context, x: Node, axes: Sequence[int], given: Node) -> list[_Stretch]:
    sizes = c.dims(given, "sizes")
    expect_count(sizes, len(axes), "sizes")
    stretches = []
    for axis, size in zip(axes, sizes, strict=True):
        extent = x.shape[axis]
        if size == extent:
            stretches.append(_Stretch(axis, extent, size, 1, 1))
            continue
        if not c.assume.at_most(1, extent) or not c.assume.at_most(1, size):
            raise ShapeError(
                f"cannot resize axis {axis} from {c.assume.hint(extent)} to {c.assume.hint(size)}"
            )
        whole = size // extent
        scale = (whole, 1) if whole * extent == size else (size, extent)
        stretches.append(_Stretch(axis, extent, size, *scale))
    return stretches


def _by_scales(c: Context, x: Node, axes: Sequence[int], given: Node | Sequence[float]) -> list[_Stretch]:
    if isinstance(given, Node) and not given.dtype.is_float:
        raise DTypeError(f"expected floats for its scales, but found {given.dtype.value}")
    scales: Sequence[float | tuple[Dim, Dim]]
    if isinstance(given, Node):
        scales = c.folder.ratios(given) or c.value(given, "scales").ravel().tolist()
    else:
        scales = given
    expect_count(scales, len(axes), "scales")
    ratios = [scale if isinstance(scale, tuple) else _ratio(scale) for scale in scales]
    return [
        _Stretch(a, x.shape[a], scaled_size(x.shape[a], p, q, c.assume), p, q)
        for a, (p, q) in zip(axes, ratios, strict=True)
    ]


def _ratio(scale: float) -> tuple[int, int]:
    if not 0 < scale < math.inf:
        raise ModelError(f"its scales must be positive, but one is {scale}")
    return meant_fraction(scale).as_integer_ratio()


def _sampling(c: Context, stretch: _Stretch, coordinates: str) -> Sampling:
    axis, extent, size, top, bottom = stretch
    if coordinates in ("align_corners", "pytorch_half_pixel") and c.assume.at_most(size, 1):
        return Sampling(axis, size, step=0, start=0, unit=1)
    if coordinates == "align_corners":
        return Sampling(axis, size, step=extent - 1, start=0, unit=size - 1)
    start = {
        "asymmetric": 0,
        "half_pixel": bottom - top,
        "pytorch_half_pixel": bottom - top,
        "half_pixel_symmetric": (1 - size) * bottom + (extent - 1) * top,
        "tf_half_pixel_for_nn": bottom,
    }[coordinates]
    return Sampling(axis, size, step=2 * bottom, start=start, unit=2 * top)
