"""Attention, for every front end: two contractions round a softmax, which the scheduler fuses.

Queries, keys and values are (..., heads, length, width). Where several heads of queries share one of keys,
they are a further axis of the scores, so no key is repeated. An operator chains the steps that it needs:

    attention_scores(q, k, scale, assume).capped(30).masked(mask).banded(past, 128, 0).normalised().mix(v)
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from glasswork.errors import DTypeError, ShapeError
from glasswork.graph import movement
from glasswork.graph.broadcasting import broadcast_to, coerce, describe, positions, same_shape
from glasswork.graph.precision import widened
from glasswork.graph.products import einsum
from glasswork.graph.reductions import masked_softmax, restore, softmax
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import Dim, Shape, proves_at_most
from glasswork.ir.node import Node, Operand, constant, make
from glasswork.ir.op import Op


@dataclass(frozen=True)
class AttentionScores:
    """A number for each query and key."""

    grouped: Node  # (..., heads of keys, group, queries, keys), without the group's axis if it is 1
    group: int
    assume: Assumptions

    @property
    def by_head(self) -> Node:
        """The scores as (..., heads, queries, keys)."""
        return ops.reshape(self.grouped, self._ungrouped(self.grouped.shape))

    def capped(self, limit: float) -> AttentionScores:
        """Bends the scores so that they stay within `limit` of 0."""
        return replace(self, grouped=make(Op.TANH, self.grouped / limit) * limit)

    def masked(self, mask: Node | None) -> AttentionScores:
        """Applies a mask of bools, which is true where a key is seen, or adds one of floats."""
        if mask is None:
            return self
        if mask.dtype.is_integer:
            found = mask.dtype.value
            raise DTypeError(f"a mask holds bools, or floats to add to the scores, but this one is {found}")
        mask = self._spread(mask)
        if mask.dtype is DType.bool:
            return replace(self, grouped=ops.select(mask, self.grouped, -math.inf))
        return replace(self, grouped=self.grouped + ops.cast(mask, self.grouped.dtype))

    def banded(self, first: Node, before: int | None, after: int | None) -> AttentionScores:
        """Hides the keys that lie more than `before` places behind a query, or more than `after` ahead.

        `first` is the first query's place among the keys, as an i64 that broadcasts to the scores.
        """
        scores, shape = self.grouped, self.grouped.shape
        lead = positions(shape, len(shape) - 1) - positions(shape, len(shape) - 2)
        first = self._spread(first) if first.rank else first
        if after is not None:
            scores = ops.select(lead <= (first + after if after else first), scores, -math.inf)
        if before is not None:
            scores = ops.select(lead >= first - before, scores, -math.inf)
        return replace(self, grouped=scores)

    def normalised(self, how: Callable[[Node, Sequence[int]], Node] = masked_softmax) -> AttentionScores:
        """Turns each query's scores into weights. By default, one that sees no key gets zeros."""
        return replace(self, grouped=how(self.grouped, [self.grouped.rank - 1]))

    def with_sinks(self, sinks: Node) -> AttentionScores:
        """Normalises with one more score for each head, a sink, which takes its share but has no value."""
        scores, shape = self.grouped, self.grouped.shape
        last = [len(shape) - 1]
        sink = self._spread(movement.unsqueeze(sinks, [1, 2]), (*shape[:-1], 1))
        sink = ops.reshape(sink, shape[:-1])
        top = ops.maximum(ops.reduce(scores, Op.MAX, last), sink)
        powers = ops.exp(scores - restore(top, last, shape))
        total = ops.reduce(powers, Op.ADD, last) + ops.exp(sink - top)
        return replace(self, grouped=powers * restore(1 / total, last, shape))

    def mix(self, v: Node) -> Node:
        """Returns the values weighted by these scores, as (..., heads, queries, width)."""
        equation = "...qk,...kd->...qd" if self.group == 1 else "...gqk,...kd->...gqd"
        mixed = einsum(equation, [self.grouped, v], self.assume)
        return ops.reshape(mixed, self._ungrouped(mixed.shape))

    def _spread(self, x: Node, shape: Shape | None = None) -> Node:
        shape = shape or self.grouped.shape
        return ops.reshape(broadcast_to(x, self._ungrouped(shape), self.assume), shape)

    def _ungrouped(self, shape: Shape) -> Shape:
        return shape if self.group == 1 else (*shape[:-4], shape[-4] * shape[-3], *shape[-2:])


def attention_scores(q: Node, k: Node, scale: Operand, assume: Assumptions) -> AttentionScores:
    group = group_size(q, k, k, assume)
    if group == 1:
        scores = einsum("...qd,...kd->...qk", [q, k], assume)
    else:
        grouped = ops.reshape(q, [*q.shape[:-3], k.shape[-3], group, *q.shape[-2:]])
        scores = einsum("...gqd,...kd->...gqk", [grouped, k], assume)
    return AttentionScores(scores * scale, group, assume)


def attend(
    q: Node, k: Node, v: Node, scale: Node, mask: Node | None, causal: bool, assume: Assumptions
) -> Node:
    """Returns plain attention. With `causal`, the queries are the last of the keys' places."""
    group_size(q, k, v, assume)
    scores = attention_scores(q, k, scale, assume).masked(mask)
    queries, keys = scores.grouped.shape[-2:]
    if causal and queries != 1:
        scores = scores.banded(ops.index(keys - queries), None, 0)
    all_see_a_key = mask is None and (not causal or queries == 1 or proves_at_most(queries, keys))
    return scores.normalised(softmax if all_see_a_key else masked_softmax).mix(v)


def split_heads(x: Node, heads: int, assume: Assumptions) -> Node:
    """Turns (batch, length, heads * width) into (batch, heads, length, width)."""
    if x.rank != 3 or heads < 1 or not assume.equal(x.shape[2] % heads, 0):
        raise ShapeError(f"expected (batch, length, {heads} * width), but found {describe(x.shape, assume)}")
    return ops.permute(movement.reshape(x, [*x.shape[:2], heads, x.shape[2] // heads], assume), [0, 2, 1, 3])


def join_heads(x: Node) -> Node:
    """Undoes `split_heads`."""
    batch, heads, length, width = x.shape
    return ops.reshape(ops.permute(x, [0, 2, 1, 3]), [batch, length, heads * width])


def appended(past: Node | None, new: Node, assume: Assumptions) -> Node:
    """Returns a cache of keys or values with the new ones behind it."""
    return new if past is None else movement.concat([past, new], new.rank - 2, assume)


def written_at(past: Node | None, new: Node, rows: Node, length: Dim, assume: Assumptions) -> Node:
    """Returns a cache of at least `length` rows, with each sample's new ones at its own `rows`.

    `new` is (batch, heads, count, width), and `rows` is (batch, count). Rows that nothing fills are zeros.
    """
    batch, heads, _, width = new.shape
    if past is None or past.size == 0:  # A file may leave the width of an empty cache open.
        past = ops.full((batch, heads, 0, width), constant(0, new.dtype))
    if past.rank != 4 or not same_shape(past.shape, (batch, heads, past.shape[2], width), assume):
        found = f"{describe(past.shape, assume)} does not fit new rows of shape {describe(new.shape, assume)}"
        raise ShapeError(f"a cache of shape {found}")
    held = past.shape[2]
    longer = movement.pad_axis(
        coerce(past, (batch, heads, held, width)), 2, 0, assume.maximum(length - held, 0)
    )
    if batch == 1:
        return ops.scatter(longer, new, [ops.reshape(rows, rows.shape[1:])], 2, Op.UPDATE)
    shape = new.shape[:3]
    indices = [positions(shape, 0), positions(shape, 1), ops.expand(movement.unsqueeze(rows, [1]), shape)]
    return ops.scatter(longer, new, indices, 0, Op.UPDATE)


@widened
def rotated(x: Node, cos: Node, sin: Node, assume: Assumptions, *, interleaved: bool = False) -> Node:
    """Returns the rotary embedding of `x`, which turns pairs of features by angles that broadcast to them.

    A pair is two neighbours if `interleaved`, and else the same place in two halves. Features beyond the
    pairs stay as they are. Partners are found by a flip, so the whole is one elementwise expression.
    """
    *outer, width = x.shape
    last, pairs = len(outer), cos.shape[-1]
    if not assume.at_most(2 * pairs, width):
        raise ShapeError(f"{describe(x.shape, assume)} has too few features for {assume.hint(pairs)} angles")
    side = last + interleaved
    shape = (*outer, pairs, 2) if interleaved else (*outer, 2, pairs)
    cos, sin = (
        ops.expand(
            movement.unsqueeze(broadcast_to(ops.cast(y, x.dtype), (*outer, pairs), assume), [side]), shape
        )
        for y in (cos, sin)
    )
    paired = ops.reshape(movement.narrow(x, last, 0, 2 * pairs), shape)
    turned = ops.flip(paired, [side]) * sin
    y = paired * cos + ops.select(ops.equal(positions(shape, side), 0), -turned, turned)
    rest = movement.narrow(x, last, 2 * pairs, width - 2 * pairs)
    return movement.concat([ops.reshape(y, (*outer, 2 * pairs)), rest], last, assume)


def group_size(q: Node, k: Node, v: Node, assume: Assumptions) -> int:
    """Returns how many heads of queries share one of keys. Raises ShapeError if the three do not fit."""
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
