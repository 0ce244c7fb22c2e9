"""Puts mixtures of choices to the test, counts the tests, and keeps their tactics files if asked to."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from glasswork.compiler.pipeline import schedule_graph
from glasswork.debug.search.judging import Criterion
from glasswork.debug.search.mixing import Departure, GoodSide, Mixer, Mixture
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
from glasswork.ir.choices import Layers
from glasswork.ir.dtype import Array
from glasswork.reference.rounding import RoundingNoise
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
        graph = subject.graph
        self._layers = {name for node in graph.nodes for name in graph.layers.get(node, [graph.layer(node)])}
        self._known: dict[tuple[GoodSide, Mixture], Tested] = {}
        if keep is not None:
            for side in ("good", "bad"):
                (keep / side).mkdir(parents=True, exist_ok=True)
        if criterion.command is None:
            subject.check_runnable()
        self._want: Mapping[str, Array] = {}
        if criterion.compares:
            self._want = subject.outputs_of(graph) if criterion.expected is None else criterion.expected
        self._noise = RoundingNoise.of(graph, subject.outputs_of)
        if criterion.compares and criterion.tolerance.is_default:
            self._noise.measure()
        warn_unless_finite(self._want, "the reference device" if criterion.expected is None else "--expect")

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
        write_tactics(path, Tactics(made, self._subject.source.key, describe_target(self._subject.target)))

    def _run(self, good: GoodSide, mixture: Mixture, title: str) -> Tested:
        outcome, notes = in_child(partial(self._try, good, mixture), self._criterion.timeout)
        noted = dict(notes)
        made = noted.get("made")
        if outcome.kind is Kind.GOOD and made is not None and self._criterion.command:
            outcome = self._run_command(self._criterion.command, made)
        self.runs += 1
        self._progress(f"test {self.runs}, {title}: {outcome.brief}")
        if self._keep and made is not None and outcome.fails is not None:
            folder = self._keep / ("bad" if outcome.fails else "good")
            paths = (folder / f"{number:03}.json" for number in count(self.runs))
            self.write(next(path for path in paths if not path.exists()), made)
        departures = [Departure(*value) for name, value in notes if name == "departure"]
        return Tested(outcome, list({x.site: x for x in departures}.values()), made, noted.get("stale", ()))

    def _try(self, good: GoodSide, mixture: Mixture, note: Note) -> TrialResult:
        """Schedules and judges a mixture in the forked child. Each note is a name and a value."""
        subject = self._subject
        gates = good.gate(), subject.gate()
        gate = Mixer(*gates, mixture, self._layers, lambda each: note(["departure", astuple(each)]))
        try:
            scheduled = schedule_graph(subject.graph, subject.target, gate)
        finally:
            note(["made", gate.made])
        note(["stale", gate.stale()])
        if self._criterion.command:
            return TrialResult(Kind.GOOD)
        return self._criterion.judge(subject, scheduled, gate.made, self._want, self._noise)

    def _run_command(self, command: str, made: Layers) -> TrialResult:
        with tempfile.TemporaryDirectory(prefix="glasswork-") as folder:
            self.write(path := Path(folder, "tactics.json"), made)
            variables = {"GLASSWORK_TACTICS": str(path)}
            return run_command(command, {"tactics": path}, self._criterion.timeout, variables)
