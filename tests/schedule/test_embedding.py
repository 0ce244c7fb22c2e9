"""A value that is read elsewhere too is not copied into its pad or concatenation."""

import pytest

from glasswork.graph.movement import narrow
from glasswork.graph.pooling import max_pool
from glasswork.graph.windows import Sweep
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import symbol
from glasswork.ir.node import constant
from glasswork.ir.op import Op
from tests.support.compiled import (
    assert_close,
    checked,
    compile_for,
    given,
    graph_of,
    parameters_for,
    schedule_for,
)
from tests.support.guarded import run_guarded

X = given("x", symbol("n"), 1, 5, 19)
SKIP = ops.exp(X)
DOWN = SKIP * 2


def total(*values):
    sums = [ops.reduce(value * value, Op.ADD, range(1, value.rank)) for value in values]
    return graph_of(y=sum(sums[1:], sums[0]))


INNER = ops.concat([SKIP, DOWN], 2)
GRAPHS = {
    "pad": total(ops.pad(ops.permute(SKIP, (0, 3, 1, 2)), [(0, 0), (1, 2), (1, 0), (0, 3)], 7), SKIP),
    "concat": total(INNER, DOWN),
    "nested": total(ops.pad(ops.concat([X + 1, INNER], 2), [(0, 0), (0, 1), (2, 2), (1, 1)]), INNER, DOWN),
}


def copies(graph, choices=None):
    stages = [
        stage for step in schedule_for(graph, choices=choices).plan.steps for stage in step.kernel.stages
    ]
    return sum(stage.value.op is Op.LOAD for stage in stages)


@pytest.mark.parametrize("name", GRAPHS)
def test_no_step_copies_it(name):
    assert copies(GRAPHS[name]) == 0 < copies(GRAPHS[name], Choices(disabled=["embed"]))


@pytest.mark.parametrize("seed", [None, 1, 2, 3])
@pytest.mark.parametrize("name", GRAPHS)
def test_the_result_is_the_reference(name, seed):
    graph, sizes = GRAPHS[name], {"n": 3}
    parameters = parameters_for(graph, sizes)
    got = run_guarded(compile_for(graph, choices=Choices(seed=seed)), parameters, sizes)
    assert_close(got, graph, parameters, sizes)


def test_a_value_lies_in_one_host_only_and_an_output_in_none():
    twice = total(ops.concat([SKIP, SKIP], 2), ops.pad(SKIP, [(0, 0), (0, 0), (1, 1), (0, 0)]))
    assert copies(twice) == 2
    assert copies(graph_of(y=ops.exp(ops.pad(SKIP, [(0, 0), (0, 0), (1, 1), (0, 0)])), z=SKIP)) == 1


def fills(graph):
    """The steps that read nothing."""
    return sum(not any(x.loads for x in step.kernel.stages) for step in schedule_for(graph).plan.steps)


@pytest.mark.parametrize("name", ["pad", "nested"])
def test_no_step_only_fills_borders(name):
    assert fills(GRAPHS[name]) == 0


def test_an_inside_that_may_be_empty_does_not_take_the_borders():
    graph, sizes = graph_of(y=ops.pad(ops.exp(given("x", symbol("n", 0), 4)), [(1, 2), (0, 0)], 7)), {"n": 0}
    parameters = parameters_for(graph, sizes)
    assert_close(run_guarded(compile_for(graph), parameters, sizes), graph, parameters, sizes)


@pytest.mark.parametrize("seed", [None, 1, 2, 3])
def test_a_padded_input_is_a_temporary_of_the_pool_that_reads_it(seed):
    x, sizes = given("x", 2, 19, 9, symbol("n", 3)), {"n": 11}
    graph = graph_of(y=max_pool(x, [Sweep(3, 2, before=1, after=1)] * 2, Assumptions(sizes)))
    parameters, program = parameters_for(graph, sizes), compile_for(graph, choices=Choices(seed=seed))
    assert seed or len(program.steps) == 1
    assert_close(run_guarded(program, parameters, sizes), graph, parameters, sizes)


def test_an_axis_with_a_border_is_not_shared_although_it_is_read_in_step():
    padded = ops.pad(given("x", 6, 20), [(1, 0), (1, 1)], 7)
    checked(graph_of(y=ops.reduce(narrow(padded, 0, 0, 6), Op.ADD, [1])))


@pytest.mark.parametrize("widths", [[(0, 0), (0, 3)], [(0, 0), (1, 1)], [(1, 2), (1, 1)]], ids=str)
def test_a_constant_that_is_padded_with_an_input(widths):
    padded = ops.pad(ops.full((6, 20), constant(2, DType.f32)), widths, given("fill"))
    checked(graph_of(y=ops.reduce(padded, Op.ADD, [1])))
