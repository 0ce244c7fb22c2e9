"""The `tune` option: tuning a graph as it is compiled, on seeded inputs."""

from __future__ import annotations

from glasswork.devices.cpu.targets import can_run, default_threads, find_target
from glasswork.errors import BoundsError, OptionError
from glasswork.ir.choices import Answers, Layers
from glasswork.ir.graph import Graph
from glasswork.ir.index import evaluate
from glasswork.ir.text import hash_graph
from glasswork.runtime.console import warn
from glasswork.runtime.database import ANSWERS, open_database
from glasswork.runtime.domain import Sizes
from glasswork.runtime.options import Options
from glasswork.runtime.seeded import find_tables, seeded_array
from glasswork.tuner.builds import Call, Case
from glasswork.tuner.progress import Progress
from glasswork.tuner.session import Session, Start
from glasswork.tuner.settings import Settings

_EFFORTS = "efforts"  # the seconds that each graph has had, so that it does not get them in every process


def seeded_call(graph: Graph, sizes: Sizes) -> Call:
    tables, feeds = find_tables(graph), {}
    for node in graph.inputs:
        name = node.attrs["name"]
        shape, extents = (
            [evaluate(dim, sizes) for dim in dims] for dims in (node.shape, tables.get(name, ()))
        )
        feeds[name] = seeded_array(name, node.dtype, shape, extents)
    return Call(feeds, sizes)


def tune_on_compile(case: Case, forced: Layers, options: Options) -> Answers:
    """The answers to compile with. The `forced` choices stay as they are."""
    target = find_target(options.target)
    if not can_run(target):
        raise OptionError(
            f"option 'tune': code for the target {target.name} cannot be timed on this machine."
        )
    database = open_database(options, target, options.threads or default_threads())
    key = f"{hash_graph(case.graph)} {options.weights}"
    had = database.read(_EFFORTS).get(key)
    budget = options.tune - (had if isinstance(had, float) else 0)
    if budget <= 0:
        return database.read(ANSWERS)
    try:
        tuning, answers = Session([case], Start(forced, forced), options, Settings(budget), Progress()).run()
    except BoundsError as error:
        warn(
            f"`tune` is skipped, since made-up inputs do not suit: {error} Pass real ones to glasswork.tune."
        )
        return database.read(ANSWERS)
    if tuning.interrupted:
        raise KeyboardInterrupt
    database.write(_EFFORTS, {key: float(options.tune)})
    return answers or {}
