"""Convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from glasswork.errors import ShapeError
from glasswork.graph import convolution, pooling
from glasswork.graph.broadcasting import coerce, describe
from glasswork.graph.windows import Sweep
from glasswork.ir.index import Dim
from glasswork.ir.node import Node
from glasswork.onnx.operators.registry import Context, expect_count, operator

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@operator("Conv", auto_pad=_AUTO_PADS)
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
    weights, sizes = _kernel(c, weights, kernel_shape)
    sweeps = _auto_padded(c, x, _sweeps(x, sizes, strides, dilations, pads), auto_pad)
    return convolution.convolve(x, weights, bias, sweeps, group, c.assume)


@operator("ConvTranspose", auto_pad=_AUTO_PADS)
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
    weights, sizes = _kernel(c, weights, kernel_shape)
    sweeps = _sweeps(x, sizes, strides, dilations, () if auto_pad == "VALID" else pads)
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


@operator("MaxPool", auto_pad=_AUTO_PADS, storage_order=(0, 1))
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
) -> Node:
    sweeps = _auto_padded(c, x, _sweeps(x, kernel_shape, strides, dilations, pads), auto_pad)
    return pooling.max_pool(x, sweeps, c.assume, ceil=_rounds_up(ceil_mode, auto_pad))


@operator("AveragePool", auto_pad=_AUTO_PADS)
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
    sweeps = _auto_padded(c, x, _sweeps(x, kernel_shape, strides, dilations, pads), auto_pad)
    ceil = _rounds_up(ceil_mode, auto_pad)
    return pooling.average_pool(x, sweeps, c.assume, ceil=ceil, count_padding=bool(count_include_pad))


@operator("GlobalAveragePool")
def global_average_pool(c: Context, x: Node) -> Node:
    return pooling.global_pool(x, average=True)


@operator("GlobalMaxPool")
def global_max_pool(c: Context, x: Node) -> Node:
    return pooling.global_pool(x, average=False)


def _kernel(c: Context, weights: Node, declared: Sequence[int]) -> tuple[Node, list[int]]:
    sizes = [c.assume.fix(n) for n in weights.shape[2:]]
    if declared and list(declared) != sizes:
        found = describe(weights.shape, c.assume)
        raise ShapeError(f"its kernel_shape is {tuple(declared)}, but its weights have the shape {found}")
    return coerce(weights, [*weights.shape[:2], *sizes]), sizes


def _sweeps(
    x: Node, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Sequence[int]
) -> list[Sweep]:
    count = len(sizes)
    if not count or x.rank != count + 2:
        raise ShapeError(f"a window of {tuple(sizes)} does not fit an input of rank {x.rank}")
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
    """With automatic padding, the standard's formulas give the same count in both modes."""
    return bool(ceil_mode) and auto_pad == "NOTSET"
