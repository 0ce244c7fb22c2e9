"""Two contractions round a softmax. Grouped heads are an axis of the queries, so no key is repeated."""

from __future__ import annotations

import math

from glasswork.errors import DTypeError, ShapeError
from glasswork.graph.broadcasting import broadcast_to, describe, positions
from glasswork.graph.products import einsum
from glasswork.graph.reductions import masked_softmax, softmax
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim, proves_at_most
from glasswork.ir.node import Node


def attend(
    q: Node, k: Node, v: Node, scale: Node, mask: Node | None, causal: bool, assume: Assumptions
) -> Node:
    """A query that may see no key gives zeros."""
    group = _group_size(q, k, v, assume)
    scores = attention_scores(q, k, scale, mask, assume)
    queries, keys = scores.shape[-2:]
    if causal and queries != 1:
        lead = positions(scores.shape, scores.rank - 1) - positions(scores.shape, scores.rank - 2)
        scores = ops.select(lead <= ops.index(keys - queries), scores, -math.inf)
    all_see_a_key = mask is None and (not causal or queries == 1 or proves_at_most(queries, keys))
    weights = (softmax if all_see_a_key else masked_softmax)(scores, [scores.rank - 1])
    if group == 1:
        return einsum("...qk,...kd->...qd", [weights, v], assume)
    mixed = einsum("...gqk,...kd->...gqd", [weights, v], assume)
    return ops.reshape(mixed, _ungrouped(mixed))


def attention_scores(q: Node, k: Node, scale: Node, mask: Node | None, assume: Assumptions) -> Node:
    """Where heads of queries share keys, the result has an axis for those and one for the group's members."""
    group = _group_size(q, k, k, assume)
    if group == 1:
        scores = einsum("...qd,...kd->...qk", [q, k], assume) * scale
    else:
        grouped = ops.reshape(q, [*q.shape[:-3], k.shape[-3], group, *q.shape[-2:]])
        scores = einsum("...gqd,...kd->...gqk", [grouped, k], assume) * scale
    return scores if mask is None else _masked(scores, mask, group, assume)


def _group_size(q: Node, k: Node, v: Node, assume: Assumptions) -> int:
    """How many heads of queries share one of keys."""
    fits = min(q.rank, k.rank, v.rank) >= 2
    if fits and assume.equal(q.shape[-1], k.shape[-1]) and assume.equal(k.shape[-2], v.shape[-2]):
        if (
            min(q.rank, k.rank) == 2
            or 1 in (q.shape[-3], k.shape[-3])
            or assume.equal(q.shape[-3], k.shape[-3])
        ):
            return 1
        heads, shared = assume.fix(q.shape[-3]), assume.fix(k.shape[-3])
        if shared and heads % shared == 0:
            return heads // shared
    found = ", ".join(describe(x.shape, assume) for x in (q, k, v))
    raise ShapeError(
        f"queries, keys and values must fit as (..., heads, length, width), but they are {found}"
    )


def _masked(scores: Node, mask: Node, group: int, assume: Assumptions) -> Node:
    if mask.dtype.is_integer:
        raise DTypeError(
            f"a mask holds bools, or floats to add to the scores, but this one is {mask.dtype.value}"
        )
    shape = scores.shape if group == 1 else _ungrouped(scores)
    mask = ops.reshape(broadcast_to(mask, shape, assume), scores.shape)
    if mask.dtype is DType.bool:
        return ops.select(mask, scores, -math.inf)
    return scores + ops.cast(mask, scores.dtype)


def _ungrouped(x: Node) -> tuple[Dim, ...]:
    return (*x.shape[:-4], x.shape[-4] * x.shape[-3], *x.shape[-2:])
