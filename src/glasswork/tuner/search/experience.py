"""Learns from the kernels searched so far where the next one's gains may lie.

Most kernels get only a few trials. Those should not go to a kind of decision, such as the vector axis, that
the default has right in kernel after kernel, and whose every change costs a factor.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from glasswork.tuner.tree import Decision, T, Tree

# This maps each kind of decision to the ratios of time, after over before, of the changes to it alone.
Experience: TypeAlias = Mapping[str, Sequence[float]]

_NEAR = 1.05  # A change that loses less on the bench may yet win in the model.


def experience_of(tree: Tree[T]) -> Experience:
    found: dict[str, list[float]] = {}
    for node in tree.nodes:
        # A longer name first, since one may begin with another.
        for decision in sorted(tree.decisions, key=lambda x: -len(x.name)):
            if node.parent and node.label.startswith(f"{decision.name} "):
                if ", " not in node.label:
                    found.setdefault(decision.kind, []).append(node.seconds / node.parent.seconds)
                break
    return found


def combined(a: Experience, b: Experience) -> Experience:
    return {kind: [*a.get(kind, ()), *b.get(kind, ())] for kind in {**a, **b}}


def by_promise(decisions: Sequence[Decision[T]], experience: Experience) -> list[Decision[T]]:
    """Sorts decisions by the share of their kind's changes that nearly won, or a half if none ran."""

    def promise(decision: Decision[T]) -> float:
        ratios = experience.get(decision.kind, ())
        return (1 + sum(x < _NEAR for x in ratios)) / (2 + len(ratios))

    return sorted(decisions, key=promise, reverse=True)
