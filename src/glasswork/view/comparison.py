"""Shows two traces side by side: the changes that `glasswork diff` finds, with times and code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from click import unstyle

from glasswork.debug.names import fold
from glasswork.debug.traces.changes import Changes, Fact, KernelChange, compare
from glasswork.debug.traces.description import verdict
from glasswork.debug.traces.findings import Findings
from glasswork.debug.traces.hunks import differing_parts, tactic_lines, value_text
from glasswork.ir.choices import Json
from glasswork.trace.model import Trace
from glasswork.view.highlight import differences
from glasswork.view.models import ViewedModels, Whereabouts

_LANGUAGES = {"stages": "ir", "tactic": "ir", "loops": "ir"}


class TraceComparison:
    def __init__(self, a: ViewedModels, b: ViewedModels) -> None:
        self._models, self._traces = (a, b), (a.trace, b.trace)
        self._found = Findings(a.trace, b.trace, compare(a.trace, b.trace))
        # The segments of a model are compared one by one, and shown together.
        self._by_model: dict[tuple[int | None, ...], list[Changes]] = {}
        for pair in self._found.pairs:
            self._by_model.setdefault(tuple(x and x.model for x in self._places(pair)), []).append(pair)
        pairs = (pair for own in self._by_model.values() for pair in own)
        self.kernel_changes = [change for pair in pairs for change in (*pair.kernels, *pair.at_load)]

    def summary(self) -> Json:
        """Returns the pairs, whose `kernels`, taken in turn, are in the order of `kernel_changes`."""
        return {
            "verdict": unstyle(verdict(self._found)),
            "notes": [self._found.notes(0), self._found.notes(1)],
            "pairs": [self._pair(numbers, pairs) for numbers, pairs in self._by_model.items()],
        }

    def code(self, change: KernelChange) -> Json:
        # Sources in two languages have no line in common, so the first one's colours will do.
        kernels = (kernel for trace in self._traces for kernel in trace.kernels.values())
        languages = _LANGUAGES | {"source": next((kernel.language for kernel in kernels), "llvm")}
        return {
            level: differences(
                _lines(self._traces[0], change.a, level),
                _lines(self._traces[1], change.b, level),
                language,
                exact=False,
            )
            for level, language in languages.items()
        }

    def _places(self, pair: Changes) -> list[Whereabouts | None]:
        return [
            None if k is None else x.whereabouts[k]
            for x, k in zip(self._models, (pair.a, pair.b), strict=True)
        ]

    def _pair(self, numbers: Sequence[int | None], pairs: Sequence[Changes]) -> Json:
        found = replace(self._found, pairs=pairs)
        return {
            "name": pairs[0].name,
            "differs": found.differs,
            "counts": {name: getattr(found, name) for name in ("changed", "added", "removed", "choices")},
            "rewired": any(pair.rewired for pair in pairs),
            "sides": list(map(_whole, self._models, numbers, pairs[0].errors)),
            "settings": list(dict.fromkeys(_fact(x) for pair in pairs for x in pair.settings)),
            "rules": [_fact(x) for pair in pairs for x in pair.rules],
            "choices": [
                {
                    "name": x.name,
                    "parts": differing_parts(x.a, x.b),
                    "layers": fold(x.layers),
                    "count": len(x.layers),
                }
                for pair in pairs
                for x in pair.choices
            ],
            "kernels": [
                self._change(pair, x, at_load=at_load)
                for pair in pairs
                for at_load, changes in ((False, pair.kernels), (True, pair.at_load))
                for x in changes
            ],
        }

    def _change(self, pair: Changes, change: KernelChange, *, at_load: bool) -> Json:
        def side(models: ViewedModels, place: Whereabouts | None, repeats: Sequence[Sequence[int]]) -> Json:
            """Returns the steps of the first repeat, and the time of them all."""
            if place is None:
                return {"steps": [], "seconds": None}
            steps, segment = models.steps[place.model], place.segment
            first = len(steps.running) + segment.preparation.start if at_load else segment.steps.start
            return {
                "steps": [{"number": first + k, "layer": steps.all[first + k].layers[0]} for k in repeats[0]],
                "seconds": steps.seconds_of([first + k for repeat in repeats for k in repeat]),
            }

        return {
            "kind": change.kind,
            "layers": fold(change.layers),
            "count": len(change.places),
            "at_load": at_load,
            "sides": list(map(side, self._models, self._places(pair), zip(*change.places, strict=True))),
        }


def _whole(models: ViewedModels, number: int | None, error: str | None) -> Json:
    if number is None:
        return None
    steps = models.steps[number]
    runs = steps.run_seconds()
    return {
        "compile": number,
        "error": error,
        "steps": len(steps.running),
        "seconds": median(runs) if runs else None,
    }


def _fact(fact: Fact) -> tuple[str, ...]:
    return fact.name, value_text(fact.a), value_text(fact.b)


def _lines(trace: Trace, keys: Sequence[str], level: str) -> list[str]:
    lines = []
    for number, key in enumerate(keys, 1):
        lines += [f"# kernel {number} of {len(keys)}"] if len(keys) > 1 and level != "source" else []
        if kernel := trace.kernels.get(key):
            lines += tactic_lines(kernel.tactic) if level == "tactic" else getattr(kernel, level).splitlines()
        else:
            lines.append(key)
    return lines
