"""Defines `tune`, which turns a model or function and its inputs into samples for the tuner."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from glasswork.engine.draws import FIXED_SEED
from glasswork.engine.model import Model
from glasswork.engine.plan import visits_of
from glasswork.engine.planner import Planner
from glasswork.engine.seeded import seeded_inputs
from glasswork.errors import InputError, OptionError
from glasswork.ir.dtype import Array
from glasswork.program.domain import middle
from glasswork.program.source import refuse_containers
from glasswork.support.wording import listing
from glasswork.tuner.accuracy.samples import Metric, Sample, worst_distance
from glasswork.tuner.accuracy.session import tune_within_error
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
    max_error: float | None = None,
    metric: Metric | None = None,
) -> Tuning:
    """Searches for faster choices, which the model follows from now on, and later runs find in the database.

    `feeds` is a model's dict of inputs or a jitted function's tuple of arguments, or a list of such.
    The search ends after `budget` seconds or `trials` candidates; with neither, after a minute. Ctrl-C keeps
    the best so far, and is then passed on.

    With `max_error` it also chooses each layer's precision, so that the results for the `feeds` stay within
    that relative L2 distance of the float model's, or within that value of `metric(got, want)`. A lossy
    result never enters the database. Keep it with `save_tactics`.
    """
    settings, progress = Settings(budget, trials, search, seed, cluster, max_error), Progress()
    if metric is not None and max_error is None:
        raise OptionError("`metric` has no effect without `max_error`.")
    if metric is not None and not callable(metric):
        raise OptionError(f"`metric` should be a function of two results, but is {metric!r}.")
    samples = model_samples(model, feeds) if isinstance(model, Model) else _function_samples(model, feeds)
    tuning = tune_samples(samples, settings, progress, metric)
    if tuning.interrupted:
        raise KeyboardInterrupt
    return tuning


def tune_samples(
    samples: Sequence[Sample], settings: Settings, progress: Progress, metric: Metric | None = None
) -> Tuning:
    if settings.max_error is None:
        return tune_plans([visits_of(sample.call) for sample in samples], settings, progress)
    return tune_within_error(samples, metric or _distance, settings, progress)


def model_samples(model: Model, feeds: Any, *, is_seeded: bool = False) -> list[Sample]:
    """Returns a sample for each dict of feeds. With none, it seeds one amid each plan's range."""
    planner, inputs = model.planner, model.planner.inputs
    if not isinstance(planner, Planner):
        raise OptionError("tuning is about kernels, and the reference device has none.")
    refuse_containers(inputs.model, inputs.ports.values(), (), "so the model cannot be tuned")
    planner.engine.place.check_runnable(inputs.model)
    if feeds is None:
        if not planner.plans and (unsettled := inputs.unsettled({})):
            names = listing(map(repr, unsettled))
            raise InputError(
                f"{inputs.model}: the shape of {names} is open. Pass feeds, or `shapes` to load."
            )
        ranges = [middle(x.domain, x.sizes) for x in planner.plans] or [{}]
        feeds, is_seeded = [seeded_inputs(inputs, x, planner.find(x).tables, {}) for x in ranges], True
    if not (listed := feeds if isinstance(feeds, list | tuple) else [feeds]):
        raise InputError(f"{inputs.model}: the list of samples is empty.")
    return [sample_of(model, x, f"sample {k}")._replace(is_seeded=is_seeded) for k, x in enumerate(listed)]


def sample_of(model: Model, feeds: Any, name: str) -> Sample:
    return Sample(name, partial(model.run, feeds, seed=FIXED_SEED))


def _function_samples(function: Callable[..., Any], feeds: Any) -> list[Sample]:
    """Returns a sample for each set of arguments. A jitted function makes a dry run, assigning nothing."""
    from glasswork.tensor.jit.function import Jitted
    from glasswork.tensor.lazy.values import dry_run

    is_from_torch = hasattr(getattr(function, "forward", function), "_torchdynamo_orig_callable")
    if not is_from_torch and not isinstance(getattr(function, "__func__", function), Jitted):
        found = type(function).__name__
        raise InputError(
            f"tune takes what `load`, `jit` or `torch.compile` returns, but was given a {found}."
        )

    def run_dry(given: Any) -> Any:
        token = dry_run.set(True)
        try:
            if isinstance(given, Mapping):
                return function(**given)
            return function(*given if isinstance(given, tuple) else [given])
        finally:
            dry_run.reset(token)

    listed = feeds if isinstance(feeds, list) and feeds else [() if feeds is None else feeds]
    return [Sample(f"sample {k}", partial(run_dry, given)) for k, given in enumerate(listed)]


def _distance(got: Any, want: Any) -> float:
    return worst_distance(_arrays(got), _arrays(want))


def _arrays(result: Any) -> list[Array]:
    """Returns the tensors and numbers in a result of any front end."""
    from glasswork.tensor.lazy.tree import leaves

    # NumPy takes none of PyTorch's tensors that has a gradient, or that is of bfloat16.
    plain = (x.detach().double() if hasattr(x, "detach") else x for x in leaves(result))
    return [np.asarray(x) for x in plain if hasattr(x, "__array__") or isinstance(x, Real)]
