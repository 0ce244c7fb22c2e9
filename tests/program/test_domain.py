import itertools
import random

import pytest

from glasswork.ir.guards import Assumptions
from glasswork.program.domain import Domain, Range, dims, split_zeros, uncovered

QUESTIONS = [
    lambda assume, a, b: assume.at_most(a, 5),
    lambda assume, a, b: assume.at_most(a * b, 40),
    lambda assume, a, b: assume.equal(a, b),
    lambda assume, a, b: assume.equal(b, 1),
    lambda assume, a, b: assume.equal((a + b) % 3, 0),
    lambda assume, a, b: assume.at_most(a + 1, b) and assume.at_most(20 // (b - a), 4),
]


def cover(box, questions):
    """As a front end does: asks its questions at each size that is handed out."""
    domains = []
    for sizes in uncovered(box, domains):
        assume = Assumptions(sizes)
        for question in questions:
            question(assume, *dims(box).values())
        domains.append(Domain(box, tuple(assume.guards)))
    return domains


def points(box):
    every = itertools.product(*(range(low, high + 1) for low, high in box.values()))
    return [dict(zip(box, values, strict=True)) for values in every]


@pytest.mark.parametrize("seed", range(25))
def test_each_size_ends_up_in_exactly_one_domain(seed):
    rng = random.Random(seed)
    box = {name: Range(low := rng.randint(1, 4), low + rng.randint(1, 14)) for name in "ab"}
    domains = cover(box, rng.sample(QUESTIONS, 3))
    for sizes in points(box):
        assert sum(domain.contains(sizes) for domain in domains) == 1


def test_huge_ranges_are_not_enumerated():
    box = {"a": Range(1, 10**12), "b": Range(1, 10**12)}
    assert len(cover(box, [QUESTIONS[0], QUESTIONS[3]])) == 4


def test_zero_is_split_off():
    box = {"a": Range(0, 2), "b": Range(0, 1), "c": Range(0, 0), "d": Range(3, 4)}
    parts = split_zeros(box)
    assert all(low > 0 or high == 0 for part in parts for low, high in part.values())
    assert sorted((sizes for part in parts for sizes in points(part)), key=str) == points(box)


def test_an_equation_between_huge_ranges_is_not_enumerated():
    box = {name: Range(1, 10**9) for name in ("new", "past", "total")}
    both_ways = [
        lambda assume, new, past, total: assume.equal(new + past, total),
        lambda assume, new, past, total: assume.equal(total, new + past) and assume.at_most(new, total),
    ]
    assert len(cover(box, both_ways)) == 2


def test_parities_of_two_sizes_are_not_searched_in_pairs():
    box = {"a": Range(64, 3000), "b": Range(64, 3000)}
    questions = [
        lambda assume, a, b: assume.equal(a % 4, 0) and assume.equal(b % 4, 0) and assume.equal(b % 2, 0)
    ]
    assert len(cover(box, questions)) == 3
