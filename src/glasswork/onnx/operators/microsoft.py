"""What ONNX Runtime's optimiser leaves. The compiler takes each apart, and fuses its parts anew."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from glasswork.errors import ModelError
from glasswork.graph import activations, indexing, norms, products
from glasswork.graph.broadcasting import operand_for
from glasswork.graph.movement import axis_of, filled, move_axis, unsqueeze
from glasswork.graph.precision import widen
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.node import Node, constant, make
from glasswork.ir.op import Op
from glasswork.onnx.operators.neural import gemm
from glasswork.onnx.operators.registry import Context, expect_count, operator
from glasswork.onnx.operators.windows import conv

_EPSILON = 1e-12

_CONV_ACTIVATIONS: dict[str, Callable[..., Node]] = {
    "": lambda x: x,
    "Relu": activations.relu,
    "Sigmoid": activations.sigmoid,
    "Tanh": lambda x: make(Op.TANH, x),
    "LeakyRelu": activations.leaky_relu,
    "HardSigmoid": activations.hard_sigmoid,
    "Clip": activations.clip,
}
# FusedGemm's activations, each with the names of the parameters that it takes.
_GEMM_ACTIVATIONS: dict[str, tuple[Callable[..., Node], Sequence[str]]] = {
    "Celu": (activations.celu, ["alpha"]),
    "Elu": (activations.elu, ["alpha"]),
    "HardSigmoid": (activations.hard_sigmoid, ["alpha", "beta"]),
    "LeakyRelu": (activations.leaky_relu, ["alpha"]),
    "ParametricSoftplus": (lambda x, alpha, beta: activations.softplus(x * beta) * alpha, ["alpha", "beta"]),
    "Relu": (activations.relu, []),
    "ScaledTanh": (lambda x, alpha, beta: make(Op.TANH, x * beta) * alpha, ["alpha", "beta"]),
    "Selu": (activations.selu, ["alpha", "gamma"]),
    "Sigmoid": (activations.sigmoid, []),
    "Softplus": (activations.softplus, []),
    "Softsign": (activations.softsign, []),
    "Tanh": (lambda x: make(Op.TANH, x), []),
    "ThresholdedRelu": (activations.thresholded_relu, ["alpha"]),
}


def plus(c: Context, x: Node, other: Node | None) -> Node:
    return x if other is None else x + operand_for(other, x.shape, c.assume)


@operator("com.microsoft.Gelu")
def gelu(c: Context, x: Node) -> Node:
    return activations.gelu(x)


@operator("com.microsoft.BiasGelu")
def bias_gelu(c: Context, x: Node, bias: Node) -> Node:
    return activations.gelu(plus(c, x, bias))


@operator("com.microsoft.FastGelu")
def fast_gelu(c: Context, x: Node, bias: Node | None = None) -> Node:
    return activations.gelu_by_tanh(plus(c, x, bias))


@operator("com.microsoft.QuickGelu")
def quick_gelu(c: Context, x: Node, *, alpha: float = 1.702) -> Node:
    return activations.swish(x, alpha)


@operator("com.microsoft.FusedMatMul")
def fused_matmul(
    c: Context,
    a: Node,
    b: Node,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Node:
    def arranged(x: Node, has_rows_first: int, is_transposed: int) -> Node:
        x = move_axis(x, 0, x.rank - 2) if has_rows_first and x.rank > 1 else x
        return move_axis(x, x.rank - 1, x.rank - 2) if is_transposed and x.rank > 1 else x

    left, right = arranged(a, transBatchA, transA), arranged(b, transBatchB, transB)
    if alpha == 1:
        return products.matmul(left, right, c.assume)
    return ops.cast(products.matmul(widen(left), widen(right), c.assume) * alpha, a.dtype)


@operator("com.microsoft.FusedGemm", activation=_GEMM_ACTIVATIONS)
def fused_gemm(
    c: Context,
    a: Node,
    b: Node,
    bias: Node | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    y = gemm(c, a, b, bias, alpha=alpha, beta=beta, transA=transA, transB=transB)
    function, taken = _GEMM_ACTIVATIONS[activation]
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    if missing := [name for name in taken if given[name] is None]:
        raise ModelError(f"its attribute 'activation_{missing[0]}' is missing")
    return function(y, *(given[name] for name in taken))


@operator("com.microsoft.FusedConv", 1, conv, activation=_CONV_ACTIVATIONS)
def fused_conv(
    c: Context,
    x: Node,
    weights: Node,
    bias: Node | None = None,
    shortcut: Node | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
    **geometry: Sequence[int],
) -> Node:
    y = conv(c, x, weights, bias, auto_pad=auto_pad, group=group, **geometry)
    return _CONV_ACTIVATIONS[activation](plus(c, y, shortcut), *activation_params)


@operator("com.microsoft.SkipLayerNormalization", outputs=4)
def skip_layer_norm(
    c: Context,
    x: Node,
    skip: Node,
    scale: Node,
    shift: Node | None = None,
    bias: Node | None = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Node]:
    total, axes = plus(c, plus(c, x, bias), skip), [x.rank - 1]
    statistics = [unsqueeze(s, axes) for s in norms.statistics(total, axes, epsilon)]
    return [norms.layer_norm(total, scale, shift, axes, epsilon, c.assume), *statistics, total]


@operator("SimplifiedLayerNormalization", outputs=2, stash_type=(1,))
def simplified_layer_norm(
    c: Context, x: Node, scale: Node, *, axis: int = -1, epsilon: float = 1e-5
) -> list[Node]:
    """Builds ONNX Runtime's RMS norm, which it puts in the standard domain although the standard lacks it."""
    axes = range(axis_of(axis, x.rank), x.rank)
    y = ops.cast(norms.rms_norm(x, scale, axes, epsilon, c.assume), scale.dtype)
    return [y, unsqueeze(norms.reciprocal_rms(widen(x), axes, epsilon), axes)]


@operator("com.microsoft.SkipSimplifiedLayerNormalization", outputs=4)
def skip_simplified_layer_norm(
    c: Context, x: Node, skip: Node, scale: Node, bias: Node | None = None, *, epsilon: float = _EPSILON
) -> list[Node]:
    """Adds and then applies an RMS norm. That subtracts no mean, so the output for the mean is zeros."""
    total = plus(c, plus(c, x, bias), skip)
    y, factor = simplified_layer_norm(c, total, scale, epsilon=epsilon)
    return [y, filled(factor, 0), factor, total]


@operator("com.microsoft.EmbedLayerNormalization", outputs=3, mask_index_type=(0, 1))
def embed_layer_norm(
    c: Context,
    words: Node,
    segments: Node | None,
    word_table: Node,
    place_table: Node,
    segment_table: Node | None,
    scale: Node,
    shift: Node,
    mask: Node | None = None,
    places: Node | None = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Node]:
    """Sums the embeddings and normalises them. The second result counts the ones in each row of the mask."""
    expect_count(words.shape, 2, "ids' shape")
    if (segments is None) != (segment_table is None):
        raise ModelError("it needs both the segments' ids and their table, or neither")
    places = ops.iota(words.shape[1]) if places is None else places
    total = plus(c, indexing.take(word_table, words, 0), indexing.take(place_table, places, 0))
    if segments is not None and segment_table is not None:
        total = plus(c, total, indexing.take(segment_table, segments, 0))
    ones = ops.full(words.shape, constant(False)) if mask is None else ops.equal(mask, 1)
    lengths = ops.reduce(ops.cast(ones, DType.i32), Op.ADD, [1])
    return [norms.layer_norm(total, scale, shift, [2], epsilon, c.assume), lengths, total]
