"""Spectra. Transforms are computed in float64, so that a weak frequency beside strong ones is still exact."""

from __future__ import annotations

import math
from collections.abc import Sequence

from glasswork.errors import ShapeError, UnsupportedError
from glasswork.graph import fourier
from glasswork.graph.broadcasting import along, coerce, positions
from glasswork.graph.fourier import Complex
from glasswork.graph.movement import axis_of, filled, move_axis, narrow, pad, unsqueeze, unstack
from glasswork.graph.reductions import number, restore
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, make
from glasswork.ir.op import Op
from glasswork.onnx.operators.registry import Context, expect_count, operator
from glasswork.onnx.tensors import dtype_of

# The mel scale is 2595 log10(1 + hertz / 700). Even steps on it are even steps of the logarithm.
_MEL_BREAK = 700


@operator("DFT")
def dft(
    c: Context, x: Node, length: Node | None = None, axis: Node | int = -2, *, inverse: int, onesided: int
) -> Node:
    axis = axis_of(axis if isinstance(axis, int) else _number(c, axis, "axis"), x.rank)
    if axis == x.rank - 1:
        raise ShapeError("its axis cannot be the last, which holds the real and imaginary parts")
    if inverse and not onesided and x.dtype is DType.f32:
        # The standard's tests expect another program's rounding errors where the exact result is 0.
        raise UnsupportedError("a two-sided inverse of float32 is not supported. Cast it to float64")
    extent = c.assume.fix(x.shape[axis])
    is_to_real = bool(inverse and onesided)
    size = (2 * extent - 2 if is_to_real else extent) if length is None else _number(c, length, "length")
    if size < 1:
        raise ShapeError(f"its length must be positive, but is {size}")
    signal = _parts(c, move_axis(x, axis, x.rank - 2))
    if is_to_real:
        signal = _doubled_half(c, signal, size)
    y = fourier.transform(_fitted(c, signal, size), size, inverse=bool(inverse))
    if inverse:
        y = Complex(y.real / size, y.imag / size)
    elif onesided:
        y = _fitted(c, y, size // 2 + 1)
    return ops.cast(move_axis(_joined(y[:1] if is_to_real else y), x.rank - 2, axis), x.dtype)


@operator("STFT")
def stft(
    c: Context, x: Node, step: Node, window: Node | None = None, length: Node | None = None, *, onesided: int
) -> Node:
    x = unsqueeze(x, [2]) if x.rank == 2 else x  # PyTorch exports a real signal without its last axis.
    expect_count(x.shape, 3, "signal's shape")
    hop = _number(c, step, "step")
    size = c.assume.fix(x.shape[1] if window is None else window.size)
    size = size if length is None else _number(c, length, "frame length")
    if min(hop, size) < 1 or not c.assume.at_most(size, x.shape[1]):
        raise ShapeError(f"cannot cut {c.assume.hint(x.shape[1])} samples into frames of {size}, {hop} apart")
    frames = Complex(*(ops.window(part, [1], [size], [hop], [1]) for part in _parts(c, x)))
    if window is not None:
        taper = along(ops.cast(window, DType.f64), 2, frames.real.shape, c.assume)
        frames = Complex(frames.real * taper, frames.imag * taper)
    y = fourier.transform(frames, size)
    return ops.cast(_joined(_fitted(c, y, size // 2 + 1) if onesided else y), x.dtype)


@operator("MelWeightMatrix")
def mel_weights(
    c: Context, bands: Node, length: Node, rate: Node, lowest: Node, highest: Node, *, output_datatype: int
) -> Node:
    count, size = _number(c, bands, "number of bands"), _number(c, length, "length")
    rate, lowest, highest = (ops.cast(c.scalar(x, "frequencies"), DType.f64) for x in (rate, lowest, highest))
    low, high = (make(Op.LOG1P, hertz / _MEL_BREAK) for hertz in (lowest, highest))
    steps = ops.cast(ops.iota(count + 2), DType.f64) * ((high - low) / (count + 2)) + low
    edges = make(Op.FLOOR, make(Op.EXPM1, steps) * _MEL_BREAK * (size + 1) / rate)
    shape = (size // 2 + 1, count)
    left, peak, right = (restore(narrow(edges, 0, k, count), [0], shape) for k in range(3))
    place = ops.cast(positions(shape, 0), DType.f64)
    slope = ops.select(place < peak, (place - left) / (peak - left), (right - place) / (right - peak))
    return ops.cast(ops.select(ops.equal(place, peak), 1, ops.maximum(slope, 0)), dtype_of(output_datatype))


@operator("HannWindow")
def hann_window(c: Context, size: Node, *, periodic: int, output_datatype: int) -> Node:
    return _cosine_window(c, size, [0.5, -0.5], periodic, output_datatype)


@operator("HammingWindow")
def hamming_window(
    c: Context,
    size: Node,
    *,
    periodic: int,
    output_datatype: int,
    alpha: float = 25 / 46,
    beta: float = 21 / 46,
) -> Node:
    """Builds HammingWindow. The defaults are the constants of the opsets that lack these attributes."""
    return _cosine_window(c, size, [alpha, -beta], periodic, output_datatype)


@operator("BlackmanWindow")
def blackman_window(c: Context, size: Node, *, periodic: int, output_datatype: int) -> Node:
    return _cosine_window(c, size, [0.42, -0.5, 0.08], periodic, output_datatype)


def _cosine_window(c: Context, size: Node, factors: Sequence[float], periodic: int, dtype: int) -> Node:
    """Returns the sum of the harmonics, each times its factor. The standard computes it in float32."""
    (count,) = c.sizes(c.scalar(size, "size"), "size")
    angle = ops.cast(ops.iota(count), DType.f32) * (math.tau / number(count - (not periodic), DType.f32))
    terms = [factor * make(Op.COS, angle * k) for k, factor in enumerate(factors) if k]
    return ops.cast(sum(terms[1:], factors[0] + terms[0]), dtype_of(dtype))


def _number(c: Context, x: Node, role: str) -> int:
    return c.ints(c.scalar(x, role), role)[0]


def _parts(c: Context, x: Node) -> Complex:
    width = c.assume.fix(x.shape[-1])
    if width not in (1, 2):
        raise ShapeError(f"expected a last axis of 1 for real numbers or 2 for complex, but found {width}")
    real, *imag = unstack(ops.cast(coerce(x, (*x.shape[:-1], width)), DType.f64), x.rank - 1)
    return Complex(real, imag[0] if imag else filled(real, 0))


def _joined(parts: tuple[Node, ...]) -> Node:
    return ops.concat([unsqueeze(part, [part.rank]) for part in parts], parts[0].rank)


def _fitted(c: Context, x: Complex, size: int) -> Complex:
    """Cuts the last axis to `size`, or pads it with zeros."""
    *lead, extent = x.real.shape
    widths = [*[(0, 0)] * len(lead), (0, size - c.assume.fix(extent))]
    return Complex(*(coerce(pad(part, widths, 0, c.assume), (*lead, size)) for part in x))


def _doubled_half(c: Context, half: Complex, size: int) -> Complex:
    """Doubles the frequencies whose mirror images a real signal's one-sided spectrum leaves out."""
    half = _fitted(c, half, size // 2 + 1)
    place = positions(half.real.shape, half.real.rank - 1)
    is_mirrored = (place > 0) & (2 * place < size)
    return Complex(*(ops.select(is_mirrored, 2 * part, part) for part in half))
