"""Holds what a tuning run has to beat: the default, the database's answers and the user's choices."""

from __future__ import annotations

import time
from typing import NamedTuple

from glasswork.engine.interpreted import interpret_graph
from glasswork.ir.choices import Answers, Json, Layers
from glasswork.passes.precision import PRECISION
from glasswork.reference.rounding import RoundingNoise
from glasswork.support.comparison import FACTORS, Tolerance
from glasswork.tuner.measure.builds import Build, Builder, Call, Case
from glasswork.tuner.measure.races import GLANCE, Race
from glasswork.tuner.measure.rejections import Rejections


class Start(NamedTuple):
    """Holds the choices that are in force before tuning, but for the database's."""

    forced: Layers
    pinned: Layers  # those of them that have to stay
    seed: int | None = None  # of random choices
    model: str | None = None  # its hash, for a tactics file
    is_private: bool = False  # whether the result has to stay out of the database


class Baseline:
    """Holds the starting builds. Those that make the same choices are one object, so `is` compares."""

    def __init__(self, builder: Builder, start: Start, known: Answers, rejections: Rejections) -> None:
        self._builder, self._known, self._rejections = builder, known, rejections
        began = time.monotonic()
        self.default = Build(builder, {})
        self._want = self.default.run().outputs
        self.build_seconds = time.monotonic() - began
        self._noises = [_noise(case, call) for case in builder.cases for call in case.calls]
        self.stored = _same_or(Build(builder, known), self.default) if known else self.default
        self.before = self.stored
        if start.forced != start.pinned or start.seed is not None:
            self.before = _same_or(Build(builder, known, start.forced, start.seed), self.stored)
        others = dict.fromkeys(x for x in (self.stored, self.before) if x is not self.default)
        self.rivals = [self.default, *filter(self.is_right, others)]

    def is_right(self, build: Build) -> bool:
        """Tells whether a build gives the default's outputs, and rejects it if not."""
        dtypes = {node.dtype for case in self._builder.cases for node in case.graph.nodes}
        # Where activations are rounded, a change in the last bit can move one by a whole step.
        made = (each for choices in build.choices.values() for each in choices.made.items())
        rounded = Tolerance().under({layer: {PRECISION: x[PRECISION]} for layer, x in made if PRECISION in x})
        tolerance = Tolerance(
            least_factor=max([rounded.least_factor, *(FACTORS[x] for x in dtypes if x.is_float)])
        )
        for got, want, noise in zip(build.run().outputs, self._want, self._noises, strict=True):
            for name, array in want.items():
                if problem := noise.compare(name, got[name], array, tolerance).problem:
                    reason = f"output {name!r} of the whole model is wrong: {problem}"
                    self._rejections.add(build, "the whole model", reason)
                    return False
        return True

    def fastest(self, seconds: float) -> tuple[Build, Race]:
        """Returns the build to go on from, which follows answers alone, and a race that it took part in."""
        race = Race(self.rivals, seconds * (1 if len(self.rivals) > 1 else GLANCE))
        best = min(self.rivals, key=race.seconds)
        if not self.is_forced(best):
            return best, race
        best = Build(self._builder, best.departures())
        return best, Race([best], seconds * GLANCE)

    def final(self, challenger: Build, seconds: float) -> tuple[Build, Race]:
        """Races afresh and returns the winner, so that no build wins by the luck that got it there."""
        race = Race([*self.rivals, self.before, self.stored, challenger], seconds)
        holder = min(self.rivals, key=race.seconds)
        wins = challenger not in self.rivals and race.beats(challenger, holder) and self.is_right(challenger)
        return challenger if wins else holder, race

    def is_forced(self, build: Build) -> bool:
        """Tells whether the build's choices are the user's own, which no answers would give."""
        return build is self.before and build is not self.stored

    def is_worth_storing(self, winner: Build, race: Race) -> bool:
        return not self.is_forced(winner) and (
            self.stored not in self.rivals or race.beats(winner, self.stored)
        )

    def changes(self, winner: Build) -> dict[str, Json]:
        """Returns changes to the database's answers, where None removes one. Other models' answers stay."""
        keys = {question.key for question, _ in winner.questions()}
        answers = {key: winner.answers.get(key) for key in keys}
        return {key: value for key, value in answers.items() if value != self._known.get(key)}

    def answers_for(self, winner: Build) -> Answers | None:
        """Returns all the database's answers with the winner's changes, or None if the winner is forced."""
        if self.is_forced(winner):
            return None
        return {key: x for key, x in {**self._known, **self.changes(winner)}.items() if x is not None}


def _noise(case: Case, call: Call) -> RoundingNoise:
    given = case.files, case.weights, call.feeds, call.sizes, case.functions
    return RoundingNoise.of(case.graph, lambda graph: interpret_graph(graph, *given))


def _same_or(build: Build, known: Build) -> Build:
    return known if build.identity == known.identity else build
