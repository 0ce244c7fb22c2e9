import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

from glasswork.errors import BoundsError
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import symbol
from glasswork.ir.node import constant
from glasswork.trace.programs import program_from_json, program_to_json
from tests.support.compiled import (
    assert_close,
    checked,
    compile_for,
    given,
    graph_of,
    learned,
    parameters_for,
    run_program,
)


def stored_and_read(program):
    """By way of a trace, which holds no code, and then of the cache."""
    traced = program_from_json(json.loads(json.dumps(program_to_json(program))))
    return pickle.loads(pickle.dumps(replace(traced, kernels=program.kernels, driver=program.driver)))


def embedding(name):
    ids = given("ids", symbol(name, 1, 99), dtype=DType.i64)
    table = learned("table", 10, 8) + constant(np.arange(80).reshape(10, 8), DType.f32)
    rows = ops.gather(table, [ids], 0)
    return graph_of({"embed": rows}, y=ops.contract(rows, learned("w", 8, 24), "mk,kn->mn"))


@pytest.mark.parametrize("name", ["n", "batch size", "past + 1", "it's", "7", "lambda", "i0", "r0", "task."])
def test_a_stored_program_runs_at_any_size_whatever_its_symbol_is_called(name):
    graph = embedding(name)
    program = compile_for(graph)
    copy = stored_and_read(program)
    assert (copy.main, copy.prepared, copy.driver) == (program.main, program.prepared, program.driver)
    for sizes in ({name: 1}, {name: 37}):
        parameters = parameters_for(graph, sizes)
        assert_close(run_program(copy, graph, parameters, sizes), graph, parameters, sizes)


@pytest.mark.parametrize(("name", "last"), [("i0", 23), ("r0", 7)])
def test_a_symbol_may_have_the_name_and_the_bounds_of_an_axis(name, last):
    graph = graph_of(y=ops.contract(given("x", symbol(name, 0, last), 8), learned("w", 8, 24), "mk,kn->mn"))
    (step,) = checked(graph, sizes={name: 5}).steps
    assert step.symbols == (name,)


def test_a_stored_program_still_names_the_layer_that_fails():
    graph = embedding("n")
    parameters = parameters_for(graph, {"n": 1}) | {"ids": np.array([10])}
    with pytest.raises(BoundsError, match="layer 'embed'"):
        run_program(stored_and_read(compile_for(graph)), graph, parameters, {"n": 1})


def test_a_program_holds_no_weights():
    program = compile_for(
        graph_of(y=ops.contract(given("x", 4, 2048), learned("w", 2048, 2048), "mk,kn->mn"))
    )
    assert len(pickle.dumps(program)) < 2048 * 2048 // 16


def test_a_step_counts_its_work_and_its_traffic():
    (step,) = compile_for(graph_of(y=ops.contract(given("a", 5, 7), given("b", 7, 3), "mk,kn->mn"))).steps
    assert (step.flops, step.traffic) == (2 * 5 * 7 * 3, 4 * (5 * 7 + 7 * 3 + 5 * 3))


def test_a_gather_is_not_charged_for_its_whole_table():
    rows = ops.gather(learned("table", 50_000, 8), [given("ids", 3, dtype=DType.i64)], 0)
    (step,) = compile_for(graph_of(y=rows)).steps
    assert step.traffic == 3 * 8 + 2 * (3 * 8 * 4)


def test_a_step_that_reads_a_part_of_a_buffer_counts_only_that_part():
    (step,) = compile_for(graph_of(y=-ops.slice_(given("x", 1000, 8), (5, 0), (3, 8)))).steps
    assert step.traffic == 2 * (3 * 8 * 4)
