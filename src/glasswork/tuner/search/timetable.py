"""Divides a budget between searching, and the races of the whole model that confirm what was found."""

from __future__ import annotations

from typing import NamedTuple

from glasswork.tuner.measure.races import FEWEST_ROUNDS

# These parts of the budget go to each build in a race, and at the least to searching.
_FOR_A_RACE, _LEAST_FOR_SEARCHING = 0.015, 0.4
_LONGEST_RACE_SECONDS = 2.0
_LATER_BUILD = 0.7  # of the first one's time, since it lowers and packs only for the kernels that changed

# These are the lengths of races, as multiples of `race_seconds`.
_HOLDER = 1  # in the play-off, beside the heats
_LEAST_FINAL, _FINAL = 2, 4  # It decides on all the gains at once.


class BudgetSplit(NamedTuple):
    search_seconds: float
    heats: int  # in the play-off


def race_seconds(budget: float) -> float:
    """Returns the seconds for each build in a race."""
    return min(_LONGEST_RACE_SECONDS, _FOR_A_RACE * budget)


def final_seconds(budget: float, elapsed: float, run_seconds: float) -> float:
    """Returns the seconds for the last race, which takes up what the others left."""
    return min(
        max(budget - elapsed, _LEAST_FINAL * race_seconds(budget)), _FINAL * _racing(budget, run_seconds)
    )


def _racing(budget: float, run_seconds: float) -> float:
    """Returns a build's real time in a race: a slow model's fewest rounds outlast `race_seconds`."""
    return max(race_seconds(budget), (FEWEST_ROUNDS + 1) * run_seconds)


def divide(
    budget: float, elapsed: float, build_seconds: float, run_seconds: float, most_heats: int
) -> BudgetSplit:
    """Divides the budget, given a model's times to build and run. Heats are cut before the search is."""
    racing, building = _racing(budget, run_seconds), _LATER_BUILD * build_seconds
    each_heat = building + racing
    committed = elapsed + building + (_HOLDER + _FINAL) * racing
    spare = (1 - _LEAST_FOR_SEARCHING) * budget - committed
    heats = int(max(1, min(most_heats, spare / each_heat)))
    return BudgetSplit(max(budget - committed - heats * each_heat, _LEAST_FOR_SEARCHING * budget), heats)
