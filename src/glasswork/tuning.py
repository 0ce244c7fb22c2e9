"""Defines `tune`, which watches calls of a model or function and hands the plans they use to the tuner."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from glasswork.engine.model import Model
from glasswork.engine.plan import EnginePlan, Visit, watching
from glasswork.engine.planner import Planner, visit_plans
from glasswork.engine.seeded import seeded_feeds
from glasswork.errors import InputError, OptionError, UnsupportedError
from glasswork.program.domain import Sizes, middle
from glasswork.support.wording import listing
from glasswork.tuner.plans import tune_plans
from glasswork.tuner.progress import Progress
from glasswork.tuner.results import Tuning
from glasswork.tuner.settings import Settings


def tune(
    model: Model | Callable[..., Any],
    feeds: Any = None,
    budget: float | None = None,
    search: str = "mcts",
    *,
    trials: int | None = None,
    seed: int = 0,
    cluster: str | None = None,
) -> Tuning:
    """Searches for faster choices, which the model follows from now on, and later runs find in the database.

    `feeds` is a model's dict of inputs or a jitted function's tuple of arguments, or a list of such.
    The search ends after `budget` seconds or `trials` candidates; with neither, after a minute. Ctrl-C keeps
    the best so far, and is then passed on.
    """
    settings, progress = Settings(budget, trials, search, seed, cluster), Progress()
    calls = watch_model(model, feeds) if isinstance(model, Model) else _watch_function(model, feeds)
    if not any(calls):
        raise OptionError("tuning is about kernels, and the function ran none.")
    tuning = tune_plans(calls, settings, progress)
    if tuning.interrupted:
        raise KeyboardInterrupt
    return tuning


def watch_model(model: Model, feeds: Any) -> list[dict[EnginePlan, Visit]]:
    """Runs the model on each dict of feeds. With none, it seeds inputs in the middle of each plan's range."""
    planner, inputs = model.planner, model.planner.inputs
    if not isinstance(planner, Planner):
        raise OptionError("tuning is about kernels, and the reference device has none.")
    for name in (name for name, port in inputs.ports.items() if port.is_sequence):
        raise UnsupportedError(f"{inputs.model}: input {name!r} is a sequence, so the model cannot be tuned.")
    planner.engine.place.check_runnable(inputs.model)
    if feeds is None:
        if not planner.plans and (unsettled := inputs.unsettled({})):
            names = listing(map(repr, unsettled))
            raise InputError(
                f"{inputs.model}: the shape of {names} is open. Pass feeds, or `shapes` to load."
            )
        feeds = [
            _seeded(planner, sizes) for sizes in [middle(x.domain, x.sizes) for x in planner.plans] or [{}]
        ]
    return [
        visit_plans(planner, each)
        for each in (feeds if isinstance(feeds, list | tuple) and feeds else [feeds])
    ]


def _seeded(planner: Planner, sizes: Sizes) -> Mapping[str, Any]:
    feeds = seeded_feeds(planner.find(sizes).graph(), sizes)
    return {name: feeds[name] for name in planner.inputs.ports}


def _watch_function(function: Callable[..., Any], feeds: Any) -> list[dict[EnginePlan, Visit]]:
    """Runs the function once for each set of arguments, and returns the plans that each call visits."""
    from glasswork.tensor.jit.function import Jitted
    from glasswork.tensor.lazy.values import rehearsing

    is_from_torch = hasattr(getattr(function, "forward", function), "_torchdynamo_orig_callable")
    if not is_from_torch and not isinstance(getattr(function, "__func__", function), Jitted):
        found = type(function).__name__
        raise InputError(
            f"tune takes what `load`, `jit` or `torch.compile` returns, but was given a {found}."
        )
    calls, token = [], rehearsing.set(True)
    try:
        for each in feeds if isinstance(feeds, list) and feeds else [() if feeds is None else feeds]:
            with watching() as visits:
                if isinstance(each, Mapping):
                    function(**each)
                else:
                    function(*each if isinstance(each, tuple) else [each])
            calls.append(visits)
    finally:
        rehearsing.reset(token)
    return calls
