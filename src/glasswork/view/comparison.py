"""Shows two traces side by side: the changes that `glasswork diff` finds, with times and code."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median

from glasswork.debug.names import fold
from glasswork.debug.traces.changes import Changes, Fact, KernelChange, compare
from glasswork.debug.traces.hunks import differing_parts, tactic_lines, value_text
from glasswork.ir.choices import Json
from glasswork.trace.model import Trace
from glasswork.view.highlight import differences
from glasswork.view.steps import Steps

_LANGUAGES = {"stages": "ir", "tactic": "ir", "loops": "ir"}


class TraceComparison:
    def __init__(self, a: Trace, b: Trace) -> None:
        self._traces, self._pairs = (a, b), compare(a, b)
        self.kernel_changes = [change for pair in self._pairs for change in (*pair.kernels, *pair.at_load)]

    def summary(self) -> Json:
        """Returns the pairs, whose `kernels`, taken in turn, are in the order of `kernel_changes`."""
        return {"pairs": list(map(self._pair, self._pairs))}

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

    def _pair(self, pair: Changes) -> Json:
        a, b = (
            None if k is None else Steps(x, x.compilations[k])
            for x, k in zip(self._traces, (pair.a, pair.b), strict=True)
        )
        return {
            "name": pair.name,
            "differs": pair.differs,
            "rewired": pair.rewired,
            "sides": [_whole(a, pair.a, pair.errors[0]), _whole(b, pair.b, pair.errors[1])],
            "settings": list(map(_fact, pair.settings)),
            "rules": list(map(_fact, pair.rules)),
            "choices": [
                {
                    "name": x.name,
                    "parts": differing_parts(x.a, x.b),
                    "layers": fold(x.layers),
                    "count": len(x.layers),
                }
                for x in pair.choices
            ],
            "kernels": [
                *(_change(x, a, b, at_load=False) for x in pair.kernels),
                *(_change(x, a, b, at_load=True) for x in pair.at_load),
            ],
        }


def _whole(steps: Steps | None, number: int | None, error: str | None) -> Json:
    if steps is None:
        return None
    runs = steps.run_seconds()
    return {
        "compile": number,
        "error": error,
        "steps": len(steps.running),
        "seconds": median(runs) if runs else None,
    }


def _fact(fact: Fact) -> list[str]:
    return [fact.name, value_text(fact.a), value_text(fact.b)]


def _change(change: KernelChange, a: Steps | None, b: Steps | None, *, at_load: bool) -> Json:
    def side(steps: Steps | None, repeats: Sequence[Sequence[int]]) -> Json:
        """Returns the steps of the first repeat, and the time of them all."""
        if steps is None:
            return {"steps": [], "seconds": None}
        offset = len(steps.running) if at_load else 0
        return {
            "steps": [{"number": offset + k, "layer": steps.all[offset + k].layers[0]} for k in repeats[0]],
            "seconds": steps.seconds_of([offset + k for repeat in repeats for k in repeat]),
        }

    return {
        "kind": change.kind,
        "layers": fold(change.layers),
        "count": len(change.places),
        "at_load": at_load,
        "sides": [side(a, [x.a for x in change.places]), side(b, [x.b for x in change.places])],
    }


def _lines(trace: Trace, keys: Sequence[str], level: str) -> list[str]:
    lines = []
    for number, key in enumerate(keys, 1):
        lines += [f"# kernel {number} of {len(keys)}"] if len(keys) > 1 and level != "source" else []
        if kernel := trace.kernels.get(key):
            lines += tactic_lines(kernel.tactic) if level == "tactic" else getattr(kernel, level).splitlines()
        else:
            lines.append(key)
    return lines
