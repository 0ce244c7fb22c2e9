"""What ONNX Runtime's optimiser leaves. The compiler takes each apart, and fuses its parts anew."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from glasswork.errors import ModelError, UnsupportedError
from glasswork.graph import activations, indexing, movement, norms, products
from glasswork.graph.attention import AttentionScores, appended, attention_scores, join_heads, split_heads
from glasswork.graph.broadcasting import broadcast_to, describe, operand_for, positions
from glasswork.graph.movement import move_axis, unsqueeze
from glasswork.graph.precision import widen
from glasswork.graph.reductions import softmax
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim
from glasswork.ir.node import Node, constant, make
from glasswork.ir.op import Op
from glasswork.onnx.operators.neural import gemm
from glasswork.onnx.operators.registry import Context, expect_count, operator
from glasswork.onnx.operators.windows import conv

_EPSILON = 1e-12
_MASKED = -10000.0  # what is added to the score of a key that is masked

_ACTIVATIONS: dict[str, Callable[..., Node]] = {
    "Relu": activations.relu,
    "Sigmoid": activations.sigmoid,
    "Tanh": lambda x: make(Op.TANH, x),
    "LeakyRelu": activations.leaky_relu,
    "HardSigmoid": activations.hard_sigmoid,
    "Clip": activations.clip,
}


def _plus(c: Context, x: Node, other: Node | None) -> Node:
    return x if other is None else x + operand_for(other, x.shape, c.assume)


@operator("com.microsoft.Gelu")
def gelu(c: Context, x: Node) -> Node:
    return activations.gelu(x)


@operator("com.microsoft.BiasGelu")
def bias_gelu(c: Context, x: Node, bias: Node) -> Node:
    return activations.gelu(_plus(c, x, bias))


@operator("com.microsoft.FastGelu")
def fast_gelu(c: Context, x: Node, bias: Node | None = None) -> Node:
    return activations.gelu_by_tanh(_plus(c, x, bias))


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


@operator("com.microsoft.FusedGemm", activation=_ACTIVATIONS.keys() - {"Clip"})
def fused_gemm(
    c: Context,
    a: Node,
    b: Node,
    bias: Node | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    y = gemm(c, a, b, bias, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _ACTIVATIONS[activation](y, *(x for x in (activation_alpha, activation_beta) if x is not None))


@operator("com.microsoft.FusedConv", 1, conv, activation=_ACTIVATIONS)
def fused_conv(
    c: Context,
    x: Node,
    weights: Node,
    bias: Node | None = None,
    shortcut: Node | None = None,
    *,
    activation: str,
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
    **geometry: Sequence[int],
) -> Node:
    y = conv(c, x, weights, bias, auto_pad=auto_pad, group=group, **geometry)
    return _ACTIVATIONS[activation](_plus(c, y, shortcut), *activation_params)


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
    total, axes = _plus(c, _plus(c, x, bias), skip), [x.rank - 1]
    statistics = [unsqueeze(s, axes) for s in norms.statistics(total, axes, epsilon)]
    return [norms.layer_norm(total, scale, shift, axes, epsilon, c.assume), *statistics, total]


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
    """The second result counts the ones in each row of the mask."""
    expect_count(words.shape, 2, "ids' shape")
    if (segments is None) != (segment_table is None):
        raise ModelError("it needs both the segments' ids and their table, or neither")
    places = ops.iota(words.shape[1]) if places is None else places
    total = _plus(c, indexing.take(word_table, words, 0), indexing.take(place_table, places, 0))
    if segments is not None and segment_table is not None:
        total = _plus(c, total, indexing.take(segment_table, segments, 0))
    ones = ops.full(words.shape, constant(False)) if mask is None else ops.equal(mask, 1)
    lengths = ops.reduce(ops.cast(ones, DType.i32), Op.ADD, [1])
    return [norms.layer_norm(total, scale, shift, [2], epsilon, c.assume), lengths, total]


@operator("com.microsoft.Attention", outputs=2, do_rotary=(0,), past_present_share_buffer=(0,))
def attention(
    c: Context,
    x: Node,
    weights: Node,
    bias: Node | None = None,
    mask: Node | None = None,
    past: Node | None = None,
    added: Node | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    mask_filter_value: float = _MASKED,
    scale: float = 0.0,
) -> list[Node]:
    joined = _plus(c, products.matmul(x, weights, c.assume), bias)
    parts = movement.split(joined, joined.rank - 1, qkv_hidden_sizes or [joined.shape[-1] // 3] * 3, c.assume)
    q, k, v = (split_heads(part, num_heads, c.assume) for part in parts)
    fresh = k.shape[2]
    if past is not None:
        k, v = (appended(indexing.take(past, ops.index(n), 0), new, c.assume) for n, new in enumerate((k, v)))
    scores = _scores(c, q, k, scale, added, mask, mask_filter_value)
    y = _mix(_causal(scores, fresh) if unidirectional else scores, v)
    if c.outputs == 1:
        return [y]
    return [y, movement.concat([unsqueeze(k, [0]), unsqueeze(v, [0])], 0, c.assume)]


@operator("com.microsoft.MultiHeadAttention", outputs=3)
def multi_head_attention(
    c: Context,
    q: Node,
    k: Node | None = None,
    v: Node | None = None,
    bias: Node | None = None,
    mask: Node | None = None,
    added: Node | None = None,
    past_keys: Node | None = None,
    past_values: Node | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    mask_filter_value: float = _MASKED,
    scale: float = 0.0,
) -> list[Node]:
    if k is None or v is None:
        raise UnsupportedError("MultiHeadAttention with packed queries, keys or values is not supported")
    # Keys and values that come by head already have their bias in them.
    widths = [q.shape[-1], q.shape[-1], v.shape[-1] * (num_heads if v.rank == 4 else 1)]
    biases = [None] * 3 if bias is None else movement.split(bias, 0, widths, c.assume)
    q, k, v = (
        x if x.rank == 4 else split_heads(_plus(c, x, own), num_heads, c.assume)
        for x, own in zip((q, k, v), biases, strict=True)
    )
    fresh = k.shape[2]
    k, v = appended(past_keys, k, c.assume), appended(past_values, v, c.assume)
    scores = _scores(c, q, k, scale, added, mask, mask_filter_value)
    return [_mix(_causal(scores, fresh) if unidirectional else scores, v), k, v]


def _scores(
    c: Context, q: Node, k: Node, scale: float, added: Node | None, mask: Node | None, masked: float
) -> AttentionScores:
    scale = scale or 1 / math.sqrt(c.assume.fix(q.shape[3]))
    scores = attention_scores(widen(q), widen(k), scale, c.assume).masked(added)
    if mask is None:
        return scores
    zero = constant(0, scores.grouped.dtype)
    return scores.masked(ops.select(_is_seen(c, mask, scores.by_head), zero, masked))


def _is_seen(c: Context, mask: Node, scores: Node) -> Node:
    """A mask has a flag for each key or for each pair, or else each row's end, and perhaps then its start."""
    batch, _, _, keys = scores.shape
    if mask.rank in (2, 3):
        return unsqueeze(mask > 0, [1, 2] if mask.rank == 2 else [1])
    if mask.rank != 1 or not any(c.assume.equal(mask.size, n * batch) for n in (1, 2)):
        raise UnsupportedError(f"a mask of shape {describe(mask.shape, c.assume)} is not supported")
    shape = (batch, 1, 1, keys)
    parts = movement.split(ops.cast(mask, DType.i64), 0, [batch] * c.assume.fix(mask.size // batch), c.assume)
    end, *starts = (broadcast_to(unsqueeze(x, [1, 2, 3]), shape, c.assume) for x in parts)
    place = positions(shape, 3)
    return (place < end) & (place >= starts[0]) if starts else place < end


def _causal(scores: AttentionScores, fresh: Dim) -> AttentionScores:
    """As in ONNX Runtime, the first query follows the past keys, and the last one sees all the keys."""
    queries, keys = scores.grouped.shape[-2:]
    first = ops.index(keys - fresh)
    if fresh != queries:
        is_last = ops.equal(positions((queries, 1), 0), ops.index(queries - 1))
        first = ops.select(is_last, ops.index(keys), first)
    return scores.banded(first, None, 0)


def _mix(scores: AttentionScores, v: Node) -> Node:
    return ops.cast(join_heads(scores.normalised(softmax).mix(widen(v))), v.dtype)
