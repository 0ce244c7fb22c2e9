"""Tunes within an error budget: first the precision of each layer, and then the kernels that result.

The lossy choices are forced on the tuned plans' engines, as a tactics file would force them. The database
gets nothing of such a run, since other runs follow it without being asked.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from statistics import median_high

from glasswork.engine.database import ANSWERS, open_database
from glasswork.engine.plan import EnginePlan, Visit, visits_of
from glasswork.engine.tactics import Tactics, describe_target
from glasswork.engine.weights import WeightSet
from glasswork.ir.choices import Answers, Layers, merged
from glasswork.support.console import warn
from glasswork.trace.trade import Setting, Trade
from glasswork.tuner.accuracy.choosing import PrecisionSearch
from glasswork.tuner.accuracy.samples import Metric, Sample
from glasswork.tuner.accuracy.variants import EXACT, Variants, roundings
from glasswork.tuner.measure.baseline import Start
from glasswork.tuner.measure.builds import Case
from glasswork.tuner.plans import cases_of, pinned_choices
from glasswork.tuner.progress import Progress
from glasswork.tuner.results import Tuning, record_tuning
from glasswork.tuner.session import make_builder, tune_cases
from glasswork.tuner.settings import Settings


def tune_within_error(
    samples: Sequence[Sample], metric: Metric, settings: Settings, progress: Progress
) -> Tuning:
    """Tunes precisions and kernels. The plans that the samples visit follow the result."""
    progress.limits = settings.limits
    try:
        cases = cases_of([_typical_visits(samples)])
        with next(iter(cases)).naming_files():
            tuning = _Run(cases, samples, metric, settings, progress).tune_kernels()
    finally:
        progress.clear()
    assert tuning.trade is not None
    record_tuning(next(iter(cases)).engine.options, tuning)
    for caution in tuning.trade.cautions:
        warn(caution)
    return tuning


def _typical_visits(samples: Sequence[Sample]) -> dict[EnginePlan, Visit]:
    """Returns the visit of middling size to each plan. Timing every sample would tell no more.

    A plan that serves other models too gives way to a twin, since their errors are not measured.
    """
    guests: dict[EnginePlan, frozenset[WeightSet]] = {}
    visits: dict[EnginePlan, dict[int, Visit]] = {}
    sizes: dict[EnginePlan, list[int]] = {}
    for sample in samples:
        for plan, visit in visits_of(sample.run).items():
            sizes.setdefault(plan, []).append(size := prod(visit.sizes.values()))
            guests[plan] = guests.get(plan, frozenset()) | visit.guests
            # A visit may hold a copy of the weights, and one is enough.
            first = next(iter(visits.setdefault(plan, {}).values()), visit)
            visits[plan].setdefault(size, visit._replace(weights=first.weights))
    return {
        plan.set_apart(guests[plan]) if guests[plan] else plan: visits[plan][median_high(each)]
        for plan, each in sizes.items()
    }


class _Run:
    """Chooses the precisions when it is made, and then frees its builds and their packed weights."""

    def __init__(
        self,
        cases: Mapping[EnginePlan, Case],
        samples: Sequence[Sample],
        metric: Metric,
        settings: Settings,
        progress: Progress,
    ) -> None:
        self._cases, self._settings, self._progress = cases, settings, progress
        first = next(iter(cases))
        options = self._options = first.engine.options
        self._model = first.origin.hash
        self._pinned = pinned_choices(first.engine.forced.layers, ())
        builder = make_builder(list(cases.values()), self._pinned, options, settings)
        self._known = open_database(options, builder.target, builder.threads).read(ANSWERS)
        variants = Variants(list(cases), builder, self._known, progress)
        search = PrecisionSearch(variants, samples, metric, settings, progress)
        build, self._trade = search.run()
        self._samples = search.samples
        self._untuned = Tactics(build.made(), self._model, describe_target(builder.target))
        self._roundings = roundings(build)
        self._layers = {plan: build.choices[case].made.keys() for plan, case in cases.items()}

    def tune_kernels(self) -> Tuning:
        forced = self._forced(self._roundings)
        is_lossy = any(made.items() - EXACT.items() for made in self._roundings.values())
        start = Start(forced, forced, None, self._model, is_private=is_lossy)
        cases, progress = list(self._cases.values()), self._progress
        tuning, answers = tune_cases(cases, start, self._options, self._settings, progress, progress.elapsed)
        assert answers is not None
        progress.begin("confirming the result")
        self._follow(answers)
        chosen = next(x for x in self._trade.settings if x.is_chosen)
        error = max(self._samples.errors({}, self._samples.all)) if is_lossy else 0.0
        # Other tactics change the last bits, and so what is rounded which way.
        if error > self._trade.max_error:
            self._follow(self._known)
            tuning = replace(tuning, tuned_ms=tuning.before_ms, kernels=[], tactics=self._untuned)
            tuning = replace(tuning, dropped="the new tactics took the error over its budget")
            error = chosen.error or 0.0
        trade = _retimed(self._trade, chosen, tuning, error)
        # The file has to say the same of every graph's layers, and not only of the first's.
        tactics = replace(tuning.tactics, layers=merged(self._roundings, tuning.tactics.layers))
        default_ms = trade.settings[0].ms if is_lossy else tuning.default_ms
        return replace(tuning, default_ms=default_ms, seconds=progress.elapsed, trade=trade, tactics=tactics)

    def _forced(self, chosen: Layers) -> Layers:
        """Returns the choices that have to be forced, since the options would not make them."""
        given = self._options.defaults.items()
        departures = {layer: dict(made.items() - given) for layer, made in chosen.items()}
        return merged(self._pinned, {layer: made for layer, made in departures.items() if made})

    def _follow(self, answers: Answers) -> None:
        """Gives each engine the choices for its own layers only, since it would warn of the others."""
        for engine in {plan.engine for plan in self._cases}:
            plans = [plan for plan in self._cases if plan.engine is engine]
            own = {layer for plan in plans for layer in self._layers[plan]} & self._roundings.keys()
            EnginePlan.follow(plans, self._forced({x: self._roundings[x] for x in own}), answers)


def _retimed(trade: Trade, chosen: Setting, tuning: Tuning, error: float) -> Trade:
    """Gives the chosen setting its tuned figures, and all times the scale of the race that measured those."""
    scale = tuning.before_ms / chosen.ms
    settings = (
        replace(x, ms=tuning.tuned_ms, error=error) if x is chosen else replace(x, ms=x.ms * scale)
        for x in trade.settings
    )
    layers = (replace(x, saved_ms=x.saved_ms * scale) for x in trade.layers)
    return replace(trade, settings=tuple(settings), layers=tuple(layers))
