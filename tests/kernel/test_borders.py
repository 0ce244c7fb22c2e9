"""The kernel that writes the inside of a pad fills its borders too."""

import numpy as np
import pytest

from glasswork.ir import ops
from glasswork.ir.index import symbol
from tests.support.compiled import compile_for, given, graph_of, parameters_for, run_program
from tests.support.guarded import run_guarded

WIDTHS = [(1, 2), (0, 3), (17, 1)]
GRAPH = graph_of(y=ops.pad(given("x", 3, symbol("n"), 37) * 2, WIDTHS, 7))


@pytest.mark.parametrize("n", [1, 7, 1100])
def test_the_tasks_share_out_borders_of_any_size(n):
    parameters, program = parameters_for(GRAPH, {"n": n}), compile_for(GRAPH)
    assert len(program.steps) == 1
    got = run_guarded(program, parameters, {"n": n})
    np.testing.assert_array_equal(got["y"], np.pad(parameters["x"] * 2, WIDTHS, constant_values=7))


def test_so_do_the_threads_of_a_gpu(gpu):
    program = compile_for(GRAPH, gpu)
    assert len(program.steps) == 1
    for n in (1, 7, 1100):
        parameters = parameters_for(GRAPH, {"n": n})
        got = run_program(program, GRAPH, parameters, {"n": n}, target=gpu)
        np.testing.assert_array_equal(got["y"], np.pad(parameters["x"] * 2, WIDTHS, constant_values=7))
