import math

import numpy as np
import pytest

from benchmarks.stats import CHUNK, interleave, median_ratio, relative_error, speedups, turns


def test_relative_error_is_the_ratio_of_norms():
    got, want = np.random.default_rng(0).standard_normal((2, 5, CHUNK // 2))
    assert relative_error(got, want) == pytest.approx(np.linalg.norm(got - want) / np.linalg.norm(want))


@pytest.mark.parametrize("got", [[1, np.nan], [1, np.inf], [1], [[1, 1]]])
def test_a_nan_or_a_shape_that_would_broadcast_is_infinitely_wrong(got):
    assert relative_error(np.array(got), np.ones(2)) == math.inf


def test_each_round_is_compared_with_its_own_fastest_peer():
    assert speedups([1, 2, 4], [[3, 2, 20], [2, 8, 2]]) == [2, 1, 0.5]


def test_the_median_is_of_ratios_and_not_a_ratio_of_medians():
    assert median_ratio([2, 4, 30], [1, 8, 10]) == 2


def test_rounds_must_pair_up():
    with pytest.raises(ValueError):
        speedups([1, 2], [[1, 2], [1]])


def test_everyone_takes_every_place_in_turn():
    assert ["".join(turns("abc", number)) for number in range(4)] == ["abc", "bca", "cab", "abc"]


def test_interleaved_results_go_to_their_players():
    clock = iter(range(4))
    assert interleave(dict.fromkeys("ab", lambda: next(clock)), 2) == {"a": [0, 3], "b": [1, 2]}
