"""Holds what a tuning tried and what it kept. `tune` prints it, a trace keeps it and the viewer shows it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from glasswork.ir.choices import Json
from glasswork.support.wording import count


@dataclass(frozen=True)
class KernelResult:
    """Holds a kernel's times, both for as many steps as it has now, as measured in the whole model."""

    layer: str  # of its first step
    steps: int
    before_ms: float | None  # None if the model had no such kernel before
    after_ms: float
    trials: int
    tactic: Json
    skipped: str | None  # why it could not be searched


@dataclass(frozen=True)
class MoveResult:
    """Describes a change that the greedy pass tried, to a choice above the kernel."""

    layer: str
    name: str
    before: Json
    after: Json
    ratio: float | None  # the time of the kernels that came over that of those that went, on the bench
    loss: str | None  # why it was not taken


@dataclass(frozen=True)
class Finalist:
    """Describes a tactic that raced in the whole model, against the one that its kernel had."""

    trial: int | None  # in its search, unless it is one of the tactics that were known before
    ratio: float  # of its time over the other's: the median, and the upper end of its interval
    at_most: float
    has_won: bool


@dataclass(frozen=True)
class SearchResult:
    search: int | None  # its number in the trace, if one was being recorded
    trials: int  # that were measured, and not the start nor those that an earlier search had ruled out
    finalists: Sequence[Finalist]


@dataclass(frozen=True)
class Contender:
    """Describes a build of the whole model in the final race."""

    name: str
    ms: float
    has_won: bool


class ResultRow(NamedTuple):
    label: str
    before_ms: float | None
    after_ms: float
    steps: int
    trials: int


@dataclass(frozen=True)
class TuningReport:
    """Holds a tuning's figures. The times are medians, of one call at each of the shapes."""

    default_ms: float
    before_ms: float  # under the tactics file and the database as they were
    tuned_ms: float
    trials: int
    seconds: float
    interrupted: bool
    kernels: Sequence[KernelResult] = field(repr=False)
    moves: Sequence[MoveResult] = field(repr=False)
    searches: Sequence[SearchResult] = field(repr=False)
    race: Sequence[Contender] = field(repr=False)
    # Why the moves that were taken and the winners of the play-off are not in the result, if they are not
    dropped: str | None = field(repr=False)

    def rows(self) -> list[ResultRow]:
        """Returns the kernels that were searched or are new, then the others as one, and then the whole."""
        shown = [x for x in self.kernels if x.trials or x.skipped or x.before_ms is None]
        rows = []
        for x in shown:
            note = f" (not searched: {x.skipped})" if x.skipped else ""
            rows.append(ResultRow(x.layer + note, x.before_ms, x.after_ms, x.steps, x.trials))
        if rest := [x for x in self.kernels if x not in shown]:
            times = sum(x.before_ms or 0 for x in rest), sum(x.after_ms for x in rest)
            rows.append(ResultRow(count(len(rest), "other kernel"), *times, sum(x.steps for x in rest), 0))
        steps = sum(x.steps for x in self.kernels)
        return [*rows, ResultRow("the whole", self.before_ms, self.tuned_ms, steps, self.trials)]
