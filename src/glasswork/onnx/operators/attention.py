"""Attention. The onnx package's own definition of it differs between versions, so it is not used."""

from __future__ import annotations

import math

from glasswork.errors import ModelError, ShapeError
from glasswork.graph import movement
from glasswork.graph.attention import appended, attention_scores, group_size, join_heads, split_heads
from glasswork.graph.broadcasting import describe, positions
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim
from glasswork.ir.node import Node
from glasswork.onnx.operators.registry import Context, expect_shape, operator

# The types that the softmax may ask for: float32, float16, float64, bfloat16. It gets float32 at least.
_PRECISIONS = (1, 10, 11, 16)
_FLOAT64 = 11


@operator("Attention", outputs=4, qk_matmul_output_mode=range(4), softmax_precision=_PRECISIONS)
def attention(
    c: Context,
    q: Node,
    k: Node,
    v: Node,
    mask: Node | None = None,
    past_keys: Node | None = None,
    past_values: Node | None = None,
    lengths: Node | None = None,
    *,
    is_causal: int,
    qk_matmul_output_mode: int,
    softcap: float,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softmax_precision: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Node]:
    """Builds Attention. `lengths` counts each sample's unpadded keys, of which the queries are the last."""
    if (past_keys is None) != (past_values is None) or (past_keys is not None and lengths is not None):
        raise ModelError("past_key and past_value go together, and not with nonpad_kv_seqlen")
    is_flat = q.rank == 3
    q, k, v = _by_head(c, [q, k, v], [q_num_heads, kv_num_heads, kv_num_heads])
    k, v = appended(past_keys, k, c.assume), appended(past_values, v, c.assume)
    group_size(q, k, v, c.assume)
    batch, _, queries, width = q.shape
    dtype = DType.f64 if softmax_precision == _FLOAT64 else q.dtype.accumulator

    scale = 1 / math.sqrt(max(1, c.assume.fix(width))) if scale is None else scale
    raw = attention_scores(ops.cast(q, dtype), ops.cast(k, dtype), scale, c.assume)
    capped = raw.capped(softcap) if softcap > 0 else raw
    masked = capped if mask is None else capped.masked(_for_all_keys(c, mask, k.shape[2]))
    first = ops.index(0 if past_keys is None else past_keys.shape[2])
    if lengths is not None:
        ends = movement.unsqueeze(expect_shape(c, lengths, [batch], "nonpad_kv_seqlen"), [1, 2, 3])
        shape = (batch, 1, 1, k.shape[2])
        masked = masked.masked(positions(shape, 3) < ops.expand(ends, shape))
        first = ends - ops.index(queries)
    masked = masked.banded(first, _reach(left_window_size), 0 if is_causal else _reach(right_window_size))
    weights = masked.normalised()

    y = ops.cast(weights.mix(ops.cast(v, dtype)), q.dtype)
    shown = [raw, capped, masked, weights][qk_matmul_output_mode]
    return [join_heads(y) if is_flat else y, k, v, ops.cast(shown.by_head, q.dtype)]


def _by_head(c: Context, operands: list[Node], heads: list[int]) -> list[Node]:
    """Returns the operands as (batch, heads, length, width)."""
    if {x.rank for x in operands} == {4}:
        return operands
    if {x.rank for x in operands} != {3}:
        found = ", ".join(describe(x.shape, c.assume) for x in operands)
        raise ShapeError(f"queries, keys and values must all have 3 axes or all 4, but they are {found}")
    if not all(heads):
        raise ModelError("with inputs of 3 axes, it needs the attributes q_num_heads and kv_num_heads")
    return [split_heads(x, count, c.assume) for x, count in zip(operands, heads, strict=True)]


def _for_all_keys(c: Context, mask: Node, keys: Dim) -> Node:
    """Pads a short mask to hide the keys past its end. A mask of integers is added, as one of floats is."""
    mask = ops.cast(mask, DType.f32) if mask.dtype.is_integer else mask
    if not mask.rank or c.assume.at_most(keys, mask.shape[-1]):
        return mask
    widths = [*[(0, 0)] * (mask.rank - 1), (0, keys - mask.shape[-1])]
    return ops.pad(mask, widths, False if mask.dtype is DType.bool else -math.inf)


def _reach(window_size: int) -> int | None:
    if window_size < -1:
        raise ModelError(f"expected a window size of -1 or more, but found {window_size}")
    return None if window_size == -1 else window_size
