"""Matrix products, normalisations and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from glasswork.errors import UnsupportedError
from glasswork.graph import norms, products
from glasswork.graph.attention import attend, attention_scores
from glasswork.graph.broadcasting import broadcast_to, operand_for, positions
from glasswork.graph.movement import replaced
from glasswork.graph.precision import widen
from glasswork.graph.reductions import log_sum_exp, restore
from glasswork.ir import ops
from glasswork.ir.index import Dim, Shape
from glasswork.ir.node import Node, constant
from glasswork.ir.op import Op
from glasswork.torch.operators.registry import AtenCall, Value, operator, tensor


@operator("mm addmm")
def linear(c: AtenCall, *operands: Node, beta: Value = 1, alpha: Value = 1) -> Node:
    """Multiplies with the batch unfolded from the rows, so that indexing its axes needs no division."""
    *bias, a, b = operands
    a = _unfolded(a, 1)
    y = products.matmul(a, b, c.assume)
    if alpha != 1:
        y = widen(y) * tensor(alpha, y.dtype.accumulator)
    if bias and beta != 0:
        term = ops.cast(bias[0], y.dtype)
        y = y if term.rank < 2 else ops.reshape(y, c.shape)
        y += operand_for(term if beta == 1 else term * tensor(beta, y.dtype), y.shape, c.assume)
    return ops.reshape(y, c.shape)


@operator("bmm")
def batched_product(c: AtenCall, a: Node, b: Node) -> Node:
    left, right = _unfolded(a, 2), _unfolded(b, 2)
    pair = (left, right) if left.shape[:-2] == right.shape[:-2] else (a, b)
    return ops.reshape(products.matmul(*pair, c.assume), c.shape)


def _unfolded(x: Node, kept: int) -> Node:
    """Undoes a reshape that merged leading axes, if it left the last `kept` axes as they were."""
    is_folded = (
        x.op is Op.RESHAPE and x.inputs[0].rank > x.rank and x.inputs[0].shape[-kept:] == x.shape[-kept:]
    )
    return x.inputs[0] if is_folded else x


@operator("native_layer_norm")
def layer_norm(
    c: AtenCall, x: Node, shape: Sequence[Dim], scale: Node | None, shift: Node | None, epsilon: float
) -> list[Node]:
    axes = range(x.rank - len(shape), x.rank)
    y = norms.layer_norm(x, _or_filled(scale, (), 1, x), shift, axes, epsilon, c.assume)
    return [y, *(ops.reshape(each, c.shape_of(1)) for each in norms.statistics(x, axes, epsilon))]


@operator("native_group_norm")
def group_norm(
    c: AtenCall,
    x: Node,
    scale: Node | None,
    shift: Node | None,
    n: Dim,
    channels: Dim,
    _: Dim,
    groups: int,
    epsilon: float,
) -> list[Node]:
    scale, shift = _or_filled(scale, (channels,), 1, x), _or_filled(shift, (channels,), 0, x)
    grouped = ops.reshape(x, replaced(x.shape, 1, groups, channels // groups))
    y = norms.group_norm(x, scale, shift, groups, epsilon, c.assume)
    return [y, *norms.statistics(grouped, range(2, grouped.rank), epsilon)]


@operator("_native_batch_norm_legit_no_training")
def batch_norm(
    c: AtenCall,
    x: Node,
    scale: Node | None,
    shift: Node | None,
    mean: Node,
    variance: Node,
    _: float,
    epsilon: float,
) -> list[Node]:
    """Normalises with stored statistics. The other results are the batch's statistics, which are empty."""
    scale, shift = _or_filled(scale, mean.shape, 1, x), _or_filled(shift, mean.shape, 0, x)
    return [
        norms.batch_norm(x, scale, shift, mean, variance, epsilon, c.assume),
        c.filled(0, 1),
        c.filled(0, 2),
    ]


def _or_filled(given: Node | None, shape: Shape, value: float, x: Node) -> Node:
    return ops.full(shape, constant(value, x.dtype)) if given is None else given


@operator("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    c: AtenCall, q: Node, k: Node, v: Node, dropout: float, is_causal: bool, **keywords: Any
) -> list[Node]:
    attention = _Attention(c, q, k, dropout, is_causal, **keywords)
    return [attention.result(q, k, v), attention.log_sums(q, k)]


@operator("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    c: AtenCall, g: Node, q: Node, k: Node, v: Node, y: Node, log_sums: Node, *flags: Any, **keywords: Any
) -> list[Node]:
    return c.gradients(g, _Attention(c, q, k, *flags, **keywords).result, q, k, v)


class _Attention:
    """PyTorch's attention. Its causal triangle starts at the top left, whatever the lengths, and a query
    whose keys are all masked gives zeros, where softmax would give NaN."""

    def __init__(
        self,
        c: AtenCall,
        q: Node,
        k: Node,
        dropout: float,
        is_causal: bool,
        *,
        attn_mask: Node | None,
        scale: float | None,
    ) -> None:
        if dropout:
            raise UnsupportedError("it has dropout")
        self._assume, dtype = c.assume, q.dtype.accumulator
        self._scale = constant(1 / math.sqrt(c.assume.fix(q.shape[-1])) if scale is None else scale, dtype)
        self._mask, self._is_blank = attn_mask, None
        square = q.shape[-2], k.shape[-2]
        if is_causal:
            self._mask = positions(square, 1) <= positions(square, 0)
        if attn_mask is not None:
            mask = widen(attn_mask)
            if is_causal:
                mask = broadcast_to(mask, (*mask.shape[:-2], *square), c.assume)
                mask = ops.select(
                    positions(mask.shape, mask.rank - 1) <= positions(mask.shape, mask.rank - 2),
                    mask,
                    -math.inf,
                )
            last = [mask.rank - 1]
            self._is_blank = ops.equal(ops.reduce(mask, Op.MAX, last), -math.inf)
            self._mask = ops.select(restore(self._is_blank, last, mask.shape), 0, mask)

    def result(self, q: Node, k: Node, v: Node) -> Node:
        return self._blanked(
            attend(widen(q), widen(k), widen(v), self._scale, self._mask, False, self._assume), 1
        )

    def log_sums(self, q: Node, k: Node) -> Node:
        scores = attention_scores(widen(q), widen(k), self._scale, self._assume).masked(self._mask).grouped
        return self._blanked(ops.reshape(log_sum_exp(scores, [scores.rank - 1]), q.shape[:-1]), 0)

    def _blanked(self, y: Node, further_axes: int) -> Node:
        if self._is_blank is None:
            return y
        rows = ops.reshape(self._is_blank, [*self._is_blank.shape, *[1] * further_axes])
        return ops.select(broadcast_to(rows, y.shape, self._assume), 0, y)
