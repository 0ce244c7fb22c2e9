import math
import random
from functools import cache

import pytest

from glasswork.debug.search.shrinking import shrink


def counted(fails):
    """The test, remembering its answers as the real ones do, and its cache."""
    known = cache(lambda items: fails(set(items)))
    return lambda items: known(tuple(items)), known


@pytest.mark.parametrize("culprits", [1, 2, 3])
def test_each_culprit_takes_a_logarithm_of_tests(culprits):
    for seed in range(100):
        wanted = set(random.Random(seed).sample(range(1000), culprits))
        fails, known = counted(wanted.issubset)
        assert shrink(range(1000), fails) == (sorted(wanted), True)
        assert known.cache_info().misses <= culprits * (math.log2(1000) + 2)


def test_whatever_the_test_the_result_fails_and_has_nothing_to_spare():
    for seed in range(200):
        fails, _ = counted(
            lambda x, seed=seed: len(x) == 12 or random.Random(f"{seed}{sorted(x)}").random() < 0.4
        )
        items, is_minimal = shrink(range(12), fails)
        assert is_minimal and fails(items)
        assert len(items) == 1 or not any(fails([x for x in items if x != spare]) for spare in items)


def test_sets_that_cannot_be_tested_are_stepped_round():
    assert shrink(range(100), lambda x: None if 30 < len(x) < 70 else 80 in x) == ([80], True)


def test_a_result_that_rests_on_an_untestable_set_is_not_called_minimal():
    assert shrink(range(8), lambda x: None if (3 in x) != (4 in x) else 4 in x) == ([3, 4], False)


def test_a_limit_keeps_all_that_was_not_ruled_out():
    items, is_minimal = shrink(range(100), set(range(20, 60)).issubset, most=2)
    assert (items, is_minimal) == (list(range(20, 60)), False)
