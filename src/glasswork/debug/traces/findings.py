"""Holds all that `diff` and `replay` find, which `description.py` puts into words."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from glasswork.debug.sides.results import Rerun
from glasswork.debug.traces.changes import ChangeKind, Changes
from glasswork.trace.model import Trace


@dataclass(frozen=True, repr=False)
class Findings:
    a: Trace
    b: Trace
    pairs: Sequence[Changes]
    outcomes: Mapping[int, Rerun] = field(default_factory=dict)  # by the number of the pair
    shows_source: bool = False
    is_full: bool = False

    @property
    def differs(self) -> bool:
        """Tells whether anything was found. Time alone does not count: equal plans take equal time."""
        return any(x.differs for x in self.pairs) or any(x.differs for x in self.outcomes.values())

    @property
    def changed(self) -> int:
        """Counts the distinct kernels of A that changed, or were split, merged or regrouped."""
        return self.count(set(ChangeKind) - {ChangeKind.ADDED, ChangeKind.REMOVED})

    @property
    def added(self) -> int:
        return self.count({ChangeKind.ADDED})

    @property
    def removed(self) -> int:
        return self.count({ChangeKind.REMOVED})

    @property
    def choices(self) -> int:
        return sum(len(change.layers) for pair in self.pairs for change in pair.choices)

    def notes(self, side: int) -> list[str]:
        """Returns sentences on what the comparison lacks of A, for 0, or of B."""
        trace, paired = (self.a, self.b)[side], {(x.a, x.b)[side] for x in self.pairs}
        has_others = any(x.is_replaced and k not in paired for k, x in enumerate(trace.compilations))
        return [*trace.notes, *["The tuned model is compared, and not the one before tuning."] * has_others]

    def count(self, kinds: Collection[ChangeKind]) -> int:
        """Counts distinct kernels. One that changed in two ways, at two places, counts under the first."""
        found: dict[tuple[str, ChangeKind | None], ChangeKind] = {}
        for change in (x for pair in self.pairs for x in pair.kernels):
            apart = None if change.a and change.b else change.kind
            for key in change.a or change.b:
                found.setdefault((key, apart), change.kind)
        return sum(kind in kinds for kind in found.values())
