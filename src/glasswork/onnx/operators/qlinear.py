"""What ONNX Runtime's tools write for 8-bit models.

Most are a float operator between dequantising and quantising. A result with no zero point has the type of the
first operand.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from glasswork.errors import ModelError
from glasswork.graph import activations, indexing, norms, reductions
from glasswork.graph.broadcasting import apply, operand_for
from glasswork.graph.movement import move_axis, unsqueeze
from glasswork.graph.precision import widen
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, constant
from glasswork.ir.op import Op
from glasswork.onnx.operators import quantised, windows
from glasswork.onnx.operators.fused_attention import attention
from glasswork.onnx.operators.microsoft import plus
from glasswork.onnx.operators.quantised import dequantize, matmul_integer, quantize
from glasswork.onnx.operators.reductions import softmax
from glasswork.onnx.operators.registry import Context, expect_count, operator
from glasswork.onnx.operators.shapes import concat
from glasswork.onnx.operators.windows import AUTO_PADS

OnFloats = Callable[..., Node]

operator("com.microsoft.QuantizeLinear", format=())(quantize)
operator("com.microsoft.DequantizeLinear")(dequantize)


def _codes_like(c: Context, like: Node, y: Node, scale: Node, zero: Node | None) -> Node:
    return quantize(c, y, scale, constant(0, like.dtype) if zero is None else zero)


def _on_codes(name: str, **values: Collection[Any]) -> Callable[[OnFloats], OnFloats]:
    """Registers a function of one float tensor as an operator that takes and gives codes."""

    def register(function: OnFloats) -> OnFloats:
        @operator(f"com.microsoft.{name}", 1, function, **values)
        def build(
            c: Context,
            x: Node,
            x_scale: Node,
            x_zero: Node | None,
            y_scale: Node,
            y_zero: Node | None = None,
            **attributes: Any,
        ) -> Node:
            y = function(c, dequantize(c, x, x_scale, x_zero), **attributes)
            return _codes_like(c, x, y, y_scale, y_zero)

        return function

    return register


@_on_codes("QLinearSigmoid")
def _sigmoid(c: Context, x: Node) -> Node:
    return activations.sigmoid(x)


@_on_codes("QLinearLeakyRelu")
def _leaky_relu(c: Context, x: Node, *, alpha: float = 0.01) -> Node:
    return activations.leaky_relu(x, alpha)


@_on_codes("QLinearSoftmax")
def _softmax(c: Context, x: Node, *, opset: int, axis: int = -1) -> Node:
    return softmax(replace(c, opset=opset), x, axis=axis)


@_on_codes("QLinearReduceMean")
def _reduce_mean(c: Context, x: Node, *, axes: Sequence[int], keepdims: int) -> Node:
    reduced = c.axes(axes or range(x.rank), x.rank)
    return unsqueeze(reductions.mean(x, reduced), reduced if keepdims else [])


@_on_codes("QLinearGlobalAveragePool")
def _global_average_pool(c: Context, x: Node, *, channels_last: int = 0) -> Node:
    return _channels_first(partial(windows.global_average_pool, c), x, channels_last)


@_on_codes("QLinearAveragePool", auto_pad=AUTO_PADS)
def _average_pool(
    c: Context,
    x: Node,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    channels_last: int = 0,
) -> Node:
    pool = partial(windows.average_pool, c, auto_pad=auto_pad, kernel_shape=kernel_shape, strides=strides)
    pool = partial(pool, pads=pads, ceil_mode=ceil_mode, count_include_pad=count_include_pad)
    return _channels_first(pool, x, channels_last)


@operator("com.microsoft.NhwcMaxPool", 1, windows.max_pool, auto_pad=AUTO_PADS)
def nhwc_max_pool(c: Context, x: Node, *, auto_pad: str = "NOTSET", **geometry: Any) -> Node:
    return _channels_first(lambda x: windows.max_pool(c, x, auto_pad=auto_pad, **geometry)[0], x, 1)


@operator("com.microsoft.QLinearConv", 1, windows.conv, auto_pad=AUTO_PADS)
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
    *,
    channels_last: int = 0,
    auto_pad: str = "NOTSET",
    group: int = 1,
    **geometry: Any,
) -> Node:
    operands = x_scale, x_zero, weights, w_scale, w_zero, y_scale, y_zero, bias
    geometry |= {"auto_pad": auto_pad, "group": group}
    return _channels_first(lambda x: quantised.qlinear_conv(c, x, *operands, **geometry), x, channels_last)


def _channels_first(function: OnFloats, x: Node, channels_last: int) -> Node:
    """Applies a function that takes channels on axis 1, and gives its result the layout of `x`."""
    if not channels_last or x.rank < 2:
        return function(x)
    return move_axis(function(move_axis(x, x.rank - 1, 1)), 1, x.rank - 1)


def _register_binary(name: str, op: Op) -> None:
    @operator(f"com.microsoft.{name}")
    def build(
        c: Context,
        a: Node,
        a_scale: Node,
        a_zero: Node | None,
        b: Node,
        b_scale: Node,
        b_zero: Node | None,
        y_scale: Node,
        y_zero: Node | None = None,
    ) -> Node:
        y = apply(op, [dequantize(c, a, a_scale, a_zero), dequantize(c, b, b_scale, b_zero)], c.assume)
        return _codes_like(c, a, y, y_scale, y_zero)


_register_binary("QLinearAdd", Op.ADD)
_register_binary("QLinearMul", Op.MUL)


@operator("com.microsoft.QLinearWhere")
def qlinear_where(
    c: Context,
    condition: Node,
    a: Node,
    a_scale: Node,
    a_zero: Node,
    b: Node,
    b_scale: Node,
    b_zero: Node,
    y_scale: Node,
    y_zero: Node,
) -> Node:
    choices = dequantize(c, a, a_scale, a_zero), dequantize(c, b, b_scale, b_zero)
    return quantize(c, apply(Op.SELECT, [condition, *choices], c.assume), y_scale, y_zero)


@operator("com.microsoft.QLinearConcat")
def qlinear_concat(c: Context, y_scale: Node, y_zero: Node, *triples: Node, axis: int) -> Node:
    if not triples or len(triples) % 3 or any(x is None for x in triples):
        raise ModelError("it needs codes, a scale and a zero point for each part")
    parts = [dequantize(c, *triples[k : k + 3]) for k in range(0, len(triples), 3)]
    return quantize(c, concat(c, *parts, axis=axis), y_scale, y_zero)


@operator("com.microsoft.QGemm")
def qgemm(
    c: Context,
    a: Node,
    a_scale: Node,
    a_zero: Node,
    b: Node,
    b_scale: Node,
    b_zero: Node,
    bias: Node | None = None,
    y_scale: Node | None = None,
    y_zero: Node | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    """Builds QGemm. The bias is in units of the integer sums. With no `y_scale`, the result is float32."""
    expect_count(a.shape, 2, "first input's shape")
    expect_count(b.shape, 2, "second input's shape")
    left, right = move_axis(a, 0, int(bool(transA))), move_axis(b, 0, int(bool(transB)))
    sums = plus(c, matmul_integer(c, left, right, a_zero, b_zero), bias)
    y = _scaled(c, sums, a_scale if alpha == 1 else a_scale * alpha, b_scale)
    return y if y_scale is None else _codes_like(c, a, y, y_scale, y_zero)


@operator("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    c: Context,
    a: Node,
    b: Node,
    a_scale: Node,
    b_scale: Node,
    a_zero: Node | None = None,
    b_zero: Node | None = None,
    bias: Node | None = None,
) -> Node:
    y = _scaled(c, matmul_integer(c, a, b, a_zero, b_zero), a_scale, b_scale)
    return plus(c, ops.cast(y, b_scale.dtype), bias)


@operator("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    c: Context, x: Node, b: Node, b_scale: Node, b_zero: Node | None = None, bias: Node | None = None
) -> Node:
    a, a_scale, a_zero = quantised.quantize_dynamically(c, x)
    return matmul_integer_to_float(c, a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _scaled(c: Context, sums: Node, a_scale: Node, b_scale: Node) -> Node:
    scales = [c.scalar(x, "scale") if x.size == 1 else x for x in (a_scale, b_scale)]
    factor = apply(Op.MUL, list(map(widen, scales)), c.assume)
    return ops.cast(sums, factor.dtype) * operand_for(factor, sums.shape, c.assume)


@operator("com.microsoft.QAttention", 2, attention, do_rotary=(0,), past_present_share_buffer=(0,))
def qattention(
    c: Context,
    x: Node,
    weights: Node,
    bias: Node,
    x_scale: Node,
    w_scale: Node,
    mask: Node | None = None,
    x_zero: Node | None = None,
    w_zero: Node | None = None,
    past: Node | None = None,
    **attributes: Any,
) -> list[Node]:
    x, weights = dequantize(c, x, x_scale, x_zero), dequantize(c, weights, w_scale, w_zero, axis=1)
    return attention(c, x, weights, bias, mask, past, **attributes)


@operator("com.microsoft.QEmbedLayerNormalization", outputs=2, mask_index_type=(0, 1))
def qembed_layer_norm(
    c: Context,
    words: Node,
    segments: Node | None,
    word_table: Node,
    place_table: Node,
    segment_table: Node | None,
    gain: Node,
    shift: Node,
    mask: Node | None,
    word_scale: Node,
    place_scale: Node,
    segment_scale: Node | None,
    gain_scale: Node,
    shift_scale: Node,
    word_zero: Node,
    place_zero: Node,
    segment_zero: Node | None,
    gain_zero: Node,
    shift_zero: Node,
    *,
    epsilon: float = 1e-12,
) -> list[Node]:
    """Dequantises only the rows that it picks. The second result counts the ones in each row of the mask."""
    expect_count(words.shape, 2, "ids' shape")
    total = dequantize(c, indexing.take(word_table, words, 0), word_scale, word_zero)
    places = indexing.take(place_table, ops.iota(words.shape[1]), 0)
    total = plus(c, total, dequantize(c, places, place_scale, place_zero))
    if segments is not None:
        if segment_table is None or segment_scale is None:
            raise ModelError("it has the segments' ids, but not their table and its scale")
        rows = indexing.take(segment_table, segments, 0)
        total = plus(c, total, dequantize(c, rows, segment_scale, segment_zero))
    gain, shift = dequantize(c, gain, gain_scale, gain_zero), dequantize(c, shift, shift_scale, shift_zero)
    ones = ops.full(words.shape, constant(False)) if mask is None else ops.equal(mask, 1)
    lengths = ops.reduce(ops.cast(ones, DType.i32), Op.ADD, [1])
    return [norms.layer_norm(total, gain, shift, [2], epsilon, c.assume), lengths]
