"""Decides what to compare with what: the compilations of two traces, and the steps of two plans.

Nothing lands in more than one pair or group. Nothing here compiles or runs.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from glasswork.trace.model import Compilation, Step

T = TypeVar("T")


class StepMatch(NamedTuple):
    """Holds the numbers of two plans' steps that do the same work. One side may have none."""

    a: tuple[int, ...]
    b: tuple[int, ...]


class _Pool:
    """Holds the numbers on each side that have no partner yet."""

    def __init__(self, a: Iterable[int], b: Iterable[int]) -> None:
        self.a: dict[int, None] = dict.fromkeys(a)
        self.b: dict[int, None] = dict.fromkeys(b)

    def match(self, a: Sequence[T], b: Sequence[T], key: Callable[[T], Hashable]) -> list[tuple[int, int]]:
        """Takes out pairs with equal keys. Among several, the first goes with the first."""
        waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for j in self.b:
            waiting[key(b[j])].append(j)
        pairs = [(i, queue.popleft()) for i in self.a if (queue := waiting[key(a[i])])]
        self.take(StepMatch((i,), (j,)) for i, j in pairs)
        return pairs

    def take(self, groups: Iterable[StepMatch]) -> None:
        for group in groups:
            for left, numbers in ((self.a, group.a), (self.b, group.b)):
                for number in numbers:
                    del left[number]


def pair_compilations(
    a: Sequence[Compilation], b: Sequence[Compilation]
) -> list[tuple[int | None, int | None]]:
    """Pairs compilations by ever looser keys, so that an extra one does not shift all that follow.

    A plan that a tuning replaced is paired only with another such, and is otherwise left out.
    """
    marks_a, marks_b = [_Marks.of(x) for x in a], [_Marks.of(x) for x in b]
    pool = _Pool(*((k for k, x in enumerate(side) if not x.is_replaced) for side in (a, b)))
    pairs = [pair for key in _LIKENESSES for pair in pool.match(marks_a, marks_b, key)]
    if len(pool.a) == len(pool.b) == 1:
        pairs += pool.match(a, b, lambda _: None)
    replaced = _Pool(*((k for k, x in enumerate(side) if x.is_replaced) for side in (a, b)))
    pairs += [pair for key in _LIKENESSES for pair in replaced.match(marks_a, marks_b, key)]
    partners: dict[int, int | None] = {**pool.a, **dict(pairs)}
    return [*sorted(partners.items()), *((None, j) for j in pool.b)]


class _Marks(NamedTuple):
    """Holds the features by which a compilation is recognised."""

    name: str
    graph: str
    kernels: tuple[str, ...]
    inputs: tuple[str, ...]  # their types
    operations: tuple[str, ...]
    layers: frozenset[str]

    @staticmethod
    def of(compilation: Compilation) -> _Marks:
        graph, plan = compilation.graph, compilation.plan
        return _Marks(
            compilation.request.subject.name,
            graph.text(),
            tuple(step.kernel for step in plan.steps) if plan else (),
            tuple(graph.nodes[number].type for number in graph.inputs),
            tuple(node.op for node in graph.nodes.values()),
            frozenset(layer for node in graph.nodes.values() for layer in node.layers),
        )


_LIKENESSES: tuple[Callable[[_Marks], Hashable], ...] = (
    lambda x: (x.graph, x.kernels),
    lambda x: x.graph,
    lambda x: (x.inputs, x.operations),  # The layers have other names.
    lambda x: (x.inputs, x.layers),
    lambda x: x.layers,  # The shapes differ.
    lambda x: (x.name, x.inputs),  # It was edited.
    lambda x: x.operations,
    lambda x: x.name,
)


def differing_steps(a: Sequence[Step], b: Sequence[Step]) -> list[StepMatch]:
    """Returns the groups whose kernels differ, in the order of the plans."""
    if [step.kernel for step in a] == [step.kernel for step in b]:
        return []
    pool = _Pool(range(len(a)), range(len(b)))
    pool.match(a, b, lambda step: (step.kernel, step.layers[:1]))
    groups = _linked(a, b, pool)
    pool.take(groups)
    pool.match(a, b, lambda step: step.kernel)  # Only the layer's name is new.
    groups = [part for group in groups for part in _one_by_one(a, b, group)]
    groups += [*(StepMatch((i,), ()) for i in pool.a), *(StepMatch((), (j,)) for j in pool.b)]
    differing = (g for g in groups if [a[i].kernel for i in g.a] != [b[j].kernel for j in g.b])
    return sorted(differing, key=lambda g: g.a[0] / len(a) if g.a else g.b[0] / len(b))


def _linked(a: Sequence[Step], b: Sequence[Step], pool: _Pool) -> list[StepMatch]:
    """Joins each step to those on the other side that compute its anchor."""
    steps = ({i: a[i] for i in pool.a}, {j: b[j] for j in pool.b})
    links: defaultdict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    for side, other in ((0, 1), (1, 0)):
        homes = _homes(steps[other])
        for number, step in steps[side].items():
            for partner in homes.get(step.layers[0], ()) if step.layers else ():
                links[side, number].append((other, partner))
                links[other, partner].append((side, number))
    groups = []
    while links:
        members, pending = set(), [next(iter(links))]
        while pending:
            members.add(member := pending.pop())
            pending += links.pop(member, ())
        groups.append(StepMatch(*(tuple(sorted(n for s, n in members if s == side)) for side in (0, 1))))
    return groups


def _homes(steps: dict[int, Step]) -> dict[str, list[int]]:
    """Returns by layer, the steps that it anchors, or else the one step that computes it.

    A mask that twelve kernels recompute has no home: it would tie all twelve into one group.
    """
    anchored: defaultdict[str, list[int]] = defaultdict(list)
    inside: defaultdict[str, list[int]] = defaultdict(list)
    for number, step in steps.items():
        for place, layer in enumerate(step.layers):
            (inside if place else anchored)[layer].append(number)
    return {layer: numbers for layer, numbers in inside.items() if len(numbers) == 1} | anchored


def _one_by_one(a: Sequence[Step], b: Sequence[Step], group: StepMatch) -> list[StepMatch]:
    """Splits a group into pairs if its sides have the same anchors, as then nothing was regrouped."""
    if [a[i].layers[0] for i in group.a] != [b[j].layers[0] for j in group.b]:
        return [group]
    return [StepMatch((i,), (j,)) for i, j in zip(group.a, group.b, strict=True)]
