"""Sums that a softmax weights, but that are unlike the usual attention, stay right in chunks."""

import numpy as np

from glasswork.graph.reductions import softmax
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.index import symbol
from glasswork.ir.node import walk
from glasswork.ir.op import Op
from tests.support.compiled import checked, given, graph_of, parameters_for, run_program


def weights_over(keys):
    return softmax(ops.contract(given("q", 3, 2, 16), given("k", 3, keys, 16), "hqd,hkd->hqk"), [2])


def test_a_sum_over_no_keys_is_zero():
    keys = symbol("keys", 0)
    graph = graph_of(y=ops.contract(weights_over(keys), given("v", 3, keys, 16), "hqk,hkd->hqd"))
    program = checked(graph, choices=Choices({"y": {"chunks": 3}}), sizes={"keys": 50})
    assert len(program.steps) == 2
    got = run_program(program, graph, parameters_for(graph, {"keys": 0}), {"keys": 0})
    np.testing.assert_array_equal(got["y"], np.zeros((3, 2, 16), np.float32), strict=True)


def test_values_that_the_softmax_makes_are_not_cut_into_chunks():
    """Each chunk's powers are relative to its own maximum."""
    weights = weights_over(100)
    (powers,) = [node for node in walk([weights]) if node.op is Op.EXP]
    graph = graph_of(y=ops.contract(weights, powers, "hqk,hqk->hq"))
    assert len(checked(graph, choices=Choices({"y": {"chunks": 3}})).steps) == 1
