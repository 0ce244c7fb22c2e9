"""Measures the error of a model on the user's samples, and says what unseen samples can be expected to give.

A sample is a call of the real model or function, in which other programs stand in for its plans. So the
metric sees the results that the user would, whatever happens between the plans.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from glasswork.engine.plan import EnginePlan, StandIn, standing_in
from glasswork.errors import Error, InputError
from glasswork.ir.dtype import Array
from glasswork.support.wording import count
from glasswork.tuner.progress import Progress

Metric: TypeAlias = Callable[[Any, Any], float]  # takes a result and the float model's
Variant: TypeAlias = Mapping[EnginePlan, StandIn]

_HELD_OUT = 4  # One sample in so many is kept from the search.
_FEW = 8  # With fewer samples, the spread of their errors is hardly known.
# With 16 samples whose errors are normal, about one unseen sample in 500 lies so far above their mean.
_DEVIATIONS = 3.5


class Sample(NamedTuple):
    name: str  # for messages
    call: Callable[[], Any]
    is_seeded: bool = False

    def run(self) -> Any:
        try:
            return self.call()
        except Error as error:
            raise type(error)(f"{self.name}: {error}") from None


class SampleSet:
    """Holds the samples, which go by their numbers, with the results of the `exact` variant."""

    def __init__(self, samples: Sequence[Sample], metric: Metric, exact: Variant, progress: Progress) -> None:
        self._samples, self._metric, self._progress = samples, metric, progress
        self.all = range(len(samples))
        # Counted from the end, so that the second of two is held out.
        self.held_out = self.all[:0:-_HELD_OUT]
        self.searched = [k for k in self.all if k not in self.held_out]
        with standing_in(exact):
            self._wanted = [sample.run() for sample in samples]

    def errors(self, variant: Variant, numbers: Iterable[int]) -> list[float]:
        with standing_in(variant), self._progress.spending("timing"):
            return [self._error(k) for k in numbers]

    def _error(self, number: int) -> float:
        self._progress.show()
        sample = self._samples[number]
        value = sample._replace(call=lambda: self._metric(sample.call(), self._wanted[number])).run()
        try:
            error = float(value)
        except (TypeError, ValueError):
            found = type(value).__name__
            raise InputError(f"the metric should return one number, but returned a {found}.") from None
        return math.inf if math.isnan(error) else max(error, 0.0)


def cautions(samples: Sequence[Sample]) -> tuple[str, ...]:
    """Returns a sentence if the samples may say little about the inputs to come."""
    if any(sample.is_seeded for sample in samples):
        return (
            "the error is measured on seeded inputs, and real ones may give far more. Give real samples.",
        )
    if len(samples) < _FEW:
        few = count(len(samples), "sample")
        return (f"the error is measured on only {few}, and other inputs may give more. Give 16 or so.",)
    return ()


def with_margin(errors: Sequence[float]) -> float:
    """Returns an error that few unseen samples will pass. The fewer the samples, the wider is the margin."""
    worst, n = max(errors), len(errors)
    if math.isinf(worst) or n == 1:
        return 2 * worst
    return max(worst * (1 + 1 / n), fmean(errors) + _DEVIATIONS * stdev(errors) * math.sqrt(1 + 1 / n))


def if_finite(error: float) -> float | None:
    """Returns the error, or None if it is not finite, since JSON has no infinity."""
    return error if math.isfinite(error) else None


def worst_distance(got: Sequence[Array], want: Sequence[Array]) -> float:
    """Returns the largest relative L2 distance of an output. What is not finite has to stay as it is."""
    if not any(np.isfinite(x).any() for x in want):
        raise InputError("the float model's result holds no finite number, so no error can be measured.")
    return max(map(_distance, got, want)) if len(got) == len(want) else math.inf


def _distance(got: Array, want: Array) -> float:
    if got.shape != want.shape:
        return math.inf
    if not (finite := np.isfinite(want)).all():
        if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
            return math.inf
        got, want = got[finite], want[finite]
    # `np.linalg.norm` would wake the threads of BLAS, which then spin beside the model's.
    wrong = float(np.square(np.subtract(got, want, dtype=np.float64)).sum())
    whole = float(np.square(want, dtype=np.float64).sum())
    return 0.0 if wrong == 0 else math.sqrt(wrong / whole) if whole and math.isfinite(wrong) else math.inf
