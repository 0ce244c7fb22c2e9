"""Divides a budget between searching, and the races of the whole model that confirm what was found."""

from __future__ import annotations

from typing import NamedTuple

from glasswork.tuner.races import FEWEST_ROUNDS

# Parts of the budget
_FOR_A_RACE, _LEAST_FOR_SEARCHING = 0.015, 0.4
_LONGEST_RACE_SECONDS = 2.0

# Lengths of races, as multiples of `race_seconds`
GLANCE = 0.25  # one that only weighs kernels, or whose winner will race again
_HOLDER = 1  # in the play-off, beside the heats
_LEAST_FINAL, _FINAL = 2, 4  # It decides on all the gains at once.


class Timetable(NamedTuple):
    search_seconds: float
    heats: int  # in the play-off


def race_seconds(budget: float) -> float:
    """For each build in a race."""
    return min(_LONGEST_RACE_SECONDS, _FOR_A_RACE * budget)


def final_seconds(budget: float, elapsed: float) -> float:
    """For the last race, which takes up what the others left."""
    return min(max(budget - elapsed, _LEAST_FINAL * race_seconds(budget)), _FINAL * race_seconds(budget))


def divide(
    budget: float, elapsed: float, build_seconds: float, run_seconds: float, most_heats: int
) -> Timetable:
    """For a model that takes so long to build, and to run. Heats are given up before the search is cut."""
    racing = max(race_seconds(budget), (FEWEST_ROUNDS + 1) * run_seconds)
    each_heat = build_seconds + racing
    committed = elapsed + build_seconds + (_HOLDER + _FINAL) * racing
    spare = (1 - _LEAST_FOR_SEARCHING) * budget - committed
    heats = int(max(1, min(most_heats, spare / each_heat)))
    return Timetable(max(budget - committed - heats * each_heat, _LEAST_FOR_SEARCHING * budget), heats)
