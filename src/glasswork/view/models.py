"""Lists the models of a trace as the page offers them, with a model's segments joined."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from statistics import median
from typing import NamedTuple

from glasswork.trace.joining import whole_models
from glasswork.trace.model import Compilation, JoinedSegment, Trace
from glasswork.view.steps import Steps


class Whereabouts(NamedTuple):
    """Says where the page shows one of the trace's compilations."""

    model: int
    segment: JoinedSegment


class ViewedModels:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.compilations = trace, whole_models(trace)
        self.steps = [Steps(trace, each) for each in self.compilations]
        rising = sorted(range(len(self.compilations)), key=lambda k: interest(self.compilations[k]))
        self.opens_on = rising[-1] if rising else 0
        # A segment may serve several routes through a model, and is shown in the one that matters most.
        self.whereabouts = {
            x.compilation: Whereabouts(k, x) for k in rising for x in self.compilations[k].segments
        }

    def labels(self) -> list[str]:
        """Returns a name for each model. Where two would be alike, each adds a layer of its own."""
        names = distinct_names([x.request.subject.name for x in self.compilations])
        labels = list(map(_label, names, self.compilations))
        alike = Counter(labels)
        layers = [[x.layers[0] for x in sorted(each.running, key=lambda x: -x.flops)] for each in self.steps]
        users = Counter((label, x) for label, own in zip(labels, layers, strict=True) for x in set(own))
        found = []
        for label, own in zip(labels, layers, strict=True):
            telling = (f"{label}: {x}" for x in own if alike[label] > 1 and users[label, x] == 1)
            found.append(next(telling, label))
        return found


def distinct_names(paths: Sequence[str]) -> list[str]:
    """Returns each path's last part, or as many of its last parts as tell it from the other paths."""
    parts = [PurePath(path).parts or (path,) for path in paths]
    distinct = set(parts)

    def shortest(own: tuple[str, ...]) -> str:
        sizes = (n for n in range(1, len(own)) if sum(x[-n:] == own[-n:] for x in distinct) == 1)
        return str(PurePath(*own[-next(sizes, len(own)) :]))

    names = {own: shortest(own) for own in distinct}
    return [names[own] for own in parts]


def _label(name: str, compilation: Compilation) -> str:
    sizes = compilation.plan.sizes if compilation.plan else {}
    states = [
        ("crashed", compilation.crash),
        ("before tuning", compilation.is_replaced),
        ("tuned", compilation.request.tuned),
    ]
    state = next((f" ({word})" for word, holds in states if holds), "")
    return ", ".join([name, *(f"{symbol} {size}" for symbol, size in sizes.items())]) + state


def interest(compilation: Compilation) -> tuple[bool, bool, float, int]:
    """Ranks a model for opening: a crash first, and then what ran longest of what is still in use."""
    runs = compilation.runs
    seconds = median(x.end - x.start for x in runs) * (1 + max(x.number for x in runs)) if runs else 0
    return compilation.crash is not None, not compilation.is_replaced, seconds, len(compilation.history.nodes)
