"""Holds all that `diff` and `replay` find, which `description.py` puts into words."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field

from click import unstyle

from glasswork.debug.sides.results import Rerun
from glasswork.debug.traces.changes import ChangeKind, Changes
from glasswork.debug.traces.description import describe
from glasswork.ir.choices import Json
from glasswork.trace.model import Trace


@dataclass(frozen=True, repr=False)
class Difference:
    """Holds the result of `diff` or `replay`. `str` gives the report, and `to_json` its JSON."""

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

    def count(self, kinds: Collection[ChangeKind]) -> int:
        changes = (x for pair in self.pairs for x in pair.kernels if x.kind in kinds)
        return len({key for change in changes for key in change.a or change.b})

    def to_json(self) -> dict[str, Json]:
        return {
            "differs": self.differs,
            "changed": self.changed,
            "added": self.added,
            "removed": self.removed,
            **{
                str(kind): self.count({kind})
                for kind in (ChangeKind.SPLIT, ChangeKind.MERGED, ChangeKind.REGROUPED)
            },
            "compared": len(self.pairs),
            "compilations": [
                _pair_json(pair, self.outcomes.get(number))
                for number, pair in enumerate(self.pairs)
                if pair.differs or any(pair.errors) or number in self.outcomes
            ],
        }

    def __str__(self) -> str:
        return unstyle("\n".join(describe(self)))

    def __repr__(self) -> str:
        counts = f"{self.changed} changed, {self.added} added, {self.removed} removed"
        return f"<Difference from {self.a.name} to {self.b.name}: {counts}>"


def _pair_json(pair: Changes, outcome: Rerun | None) -> dict[str, Json]:
    ran = outcome or Rerun()
    errors = {"a": pair.errors[0] or ran.errors[0], "b": pair.errors[1] or ran.errors[1]}
    data: dict[str, Json] = {
        "name": pair.name,
        "a": pair.a,
        "b": pair.b,
        "errors": {side: error for side, error in errors.items() if error},
        "choices": [asdict(x) | {"layers": list(x.layers)} for x in pair.choices],
        "kernels": [{"kind": str(x.kind), "layers": list(x.layers)} for x in pair.kernels],
        "at_load": len(pair.at_load),
        "rewired": pair.rewired,
        "notes": list(ran.notes),
        "warnings": list(ran.warnings),
    }
    if speed := ran.speed:
        data["time"] = {name: getattr(speed, name) for name in ("a_ms", "b_ms", "ratio", "verdict")}
    if values := ran.values:
        data["values"] = {"ok": not values.wrong_outputs, "layer": values.layer, "problem": values.problem}
        data["values"] |= {"outputs": dict(values.wrong_outputs), "compared": values.compared}
        data["values"] |= {"between": list(values.between)}
    return data
