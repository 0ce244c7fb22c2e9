import math

import pytest

from glasswork.tuner.search.timetable import divide, final_seconds


def test_a_quick_model_gets_every_heat_and_most_of_the_budget():
    seconds, heats = divide(60, 1, 0.3, 0.01, 4)
    assert heats == 4 and 40 < seconds < 59


def test_a_slower_model_gives_up_heats_before_its_search_falls_to_the_least():
    seconds, heats = divide(60, 8, 4, 0.2, 4)
    assert 1 < heats < 4 and seconds >= 24


def test_a_model_that_takes_the_whole_budget_to_build_is_still_searched():
    assert divide(60, 70, 60, 1, 4) == (24, 1)


def test_trials_alone_set_no_limit_on_the_search_and_one_on_the_races():
    assert divide(math.inf, 5, 4, 0.2, 3) == (math.inf, 3)
    assert final_seconds(math.inf, 1000, 0.01) < 10


@pytest.mark.parametrize(("elapsed", "seconds"), [(30, 3.6), (57, 3), (70, 1.8)])
def test_the_last_race_takes_what_is_left_within_limits(elapsed, seconds):
    assert final_seconds(60, elapsed, 0.01) == pytest.approx(seconds)


def test_a_slow_models_last_race_gets_more_of_what_is_left():
    assert final_seconds(60, 50, 0.25) == 8 and final_seconds(60, 55, 0.25) == 5
