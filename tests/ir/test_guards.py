import itertools

import pytest

from glasswork.ir.guards import Assumptions
from glasswork.ir.index import evaluate, symbol

N, M = symbol("n", 1, 8), symbol("m")
QUESTIONS = {"at_most": lambda a, b: a <= b, "equal": lambda a, b: a == b, "minimum": min, "maximum": max}
POINTS = [{"n": n, "m": m} for n in range(1, 9) for m in (1, 2, 4, 9)]


@pytest.mark.parametrize("question", QUESTIONS)
def test_an_answer_is_right_wherever_its_guards_hold(question):
    for (a, b), hints in itertools.product(
        itertools.product([N, M, 4, N // 2, N + M], repeat=2), POINTS[::3]
    ):
        assume = Assumptions(hints)
        answer = getattr(assume, question)(a, b)
        covered = [sizes for sizes in POINTS if all(guard.holds(sizes) for guard in assume.guards)]
        assert hints in covered
        for sizes in covered:
            assert evaluate(answer, sizes) == QUESTIONS[question](evaluate(a, sizes), evaluate(b, sizes))


def test_what_the_bounds_prove_needs_no_guard():
    assume = Assumptions({"n": 8, "m": 1})
    assert assume.at_most(N, 8)
    assert not assume.equal(N + M, N)
    assert (assume.minimum(N, 8), assume.minimum(8, N), assume.maximum(M, 1)) == (N, N, M)
    assert assume.guards == []


def test_fixing_a_size_guards_it_once():
    assume = Assumptions({"n": 3})
    assert assume.fix(N) == assume.fix(N) == 3
    assert list(map(str, assume.guards)) == ["n - 3 == 0"]
