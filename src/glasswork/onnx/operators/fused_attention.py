"""ONNX Runtime's attention and rotary embeddings. Its optimiser and GenAI's model builder write them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from glasswork.errors import ModelError, ShapeError
from glasswork.graph import indexing, movement, norms, products
from glasswork.graph.attention import (
    AttentionScores,
    appended,
    attention_scores,
    group_size,
    join_heads,
    rotated,
    split_heads,
    written_at,
)
from glasswork.graph.broadcasting import broadcast_to, describe, positions
from glasswork.graph.movement import narrow, unsqueeze
from glasswork.graph.precision import widen
from glasswork.graph.reductions import softmax
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim
from glasswork.ir.node import Node, constant, make
from glasswork.ir.op import Op
from glasswork.onnx.operators.microsoft import plus
from glasswork.onnx.operators.registry import Context, expect_count, expect_shape, operator

_MASKED = -10000.0  # what is added to the score of a key that is masked
_ROTARY_BASE = 10000.0  # of Attention's angles, which no attribute sets
_AFTER_SOFTMAX = 2  # as the value of `qk_output`


@operator("com.microsoft.Attention", outputs=2)
def attention(
    c: Context,
    x: Node,
    weights: Node,
    bias: Node | None = None,
    mask: Node | None = None,
    past: Node | None = None,
    added: Node | None = None,
    past_length: Node | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    mask_filter_value: float = _MASKED,
    scale: float = 0.0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Node]:
    """Builds Attention, whose cache holds the keys and then the values along its first axis."""
    if past_present_share_buffer and (past is None or past_length is None):
        raise ModelError("with past_present_share_buffer, it needs the inputs past and past_sequence_length")
    joined = plus(c, products.matmul(x, weights, c.assume), bias)
    parts = movement.split(joined, joined.rank - 1, qkv_hidden_sizes or [joined.shape[-1] // 3] * 3, c.assume)
    q, k, v = (split_heads(part, num_heads, c.assume) for part in parts)
    fresh, used = k.shape[2], _used_length(c, past_length if past_present_share_buffer else None)
    if do_rotary:
        start = used if used is not None else 0 if past is None else past.shape[-2]
        angles = _angles(start, fresh, rotary_embedding_dim or c.assume.fix(q.shape[3]))
        q, k = (rotated(y, make(Op.COS, angles), make(Op.SIN, angles), c.assume) for y in (q, k))
    cache = []
    if past is not None or c.outputs > 1:
        new = movement.concat([unsqueeze(k, [0]), unsqueeze(v, [0])], 0, c.assume)
        present, seen = _extended(c, past, new, used)
        cache, (k, v) = [present], movement.unstack(seen, 0)
    scores = _scores(c, q, k, scale, added, mask, mask_filter_value)
    return [_mix(_causal(scores, fresh) if unidirectional else scores, v), *cache]


@operator("com.microsoft.MultiHeadAttention", outputs=4)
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
    past_length: Node | None = None,
    beams: Node | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    mask_filter_value: float = _MASKED,
    scale: float = 0.0,
) -> list[Node]:
    if k is None:
        q, k, v = _unpacked(c, q, num_heads, 3)
    elif v is None:
        k, v = _unpacked(c, k, num_heads, 2)
    assert v is not None
    # Keys and values that come by head already have their bias in them.
    widths = [q.shape[-1], q.shape[-1], v.shape[-1] * (num_heads if v.rank == 4 else 1)]
    biases = [None] * 3 if bias is None else movement.split(bias, 0, widths, c.assume)
    q, k, v = (
        x if x.rank == 4 else split_heads(plus(c, x, own), num_heads, c.assume)
        for x, own in zip((q, k, v), biases, strict=True)
    )
    fresh, used = k.shape[2], _used_length(c, past_length)
    (keys, k), (values, v) = _extended(c, past_keys, k, used), _extended(c, past_values, v, used)
    if beams is not None:
        k, v = (_from_beams(c, x, beams, fresh) for x in (k, v))
    scores = _scores(c, q, k, scale, added, mask, mask_filter_value)
    scores = _causal(scores, fresh) if unidirectional else scores
    return [_mix(scores, v), keys, values, ops.cast(scores.by_head, q.dtype)]


@operator(
    "com.microsoft.GroupQueryAttention",
    outputs=4,
    qk_output=range(3),
    k_quant_type=("NONE",),
    v_quant_type=("NONE",),
    kv_cache_bit_width=(0,),
    sliding_window_cache=(0,),
)
def group_query_attention(
    c: Context,
    q: Node,
    k: Node | None,
    v: Node | None,
    past_keys: Node | None,
    past_values: Node | None,
    last_places: Node,
    total_length: Node,
    cosines: Node | None = None,
    sines: Node | None = None,
    places: Node | None = None,
    added: Node | None = None,
    sinks: Node | None = None,
    key_scale: Node | None = None,
    value_scale: Node | None = None,
    query_norm: Node | None = None,
    key_norm: Node | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
) -> list[Node]:
    """Attends over samples of different lengths. Each one's new keys end at its entry of `last_places`.

    So in a batch that is padded on the right, they take the places of the padding. The scales of keys and
    values serve only quantised caches, which the attributes rule out.
    """
    q, k, v = _grouped_heads(c, q, k, v, num_heads, kv_num_heads)
    batch, _, queries, width = q.shape
    if query_norm is not None:
        q = norms.rms_norm(q, query_norm, [3], q_norm_epsilon or qk_norm_epsilon, c.assume)
    if key_norm is not None:
        k = norms.rms_norm(k, key_norm, [3], k_norm_epsilon or qk_norm_epsilon, c.assume)
    total = _one_size(c, total_length, "total_sequence_length")
    if not c.assume.at_most(queries, total):
        raise ShapeError(
            f"it has {c.assume.hint(queries)} queries, but a total length of {c.assume.hint(total)}"
        )
    last = ops.cast(movement.reshape(last_places, [batch], c.assume), DType.i64)
    first = ops.maximum(last - ops.index(queries - 1), 0)  # A padded prompt is shorter than its queries.
    rows = ops.expand(unsqueeze(first, [1]), (batch, queries)) + positions((batch, queries), 1)
    if do_rotary:
        if cosines is None or sines is None:
            raise ModelError("with do_rotary, it needs the inputs cos_cache and sin_cache")
        at = rows if places is None else _given_places(c, places, rows.shape, total)
        cos, sin = (unsqueeze(indexing.take(table, at, 0), [1]) for table in (cosines, sines))
        q, k = (rotated(x, cos, sin, c.assume, interleaved=bool(rotary_interleaved)) for x in (q, k))
    keys, values = (
        written_at(past, new, rows, total, c.assume) for past, new in ((past_keys, k), (past_values, v))
    )
    k, v = narrow(keys, 2, 0, total), narrow(values, 2, 0, total)
    if batch != 1 and past_values is not None and past_values.shape == values.shape:
        # A shared buffer may be uninitialised behind a short sample, and a weight of 0 does not hide a NaN.
        v = ops.select(_is_filled(v.shape, 2, last), v, 0)

    scores = attention_scores(widen(q), widen(k), scale or 1 / math.sqrt(c.assume.fix(width)), c.assume)
    scores = unmasked = (scores.capped(softcap) if softcap > 0 else scores).masked(added)
    if causal:
        before = local_window_size - 1 if local_window_size > 0 else None
        scores = scores.banded(unsqueeze(first, [1, 2, 3]), before, 0)
    else:
        scores = scores.masked(_is_filled((batch, 1, 1, total), 3, last))
    if sinks is not None:
        weights = scores.with_sinks(widen(expect_shape(c, sinks, [num_heads], "head_sink")))
    elif smooth_softmax == 1:
        weights = scores.with_sinks(constant(np.zeros(1), scores.grouped.dtype))
    else:
        weights = scores.normalised(softmax)
    shown = weights.by_head
    if qk_output != _AFTER_SOFTMAX:  # A key that is not seen gets 0 here too.
        shown = ops.select(scores.by_head < unmasked.by_head, 0, unmasked.by_head)
    y = ops.cast(join_heads(weights.mix(widen(v))), q.dtype)
    return [y, keys, values, ops.cast(shown, q.dtype)]


@operator("com.microsoft.RotaryEmbedding", is_packed_batching=(0, 1))
def rotary_embedding(
    c: Context,
    x: Node,
    places: Node,
    cosines: Node,
    sines: Node,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Node:
    """Rotates by the tables' angles. A lone position is the first row's. ONNX Runtime ignores `scale`."""
    expect_count(cosines.shape, 2, "table's shape")
    pairs, by_head = rotary_embedding_dim // 2 or c.assume.fix(cosines.shape[1]), x
    if not pairs or not c.assume.at_most(pairs, cosines.shape[1]):
        raise ShapeError(f"its tables {describe(cosines.shape, c.assume)} have too few columns")
    if x.rank != 4:
        expect_count(x.shape, 3, "input's shape")
        by_head = split_heads(x, num_heads or c.assume.fix(x.shape[2]) // (2 * pairs), c.assume)
    batch, _, length, _ = by_head.shape
    if places.rank < 2:
        at = unsqueeze(ops.iota(length), [0]) + ops.cast(c.scalar(places, "position_ids"), DType.i64)
    else:
        at = expect_shape(c, places, [batch, length], "position_ids")
    tables = cosines, expect_shape(c, sines, cosines.shape, "sin_cache")
    cos, sin = (unsqueeze(narrow(indexing.take(table, at, 0), 2, 0, pairs), [1]) for table in tables)
    y = rotated(by_head, cos, sin, c.assume, interleaved=bool(interleaved))
    return y if x.rank == 4 else join_heads(y)


# Operands


def _one_size(c: Context, given: Node, role: str) -> Dim:
    sizes = c.sizes(given, role)
    expect_count(sizes, 1, role)
    return sizes[0]


def _unpacked(c: Context, x: Node, heads: int, count: int) -> list[Node]:
    """Cuts (batch, length, heads, count, width) into operands of the shape (batch, length, heads * width)."""
    expect_count(x.shape, 5, "packed operand's shape")
    batch, length, _, _, width = x.shape
    x = expect_shape(c, x, [batch, length, heads, count, width], "packed operand")
    return [ops.reshape(part, [batch, length, heads * width]) for part in movement.unstack(x, 3)]


def _grouped_heads(
    c: Context, q: Node, k: Node | None, v: Node | None, heads: int, shared: int
) -> tuple[Node, Node, Node]:
    """Returns the operands by head. Without `k` and `v`, all three lie side by side in `q`."""
    if shared < 1 or heads % shared:
        raise ModelError(f"its {heads} heads of queries do not make {shared} equal groups")
    if k is None and v is None:
        q, k, v = movement.split(
            split_heads(q, heads + 2 * shared, c.assume), 1, [heads, shared, shared], c.assume
        )
    elif k is None or v is None:
        raise ModelError("it needs both keys and values, or neither")
    else:
        q, k, v = (split_heads(x, n, c.assume) for x, n in ((q, heads), (k, shared), (v, shared)))
    group_size(q, k, v, c.assume)
    k, v = (expect_shape(c, x, [q.shape[0], shared, *q.shape[2:]], "keys and values") for x in (k, v))
    return q, k, v


def _given_places(c: Context, places: Node, shape: Sequence[Dim], total: Dim) -> Node:
    """Returns the positions. As in ONNX Runtime, a first prompt counts up from its first position."""
    places = ops.cast(expect_shape(c, places, shape, "position_ids"), DType.i64)
    counted = positions(shape, 1) + ops.reshape(ops.slice_(places, (0, 0), (1, 1)), ())
    return ops.select(ops.equal(ops.index(shape[1]), ops.index(total)), counted, places)


def _angles(start: Dim, length: Dim, width: int) -> Node:
    """Returns the angle of each place and each pair of features."""
    rates = constant(_ROTARY_BASE ** (-np.arange(width // 2) * 2 / width), DType.f32)
    shape = (length, width // 2)
    places = ops.cast(positions(shape, 0) + ops.index(start), DType.f32)
    return places * ops.expand(unsqueeze(rates, [0]), shape)


# Caches


def _used_length(c: Context, given: Node | None) -> Dim | None:
    return None if given is None else _one_size(c, given, "past_sequence_length")


def _is_filled(shape: Sequence[Dim], axis: int, last: Node) -> Node:
    """Returns which places along an axis lie within their sample, given the `last` place of each."""
    return positions(shape, axis) <= ops.expand(unsqueeze(last, [1, 2, 3]), shape)


def _extended(c: Context, past: Node | None, new: Node, used: Dim | None) -> tuple[Node, Node]:
    """Returns the next cache, and the part of it that is filled. With `used`, it keeps its size."""
    if past is None or used is None:
        return (present := appended(past, new, c.assume)), present
    axis = new.rank - 2
    expect_count(past.shape, new.rank, "cache's shape")
    past = expect_shape(c, past, movement.replaced(new.shape, axis, past.shape[axis]), "cache")
    if not c.assume.at_most(end := used + new.shape[axis], past.shape[axis]):
        found = describe(past.shape, c.assume)
        raise ShapeError(f"its cache of shape {found} has no room for {c.assume.hint(end)} keys")
    present = ops.update(past, new, movement.replaced([0] * new.rank, axis, used))
    return present, narrow(present, axis, 0, end)


def _from_beams(c: Context, cache: Node, beams: Node, fresh: Dim) -> Node:
    """Gathers each past key from the beam that holds it, which `beams` gives in a beam search."""
    expect_count(beams.shape, 3, "cache_indirection's shape")
    (rows, heads, length, _), count = cache.shape, c.assume.fix(beams.shape[1])
    if not c.assume.at_most(length, beams.shape[2]):
        raise ShapeError(f"its cache_indirection {describe(beams.shape, c.assume)} is shorter than its keys")
    shape = (rows, heads, length)
    chosen = movement.reshape(narrow(beams, 2, 0, length), [rows, 1, length], c.assume)
    own, head, place = (positions(shape, axis) for axis in range(3))
    other = own / count * count + ops.expand(ops.cast(chosen, DType.i64), shape)
    return ops.gather(cache, [ops.select(place < ops.index(length - fresh), other, own), head, place], 0)


# Scores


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
    """Returns which keys are visible, from flags per key or pair, or from each row's end and maybe start."""
    batch, _, queries, keys = scores.shape
    if mask.rank in (2, 3):
        return unsqueeze(mask > 0, [1, 2] if mask.rank == 2 else [1])
    if mask.rank == 4 and all(c.assume.at_most(keys, n) for n in mask.shape[2:]):  # for the longest text
        return narrow(narrow(mask, 2, keys - queries, queries), 3, 0, keys) > 0
    if mask.rank == 1 and c.assume.equal(mask.size, 3 * batch + 2):  # The rest are offsets into the batch.
        mask = narrow(mask, 0, 0, batch)
    if mask.rank != 1 or not any(c.assume.equal(mask.size, n * batch) for n in (1, 2)):
        found = f"{describe(mask.shape, c.assume)} does not fit scores of shape"
        raise ShapeError(f"a mask of shape {found} {describe(scores.shape, c.assume)}")
    shape = (batch, 1, 1, keys)
    parts = movement.split(ops.cast(mask, DType.i64), 0, [batch] * c.assume.fix(mask.size // batch), c.assume)
    end, *starts = (broadcast_to(unsqueeze(x, [1, 2, 3]), shape, c.assume) for x in parts)
    place = positions(shape, 3)
    return (place < end) & (place >= starts[0]) if starts else place < end


def _causal(scores: AttentionScores, fresh: Dim) -> AttentionScores:
    """Masks as ONNX Runtime does: the first query follows the past keys, and the last sees all the keys."""
    queries, keys = scores.grouped.shape[-2:]
    first = ops.index(keys - fresh)
    if fresh != queries:
        is_last = ops.equal(positions((queries, 1), 0), ops.index(queries - 1))
        first = ops.select(is_last, ops.index(keys), first)
    return scores.banded(first, None, 0)


def _mix(scores: AttentionScores, v: Node) -> Node:
    return ops.cast(join_heads(scores.normalised(softmax).mix(widen(v))), v.dtype)
