"""Tunes a graph as it is compiled, for the `tune` option. The tuner is imported only then."""

from __future__ import annotations

from glasswork.engine.database import ANSWERS, open_database
from glasswork.engine.plan import EnginePlan, Visit
from glasswork.errors import BoundsError, OptionError
from glasswork.ir.choices import Answers
from glasswork.ir.graph import Graph
from glasswork.support.console import warn

_EFFORTS = "efforts"  # the seconds that each graph has had, so that it does not get them in every process


def tune_on_compile(plan: EnginePlan, graph: Graph, sample: Visit) -> Answers:
    """Returns the answers to compile with. The forced choices stay as they are."""
    from glasswork.tuner.measure.baseline import Start
    from glasswork.tuner.plans import case_of
    from glasswork.tuner.progress import Progress
    from glasswork.tuner.results import record_tuning
    from glasswork.tuner.session import tune_cases
    from glasswork.tuner.settings import Settings

    options, place, forced = plan.engine.options, plan.engine.place, plan.engine.forced.layers
    if not place.can_run:
        raise OptionError(
            f"option 'tune': code for the target {place.target.name} cannot be timed on this machine."
        )
    database = open_database(options, place.target, place.threads)
    key = f"{plan.key.hash} {options.weights} {options.precision}"
    had = database.read(_EFFORTS).get(key)
    budget = options.tune - (had if isinstance(had, float) else 0)
    if budget <= 0:
        return database.read(ANSWERS)
    case = case_of(plan, graph, [sample])
    try:
        tuning, answers = tune_cases([case], Start(forced, forced), options, Settings(budget), Progress())
    except BoundsError as error:
        warn(
            f"`tune` is skipped, since made-up inputs do not suit: {error} Pass real ones to glasswork.tune."
        )
        return database.read(ANSWERS)
    record_tuning(options, tuning)
    if tuning.interrupted:
        raise KeyboardInterrupt
    database.write(_EFFORTS, {key: float(options.tune)})
    return answers or {}
