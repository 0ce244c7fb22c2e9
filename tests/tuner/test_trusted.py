"""The trusted result and the tactics of the space agree with each other, on every kind of kernel."""

from dataclasses import replace
from random import Random

import pytest

from glasswork.devices.cpu.targets import find_target
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.schedule.plan import Step
from glasswork.tuner.measure.bench import RejectedError
from glasswork.tuner.measure.fixtures import make_fixture
from glasswork.tuner.space.decisions import decisions, naive_tactic
from tests.support.compiled import schedule_for
from tests.support.random_attention import random_attention
from tests.support.random_graphs import random_case


def check(bench, seed):
    case = random_case(seed)
    return check_plan(bench, schedule_for(case.graph).plan, case.sizes, Random(seed))


def check_plan(bench, plan, sizes, random):
    """Returns how many of the plan's kernels were compared."""
    steps = [step for step in plan.steps if isinstance(step, Step) and step.origin]
    for step in steps:
        _, kernel, nbytes = step.origin
        fixture = make_fixture(kernel, nbytes, sizes)
        drawn = naive_tactic(kernel)
        for decision in decisions(kernel, find_target("native"), 2, sizes):
            drawn = random.choice([drawn, *decision.options(drawn).values()])
        for tactic in (step.tactic, drawn):
            bench.admit(*bench.compile(tactic, [fixture]))  # This raises if the two disagree.
        for answer in (x for x in fixture.answers if x.want):
            flips = 1 if kernel.buffer(answer.name).dtype is DType.bool else 0x41
            wrong = answer._replace(want=bytes(byte ^ flips for byte in answer.want))
            other = replace(fixture, answers=[wrong if x is answer else x for x in fixture.answers])
            with pytest.raises(RejectedError, match="its result is wrong"):
                bench.admit(*bench.compile(step.tactic, [other]))
    bench.keep_only([])
    return len(steps)


@pytest.mark.parametrize(
    "first", [0, 4, 8, *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 200, 4))]
)
def test_right_code_is_admitted_and_would_not_be_against_another_result(bench, first):
    assert sum(check(bench, seed) for seed in range(first, first + 4)) > 0


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 12))])
def test_attention_in_chunks_is_admitted_too(bench, seed):
    graph, sizes = random_attention(seed)
    plan = schedule_for(graph, choices=Choices(defaults={"chunks": 3})).plan
    assert check_plan(bench, plan, sizes[seed % len(sizes)], Random(seed)) >= 2
