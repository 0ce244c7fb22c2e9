from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from glasswork.execute.executable import Executable
from glasswork.execute.weights import WeightStore
from glasswork.graph.reductions import softmax
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.index import symbol
from glasswork.ir.node import constant
from glasswork.ir.types import Type
from tests.support.compiled import (
    assert_close,
    assert_same_bits,
    compile_for,
    given,
    graph_of,
    learned,
    parameters_for,
    run_graph,
)

PRODUCT = ops.contract(given("x", symbol("n", 0), 64), given("w", 64, 96), "mk,kn->mn")
GRAPH = graph_of(y=softmax(PRODUCT, [1]), z=ops.flip(PRODUCT, [0]))


@pytest.fixture(scope="module")
def program():
    return compile_for(GRAPH)


def call(n, seed=0):
    return parameters_for(GRAPH, {"n": n}, seed), {"n": n}


def loaded(program, threads=2):
    return Executable(program, {}, WeightStore(None), threads)


def test_results_stay_right_through_later_calls_of_other_sizes(program):
    executable, calls = (
        loaded(program),
        [call(n, seed) for seed, n in enumerate([3, 3, 700, 0, 700, 1, 2000])],
    )
    for got, each in zip([executable.run(*each) for each in calls], calls, strict=True):
        assert_close(got, GRAPH, *each)


def test_the_number_of_threads_changes_no_bit(program):
    assert all(step.tasks != 1 for step in program.steps)
    alone = loaded(program, 1).run(*call(3000))
    for threads in (2, 5):
        assert_same_bits(loaded(program, threads).run(*call(3000)), alone)


def test_several_threads_may_call_at_once(program):
    executable, calls = loaded(program), [call(100 + seed % 3 * 200, seed) for seed in range(60)]
    expected = [executable.run(*each) for each in calls]
    with ThreadPoolExecutor(4) as pool:
        for got, want in zip(pool.map(lambda each: executable.run(*each), calls), expected, strict=True):
            assert_same_bits(got, want)


def test_every_output_is_an_array_of_its_own():
    x, w = given("x", 6), learned("w", 6)
    doubled, literal = x + x, constant([1, 2, 3], DType.i16)
    graph = graph_of(x=x, w=w, a=doubled, b=doubled, view=ops.reshape(doubled, (2, 3)), literal=literal)
    parameters = parameters_for(graph)
    got = run_graph(graph, parameters)
    assert_close(got, graph, parameters)
    for name, array in got.items():
        others = [*parameters.values(), *(got[other] for other in got if other != name)]
        assert array.flags.carray
        assert not any(np.shares_memory(array, other) for other in others)


def test_inputs_need_no_alignment(program):
    feeds, sizes = call(21)
    shifted = {k: np.ndarray(x.shape, x.dtype, b"?" + x.tobytes(), 1) for k, x in feeds.items()}
    assert_same_bits(loaded(program).run(shifted, sizes), loaded(program).run(feeds, sizes))


def test_each_step_gets_a_time(program):
    times = np.full(len(program.steps) + 1, -1)
    loaded(program).run(*call(50), times)
    assert (times >= 0).tolist() == [True] * len(program.steps) + [False]


def test_a_python_function_runs_between_kernels_on_plain_arrays():
    x = given("x", symbol("n", 1), 512)
    called = ops.custom("scale", [ops.permute(x + 1, [1, 0]), given("k")], Type(DType.f32, x.shape[::-1]))
    functions = {"scale": lambda array, k: np.cumsum(array, 0) * k}
    executable = Executable(compile_for(graph_of(y=called - 1)), {}, WeightStore(None), 2, functions)
    feeds = {"x": np.arange(3 * 512, dtype=np.float32).reshape(3, 512), "k": np.array(2, np.float32)}
    np.testing.assert_array_equal(
        executable.run(feeds, {"n": 3})["y"], np.cumsum(feeds["x"].T + 1, 0) * 2 - 1
    )
