"""Defines the result of `diff` and `replay`, which prints as a report or as JSON."""

from __future__ import annotations

from dataclasses import asdict

from click import unstyle

from glasswork.debug.sides.results import Rerun
from glasswork.debug.traces.changes import ChangeKind, Changes
from glasswork.debug.traces.description import describe
from glasswork.debug.traces.findings import Findings
from glasswork.ir.choices import Json


class Difference(Findings):
    """Holds the result of `diff` or `replay`. `str` gives the report, and `to_json` its JSON."""

    def to_json(self) -> dict[str, Json]:
        return {
            "differs": self.differs,
            "changed": self.changed,
            "added": self.added,
            "removed": self.removed,
            "choices": self.choices,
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
        data["values"] |= {"between": list(values.between), "trip": values.trip}
    return data
