import math

import pytest

from glasswork.tuner.search.timetable import divide, final_seconds


def test_a_quick_model_gets_every_heat_and_most_of_the_budget():
    seconds, heats = divide(60, 1, 0.3, 0.01, 4)
    # 1 s has gone. Five more builds take 0.21 s each, and nine lengths of a race 0.9 s each.
    assert (seconds, heats) == (pytest.approx(60 - 1 - 5 * 0.21 - 9 * 0.9), 4)


def test_a_slower_model_gives_up_heats_before_its_search_falls_to_the_least():
    seconds, heats = divide(60, 8, 4, 0.2, 4)
    # A build takes 2.8 s and a race 1.6 s, so a fourth heat would leave less than 24 s.
    assert (seconds, heats) == (pytest.approx(60 - 8 - 4 * 2.8 - 8 * 1.6), 3)


@pytest.mark.parametrize(("elapsed", "heats"), [(7.5, 4), (7.7, 3), (11.9, 3), (12.1, 2), (16.5, 1)])
def test_a_heat_is_given_up_just_when_it_no_longer_fits(elapsed, heats):
    assert divide(60, elapsed, 4, 0.2, 9).heats == heats


def test_a_model_that_takes_the_whole_budget_to_build_is_still_searched():
    assert divide(60, 70, 60, 1, 4) == (24, 1)


def test_trials_alone_set_no_limit_on_the_search_and_one_on_the_races():
    assert divide(math.inf, 5, 4, 0.2, 3) == (math.inf, 3)
    assert final_seconds(math.inf, 1000, 0.01) == 8


@pytest.mark.parametrize(("elapsed", "seconds"), [(30, 3.6), (57, 3), (70, 1.8)])
def test_the_last_race_takes_what_is_left_within_limits(elapsed, seconds):
    assert final_seconds(60, elapsed, 0.01) == pytest.approx(seconds)


def test_a_slow_models_last_race_gets_more_of_what_is_left():
    assert final_seconds(60, 50, 0.25) == 8 and final_seconds(60, 55, 0.25) == 5
