"""Searches for one kernel's tactic, from an assignment to an outcome.

Both are plain data, and nothing here touches the database or the model, so it may happen on another machine.
A candidate is timed in turns with an anchor, which is the same for all, so one's luck passes to no other.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

import numpy as np

from glasswork.ir.choices import Json
from glasswork.kernel.legality import decode
from glasswork.kernel.tactic import Tactic, encode
from glasswork.program.domain import Sizes
from glasswork.schedule.plan import StepOrigin
from glasswork.support.timing import Ratio
from glasswork.tuner.measure.bench import Bench, Entrant, Lowered, RejectedError
from glasswork.tuner.measure.fixtures import Fixture, UntestableError, make_fixture, nearby_fixture
from glasswork.tuner.progress import Allowance
from glasswork.tuner.search.experience import Experience, by_promise, experience_of
from glasswork.tuner.search.searches import SEARCHES, explore
from glasswork.tuner.space.decisions import decisions
from glasswork.tuner.tree import Tree, Verdict

LEAST_GAIN = 0.01  # Less than this is as likely to be noise.

_MOST_FINALISTS = 5  # These fill the play-off's heats, even if one of them is the holder's own.

_RACE_SECONDS = 0.01
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 6
_SECOND_LOOK = 3  # A seeming winner races again for this many times the rounds, to rule out luck.
# A candidate is not timed further if it is slower by these factors: in its checked run, or in a short race.
_HOPELESS, _FAR_BEHIND = 5.0, 1.15
# A candidate this much faster replaces the anchor. A slow anchor feels load differently, so ratios drift.
_FAR_AHEAD = 1.25
_LONG_SECONDS = 0.2  # A run that takes this long is a fair measure by itself.
_COLD_START_SECONDS = 2e-3  # what a first run may lose to waking threads and cold caches


@dataclass(frozen=True)
class Assignment:
    key: str  # of the kernel's question
    layer: str
    calls: Sequence[Sizes]  # A tactic's time is the sum over these.
    starts: Sequence[Json]  # tactics that are timed in any case. The first is the yardstick: the default.
    remembered: Mapping[str, float]  # as in an outcome's `trials`
    search: str
    seed: int
    starts_well: bool = True  # as from the default, or from an earlier search's result
    experience: Experience = field(default_factory=dict)  # with other kernels


@dataclass
class Outcome:
    # The best first, and then those that came near enough to be faster in the model
    finalists: list[Json] = field(default_factory=list)
    # By a tactic's text, its time relative to the yardstick's, which is infinite if it was rejected
    trials: dict[str, float] = field(default_factory=dict)
    measured: int = 0  # how many of them counted as trials
    rejections: list[tuple[Json, str]] = field(default_factory=list)  # the tactic, and the reason
    tree: list[Json] = field(default_factory=list)
    finalist_nodes: list[int | None] = field(default_factory=list)  # where each is in the tree, if it is
    experience: Experience = field(default_factory=dict)
    skipped: str | None = None  # why there was no search
    interrupted: bool = False


def search_kernel(bench: Bench, origin: StepOrigin, assignment: Assignment, allowance: Allowance) -> Outcome:
    """Searches a kernel's tactics. Ctrl-C ends it early, with the best so far."""
    outcome, tree = Outcome(), None
    bench.progress.begin(assignment.layer)
    try:
        fixtures = [make_fixture(origin.kernel, origin.nbytes, sizes) for sizes in assignment.calls]
        nearby = nearby_fixture(origin.kernel, origin.nbytes, assignment.calls[0])
        judge = Judge(bench, fixtures, outcome, assignment.remembered, nearby)
        start = judge.begin([decode(tactic, origin.kernel, bench.target.gpu) for tactic in assignment.starts])
        largest = max(fixtures, key=lambda fixture: fixture.flops).sizes
        space = decisions(origin.kernel, bench.target, bench.threads, largest)
        space = by_promise(space, assignment.experience if assignment.starts_well else {})
        tree = Tree(start, space, judge, judge.expect)
        random = Random(f"{assignment.seed} {assignment.key}")
        search = SEARCHES[assignment.search]
        for _ in explore(tree, search, random, allowance.spent, starts_well=assignment.starts_well):
            pass
    except (UntestableError, MemoryError) as error:
        outcome.skipped = str(error) or "there is not enough memory to check it"
    except KeyboardInterrupt:
        outcome.interrupted = True
    if tree:
        outcome.tree, outcome.experience = tree.to_json(), experience_of(tree)
        numbers = {_text(node.point): node.number for node in tree.nodes}
        outcome.finalist_nodes = [numbers.get(json.dumps(x, sort_keys=True)) for x in outcome.finalists]
    return outcome


class Judge:
    """Checks and times a kernel's tactics, each once, and keeps the best in the outcome."""

    def __init__(
        self,
        bench: Bench,
        fixtures: Sequence[Fixture],
        outcome: Outcome,
        remembered: Mapping[str, float],
        nearby: Fixture | None = None,
    ) -> None:
        self._bench, self._fixtures, self._outcome, self._remembered = bench, fixtures, outcome, remembered
        self._nearby = nearby
        self._by_text: dict[str, Verdict] = {}
        self._by_code: dict[str, Verdict] = {}
        self._expected: Sequence[Tactic] = ()
        self._drafts: dict[str, Lowered] = {}  # of tactics that were expected, by their text
        self._anchor: list[Entrant] = []
        self._finalists: list[tuple[float, Tactic]] = []
        self._best = self._yardstick = self._anchor_seconds = math.inf

    def begin(self, starts: Sequence[Tactic]) -> Tactic:
        """Returns the fastest of the starts, or in a tie the first. They do not count as trials."""
        for tactic in starts:
            if (text := _text(tactic)) not in self._by_text:
                self._by_text[text] = self._try(tactic, is_trial=False)
        return min(starts, key=lambda tactic: self(tactic).seconds)

    def __call__(self, tactic: Tactic) -> Verdict:
        if (text := _text(tactic)) not in self._by_text:
            self._by_text[text] = self._recall(text) or self._try(tactic, is_trial=True)
        return self._by_text[text]

    def expect(self, tactics: Sequence[Tactic]) -> None:
        """Notes the coming tactics. The first new one is lowered while the present one is compiled."""
        self._expected = tactics

    def _compile(self, tactic: Tactic) -> list[Entrant]:
        draft = self._drafts.pop(_text(tactic), None) or self._bench.draft(self._fixtures[0].kernel, tactic)
        return self._bench.finish(draft, self._fixtures, self._draft_ahead)

    def _draft_ahead(self) -> None:
        for tactic in self._expected:
            text = _text(tactic)
            if text not in self._by_text and text not in self._drafts and not self._recall(text):
                with suppress(RejectedError):  # It fails again in its own turn.
                    self._drafts[text] = self._bench.draft(self._fixtures[0].kernel, tactic)
                return

    def _recall(self, text: str) -> Verdict | None:
        """Returns an earlier run's verdict on a loser, and None for a winner, which has to win again."""
        if text not in self._remembered or math.isinf(self._yardstick):
            return None
        seconds = self._remembered[text] * self._yardstick
        return Verdict(max(seconds, self._best), text) if seconds > self._best * (1 - LEAST_GAIN) else None

    def _try(self, tactic: Tactic, *, is_trial: bool) -> Verdict:
        identity, progress = _text(tactic), self._bench.progress
        try:
            entrants = self._compile(tactic)
            identity = " ".join(entrant.identity for entrant in entrants)
            if identity in self._by_code:
                return self._noted(tactic, self._by_code[identity])
            seconds = self._measure(entrants)
            self._rank(tactic, seconds)
            if seconds < self._anchor_seconds / _FAR_AHEAD:
                self._anchor, self._anchor_seconds = entrants, seconds
            self._yardstick = seconds if math.isinf(self._yardstick) else self._yardstick
        except RejectedError as error:
            seconds = math.inf
            self._outcome.rejections.append((encode(tactic), str(error)))
            progress.rejected += 1
        self._bench.keep_only(self._anchor)
        progress.trials += is_trial
        self._outcome.measured += is_trial
        progress.measured(seconds)
        return self._noted(tactic, self._by_code.setdefault(identity, Verdict(seconds, identity)))

    def _rank(self, tactic: Tactic, seconds: float) -> None:
        best = min(self._best, seconds)
        ranked = sorted([*self._finalists, (seconds, tactic)], key=lambda pair: pair[0])[:_MOST_FINALISTS]
        ranked = [pair for pair in ranked if pair[0] < best * _FAR_BEHIND]
        if any(other is tactic for _, other in ranked):
            self._bench.check_nearby(tactic, self._nearby)
        self._best, self._finalists = best, ranked
        self._outcome.finalists = [encode(other) for _, other in ranked]

    def _noted(self, tactic: Tactic, verdict: Verdict) -> Verdict:
        is_timed = math.isfinite(verdict.seconds)
        self._outcome.trials[_text(tactic)] = verdict.seconds / self._yardstick if is_timed else math.inf
        return verdict

    def _measure(self, entrants: Sequence[Entrant]) -> float:
        """Returns a candidate's time, which is the best only if it won twice, as one win may be luck."""
        best, anchor = self._best, self._anchor_seconds
        cutoff = min(_HOPELESS * best, best + _LONG_SECONDS) + _COLD_START_SECONDS
        first = sum(self._bench.admit(entrant, cutoff) for entrant in entrants)
        if first > cutoff:
            return first
        if first + _COLD_START_SECONDS < anchor / _HOPELESS:  # A race would only wait for the anchor.
            return first if first > _LONG_SECONDS else self._alone(entrants, first)
        if first > max(_LONG_SECONDS, best):
            return first
        rounds = rounds_for(first + anchor)
        found = self._against_anchor(entrants, max(1, rounds // 3))
        if anchor * found.median < best * _FAR_BEHIND and first < _LONG_SECONDS:
            found = self._against_anchor(entrants, rounds)
            if anchor * found.median < best * (1 - LEAST_GAIN):
                found = self._against_anchor(entrants, _SECOND_LOOK * rounds)
        leads = anchor * found.at_most < best * (1 - LEAST_GAIN)
        return anchor * found.median if leads else max(anchor * found.median, best)

    def _alone(self, entrants: Sequence[Entrant], first: float) -> float:
        """Times a candidate by itself, twice, since a first run is a poor guide to how many make a turn."""
        seconds = first
        for _ in range(2):
            seconds = float(np.median(self._bench.race(entrants, rounds_for(seconds), seconds).sum(1)))
        return seconds

    def _against_anchor(self, entrants: Sequence[Entrant], rounds: int) -> Ratio:
        times = self._bench.race([*entrants, *self._anchor], rounds, self._anchor_seconds)
        return Ratio.of(*(half.sum(1) for half in np.split(times, 2, axis=1)))


def rounds_for(seconds: float) -> int:
    """Returns the rounds for a race in which one run of each entrant takes this long."""
    return int(np.clip(_RACE_SECONDS / max(seconds, 1e-9), _FEWEST_ROUNDS, _MOST_ROUNDS))


def _text(tactic: Tactic) -> str:
    return json.dumps(encode(tactic), sort_keys=True)
