"""Defines what a tuning run is asked to do. Importing this loads none of the compiler."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral, Real

from glasswork.errors import OptionError
from glasswork.support.wording import listing, suggestion
from glasswork.tuner.search.searches import SEARCHES

DEFAULT_BUDGET = 60.0
_FOREVER = 1e30  # seconds; a larger number might not convert to a float


@dataclass(frozen=True)
class Settings:
    budget: float | None = None  # seconds
    trials: int | None = None
    search: str = "mcts"
    seed: int = 0
    cluster: str | None = None
    max_error: float | None = None  # With none, no lossy choice is made.

    def __post_init__(self) -> None:
        given = self.budget, self.trials, self.seed, self.max_error
        budget, trials, seed, error = (None if isinstance(x, bool) else x for x in given)
        if self.max_error is not None and not (isinstance(error, Real) and 0 <= self.max_error < _FOREVER):
            raise OptionError(f"the error budget should be a number from 0 up, but is {self.max_error!r}.")
        if self.budget is not None and not (isinstance(budget, Real) and 0 <= self.budget < _FOREVER):
            raise OptionError(f"the budget should be a number of seconds from 0 up, but is {self.budget!r}.")
        if self.trials is not None and not (isinstance(trials, Integral) and int(trials) >= 0):
            raise OptionError(f"the trials should be a whole number from 0 up, but are {self.trials!r}.")
        if not isinstance(seed, Integral):
            raise OptionError(f"the seed should be a whole number, but is {self.seed!r}.")
        if self.search not in list(SEARCHES):
            known = f"The searches are {listing(SEARCHES)}.{suggestion(str(self.search), SEARCHES)}"
            raise OptionError(f"there is no search {self.search!r}. {known}")
        if self.cluster is not None and not (isinstance(self.cluster, str) and self.cluster.strip()):
            raise OptionError(
                f"the cluster should be an address like tcp://HOST:8786, but is {self.cluster!r}."
            )

    @property
    def limits(self) -> tuple[float, float]:
        """Returns the most seconds and trials. A number of trials alone sets no limit on the time."""
        unasked = DEFAULT_BUDGET if self.trials is None else math.inf
        return (
            unasked if self.budget is None else self.budget,
            math.inf if self.trials is None else self.trials,
        )
