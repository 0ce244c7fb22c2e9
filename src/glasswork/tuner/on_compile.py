"""The `tune` option: tuning a graph as it is compiled, on seeded inputs."""

from __future__ import annotations

from glasswork.engine.database import ANSWERS, open_database
from glasswork.engine.options import Options
from glasswork.engine.places import find_place
from glasswork.engine.seeded import seeded_feeds
from glasswork.errors import BoundsError, OptionError
from glasswork.ir.choices import Answers, Layers
from glasswork.ir.graph import Graph
from glasswork.ir.text import hash_graph
from glasswork.program.domain import Sizes
from glasswork.support.console import warn
from glasswork.tuner.measure.baseline import Start
from glasswork.tuner.measure.builds import Call, Case
from glasswork.tuner.progress import Progress
from glasswork.tuner.session import tune_cases
from glasswork.tuner.settings import Settings

_EFFORTS = "efforts"  # the seconds that each graph has had, so that it does not get them in every process


def seeded_call(graph: Graph, sizes: Sizes) -> Call:
    return Call(seeded_feeds(graph, sizes), sizes)


def tune_on_compile(case: Case, forced: Layers, options: Options) -> Answers:
    """The answers to compile with. The `forced` choices stay as they are."""
    place = find_place(options)
    if not place.can_run:
        raise OptionError(
            f"option 'tune': code for the target {place.target.name} cannot be timed on this machine."
        )
    database = open_database(options, place.target, place.threads)
    key = f"{hash_graph(case.graph)} {options.weights}"
    had = database.read(_EFFORTS).get(key)
    budget = options.tune - (had if isinstance(had, float) else 0)
    if budget <= 0:
        return database.read(ANSWERS)
    try:
        tuning, answers = tune_cases([case], Start(forced, forced), options, Settings(budget), Progress())
    except BoundsError as error:
        warn(
            f"`tune` is skipped, since made-up inputs do not suit: {error} Pass real ones to glasswork.tune."
        )
        return database.read(ANSWERS)
    if tuning.interrupted:
        raise KeyboardInterrupt
    database.write(_EFFORTS, {key: float(options.tune)})
    return answers or {}
