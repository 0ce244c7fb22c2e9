import numpy as np
import pytest

from glasswork.debug.values import watch
from glasswork.engine.engine import Engine, GraphKey
from glasswork.engine.options import resolve
from glasswork.engine.plan import EnginePlan
from glasswork.engine.weights import WeightSet
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.graph import Graph
from glasswork.ir.index import symbol
from glasswork.ir.text import hash_graph
from glasswork.passes.rules import simplify
from glasswork.program.observing import Origin
from glasswork.reference import interpret
from tests.support.compiled import (
    assert_same_bits,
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
    engine, key = Engine(resolve({}), seed), GraphKey(hash_graph(graph))
    plan = EnginePlan(engine, key, graph, Origin("test"), WeightSet(), None, is_resident=False)
    plan.weights.data |= weight_data(graph, parameters)

    def see(written):
        assert written.name not in seen
        seen[written.name] = written.array.copy()

    outputs = watch(plan, parameters, sizes, see)
    assert_same_bits(outputs, run_program(plan.program, graph, parameters, sizes))
    assert {"first", "joined", "y"} <= seen.keys()
    nodes = {name: node for node, name in simplify(graph, Choices()).names.items() if name in seen}
    for name, want in interpret(Graph(graph.inputs, nodes), parameters, sizes).items():
        np.testing.assert_allclose(seen[name], want, rtol=1e-4, atol=1e-4, strict=True)
