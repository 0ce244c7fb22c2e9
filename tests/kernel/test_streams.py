"""Kernels that outgrow the caches get blocks of their own, which must still cover every element once."""

import numpy as np
import pytest

from glasswork.ir import ops
from glasswork.ir.index import evaluate, symbol
from tests.support.compiled import checked, compile_for, given, graph_of, schedule_for
from tests.support.guarded import run_guarded

N = symbol("n", 1000)


@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((3, 1001, 19, 33), (0, 2, 1, 3)),
        ((3, 19, N, 33), (2, 0, 1, 3)),
        ((1203, 1501), (1, 0)),
        ((2048, 1024), (1, 0)),
        ((N, 2048), (1, 0)),
        ((2, 96, 9001), (0, 2, 1)),
    ],
    ids=str,
)
def test_a_large_permutation(shape, order):
    sizes = {"n": 1003} if N in shape else {}
    shape_now = [evaluate(extent, sizes) for extent in shape]
    x = np.arange(np.prod(shape_now), dtype=np.float32).reshape(shape_now)
    graph = graph_of(y=ops.permute(given("x", *shape), order))
    assert schedule_for(graph).plan.steps[0].tactic.order
    np.testing.assert_array_equal(run_guarded(compile_for(graph), {"x": x}, sizes)["y"], x.transpose(order))


def test_a_large_polynomial_looks_ahead():
    (listing,) = checked(graph_of(y=ops.exp(given("x", 2001, 1003)))).listings.values()
    assert "prefetch" in listing.source
