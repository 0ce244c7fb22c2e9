"""`tune`: turns a model or a jitted function into cases for the tuner, and has it follow what was found."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from glasswork.engine.draws import given_seed
from glasswork.engine.feeds import accept_all
from glasswork.engine.model import Model
from glasswork.engine.native import NativeRunner
from glasswork.engine.options import Options
from glasswork.engine.plan_cache import CompiledPlan
from glasswork.errors import InputError, OptionError, UnsupportedError
from glasswork.ir.choices import Layers
from glasswork.passes.rules import RULES
from glasswork.program.domain import Sizes, middle
from glasswork.support.lock import compiling
from glasswork.support.wording import listing
from glasswork.tuner.measure.baseline import Start
from glasswork.tuner.measure.builds import Call, Case
from glasswork.tuner.on_compile import seeded_call
from glasswork.tuner.progress import Progress
from glasswork.tuner.results import Tuning
from glasswork.tuner.session import tune_cases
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
    if isinstance(model, Model):
        with model._replanning() as runner:
            if not isinstance(runner, NativeRunner):
                raise OptionError("tuning is about kernels, and the reference device has none.")
            tuning = tune_runner(runner, calls_for(runner, feeds), settings, progress)
    else:
        tuning = _tune_function(model, feeds, settings, progress)
    if tuning.interrupted:
        raise KeyboardInterrupt
    return tuning


def tune_runner(
    runner: NativeRunner, calls: Sequence[Call | Sizes], settings: Settings, progress: Progress
) -> Tuning:
    """Tunes the plans that serve the calls. For sizes alone, inputs are seeded."""
    runner.check_runnable()
    planner = runner.planner
    cases = cases_for(runner, calls)
    forced = planner.forced.layers
    start = Start(forced, _pinned_in(forced, planner.options), planner.seed, planner.source.key)
    with planner.naming_files():
        tuning, answers = tune_cases(cases, start, planner.options, settings, progress)
    if answers is not None:
        runner.follow(start.pinned, answers)
    return tuning


def cases_for(runner: NativeRunner, calls: Sequence[Call | Sizes]) -> list[Case]:
    """One for each plan that serves some of the calls."""
    planner = runner.planner
    served: dict[CompiledPlan, list[Call | Sizes]] = {}
    for call in calls:
        if not (plan := planner.find(_sizes(call))).handover:
            served.setdefault(plan, []).append(call)
            continue
        # The segments that follow, and what they are given, show only in a run.
        first = call if isinstance(call, Call) else seeded_call(planner.build(plan)[0], call)
        for visit in runner.visits(first.feeds, first.sizes):
            served.setdefault(visit.plan, []).append(Call(visit.feeds, visit.sizes, visit.runs))
    cases, planners = [], [runner.planner_of(plan) for plan in served]
    for (plan, own), its_planner in zip(served.items(), planners, strict=True):
        with compiling:
            graph, weights = its_planner.build(plan)
        made = [call if isinstance(call, Call) else seeded_call(graph, call) for call in own]
        cases.append(Case(graph, made, weights, planner.source, segment=planners.index(its_planner)))
    return cases


def _tune_function(
    function: Callable[..., Any], feeds: Any, settings: Settings, progress: Progress
) -> Tuning:
    """Rehearses it once for each set of arguments, to learn its plans and what they are given."""
    from glasswork.tensor.jit.function import Jitted
    from glasswork.tensor.lazy.compiled import watching

    is_from_torch = hasattr(getattr(function, "forward", function), "_torchdynamo_orig_callable")
    if not is_from_torch and not isinstance(getattr(function, "__func__", function), Jitted):
        found = type(function).__name__
        raise InputError(
            f"tune takes what `load`, `jit` or `torch.compile` returns, but was given a {found}."
        )
    with watching() as watched:
        for each in feeds if isinstance(feeds, list) and feeds else [() if feeds is None else feeds]:
            if isinstance(each, Mapping):
                function(**each)
            else:
                function(*each if isinstance(each, tuple) else [each])
    if not watched:
        raise OptionError("tuning is about kernels, and the function ran none.")
    first = next(iter(watched))
    start = Start(first.forced, _pinned_in(first.forced, first.options))
    cases = [compiled.case(calls) for compiled, calls in watched.items()]
    tuning, answers = tune_cases(cases, start, first.options, settings, progress)
    if answers is not None:
        for compiled in watched:
            compiled.follow(start.pinned, answers)
    return tuning


def calls_for(runner: NativeRunner, feeds: Any) -> list[Call | Sizes]:
    inputs = runner.inputs
    for name in (name for name, port in inputs.ports.items() if port.is_sequence):
        raise UnsupportedError(f"{inputs.model}: input {name!r} is a sequence, so the model cannot be tuned.")
    if feeds is None:
        if known := [middle(plan.domain, sizes) for plan, sizes in runner.planner.plans.items()]:
            return list(known)
        if unsettled := inputs.unsettled({}):
            names = listing(map(repr, unsettled))
            raise InputError(
                f"{inputs.model}: the shape of {names} is open. Pass feeds, or `shapes` to load."
            )
        return [{}]
    several = feeds if isinstance(feeds, list | tuple) and feeds else [feeds]
    arrays: list[Mapping[str, Any]] = [accept_all(inputs, each) for each in several]
    seed = given_seed(runner.signature)
    return [
        Call({**each, **seed}, inputs.sizes({name: x.shape for name, x in each.items()})) for each in arrays
    ]


def _sizes(call: Call | Sizes) -> Sizes:
    return call.sizes if isinstance(call, Call) else call


def _pinned_in(forced: Layers, options: Options) -> Layers:
    """A rule is switched off, or a weight narrowed, for the sake of the result. That is not ours to undo."""
    names = {*options.defaults, *(rule.name for rule in RULES)}
    layers = {layer: {name: x for name, x in made.items() if name in names} for layer, made in forced.items()}
    return {layer: made for layer, made in layers.items() if made}
