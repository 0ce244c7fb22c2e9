"""Puts stages that work on the same rows into one kernel, so that what passes between them stays in cache.

    m[i] = max(x[i, :]);  e[i, j] = exp(x[i, j] - m[i]);  s[i] = sum(e[i, :]);  y[i, j] = e[i, j] / s[i]

Each of these reads the others only at its own `i`, so all four share that axis, and `m`, `e` and `s` become
temporaries. Nothing here knows a softmax, a layer norm or attention: they are what the rule finds.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

from glasswork.ir.choices import Choices
from glasswork.ir.index import Var, as_var
from glasswork.ir.node import Node
from glasswork.ir.op import Op
from glasswork.kernel.estimates import typical, typical_points
from glasswork.schedule.drafts import Draft
from glasswork.schedule.fusion import ASSEMBLED

GROUP = "group"

_MOST_STAGES = 12
# At one shared point. Past these a temporary leaves the cache, or a task is too long to share out evenly.
_LARGEST_TEMPORARY, _MOST_WORK = 1 << 15, 1 << 20
_MOST_WORK_ALONE = 1 << 15  # with no shared axis, a kernel is one task


@dataclass
class Group:
    """The drafts of one kernel, in order. Each has its own variables for the shared axes."""

    shared: dict[Draft, tuple[Var, ...]]
    temporaries: set[Node] = field(default_factory=set)

    @property
    def result(self) -> Node:
        return next(reversed(self.shared)).target


def group(
    drafts: Sequence[Draft],
    pinned: Container[Node],
    weights: Container[Node],
    names: Mapping[Node, str],
    choices: Choices,
) -> list[Group]:
    """Groups in an order that can run. `pinned` values must be stored whole."""
    grouper = _Grouper(drafts, pinned, weights, names, choices)
    groups: list[Group] = []
    for draft in reversed(drafts):
        if draft in grouper.taken:
            continue
        if _is_border(draft):  # They are too small for a step each.
            if not groups or not any(_is_border(d) and d.target is draft.target for d in groups[-1].shared):
                groups.append(Group({}))
            groups[-1].shared[draft] = ()
        else:
            groups.append(grouper.grow(draft))
    return groups[::-1]


def _is_border(draft: Draft) -> bool:
    """Whether it fills a part of a pad with one constant."""
    return draft.target.op is Op.PAD and draft.value.op is Op.CONSTANT and not draft.reduction


class _Grouper:
    def __init__(
        self,
        drafts: Sequence[Draft],
        pinned: Container[Node],
        weights: Container[Node],
        names: Mapping[Node, str],
        choices: Choices,
    ) -> None:
        self.weights, self.names, self.choices = weights, names, choices
        self.position = {draft: k for k, draft in enumerate(drafts)}
        tables = {gather.inputs[0] for draft in drafts for gather in draft.gathers}
        self.producer = {
            draft.target: draft
            for draft in drafts
            if not (draft.target in pinned or draft.target in tables or draft.target.op in ASSEMBLED)
        }
        self.readers: dict[Node, set[Draft]] = defaultdict(set)
        for draft in drafts:
            for read in draft.reads:
                self.readers[read.value].add(draft)
        self.taken: set[Draft] = set()

    def grow(self, last: Draft) -> Group:
        """The group that ends in a draft: it takes in each producer that only the group reads."""
        shared = {last: last.axes}
        pending = [read.value for read in reversed(last.reads)]
        while pending and len(shared) < _MOST_STAGES:
            producer = self.producer.get(pending.pop())
            if producer is None or producer in shared or not self.readers[producer.target] <= shared.keys():
                continue
            wider = _joined(shared, producer)
            if wider and _is_small(wider) and self._is_wanted(wider, producer):
                shared = wider
                pending += [read.value for read in reversed(producer.reads)]
        self.taken.update(shared)
        ordered = {draft: shared[draft] for draft in sorted(shared, key=self.position.__getitem__)}
        return Group(ordered, {draft.target for draft in shared if draft is not last})

    def _is_wanted(self, shared: Mapping[Draft, tuple[Var, ...]], producer: Draft) -> bool:
        # A group runs a block of rows at a time, and would read all of a layer's weights for each block.
        default = not any(self._has_weights(draft) for draft in shared)
        return self.choices.switch(self.names[producer.target], GROUP, default)

    def _has_weights(self, draft: Draft) -> bool:
        operands = draft.reduction.operands if draft.reduction else ()
        return len(operands) == 2 and any(x.attrs.get("buffer") in self.weights for x in operands)


def _joined(shared: Mapping[Draft, tuple[Var, ...]], producer: Draft) -> dict[Draft, tuple[Var, ...]] | None:
    """The group with the producer in it. Only the first to join may cost it shared axes."""
    matches: list[set[Var]] = [set(producer.axes) for _ in next(iter(shared.values()))]
    for reader, axes in shared.items():
        for value, index in reader.reads:
            if value is producer.target:
                for axis, found in zip(axes, matches, strict=True):
                    same = [own for own, at in zip(producer.index, index, strict=True) if at == axis.expr]
                    found &= {own for own in map(as_var, same) if own and own.last == axis.last}
    kept = [k for k, found in enumerate(matches) if len(found) == 1]
    if len(shared) > 1 and len(kept) < len(matches):
        return None
    narrowed = {draft: tuple(axes[k] for k in kept) for draft, axes in shared.items()}
    return narrowed | {producer: tuple(matches[k].pop() for k in kept)}


def _is_small(shared: Mapping[Draft, tuple[Var, ...]]) -> bool:
    for number, (draft, axes) in enumerate(shared.items()):
        own = [axis for axis in draft.axes if axis not in axes]
        every = [*own, *(draft.reduction.axes if draft.reduction else ())]
        # With two symbols the temporaries could grow with the square of the length.
        if sum(not isinstance(axis.extent, int) for axis in every) > bool(axes):
            return False
        held = prod(map(typical, draft.target.shape)) // typical_points(axes) if number else 0
        if held > _LARGEST_TEMPORARY or typical_points(every) > (_MOST_WORK if axes else _MOST_WORK_ALONE):
            return False
    return True
