import random

import pytest

from glasswork.debug.traces.pairing import StepMatch, differing_steps
from glasswork.trace.model import Step


def plan(*steps):
    """Each step is its kernel and then its layers."""
    words = [step.split() for step in steps]
    return [Step("kernel", key, tuple(layers), (), "f32[]", (), (), (), 1, 0, 0) for key, *layers in words]


@pytest.mark.parametrize(
    ("a", "b", "groups"),
    [
        pytest.param(["k fc", "l act"], ["k fc", "m act"], [([1], [1])], id="changed"),
        pytest.param(["k fc"], ["n pad", "k fc"], [([], [0])], id="added"),
        pytest.param(["k fc act", "z end"], ["l fc", "m act", "z end"], [([0], [0, 1])], id="split"),
        pytest.param(["k fc act"], ["l act fc"], [([0], [0])], id="another anchor"),
        pytest.param(["k a b", "l c"], ["m a", "n c b"], [([0], [0]), ([1], [1])], id="a moved epilogue"),
        pytest.param(["k a", "l b c"], ["m a b", "n c"], [([0, 1], [0, 1])], id="regrouped"),
        pytest.param(["k old", "l x"], ["k new", "m x"], [([1], [1])], id="renamed"),
        pytest.param(["k a", "l b"], ["l b", "k a"], [], id="reordered"),
        pytest.param(["k s", "l s"], ["m s", "n s"], [([0], [0]), ([1], [1])], id="steps of one layer"),
        pytest.param(
            ["m mask", "k h0", "k h1"],
            ["l h0 mask", "l h1 mask"],
            [([0], []), ([1], [0]), ([2], [1])],
            id="recomputed",
        ),
    ],
)
def test_steps_are_grouped_by_their_layers(a, b, groups):
    assert set(differing_steps(plan(*a), plan(*b))) == {StepMatch(tuple(x), tuple(y)) for x, y in groups}
    assert set(differing_steps(plan(*b), plan(*a))) == {StepMatch(tuple(y), tuple(x)) for x, y in groups}


def test_no_step_is_lost_or_counted_twice():
    draw = random.Random(0)

    def any_plan():
        steps = ([draw.choice("klm"), *draw.sample("abcdefg", draw.randint(1, 3))] for _ in range(8))
        return plan(*map(" ".join, steps))[: draw.randint(0, 8)]

    for _ in range(300):
        plans = any_plan(), any_plan()
        groups, unchanged = differing_steps(*plans), []
        for side, steps in enumerate(plans):
            named = [number for group in groups for number in group[side]]
            assert len(named) == len(set(named))
            unchanged.append(sorted(step.kernel for k, step in enumerate(steps) if k not in named))
        assert unchanged[0] == unchanged[1]
