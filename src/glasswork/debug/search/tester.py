"""Puts mixtures of choices to the test, counts the tests, and keeps their tactics files if asked to."""

from __future__ import annotations

import tempfile
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from glasswork.debug.search.judging import Criterion
from glasswork.debug.search.mixing import Departure, GoodSide, Mixer, Mixture
from glasswork.debug.search.running import Attempt
from glasswork.debug.search.trials import (
    Kind,
    Note,
    Progress,
    TrialResult,
    check_steady,
    in_child,
    run_command,
)
from glasswork.debug.subject import Subject
from glasswork.engine.tactics import Tactics, describe_target, write_tactics
from glasswork.ir.choices import Choices, Forms, Layers, merged
from glasswork.ir.dtype import Array
from glasswork.support.comparison import warn_unless_finite

_IF_FLAKY = "\nMake it steady, or save the tactics of many runs, and rank them with `glasswork diff-tactics`."


class Tested(NamedTuple):
    outcome: TrialResult
    departures: Sequence[Departure]  # in the order made, up to a crash if there was one
    made: Layers | None  # None if the child died before it could tell
    stale: Sequence[str]  # at an end, why choices in its file were not followed


class Tester:
    def __init__(self, subject: Subject, criterion: Criterion, keep: Path | None, progress: Progress) -> None:
        self.runs = 0
        self._subject, self._criterion, self._keep, self._progress = subject, criterion, keep, progress
        self._known: dict[tuple[GoodSide, Mixture], Tested] = {}
        if keep is not None:
            for side in ("good", "bad"):
                (keep / side).mkdir(parents=True, exist_ok=True)
        if criterion.command is None:
            subject.check_runnable()
        self._want = self._wanted() if criterion.compares else {}

    def test(self, good: GoodSide, mixture: Mixture, title: str) -> Tested:
        """Tests a mixture, or returns the result of its earlier test."""
        if (good, mixture) not in self._known:
            self._known[good, mixture] = self._run(good, mixture, title)
        return self._known[good, mixture]

    def confirm(self, good: GoodSide, mixture: Mixture, title: str) -> Tested:
        """Tests a mixture twice, and raises if the results disagree."""
        first, second = self.test(good, mixture, title), self._run(good, mixture, f"{title}, again")
        check_steady(title, first.outcome, second.outcome, _IF_FLAKY)
        return first

    def write(self, path: Path, made: Layers) -> None:
        write_tactics(
            path, Tactics(made, self._subject.source.key, describe_target(self._subject.place.target))
        )

    def _wanted(self) -> Mapping[str, Array]:
        """Returns the right outputs, and measures their noise once for all the children."""
        subject, criterion = self._subject, self._criterion
        if criterion.expected is not None:
            want, origin = criterion.expected, "--expect"
        elif criterion.peer:
            want, origin = criterion.oracle(subject.source, subject.feeds), criterion.peer
        else:
            want, origin = subject.reference.outputs(0.0), "the reference device"
        warn_unless_finite(want, origin)
        if criterion.tolerance.is_default:
            with suppress(Exception):  # An importer that fails here fails in each test too, and is a finding.
                subject.reference.noise.measure()
        return want

    def _run(self, good: GoodSide, mixture: Mixture, title: str) -> Tested:
        outcome, notes = in_child(partial(self._try, good, mixture), self._criterion.timeout)
        noted = {kind: [x for name, x in notes if name == kind] for kind in ("made", "stale", "departure")}
        made = merged(*noted["made"]) if noted["made"] else None
        if outcome.kind is Kind.GOOD and made is not None and self._criterion.command:
            outcome = self._run_command(self._criterion.command, made)
        self.runs += 1
        self._progress(f"test {self.runs}, {title}: {outcome.brief}")
        if self._keep and made is not None and outcome.fails is not None:
            folder = self._keep / ("bad" if outcome.fails else "good")
            paths = (folder / f"{number:03}.json" for number in count(self.runs))
            self.write(next(path for path in paths if not path.exists()), made)
        departures = {x.site: x for x in (Departure(*fields) for fields in noted["departure"])}
        stale = dict.fromkeys(line for lines in noted["stale"] for line in lines)
        return Tested(outcome, list(departures.values()), made, list(stale))

    def _try(self, good: GoodSide, mixture: Mixture, note: Note) -> TrialResult:
        """Compiles and judges a mixture in the forked child. Each note is a name and a value."""

        def gate(held: Forms, layers: Container[str]) -> Choices:
            sides = good.gate(held), self._subject.gate(held)
            return Mixer(*sides, mixture, layers, lambda each: note(["departure", astuple(each)]))

        attempt = Attempt(self._subject, gate, note)
        if not self._criterion.command:
            return self._criterion.judge(self._subject, attempt, self._want)
        attempt.rehearse()
        return TrialResult(Kind.GOOD)

    def _run_command(self, command: str, made: Layers) -> TrialResult:
        with tempfile.TemporaryDirectory(prefix="glasswork-") as folder:
            self.write(path := Path(folder, "tactics.json"), made)
            variables = {"GLASSWORK_TACTICS": str(path)}
            return run_command(command, {"tactics": path}, self._criterion.timeout, variables)
