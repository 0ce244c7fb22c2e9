"""Tunes a whole model, in these steps:

    race the starting points -> the choices above the kernel -> each kernel's finalists -> play-off -> store

What wins in isolation is kept only if it also wins in the whole model, and leaves its outputs as they were.
Once the starting points have raced, a first Ctrl-C ends the searching, and the rest happens in haste.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from random import Random
from typing import NamedTuple, TypeVar

from glasswork.engine.database import ANSWERS, open_database
from glasswork.engine.options import Options
from glasswork.engine.places import find_place
from glasswork.engine.recording.switch import record_search
from glasswork.engine.tactics import Tactics, describe_target
from glasswork.errors import OptionError, UnsupportedError
from glasswork.ir.choices import Answers, Layers
from glasswork.ir.copies import named_devices
from glasswork.ir.graph import UniqueNames
from glasswork.ir.text import hash_graph
from glasswork.kernel.tactic import encode
from glasswork.schedule.scheduler import TACTIC
from glasswork.support.cache import Cache, make_key
from glasswork.trace.tuning import Contender, Finalist, KernelResult, MoveResult, SearchResult
from glasswork.tuner.cluster.client import Cluster
from glasswork.tuner.measure.baseline import Baseline, Start
from glasswork.tuner.measure.bench import Bench
from glasswork.tuner.measure.builds import Build, Builder, Case, Site
from glasswork.tuner.measure.gpu_bench import GpuBench
from glasswork.tuner.measure.races import GLANCE, Race
from glasswork.tuner.measure.rejections import Rejections
from glasswork.tuner.progress import Allowance, Progress
from glasswork.tuner.results import Tuning
from glasswork.tuner.search.higher import Greedy, moves_of
from glasswork.tuner.search.kernels import Assignment, Outcome
from glasswork.tuner.search.playoff import PlayOff, heats_for, play_off
from glasswork.tuner.search.scheduling import BudgetScheduler, Job, room_to_gain, search_here
from glasswork.tuner.search.timetable import divide, final_seconds, race_seconds
from glasswork.tuner.settings import Settings

T = TypeVar("T")

_FOR_HIGHER_CHOICES = 0.15  # of the search's time and trials


class Finish(NamedTuple):
    tuning: Tuning
    answers: Answers | None  # with the pinned choices, they give the tuned model. None if the start won.


def make_builder(cases: Sequence[Case], pinned: Layers, options: Options, settings: Settings) -> Builder:
    target, threads, gpu = find_place(options)
    if any(named_devices(case.graph) for case in cases):
        raise UnsupportedError("a plan that copies between devices cannot be tuned. Tune each device's part.")
    if gpu and settings.cluster:
        raise OptionError(f"a cluster tunes only for the cpu device, and not for {gpu.name}.")
    return Builder(cases, target, threads, Cache(options.cache_folder()), pinned, options, gpu)


def tune_cases(
    cases: Sequence[Case],
    start: Start,
    options: Options,
    settings: Settings,
    progress: Progress,
    spent: float = 0.0,
) -> Finish:
    """Tunes the cases. `spent` seconds of the budget are gone, and the rest is divided as if it were all."""
    builder = make_builder(cases, start.pinned, options, settings)
    progress.limits = settings.limits
    with ExitStack() as stack:
        stack.callback(progress.clear)
        cluster = None
        if settings.cluster:  # first, so that a wrong address costs no races
            cluster = stack.enter_context(closing(Cluster(settings.cluster, options.target, builder.threads)))
        return Session(builder, start, settings, progress, spent).run(cluster)


class Session:
    def __init__(
        self, builder: Builder, start: Start, settings: Settings, progress: Progress, spent: float
    ) -> None:
        self._builder, self._start, self._settings, self._progress = builder, start, settings, progress
        seconds, self._trials = settings.limits
        self._budget, self._spent = max(0.0, seconds - spent), spent
        self._race_seconds = race_seconds(self._budget)
        self._database = open_database(builder.options, builder.target, builder.threads)
        self._database.is_read_only = start.is_private
        self._rejections = Rejections(progress)
        self._baseline = Baseline(builder, start, self._database.read(ANSWERS), self._rejections)
        self._best, self._race = self._baseline.fastest(self._race_seconds)
        self._run_seconds = self._race.seconds(self._best)
        self._outcomes: dict[str, tuple[Job, Outcome]] = {}
        self._moves: Sequence[MoveResult] = ()
        self._recorded: dict[str, int | None] = {}  # the number in the trace of each kernel's search
        self._is_interrupted = False

    def run(self, cluster: Cluster | None) -> Finish:
        paces = self._baseline.build_seconds, self._run_seconds
        seconds, heats = divide(
            self._budget, self._progress.elapsed - self._spent, *paces, heats_for(self._best)
        )
        try:
            self._search(Allowance(self._progress, seconds, self._trials), cluster)
        except KeyboardInterrupt:
            self._is_interrupted = True
        self._progress.begin("confirming")
        played = self._despite_ctrl_c(lambda: self._play_off(heats))
        self._best = played.build
        winner, race = self._despite_ctrl_c(self._final)
        if self._baseline.is_worth_storing(winner, race):
            self._database.write(ANSWERS, self._baseline.changes(winner))
        return Finish(self._report(played, winner, race), self._baseline.answers_for(winner))

    def _despite_ctrl_c(self, step: Callable[[], T]) -> T:
        """Runs the step, and again after a first Ctrl-C, since without it all that was found is lost."""
        try:
            return step()
        except KeyboardInterrupt:
            if self._is_interrupted:
                raise
            self._is_interrupted = True
            return step()

    def _search(self, allowance: Allowance, cluster: Cluster | None) -> None:
        progress = self._progress
        with self._bench() as bench:
            self._search_higher(bench, Allowance(progress, *allowance.share(_FOR_HIGHER_CHOICES)))
            scheduler = BudgetScheduler(list(self._jobs()), allowance)
            elsewhere = cluster.search(scheduler, self._best, bench) if cluster else ()
            for job, outcome in chain(elsewhere, search_here(scheduler, bench)):
                self._record(job, outcome)
                if outcome.interrupted:
                    raise KeyboardInterrupt

    def _bench(self) -> Bench:
        builder = self._builder
        setting = self._best.footprint, builder.cache, self._progress
        return (
            GpuBench(builder.gpu, *setting)
            if builder.gpu
            else Bench(builder.target, builder.threads, *setting)
        )

    def _search_higher(self, bench: Bench, allowance: Allowance) -> None:
        cases, holder = self._builder.cases, self._best
        notes = "moves " + make_key(*(f"{hash_graph(x.graph)} {[c.sizes for c in x.calls]}" for x in cases))
        moves = moves_of(
            holder, lambda key: self._race.seconds(holder, key), Random(int(self._settings.seed))
        )
        greedy = Greedy(holder, bench, self._rejections, self._confirm)
        try:
            greedy.run(moves, self._database.read(notes), allowance)
        finally:
            self._best, self._moves = greedy.build, greedy.results
            self._database.write(notes, dict.fromkeys(greedy.losers, True))
        if self._best is not holder:
            self._race = Race([self._best], self._race_seconds * GLANCE)

    def _confirm(self, challenger: Build, holder: Build) -> bool:
        if not self._baseline.is_right(challenger):
            return False
        return Race([holder, challenger], self._race_seconds * GLANCE).beats(challenger, holder)

    def _jobs(self) -> Iterator[Job]:
        builds, room = (self._best, *self._baseline.rivals), room_to_gain(self._best, self._race)
        search, seed = self._settings.search, int(self._settings.seed)
        for key, site in self._best.kernels.items():
            question = site.origin.question
            if self._builder.is_open(question):
                known = (build.kernels[key].step.tactic for build in builds if key in build.kernels)
                starts = [encode(tactic) for tactic in (question.space.default(), *known)]
                notes = self._database.read(self._notes_on(site))
                remembered = {text: x for text, x in notes.items() if isinstance(x, float) and x > 0}
                assignment = Assignment(key, question.layer, site.calls, starts, remembered, search, seed)
                yield Job(site, assignment, room[key])

    def _notes_on(self, site: Site) -> str:
        """Returns the key of a kernel's times, which depend on the compiler, the sizes and the footprint."""
        sizes = json.dumps(site.calls if site.origin.kernel.symbols else None)
        return "trials " + make_key(site.key, sizes, str(self._baseline.default.footprint.bit_length()))

    def _record(self, job: Job, outcome: Outcome) -> None:
        key, layer = job.assignment.key, job.assignment.layer
        self._outcomes[key] = job, outcome
        self._database.write(self._notes_on(job.site), outcome.trials)
        if outcome.tree:
            self._database.write("trees", {key: {"layer": layer, "nodes": outcome.tree}})
            self._recorded[key] = record_search(self._builder.options, layer, outcome.tree)
        for tactic, reason in outcome.rejections:
            self._rejections.add(self._best, layer, reason, {TACTIC: tactic}, job.site.case)

    def _play_off(self, heats: int) -> PlayOff:
        finalists = {key: outcome.finalists for key, (_, outcome) in self._outcomes.items()}
        heats, seconds = (
            (1, self._race_seconds * GLANCE) if self._is_interrupted else (heats, self._race_seconds)
        )
        return play_off(self._best, finalists, heats, seconds, self._baseline.is_right)

    def _final(self) -> tuple[Build, Race]:
        seconds = final_seconds(self._budget, self._progress.elapsed - self._spent, self._run_seconds)
        return self._baseline.final(self._best, self._race_seconds if self._is_interrupted else seconds)

    def _report(self, played: PlayOff, winner: Build, race: Race) -> Tuning:
        names = UniqueNames()  # Plans share layers.
        return Tuning(
            default_ms=race.seconds(self._baseline.default) * 1e3,
            before_ms=race.seconds(self._baseline.before) * 1e3,
            tuned_ms=race.seconds(winner) * 1e3,
            trials=self._progress.trials,
            seconds=self._progress.elapsed,
            interrupted=self._is_interrupted,
            kernels=sorted(self._kernel_results(winner, race), key=lambda kernel: -kernel.after_ms),
            moves=self._moves,
            searches=[self._search_result(key, played) for key in self._recorded],
            race=self._contenders(winner, race),
            dropped=None if winner.identity == self._best.identity else "the new choices lost the final race",
            rejections=self._rejections.found,
            trees={names.claim(job.assignment.layer): x.tree for job, x in self._outcomes.values() if x.tree},
            tactics=Tactics(winner.made(), self._start.model, describe_target(self._builder.target)),
        )

    def _search_result(self, key: str, played: PlayOff) -> SearchResult:
        _, outcome = self._outcomes[key]
        tactics, nodes = outcome.finalists, outcome.finalist_nodes
        finalists = [
            Finalist(nodes[tactics.index(x)], ratio.median, ratio.at_most, x == played.winners.get(key))
            for x, ratio in played.ratios.get(key, ())
        ]
        return SearchResult(self._recorded[key], outcome.measured, finalists)

    def _contenders(self, winner: Build, race: Race) -> list[Contender]:
        """Returns the builds of the final race. Of those that make the same choices, the first stands."""
        baseline, found = self._baseline, dict[str, Contender]()
        for name, build in [
            ("the default choices", baseline.default),
            ("the choices of earlier tunings", baseline.stored),
            ("the choices that were given", baseline.before),
            ("the new choices", self._best),
        ]:
            has_won = build.identity == winner.identity
            found.setdefault(build.identity, Contender(name, race.seconds(build) * 1e3, has_won))
        return list(found.values())

    def _kernel_results(self, winner: Build, race: Race) -> Iterator[KernelResult]:
        before = self._baseline.before
        steps, old_steps = (Counter(site.key for site in build.sites) for build in (winner, before))
        for key, site in winner.kernels.items():
            outcome = self._outcomes[key][1] if key in self._outcomes else Outcome()
            # A kernel that lost steps to a new one has not become faster by that.
            old = race.seconds(before, key) * steps[key] / old_steps[key] if key in old_steps else None
            yield KernelResult(
                layer=site.origin.question.layer,
                steps=steps[key],
                before_ms=old and old * 1e3,
                after_ms=race.seconds(winner, key) * 1e3,
                trials=outcome.measured,
                tactic=encode(site.step.tactic),
                skipped=outcome.skipped,
            )
