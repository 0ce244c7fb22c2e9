"""Kernels that outgrow the caches get blocks of their own, which must still cover every element once."""

import numpy as np
import pytest

from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.index import evaluate, symbol
from tests.support.compiled import (
    RUNNABLE,
    checked,
    compile_for,
    given,
    graph_of,
    parameters_for,
    schedule_for,
)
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


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("shape", [(1003,), (7, 33), (5, 64), (N,)], ids=str)
def test_streamed_stores_are_right_whether_or_not_they_are_aligned(shape, target):
    """The guards put a buffer once at the start of a page, and once at the end."""
    graph = graph_of(y=ops.flip(given("x", *shape), range(len(shape) - 1)) + 1)
    how = {"vector": "i0", "lanes": 8, "tile": {"i0": 2}, "stream": True}
    choices = Choices({"y": {"tactic": {"stages": [how], "block": {"i0": 32}}}})
    program, sizes = compile_for(graph, target, choices), {"n": 1003} if N in shape else {}
    (listing,) = program.listings.values()
    assert ("nontemporal" in listing.source) == (shape != (7, 33))
    parameters = parameters_for(graph, sizes)
    got = run_guarded(program, parameters, sizes)["y"]
    np.testing.assert_array_equal(got, np.flip(parameters["x"], range(len(shape) - 1)) + 1)


def test_only_whole_lines_of_a_result_that_no_cache_holds_are_streamed():
    def is_streamed(y):
        (step,) = schedule_for(graph_of(y=y), "x86-64-v3").plan.steps
        return step.tactic.stages[-1].stream

    assert is_streamed(ops.permute(given("x", 8192, 4096), (1, 0)))
    assert not is_streamed(ops.permute(given("x", 8191, 4096), (1, 0)))
    assert not is_streamed(ops.permute(given("x", 1024, 1024), (1, 0)))
    assert not is_streamed(ops.exp(given("x", 8192, 4096)))
