"""What default tactics promise, whatever their sizes: accurate sums, shared work, and any extent."""

import numpy as np
import pytest

from glasswork.devices.cpu.targets import find_target
from glasswork.graph.reductions import softmax
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import evaluate, symbol
from glasswork.ir.op import Op
from tests.support.compiled import (
    LEVELS,
    RUNNABLE,
    assert_close,
    compile_for,
    given,
    graph_of,
    learned,
    parameters_for,
    run_graph,
)
from tests.support.guarded import run_guarded_at

LONG = 10**7
N = symbol("n", 0)


@pytest.fixture(scope="module", params=["equal", "random"])
def terms(request):
    """Added one by one in float32, the equal ones would be 9% off."""
    if request.param == "equal":
        return np.full(LONG, 0.1, np.float32)
    return np.random.default_rng(0).random(LONG, np.float32)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((LONG,), [0]), ((N,), [0]), ((2, LONG // 2), [1]), ((LONG // 4, 4), [0]), ((2000, 2, 2500), [0, 2])],
    ids=str,
)
def test_a_long_sum_is_accurate(terms, shape, axes):
    x = terms.reshape([evaluate(extent, {"n": LONG}) for extent in shape])
    graph = graph_of(y=ops.reduce(given("x", *shape), Op.ADD, axes))
    got = run_graph(graph, {"x": x}, sizes={"n": LONG})["y"]
    np.testing.assert_allclose(got, x.sum(tuple(axes), np.float64), rtol=5e-6)


def test_a_long_dot_product_is_accurate(terms):
    graph = graph_of(y=ops.contract(given("a", LONG), given("b", LONG), "k,k->"))
    got = run_graph(graph, {"a": terms, "b": terms})["y"]
    np.testing.assert_allclose(got, np.square(terms, dtype=np.float64).sum(), rtol=1e-4)


@pytest.mark.parametrize("dtype", [DType.f16, DType.bf16], ids=lambda dtype: dtype.name)
def test_halves_are_summed_in_float32(dtype):
    graph = graph_of(y=ops.reduce(given("x", 32768, 2, dtype=dtype), Op.ADD, [0]))
    assert run_graph(graph, {"x": np.ones((32768, 2), dtype.numpy)})["y"].tolist() == [32768, 32768]


@pytest.mark.parametrize("target", LEVELS)
def test_large_steps_have_work_for_every_core_and_a_tiny_one_is_one_task(target):
    x = given("x", 512, 1024)
    product = ops.contract(x, learned("w", 1024, 1024), "mk,kn->mn")
    graph = graph_of(product=product, map=x + 1, rows=softmax(x, [1]), tiny=given("z", 40) + 1)
    tasks = {step.layers[0]: step.tasks for step in compile_for(graph, target).steps}
    assert tasks.pop("tiny") == 1
    assert min(tasks.values()) >= find_target(target).cores


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize(
    "node",
    [
        ops.contract(given("a", N, 20), learned("w", 20, 35), "mk,kn->mn"),
        ops.contract(given("a", 9, 20), given("b", N, 20), "mk,nk->mn"),
        ops.contract(given("a", 9, N), given("b", N, 35), "mk,kn->mn"),
        softmax(given("a", 3, N), [1]),
        ops.permute(given("a", N, 19), [1, 0]),
    ],
    ids=["rows", "columns", "depth", "softmax", "transpose"],
)
def test_one_kernel_serves_every_extent(node, target):
    graph = graph_of(y=node)
    calls = [(parameters_for(graph, {"n": n}), {"n": n}) for n in (*range(18), 31, 33, 47, 64, 65, 129, 300)]
    for call, got in zip(calls, run_guarded_at(compile_for(graph, target), calls), strict=True):
        assert_close(got, graph, *call)
