"""Recognises a kernel that ends by weighting values with a softmax of scores, as attention does.

    top = f(max(score[r] for r))
    power[j] = exp(score[j] - top)
    factor = g(sum(power[r] for r))
    weight[j] = power[j] * factor
    out[d] = h(sum(weight[r] * value[r, d] for r))

A weight that is NaN may be replaced with 0, as PyTorch's exporter has it. The scores may come from any
earlier stages, but the values may not. `f`, `g` and `h` may be anything. `j` and `r` run over the *keys*.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from glasswork.ir import ops
from glasswork.ir.index import Dim, Var
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.kernel.kernel import Kernel, Role, Stage, axes_of, load, loads_in


class SoftmaxSum(NamedTuple):
    """Holds the stages of a kernel of this form, by their parts in it."""

    scoring: Sequence[Stage]
    top: Stage
    powers: Stage
    factor: Stage
    weights: Stage
    mix: Stage
    by_key: frozenset[str]  # the temporaries that have an element for each key

    @property
    def keys(self) -> Dim:
        return self.mix.reduced[0].extent

    @property
    def values(self) -> Node:
        return next(x for x in self.mix.operands if x is not element(self.weights, self.mix.reduced[0]))

    def key_axis(self, stage: Stage) -> Var | None:
        """Returns the axis along which a stage walks the keys, if it does."""
        if stage.buffer in self.by_key:
            return stage.axes[0]
        return None if stage in self.scoring else stage.reduced[0]


def element(stage: Stage, axis: Var | None = None) -> Node:
    """Returns a load of what a stage stores for one key, or of its only result."""
    return load(stage.buffer, 0 if axis is None else axis.expr, stage.value.dtype)


def without_nan(x: Node) -> Node:
    return ops.select(ops.not_equal(x, x), 0, x)


def softmax_sum(kernel: Kernel) -> SoftmaxSum | None:
    """Returns the kernel's stages by their parts, or None if it is of another form."""
    scoring, last = kernel.stages[:-5], kernel.stages[-5:]
    if not scoring or kernel.condition is not None or any(x.is_ordered for x in kernel.stages):
        return None
    top, powers, factor, weights, mix = last
    ranks = [(len(x.axes), len(x.reduced)) for x in last[:-1]]
    if ranks != [(0, 1), (1, 0), (0, 1), (1, 0)] or len(mix.reduced) != 1:
        return None
    temporaries = {x.name for x in kernel.buffers if x.role is Role.TEMPORARY}
    by_key = {powers.buffer, weights.buffer, *(_temporaries_in([*top.operands], temporaries))}
    for stage in reversed(scoring):
        if stage.buffer in by_key:
            moving = [x for x in stage.loads if not axes_of(x).isdisjoint(stage.axes)]
            by_key |= _temporaries_in(moving, temporaries)
    found = SoftmaxSum(scoring, top, powers, factor, weights, mix, frozenset(by_key))
    is_in_step = all(_keeps_to_its_key(found, stage) for stage in kernel.stages)
    return found if is_in_step and _is_softmax(found, temporaries) else None


def _temporaries_in(nodes: Sequence[Node], temporaries: set[str]) -> set[str]:
    return {x.attrs["buffer"] for x in nodes if x.op is Op.LOAD} & temporaries


def _keeps_to_its_key(found: SoftmaxSum, stage: Stage) -> bool:
    """Tells whether a stage walks all the keys or none, and reads and writes only the current one."""
    if stage.buffer in found.by_key and [axis.expr for axis in stage.axes] != [stage.index]:
        return False
    reads = [x for x in stage.loads if x.attrs["buffer"] in found.by_key]
    if (axis := found.key_axis(stage)) is None:
        return not reads
    return axis.extent == found.keys and all(x.attrs["index"] == axis.expr and not x.inputs for x in reads)


def _is_softmax(found: SoftmaxSum, temporaries: set[str]) -> bool:
    scoring, top, powers, factor, weights, mix, _ = found
    kinds = [x.reduction.kind for x in (top, factor, mix) if x.reduction and x.term is None]
    if kinds != [Op.MAX, Op.ADD, Op.ADD] or len(mix.operands) != 2 or len(top.operands) != 1:
        return False
    scores, dtype = scoring[-1], powers.value.dtype
    if any(x.value.dtype is not dtype for x in (scores, top, factor)) or not dtype.is_float or dtype.is_half:
        return False
    below = element(scores, powers.axes[0]) - element(top)
    exponents = [below, ops.minimum(below, 0)] if top.value.op is Op.VALUE else [below]
    product = element(powers, weights.axes[0]) * element(factor)
    weight = element(weights, mix.reduced[0])
    others = [x for x in (*top.loads, *factor.loads, *mix.loads) if x is not element(top)]
    return (
        top.operands == (element(scores, top.reduced[0]),)
        and powers.value in map(ops.exp, exponents)
        and factor.operands == (element(powers, factor.reduced[0]),)
        and weights.value in (product, without_nan(product))
        and mix.operands.count(weight) == 1
        and not _temporaries_in(loads_in(found.values), temporaries)
        and mix.reduction is not None
        and mix.reduction.accumulator is dtype
        and _temporaries_in(others, temporaries) == {scores.buffer, powers.buffer, weights.buffer}
    )
