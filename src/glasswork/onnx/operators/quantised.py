"""Quantised operators. Their integer sums are exact."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from glasswork.errors import DTypeError, ShapeError
from glasswork.graph.activations import clip
from glasswork.graph.broadcasting import along, apply, describe, operand_for
from glasswork.graph.formats import Format, SmallInteger
from glasswork.graph.movement import axis_of, narrow, repeat, replaced
from glasswork.graph.precision import widen
from glasswork.graph.quantisation import from_codes, integer_matmul, to_codes
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import ceil_div
from glasswork.ir.node import Node, constant, make
from glasswork.ir.op import Op
from glasswork.onnx.operators.registry import Context, expect_shape, operator
from glasswork.onnx.operators.windows import AUTO_PADS, conv
from glasswork.onnx.tensors import dtype_of
from glasswork.onnx.unrounded import unrounded

_NO_ZERO = constant(0, DType.i32)


@operator("QuantizeLinear")
def quantize(
    c: Context,
    x: Node,
    scale: Node,
    zero: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    format: Format | None = None,
) -> Node:
    """Builds QuantizeLinear. `format` is no attribute, but the narrow type of `zero` or of the result."""
    spread = partial(_spread, c, x, axis=axis, block=block_size)
    dtype = dtype_of(precision) if precision else scale.dtype if scale.dtype.is_float else DType.f32
    steps = ops.cast(unrounded(x), dtype) / spread(ops.cast(unrounded(scale), dtype))
    if format is None:
        zero = constant(0, dtype_of(output_dtype) if output_dtype else DType.u8) if zero is None else zero
        if not zero.dtype.is_integer:
            raise DTypeError(f"cannot quantise to {zero.dtype.value}")
        return to_codes(steps, _zero(c, zero, spread), c.assume)
    if isinstance(format, SmallInteger):
        steps = clip(
            to_codes(steps, _zero(c, ops.cast(_or_none(zero), DType.i8), spread), c.assume), *format.range
        )
    elif zero is not None:
        steps = widen(steps) + spread(ops.cast(zero, dtype.accumulator))
    return format.encode(steps, saturate=bool(saturate), rounding="nearest")


@operator("DynamicQuantizeLinear", outputs=3)
def quantize_dynamically(c: Context, x: Node) -> list[Node]:
    """Quantises to codes that span zero and the values of `x`. If all are zero, the scale is 1."""
    low = ops.minimum(ops.reduce(x, Op.MIN, range(x.rank)), 0)
    span = ops.maximum(ops.reduce(x, Op.MAX, range(x.rank)), 0) - low
    scale = ops.select(ops.equal(span, 0), 1, span / DType.u8.highest)
    zero = ops.cast(make(Op.ROUND, -low / scale), DType.u8)
    return [quantize(c, x, scale, zero), scale, zero]


def round_to_uint8(c: Context, x: Node) -> Node:
    """Returns `x` as DynamicQuantizeLinear and then DequantizeLinear leave it."""
    return dequantize(c, *quantize_dynamically(c, x))


@operator("DequantizeLinear")
def dequantize(
    c: Context,
    x: Node,
    scale: Node,
    zero: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Node:
    spread = partial(_spread, c, x, axis=axis, block=block_size)
    zero, factor = _zero(c, zero, spread), spread(widen(unrounded(scale)))
    steps = x - ops.cast(zero, x.dtype) if x.dtype.is_float else from_codes(x, zero, c.assume)
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    return ops.cast(ops.cast(steps, factor.dtype) * factor, dtype)


@operator("MatMulInteger")
def matmul_integer(
    c: Context, a: Node, b: Node, a_zero: Node | None = None, b_zero: Node | None = None
) -> Node:
    a_zero, b_zero = _zero(c, a_zero, partial(_by_rows, c)), _zero(c, b_zero, partial(_by_columns, c))
    return integer_matmul(a, a_zero, b, b_zero, c.assume)


@operator("QLinearMatMul")
def qlinear_matmul(
    c: Context,
    a: Node,
    a_scale: Node,
    a_zero: Node,
    b: Node,
    b_scale: Node,
    b_zero: Node,
    y_scale: Node,
    y_zero: Node,
) -> Node:
    sums = matmul_integer(c, a, b, a_zero, b_zero)
    return _requantise(c, sums, _by_rows(c, a_scale), _by_columns(c, b_scale), y_scale, y_zero)


@operator("ConvInteger", auto_pad=AUTO_PADS, attributes_of=conv)
def conv_integer(
    c: Context,
    x: Node,
    weights: Node,
    x_zero: Node | None = None,
    w_zero: Node | None = None,
    **geometry: Any,
) -> Node:
    # In int32, since a convolution of floats may be done by Winograd's algorithm, which rounds.
    x = from_codes(x, c.scalar(_or_none(x_zero), "input's zero point"), c.assume)
    weights = from_codes(weights, _zero(c, w_zero, partial(_spread, c, weights, axis=0)), c.assume)
    return conv(c, x, weights, **geometry)


@operator("QLinearConv", auto_pad=AUTO_PADS, attributes_of=conv)
def qlinear_conv(
    c: Context,
    x: Node,
    x_scale: Node,
    x_zero: Node,
    weights: Node,
    w_scale: Node,
    w_zero: Node,
    y_scale: Node,
    y_zero: Node,
    bias: Node | None = None,
    **geometry: Any,
) -> Node:
    sums = conv_integer(c, x, weights, x_zero, w_zero, **geometry)
    if bias is not None:
        sums += along(bias, 1, sums.shape, c.assume)
    x_scale, w_scale = c.scalar(x_scale, "input's scale"), _spread(c, sums, w_scale, axis=1)
    return _requantise(c, sums, x_scale, w_scale, y_scale, y_zero)


def _requantise(c: Context, sums: Node, a_scale: Node, b_scale: Node, y_scale: Node, y_zero: Node) -> Node:
    both = apply(Op.MUL, [widen(a_scale), widen(b_scale)], c.assume)
    factor = operand_for(both / widen(c.scalar(y_scale, "output's scale")), sums.shape, c.assume)
    return to_codes(ops.cast(sums, factor.dtype) * factor, c.scalar(y_zero, "output's zero point"), c.assume)


def _or_none(zero: Node | None) -> Node:
    return _NO_ZERO if zero is None else zero


def _zero(c: Context, zeros: Node | None, place: Callable[[Node], Node]) -> Node:
    """Returns zero points as `place` checks and lays them out, or as one scalar if they are all alike.

    Symmetric files store one for each channel or block, and the passes have to see that they are alike.
    """
    placed = place(_or_none(zeros))
    same = c.folder.uniform(_or_none(zeros)) if placed.rank else None
    return placed if same is None else same


def _spread(c: Context, x: Node, values: Node, *, axis: int, block: int = 0) -> Node:
    """Returns a scale or zero for each element of `x`, given one in all or per index or block on `axis`."""
    if values.size == 1:
        return c.scalar(values, "scale")
    axis = axis_of(axis, x.rank)
    if block <= 0:
        return along(values, axis, x.shape, c.assume)
    blocks = replaced(x.shape, axis, ceil_div(x.shape[axis], block))
    values = expect_shape(c, values, blocks, "scales and zeros")
    repeated = repeat(values, replaced([1] * x.rank, axis, block), each=True)
    return narrow(repeated, axis, 0, x.shape[axis])


def _by_rows(c: Context, values: Node) -> Node:
    """Lays out a left operand's scales or zeros. A vector has one for each row."""
    return _constant_along(c, ops.reshape(values, (values.size, 1)) if values.rank == 1 else values, -1)


def _by_columns(c: Context, values: Node) -> Node:
    return _constant_along(c, ops.reshape(values, (1, values.size)) if values.rank == 1 else values, -2)


def _constant_along(c: Context, values: Node, axis: int) -> Node:
    if values.size == 1:
        return c.scalar(values, "scale")
    if not c.assume.equal(values.shape[axis], 1):
        found = describe(values.shape, c.assume)
        raise ShapeError(f"scales and zeros cannot vary along the summed axis, but have the shape {found}")
    return values
