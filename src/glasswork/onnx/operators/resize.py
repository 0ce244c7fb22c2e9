"""Resize and Upsample. Scales and sizes must be known when the graph is built; sizes may be symbols."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple, get_args

import numpy as np

from glasswork.errors import DTypeError, ModelError, ShapeError, UnsupportedError
from glasswork.graph.resize import Rounding, Sampling, resize_linear, resize_nearest
from glasswork.ir.index import Dim
from glasswork.ir.node import Node
from glasswork.onnx.operators.registry import Context, expect_count, operator

_MODES = ("nearest", "linear")
_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
)


class _Stretch(NamedTuple):
    """An axis goes from `extent` to `size`, at a scale of `top / bottom`."""

    axis: int
    extent: Dim
    size: Dim
    top: Dim
    bottom: Dim


@operator(
    "Resize",
    mode=_MODES,
    coordinate_transformation_mode=_COORDINATES,
    nearest_mode=get_args(Rounding),
    keep_aspect_ratio_policy=("stretch",),
    antialias=(0,),
    exclude_outside=(0,),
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
    cubic_coeff_a: float = 0,  # this and the next matter only in modes that are refused
    extrapolation_value: float = 0,
) -> Node:
    if c.opset < 11:
        scales = roi  # the second input, before there was a region
    resized = c.axes(axes or range(x.rank), x.rank)
    if sizes is not None and sizes.size != 0:
        stretches = _to_sizes(c, x, resized, sizes)
    elif scales is not None:
        stretches = _by_scales(c, x, resized, scales)
    else:
        raise ModelError("it has neither scales nor sizes")
    return _resize(c, x, stretches, mode, coordinate_transformation_mode, nearest_mode)


@operator("Upsample", mode=_MODES)
def upsample(c: Context, x: Node, scales: Node | Sequence[float], *, mode: str) -> Node:
    return _resize(c, x, _by_scales(c, x, range(x.rank), scales), mode, "asymmetric", None)


def _resize(
    c: Context, x: Node, stretches: list[_Stretch], mode: str, coordinates: str, rounding: Rounding | None
) -> Node:
    stretches = [s for s in stretches if s.top != s.bottom]
    if mode == "linear":
        if not x.dtype.is_float:
            raise UnsupportedError(f"linear resizing of {x.dtype.value} is not supported")
        return resize_linear(x, [_sampling(c, s, coordinates) for s in stretches], c.assume)
    for s in stretches:
        # Opsets before 11 do not say how to round. This is how ONNX Runtime does it.
        chosen = rounding or ("floor" if c.assume.at_most(s.bottom, s.top) else "ceil")
        x = resize_nearest(x, _sampling(c, s, coordinates), chosen)
    return x


def _to_sizes(c: Context, x: Node, axes: Sequence[int], given: Node) -> list[_Stretch]:
    sizes = c.dims(given, "sizes")
    expect_count(sizes, len(axes), "sizes")
    stretches = []
    for axis, size in zip(axes, sizes, strict=True):
        extent = x.shape[axis]
        if size == extent:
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
    scales = c.value(given, "scales").ravel().tolist() if isinstance(given, Node) else given
    expect_count(scales, len(axes), "scales")
    ratios = [_fraction(scale).as_integer_ratio() for scale in scales]
    return [
        _Stretch(a, x.shape[a], x.shape[a] * p // q, p, q) for a, (p, q) in zip(axes, ratios, strict=True)
    ]


def _fraction(scale: float) -> Fraction:
    """The fraction that was meant. As a float32, 0.7 is a little less, and would take 10 rows to 6."""
    if not 0 < scale < math.inf:
        raise ModelError(f"its scales must be positive, but one is {scale}")
    simple = Fraction(scale).limit_denominator(4096)
    return simple if np.float32(float(simple)) == np.float32(scale) else Fraction(scale)


def _sampling(c: Context, stretch: _Stretch, coordinates: str) -> Sampling:
    axis, extent, size, top, bottom = stretch
    if coordinates == "align_corners" and not c.assume.equal(size * bottom, extent * top):
        # The standard's tests keep the fraction in the formula. PyTorch and ONNX Runtime drop it.
        raise UnsupportedError("align_corners with a scale that gives a fractional size is not supported")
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
