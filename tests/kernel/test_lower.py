"""The blocks of a symbolic extent are evened out at run time, and must still cover every point once."""

import pytest

from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.index import symbol
from glasswork.ir.op import Op
from glasswork.kernel.backends import lower
from glasswork.kernel.emit.coverage import Cut
from glasswork.kernel.loops import Interleave, each_statement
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
    together = [x for x in each_statement(lower(step.kernel, step.tactic).body) if isinstance(x, Interleave)]
    assert max(len(x.values) for x in together) == 6
    program = compile_for(graph, choices=Choices(forced))
    for n in range(27):
        parameters = parameters_for(graph, {"n": n})
        assert_close(run_guarded(program, parameters, {"n": n}), graph, parameters, {"n": n})


def transposing_pool():
    """Its tiles are one row high, and its results are stored in squares of 8 rows."""
    x = ops.window(given("x", symbol("n", 3), 16, 8), [0], [3], [1], [1])
    graph = graph_of(y=ops.permute(ops.reduce(x, Op.ADD, [3]), [2, 0, 1]))
    how = {"vector": "i1", "lanes": 8, "defer": True}
    return graph, Choices({"y/reduce": {"tactic": {"block": {"i0": 128, "i1": "all"}, "stages": [how]}}})


def test_even_blocks_are_filled_by_the_squares_of_a_deferred_store():
    graph, choices = transposing_pool()
    program = compile_for(graph, choices=choices)
    assert choices.stale() == []
    for n in (3, 10, 11, 21, 75, 133):
        parameters = parameters_for(graph, {"n": n})
        assert_close(run_guarded(program, parameters, {"n": n}), graph, parameters, {"n": n})


def test_lowering_refuses_loops_that_leave_elements_unwritten(monkeypatch):
    monkeypatch.setattr("glasswork.kernel.cpu.lower.block_step", lambda *_: 1)
    monkeypatch.setattr(Cut, "is_in_whole_tiles", lambda *_: True)
    graph, choices = transposing_pool()
    with pytest.raises(RuntimeError, match="the loops over i0 do not cover it"):
        compile_for(graph, choices=choices)
