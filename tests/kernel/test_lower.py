"""The blocks of a symbolic extent are evened out at run time, and must still cover every point once."""

import pytest

from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.index import symbol
from glasswork.kernel.cpu.lower import lower
from glasswork.kernel.loops import Abreast, each_statement
from tests.support.compiled import assert_close, compile_for, given, graph_of, parameters_for, schedule_for
from tests.support.guarded import run_guarded


@pytest.mark.parametrize("rows", [1, 3])
def test_even_blocks_cover_every_length(rows):
    graph = graph_of(y=ops.contract(given("a", symbol("n", 0), 5), given("b", 5, 8), "mk,kn->mn"))
    how = {"vector": "i0", "lanes": 4, "tile": {"i1": rows}}
    choices = Choices({"y": {"tactic": {"block": {"i0": "all", "i1": 12}, "stages": [how]}}})
    program = compile_for(graph, choices=choices)
    assert choices.stale() == []
    for n in range(50):
        parameters = parameters_for(graph, {"n": n})
        assert_close(run_guarded(program, parameters, {"n": n}), graph, parameters, {"n": n})


def test_a_deferred_polynomial_takes_several_rows_at_once_and_still_covers_every_length():
    graph = graph_of(y=ops.exp(ops.contract(given("a", symbol("n", 0), 3), given("b", 3, 11), "mk,kn->mn")))
    how = {"vector": "i0", "lanes": 4, "tile": {"i0": 2, "i1": 6}, "defer": True}
    forced = {"y": {"tactic": {"block": {"i0": "all", "i1": 12}, "stages": [how]}}}
    (step,) = schedule_for(graph, choices=Choices(forced)).plan.steps
    together = [x for x in each_statement(lower(step.kernel, step.tactic).body) if isinstance(x, Abreast)]
    assert max(len(x.values) for x in together) == 6
    program = compile_for(graph, choices=Choices(forced))
    for n in range(27):
        parameters = parameters_for(graph, {"n": n})
        assert_close(run_guarded(program, parameters, {"n": n}), graph, parameters, {"n": n})
