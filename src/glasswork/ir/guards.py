"""Questions about symbolic dimensions, and the guards that keep their answers true.

A front end often has to know how two dimensions compare. Where the bounds prove it, the answer is free.
Otherwise it is the answer for the call at hand, and a guard records it: a later call that breaks the guard
gets another plan.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from glasswork.ir.index import Dim, evaluate, proves_at_most

Relation = Literal[">=", "==", "!="]


@dataclass(frozen=True)
class Guard:
    """The claim `dim <relation> 0`."""

    dim: Dim
    relation: Relation

    def holds(self, sizes: Mapping[str, int]) -> bool:
        value = evaluate(self.dim, sizes)
        return value >= 0 if self.relation == ">=" else (value == 0) == (self.relation == "==")

    def __str__(self) -> str:
        return f"{self.dim} {self.relation} 0"


class Assumptions:
    """Answers questions at the sizes in `hints`, and collects the guards."""

    def __init__(self, hints: Mapping[str, int] | None = None) -> None:
        self.hints = dict(hints or {})
        self.guards: list[Guard] = []

    def hint(self, dim: Dim) -> int:
        """Returns the size in the current call, with no guard. Use it for a message or a guess only."""
        return evaluate(dim, self.hints)

    def at_most(self, small: Dim, large: Dim) -> bool:
        answer = self.hint(small) <= self.hint(large)
        gap = large - small if answer else small - large - 1
        if not proves_at_most(0, gap):
            self._add(Guard(gap, ">="))
        return answer

    def equal(self, a: Dim, b: Dim) -> bool:
        answer = self.hint(a) == self.hint(b)
        if a != b and not proves_at_most(a + 1, b) and not proves_at_most(b + 1, a):
            self._add(Guard(a - b, "==" if answer else "!="))
        return answer

    def minimum(self, a: Dim, b: Dim) -> Dim:
        if proves_at_most(b, a):
            return b
        return a if self.at_most(a, b) else b

    def maximum(self, a: Dim, b: Dim) -> Dim:
        return -self.minimum(-a, -b)

    def fix(self, dim: Dim) -> int:
        """Makes the plan good only for the present value of `dim`, and returns that."""
        value = self.hint(dim)
        self.equal(dim, value)
        return value

    def _add(self, guard: Guard) -> None:
        if guard not in self.guards:
            self.guards.append(guard)
