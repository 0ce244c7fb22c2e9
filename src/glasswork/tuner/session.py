"""One tuning run over a whole model:

    race the starting points -> the choices above the kernel -> each kernel's finalists -> play-off -> store

What wins in isolation is kept only if it also wins in the whole model, and leaves its outputs as they were.
Ctrl-C ends the searching, and the rest still happens.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from random import Random
from typing import NamedTuple

from glasswork.devices.cpu.targets import default_threads, find_target
from glasswork.ir.choices import Answers, Json, Layers
from glasswork.ir.graph import UniqueNames
from glasswork.ir.text import hash_graph
from glasswork.kernel.tactic import encode
from glasswork.runtime.cache import Cache, make_key
from glasswork.runtime.console import warn
from glasswork.runtime.database import ANSWERS, open_database
from glasswork.runtime.options import Options
from glasswork.runtime.recording import record_search
from glasswork.runtime.tactics import Tactics, describe_target
from glasswork.schedule.scheduler import TACTIC
from glasswork.tuner.bench import Bench
from glasswork.tuner.builds import Build, Builder, Case, Site, mismatch
from glasswork.tuner.cluster import Cluster
from glasswork.tuner.evidence import keep_evidence
from glasswork.tuner.higher import Greedy, moves_of
from glasswork.tuner.kernels import Assignment, Outcome
from glasswork.tuner.playoff import heats_for, play_off
from glasswork.tuner.progress import Allowance, Progress
from glasswork.tuner.races import FEWEST_ROUNDS, Race
from glasswork.tuner.results import KernelResult, Rejection, Tuning
from glasswork.tuner.rota import Job, Rota, room_to_gain, search_here
from glasswork.tuner.settings import Settings

# Parts of the budget
_FOR_A_RACE, _FOR_HIGHER_CHOICES, _LEAST_FOR_SEARCHING = 0.02, 0.15, 0.4
_LONGEST_RACE_SECONDS = 2.0  # for each build in a race
_LAST_RACE = 2  # times as long as another, since it decides on all the gains at once
_MOST_WARNINGS = 5


class Start(NamedTuple):
    """The choices that are in force before tuning, but for the database's."""

    forced: Layers
    pinned: Layers  # those of them that have to stay
    seed: int | None = None  # of random choices
    model: str | None = None  # its hash, for a tactics file


class Finish(NamedTuple):
    tuning: Tuning
    answers: Answers | None  # with the pinned choices, they give the tuned model. None if the start won.


class Session:
    def __init__(
        self, cases: Sequence[Case], start: Start, options: Options, settings: Settings, progress: Progress
    ) -> None:
        self._start, self._options, self._settings, self._progress = start, options, settings, progress
        target, threads = find_target(options.target), options.threads or default_threads()
        cache = Cache(options.cache_folder())
        self._builder = Builder(cases, target, threads, cache, start.pinned, options)
        self._database = open_database(options, target, threads)
        self._race_seconds = min(_LONGEST_RACE_SECONDS, _FOR_A_RACE * settings.limits[0])
        self._outcomes: dict[str, tuple[Job, Outcome]] = {}
        self._rejections: list[Rejection] = []
        self._is_interrupted = False
        self._heats = 1
        self._best: Build  # so far, once the starting points have raced

    def run(self) -> Finish:
        with ExitStack() as stack:
            stack.callback(self._progress.clear)
            builder, cluster = self._builder, None
            if address := self._settings.cluster:
                cluster = Cluster(address, self._options.target, builder.threads)
                stack.callback(cluster.close)
            race = self._open()
            with Bench(
                builder.target, builder.threads, self._best.footprint, builder.cache, self._progress
            ) as bench:
                self._search(race, bench, cluster)
            self._progress.begin("confirming")
            finalists = {key: outcome.finalists for key, (_, outcome) in self._outcomes.items()}
            heats = 1 if self._is_interrupted else self._heats
            self._best = play_off(self._best, finalists, heats, self._race_seconds, self._is_right)
            return self._close()

    def _open(self) -> Race:
        """Makes the builds that the result has to beat, and goes on from the fastest."""
        began, start = self._progress.elapsed, self._start
        self._known = self._database.read(ANSWERS)
        self._default = self._stored = Build(self._builder, {})
        self._want = self._default.run().outputs
        self._build_seconds = self._progress.elapsed - began
        if self._known:
            self._stored = self._same_or(Build(self._builder, self._known), self._default)
        self._before = self._stored
        if start.forced != start.pinned or start.seed is not None:
            self._before = self._same_or(
                Build(self._builder, self._known, start.forced, start.seed), self._stored
            )
        others = dict.fromkeys(x for x in (self._stored, self._before) if x is not self._default)
        self._rivals = [self._default, *filter(self._is_right, others)]
        race = Race(self._rivals, self._race_seconds if others else self._race_seconds / 4)
        self._best = min(self._rivals, key=race.seconds)
        if self._best is self._before and self._before is not self._stored:
            self._best = Build(self._builder, self._before.departures())
            race = Race([self._best], self._race_seconds / 4)
        return race

    @staticmethod
    def _same_or(build: Build, known: Build) -> Build:
        return known if build.identity == known.identity else build

    def _search(self, race: Race, bench: Bench, cluster: Cluster | None) -> None:
        budget, trials = self._settings.limits
        left, least = budget - self._progress.elapsed, _LEAST_FOR_SEARCHING * budget
        # A race takes a few rounds, however long those are.
        racing = max(self._race_seconds, (FEWEST_ROUNDS + 1) * race.seconds(self._best))
        each_heat, others = self._build_seconds + racing, self._build_seconds + (3 + 2 * _LAST_RACE) * racing
        spare = (1 - _LEAST_FOR_SEARCHING) * budget - self._progress.elapsed - others
        self._heats = int(max(1, min(heats_for(self._best), spare / each_heat)))
        seconds = max(left - others - self._heats * each_heat, least)
        allowance = Allowance(self._progress, seconds, trials)
        try:
            race = self._search_higher(
                race, bench, Allowance(self._progress, *allowance.share(_FOR_HIGHER_CHOICES))
            )
            rota = Rota(list(self._jobs(race)), allowance)
            elsewhere = cluster.search(rota, self._best, bench) if cluster else ()
            for job, outcome in chain(elsewhere, search_here(rota, bench)):
                self._record(job, outcome)
                if outcome.interrupted:
                    raise KeyboardInterrupt
        except KeyboardInterrupt:
            self._is_interrupted = True

    def _search_higher(self, race: Race, bench: Bench, allowance: Allowance) -> Race:
        """Returns a race in which the best build took part."""
        cases, holder = self._builder.cases, self._best
        notes = "moves " + make_key(*(f"{hash_graph(x.graph)} {[c.sizes for c in x.calls]}" for x in cases))
        moves = moves_of(holder, lambda key: race.seconds(holder, key), Random(int(self._settings.seed)))
        greedy = Greedy(holder, bench, self._reject_build, self._confirm)
        try:
            greedy.run(moves, self._database.read(notes), allowance)
        except KeyboardInterrupt:
            self._is_interrupted = True
        self._database.write(notes, dict.fromkeys(greedy.losers, True))
        self._best = greedy.build
        if self._is_interrupted:
            raise KeyboardInterrupt
        return race if self._best is holder else Race([self._best], self._race_seconds / 4)

    def _confirm(self, challenger: Build, holder: Build, keys: Collection[str]) -> bool:
        if not self._is_right(challenger):
            return False
        race = Race([holder, challenger], self._race_seconds / 4)
        return race.beats(challenger, holder, keys) and race.ratio(challenger, holder).at_least < 1

    def _jobs(self, race: Race) -> Iterator[Job]:
        tactics = [
            {site.key: encode(site.step.tactic) for site in x.sites} for x in (self._best, *self._rivals)
        ]
        room = room_to_gain(self._best, race)
        for key, site in self._best.kernels.items():
            question = site.origin.question
            if self._builder.is_open(question):
                starts = [
                    encode(question.space.default()),
                    *(known[key] for known in tactics if key in known),
                ]
                notes = self._database.read(self._notes_on(site))
                remembered = {text: x for text, x in notes.items() if isinstance(x, float) and x > 0}
                search, seed = self._settings.search, int(self._settings.seed)
                assignment = Assignment(key, question.layer, site.calls, starts, remembered, search, seed)
                yield Job(site, assignment, room[key])

    def _notes_on(self, site: Site) -> str:
        """Times hold for one compiler and one set of sizes, and depend on how cold the weights are."""
        sizes = json.dumps(site.calls if site.origin.kernel.symbols else None)
        return "trials " + make_key(site.key, sizes, str(self._default.footprint.bit_length()))

    def _record(self, job: Job, outcome: Outcome) -> None:
        key, layer, case = job.assignment.key, job.assignment.layer, job.site.case
        self._outcomes[key] = job, outcome
        self._database.write(self._notes_on(job.site), outcome.trials)
        if outcome.tree:
            self._database.write("trees", {key: {"layer": layer, "nodes": outcome.tree}})
            record_search(self._options, layer, outcome.tree)
        made = self._best.choices[case].made
        for tactic, reason in outcome.rejections:
            self._reject(case, made | {layer: made[layer] | {TACTIC: tactic}}, layer, reason)

    def _close(self) -> Finish:
        """The last race is run afresh, so that no build wins by the luck that got it there."""
        default, stored, before, winner = self._default, self._stored, self._before, self._default
        spare = self._settings.limits[0] - self._progress.elapsed
        seconds = min(max(spare, 2 * self._race_seconds), 2 * _LAST_RACE * self._race_seconds)
        race = Race([*self._rivals, before, stored, self._best], seconds)
        for rival in self._rivals:
            winner = rival if race.seconds(rival) < race.seconds(winner) else winner
        if self._best not in self._rivals and race.beats(self._best, winner) and self._is_right(self._best):
            winner = self._best
        answers = None if winner is before and before is not stored else winner.answers
        if answers is not None and (stored not in self._rivals or race.beats(winner, stored)):
            self._database.write(ANSWERS, self._changes(winner))
        choices, names = next(iter(winner.choices.values())).made, UniqueNames()  # Plans share layers.
        tuning = Tuning(
            default_ms=race.seconds(default) * 1e3,
            before_ms=race.seconds(before) * 1e3,
            tuned_ms=race.seconds(winner) * 1e3,
            trials=self._progress.trials,
            seconds=self._progress.elapsed,
            interrupted=self._is_interrupted,
            kernels=sorted(self._kernel_results(race, winner), key=lambda kernel: -kernel.after_ms),
            rejections=self._rejections,
            trees={names.claim(job.assignment.layer): x.tree for job, x in self._outcomes.values() if x.tree},
            _tactics=Tactics(choices, self._start.model, describe_target(self._builder.target)),
        )
        kept = {key: x for key, x in {**self._known, **self._changes(winner)}.items() if x is not None}
        return Finish(tuning, None if answers is None else kept)

    def _changes(self, winner: Build) -> dict[str, Json]:
        """To the database's answers. Those to other models' questions stay."""
        keys = {question.key for question, _ in winner.questions()}
        return {
            key: winner.answers.get(key) for key in keys if winner.answers.get(key) != self._known.get(key)
        }

    def _kernel_results(self, race: Race, winner: Build) -> Iterator[KernelResult]:
        steps, old = Counter(site.key for site in winner.sites), self._before.kernels
        for key, site in winner.kernels.items():
            outcome = self._outcomes[key][1] if key in self._outcomes else Outcome()
            before = race.seconds(self._before, key) * 1e3 if key in old else None
            layer, after, tactic = (
                site.origin.question.layer,
                race.seconds(winner, key) * 1e3,
                site.step.tactic,
            )
            yield KernelResult(
                layer, steps[key], before, after, outcome.measured, encode(tactic), outcome.skipped
            )

    def _is_right(self, build: Build) -> bool:
        if problem := mismatch(build, self._want):
            self._reject_build(build, "the whole model", problem)
        return problem is None

    def _reject_build(self, build: Build, layer: str, reason: str) -> None:
        case, choices = next(iter(build.choices.items()))
        self._reject(case, choices.made, layer, reason)

    def _reject(self, case: Case, choices: Layers, layer: str, reason: str) -> None:
        complaint = f"a candidate for {layer} was rejected, since {reason}"
        folder = keep_evidence(self._options, self._builder, case, choices, complaint)
        self._rejections.append(Rejection(layer, reason, folder))
        self._progress.rejected = len(self._rejections)
        if len(self._rejections) <= _MOST_WARNINGS:
            self._progress.clear()
            warn(complaint + (f". It is kept in {folder}." if folder else "."))
