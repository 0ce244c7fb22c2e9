import numpy as np
import pytest

from glasswork.debug.values import watch
from glasswork.execute.weights import WeightStore
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.graph import Graph
from glasswork.ir.index import symbol
from glasswork.passes.rules import simplify
from glasswork.reference import interpret
from tests.support.compiled import (
    assert_same_bits,
    compile_for,
    given,
    graph_of,
    learned,
    parameters_for,
    run_program,
    weight_data,
)


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_each_stored_value_is_seen_whole_in_its_own_order_of_axes(seed):
    """Rows of 512 floats are padded, and a concatenation is written by two steps."""
    first = ops.contract(given("x", symbol("n", 1, 9), 8), learned("a", 8, 512), "mk,kn->mn")
    joined = ops.concat([first * 2, abs(first)], 1)
    second = ops.contract(joined, learned("b", 1024, 4), "mk,kn->mn")
    graph, sizes, seen = graph_of({"first": first, "joined": joined}, y=second), {"n": 5}, {}
    parameters = parameters_for(graph, sizes)
    program = compile_for(graph, choices=Choices(seed=seed))

    def see(written):
        assert written.name not in seen
        seen[written.name] = written.array.copy()

    outputs = watch(program, weight_data(graph, parameters), WeightStore(None), parameters, sizes, 2, see)
    assert_same_bits(outputs, run_program(program, graph, parameters, sizes))
    assert {"first", "joined", "y"} <= seen.keys()
    nodes = {name: node for node, name in simplify(graph, Choices()).names.items() if name in seen}
    for name, want in interpret(Graph(graph.inputs, nodes), parameters, sizes).items():
        np.testing.assert_allclose(seen[name], want, rtol=1e-4, atol=1e-4, strict=True)
