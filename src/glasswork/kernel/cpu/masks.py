"""Finds the keys that a causal mask hides from all the rows of a task, so that the task can skip them.

    score[j] = select(j - i <= first, q[i] . k[j], -inf)       rows up to i see no key beyond i + first

Skipping changes no result. Hidden keys all have the same weight, which is 0 unless the row is NaN, and the
task keeps one of them to stand for the rest. A weight of 0 does not hide a value that is NaN or infinite, so
the task first looks through the values that it would skip, and takes every key if it finds one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from glasswork.ir.dtype import DType
from glasswork.ir.index import Dim, Var, stride, variables
from glasswork.ir.node import Node, constant
from glasswork.ir.op import Op
from glasswork.kernel.kernel import Kernel, axes_of
from glasswork.kernel.softmax import SoftmaxSum, softmax_sum

FARTHEST = 1 << 56  # No position comes near this, and sums of a few such numbers cannot overflow.
_LARGEST_NUMBER = 1 << 32  # A larger constant is not taken for a position.


class Horizon(NamedTuple):
    """Says that a row sees no key beyond `place + offset`."""

    attention: SoftmaxSum
    place: Dim  # moves evenly with the shared axes
    offset: Node  # an i64, which may come from data

    @property
    def rows(self) -> frozenset[Var]:
        return variables(self.place) | axes_of(self.offset)


def horizon(kernel: Kernel) -> Horizon | None:
    """Returns the last key that each row sees, if a comparison of positions hides the others."""
    found = softmax_sum(kernel)
    # A gather must report an index that is out of bounds, even for a hidden key.
    if found is None or any(x.op is Op.CHECK for stage in kernel.stages for x in stage.nodes):
        return None
    scores = found.scoring[-1]
    (key,), inputs = scores.axes, {buffer.name for buffer in kernel.parameters}
    for small, large, gap in _comparisons(scores.value):
        low, high = _as_index(small), _as_index(large)
        if low is None:
            continue
        place = key.expr - low - gap + (0 if high is None else high)
        offset = large if high is None else constant(0, DType.i64)
        is_even = all(isinstance(stride(place, axis), int) for axis in kernel.shared)
        if (
            is_even
            and key not in (result := Horizon(found, place, offset)).rows
            and _is_given(offset, inputs)
        ):
            return result
    return None


def _comparisons(score: Node) -> Iterator[tuple[Node, Node, int]]:
    """Yields each `a`, `b` and `gap` for which the score is -inf unless `a + gap <= b`."""
    hidden = constant(-math.inf, score.dtype)
    while score.op is Op.SELECT and hidden in score.inputs[1:]:
        test, first, second = score.inputs
        if test.op in (Op.LE, Op.LT) and test.inputs[0].dtype is DType.i64:
            (a, b), is_strict = test.inputs, test.op is Op.LT
            yield (a, b, int(is_strict)) if second is hidden else (b, a, int(not is_strict))
        score = first if second is hidden else second


def _as_index(node: Node) -> Dim | None:
    """Returns a sum of positions and small numbers as an index."""
    if node.op is Op.INDEX:
        value: Dim = node.attrs["value"]
        return value
    if node.op is Op.CONSTANT:
        return number if abs(number := int(node.array.item())) < _LARGEST_NUMBER else None
    if node.op not in (Op.ADD, Op.SUB):
        return None
    a, b = map(_as_index, node.inputs)
    return None if a is None or b is None else a + b if node.op is Op.ADD else a - b


def _is_given(node: Node, inputs: set[str]) -> bool:
    """Tells whether a value can be worked out before the kernel's first stage."""
    is_own = node.op is Op.VALUE or (node.op is Op.LOAD and node.attrs["buffer"] not in inputs)
    return not is_own and all(_is_given(x, inputs) for x in node.inputs)
