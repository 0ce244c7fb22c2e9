"""The trusted result and the tactics of the space agree with each other, on every kind of kernel."""

from random import Random

import pytest

from glasswork.devices.cpu.targets import find_target
from glasswork.schedule.plan import Step
from glasswork.tuner.measure.fixtures import UntestableError, make_fixture
from glasswork.tuner.space.decisions import decisions, naive_tactic
from tests.support.compiled import schedule_for
from tests.support.random_graphs import random_case


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 200))]
)
def test_right_code_is_admitted(bench, seed):
    case, random = random_case(seed), Random(seed)
    for step in schedule_for(case.graph).plan.steps:
        if not isinstance(step, Step):
            continue
        _, kernel, nbytes = step.origin
        try:
            fixture = make_fixture(kernel, nbytes, case.sizes)
        except UntestableError:
            continue
        drawn = naive_tactic(kernel)
        for decision in decisions(kernel, find_target("native"), 2, case.sizes):
            drawn = random.choice([drawn, *decision.options(drawn).values()])
        for tactic in (step.tactic, drawn):
            assert bench.admit(*bench.compile(tactic, [fixture])) >= 0
    bench.keep_only([])
