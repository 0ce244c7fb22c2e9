"""The trusted result and the tactics of the space agree with each other, on every kind of kernel."""

from dataclasses import replace
from random import Random

import pytest

from glasswork.devices.cpu.targets import find_target
from glasswork.graph.reductions import mean, restore
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.node import make
from glasswork.ir.op import Op
from glasswork.schedule.plan import Step
from glasswork.tuner.measure.bench import RejectedError
from glasswork.tuner.measure.fixtures import make_fixture
from glasswork.tuner.space.decisions import decisions, naive_tactic
from tests.support.compiled import given, graph_of, schedule_for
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


def admit_default(bench, graph):
    """Returns the answers that the last kernel's default tactic has met."""
    step = schedule_for(graph).plan.steps[-1]
    fixture = make_fixture(step.origin.kernel, step.origin.nbytes, {})
    bench.admit(*bench.compile(step.tactic, [fixture]))
    return fixture.answers


def test_a_scatter_that_adds_integers_has_to_be_exact(bench):
    table, updates = given("table", 9, dtype=DType.i32), given("updates", 20, dtype=DType.i32)
    y = make(Op.SCATTER, table, updates, given("at", 20, dtype=DType.i64), axis=0, kind=Op.ADD)
    assert [x.tolerance for x in admit_default(bench, graph_of(y=y))] == [()]


def test_codes_may_be_one_off_only_after_an_inexact_sum(bench):
    x = given("x", 40, 96)
    for rows, tolerance in ((x, ()), (x - restore(mean(x, [1]), [1], x.shape), (0, 1))):
        codes = ops.cast(make(Op.ROUND, rows * 50), DType.i8)
        assert [answer.tolerance for answer in admit_default(bench, graph_of(y=codes))] == [tolerance]
