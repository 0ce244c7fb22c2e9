"""Hands an engine's plans to the tuner, and the result back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from glasswork.engine.plan import EnginePlan, Visit
from glasswork.engine.seeded import seeded_feeds
from glasswork.errors import OptionError
from glasswork.ir.choices import Layers
from glasswork.ir.graph import Graph
from glasswork.passes.precision import LOSSY_CHOICES
from glasswork.passes.rules import RULES
from glasswork.tuner.measure.baseline import Start
from glasswork.tuner.measure.builds import Call, Case
from glasswork.tuner.progress import Progress
from glasswork.tuner.results import Tuning, record_tuning
from glasswork.tuner.session import tune_cases
from glasswork.tuner.settings import Settings


def tune_plans(calls: Sequence[Mapping[EnginePlan, Visit]], settings: Settings, progress: Progress) -> Tuning:
    """Tunes the plans that some calls visit, for the least sum of their times. They follow the result."""
    cases = cases_of(calls)
    first = next(iter(cases))
    engine, forced = first.engine, first.engine.forced.layers
    start = Start(forced, pinned_choices(forced, LOSSY_CHOICES), engine.seed, first.origin.hash)
    with first.naming_files():
        tuning, answers = tune_cases(list(cases.values()), start, engine.options, settings, progress)
    record_tuning(engine.options, tuning)
    if answers is not None:
        EnginePlan.follow(cases, start.pinned, answers)
    return tuning


def pinned_choices(forced: Layers, lossy: Iterable[str]) -> Layers:
    """Returns the rules that are switched off, and the `lossy` choices. Both bear on the result."""
    names = {*lossy, *(rule.name for rule in RULES)}
    kept = {layer: {name: x for name, x in made.items() if name in names} for layer, made in forced.items()}
    return {layer: made for layer, made in kept.items() if made}


def cases_of(calls: Iterable[Mapping[EnginePlan, Visit]]) -> dict[EnginePlan, Case]:
    visits: dict[EnginePlan, list[Visit]] = {}
    for call in calls:
        for plan, visit in call.items():
            visits.setdefault(plan, []).append(visit)
    if not visits:
        raise OptionError("tuning is about kernels, and the function ran none.")
    entries = [plan.entry and plan.entry.key for plan in visits]
    return {
        plan: case_of(plan, plan.graph(), own, entries.index(entry))
        for (plan, own), entry in zip(visits.items(), entries, strict=True)
    }


def case_of(plan: EnginePlan, graph: Graph, visits: Sequence[Visit], segment: int = 0) -> Case:
    calls = [
        Call(seeded_feeds(graph, x.sizes) if x.feeds is None else x.feeds, x.sizes, x.runs) for x in visits
    ]
    return Case(
        graph, calls, visits[0].weights, visits[0].files, frozenset(plan.key.donated), plan.functions, segment
    )
