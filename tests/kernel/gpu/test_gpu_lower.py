"""Every kind of stage is right on a GPU under any legal tactic, with no race and no stray access."""

from dataclasses import replace

import numpy as np
import pytest

from glasswork.compiler.pipeline import schedule_graph
from glasswork.errors import UnsupportedError
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.index import symbol
from glasswork.ir.op import Op
from glasswork.kernel.backends import lower
from glasswork.kernel.blocks import LONGEST_DOT
from glasswork.kernel.gpu.weights import image_shape
from glasswork.kernel.legality import check
from glasswork.kernel.loops import Barrier, Loop, MemorySpace, each_statement
from glasswork.kernel.loops_text import format_loops
from tests.support.compiled import given, graph_of, learned, parameters_for
from tests.support.gpu_graphs import GRAPHS, N, forced, matmul, places, simulated, softmax, steps_of
from tests.support.random_graphs import assert_matches, direct_choices, random_case
from tests.support.seeds import seeds
from tests.support.simulated import H100, PHONE, ReportedError, simulate

TARGETS = (H100, PHONE)
LARGE = ("deep matmul", "sum of all")


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


def with_limits(target, **limits):
    return replace(target, gpu=replace(target.gpu, **limits))


def loops_of(node, target, choices=None):
    (step,) = steps_of(node, target, choices)
    return lower(step.kernel, step.tactic, target.gpu)


def run(node, target, sizes=None, choices=None, **arrays):
    schedule = schedule_graph(graph_of(y=node), target, choices or Choices())
    return simulate(schedule, target.gpu, arrays, sizes)["y"]


@pytest.mark.parametrize("target", [H100, slow(PHONE)], ids=["h100", "phone"])
@pytest.mark.parametrize("name", GRAPHS)
def test_default_tactics_give_the_reference(name, target):
    simulated(GRAPHS[name], target)


@seeds(1, 1, 6)
@pytest.mark.parametrize("name", [slow(x) if "attention" in x else x for x in GRAPHS if x not in LARGE])
def test_random_tactics_give_the_reference(name, seed):
    simulated(GRAPHS[name], TARGETS[seed % 2], direct_choices(seed=seed), {"n": 19})


@seeds(90_000, 8, 200)
def test_random_graphs_give_the_reference(seed):
    case, target = random_case(seed), TARGETS[seed // 4 % 2]
    schedule = schedule_graph(case.graph, target, direct_choices(seed=seed if seed % 4 else None))
    for step in (step for step in schedule.plan.steps if step.origin):  # A fallback has no choice of tactic.
        check(step.tactic, step.origin.kernel, target.gpu)
    assert_matches(case, simulate(schedule, target.gpu, case.parameters, case.sizes))


@pytest.mark.parametrize("length", [1, slow(33)])
@pytest.mark.parametrize("name", ["matmul of inputs", "attention of any length", "sort"])
def test_one_plan_serves_every_length(name, length):
    simulated(GRAPHS[name], H100, sizes={"n": length})


@pytest.mark.parametrize("limits", [{"max_threads": 1}, {"max_threads": 48}, {"shared_bytes": 256}])
@pytest.mark.parametrize("name", ["convolution", "softmax", slow("attention")])
def test_defaults_keep_to_the_limits_of_a_small_device(name, limits):
    simulated(GRAPHS[name], with_limits(PHONE, **limits))


def test_a_reduction_that_is_cut_among_tasks_is_two_launches():
    node = ops.reduce(given("x", 3, N), Op.MAX, [1]) + 1
    tactic = {"block": {"r0": 16}, "stages": [{"threads": {"r0": 4}}]}
    (step,) = simulated(node, H100, forced(tactic, "y/reduce")).plan.steps
    first, second = lower(step.kernel, step.tactic, H100.gpu).launches
    assert first.task.extent == 3 * ((N + 15) // 16)
    assert (first.symbols, first.scratch_bytes) == (second.symbols, second.scratch_bytes)
    assert format_loops(first).text.count("kernel(") == 2


@pytest.mark.slow
def test_a_long_sum_keeps_its_accuracy():
    x = np.full(1 << 20, 0.1, np.float32)
    for node in (given("x", x.size), given("x", N)):
        total = run(ops.reduce(node, Op.ADD, [0]), H100, {"n": x.size}, x=x)
        assert total == pytest.approx(x.sum(dtype=np.float64), rel=1e-6)


def test_a_product_over_a_symbol_is_cut_into_sums_of_a_safe_length():
    (step,) = steps_of(matmul(16, N, 16, given), H100)
    assert step.tactic.stages[0].share and step.tactic.block["r0"] == LONGEST_DOT
    (step,) = steps_of(matmul(16, symbol("short", 1, LONGEST_DOT), 16, given), H100)
    assert "r0" not in step.tactic.block


def test_a_block_of_one_tile_is_no_loop_even_if_it_may_be_cut_short():
    assert not any(isinstance(x, Loop) for x in each_statement(loops_of(given("x", N) + 1, H100).body))


def test_steps_past_the_end_of_a_chunk_spread_no_infinity():
    x, w = np.ones((16, 13), np.float32), np.ones((13, 16), np.float32)
    x[3, -1] = w[-1, 5] = np.inf
    for share in ([0], [1], [0, 1]):
        stage = {"threads": {"i0": 16}, "split": {"r0": 8}, "share": share}
        choices = forced({"block": {"i0": 16}, "stages": [stage]})
        got = run(matmul(16, 13, 16, given), H100, choices=choices, x=x, w=w)
        assert not choices.stale()
        np.testing.assert_array_equal(got, (x[:, :, None] * w).sum(1))


@pytest.mark.parametrize(("length", "memory"), [(1000, MemorySpace.SHARED), (20_000, MemorySpace.SCRATCH)])
def test_a_row_lies_in_shared_memory_if_it_fits(length, memory):
    (step,) = simulated(softmax(given("x", 2, length)), PHONE).plan.steps
    temporaries = lower(step.kernel, step.tactic, PHONE.gpu).temporaries
    assert [temporaries[x.name].memory for x in step.kernel.buffers if x.size == length] == [memory]


def test_a_loop_that_holds_a_barrier_ends_with_one():
    tactic = {"block": {"i0": "all"}, "stages": [{"threads": {"r0": 4}}]}
    statements = each_statement(loops_of(GRAPHS["column sums"], PHONE, forced(tactic)).body)
    (loop,) = (x for x in statements if isinstance(x, Loop) and Barrier() in x.body)
    assert loop.body[-1] == Barrier()


@pytest.mark.parametrize("bad", [5, -6, 2**40])
@pytest.mark.parametrize("name", ["gather", "scatter"])
def test_an_index_out_of_range_is_reported_and_leads_nowhere(name, bad):
    arrays = parameters_for(graph_of(y=GRAPHS[name]), {"n": 9})
    arrays["at"][4] = bad
    with pytest.raises(ReportedError, match=f"'y', {bad}"):
        run(GRAPHS[name], H100, {"n": 9}, **arrays)


@pytest.mark.parametrize("rows", [0, symbol("rows", 0)])
def test_an_empty_table_is_never_read(rows):
    node = ops.gather(given("x", rows, 8), [places(3)], 0)
    with pytest.raises(ReportedError):
        run(node, H100, {"rows": 0}, x=np.zeros((0, 8), np.float32), at=np.zeros(3, np.int64))


def test_without_float64_a_scan_still_runs_and_a_float64_model_is_refused():
    target = with_limits(PHONE, has_float64=False)
    assert "f64" in format_loops(loops_of(GRAPHS["scan"], PHONE)).text
    assert "f64" not in format_loops(loops_of(GRAPHS["scan"], target)).text
    simulated(GRAPHS["scan"], target)
    with pytest.raises(UnsupportedError, match="no float64"):
        loops_of(given("x", 4, dtype=DType.f64) + 1, target)


def test_weights_are_images_where_the_device_prefers_them():
    def images(node, target):
        return [x.image for x in simulated(node, target).plan.steps[0].kernel.parameters if x.image]

    product = matmul(16, 40, 24)
    assert len(images(product, PHONE)) == 1
    assert not images(product, with_limits(PHONE, prefers_images=False))
    assert not images(product, with_limits(PHONE, image_width=0, image_height=0))
    assert not images(product, with_limits(PHONE, image_width=4, image_height=4))
    halves = ops.cast(learned("w", 40, 24, dtype=DType.f16), DType.f32)
    assert not images(ops.contract(given("x", 16, 40), halves, "mk,kn->mn"), PHONE)


@pytest.mark.parametrize("size", [1, 5, 4096, 4 * 64 * 4096])
def test_an_image_holds_its_weight_with_less_than_a_row_to_spare(size):
    width, height = image_shape(size, DType.f32, PHONE.gpu)
    assert 4 * width * (height - 1) < size <= 4 * width * height
    assert width.bit_count() == 1 and width <= PHONE.gpu.image_width and height <= PHONE.gpu.image_height


@pytest.mark.parametrize("n", [0, 40])
def test_the_borders_of_a_cut_reduction_are_filled_even_if_it_is_empty(n):
    sums = ops.reduce(given("x", 3, symbol("n", 0)), Op.ADD, [1])
    choices = forced({"block": {"r0": 16}, "stages": [{"threads": {"r0": 4}}]})
    got = run(ops.pad(sums, [(1, 9)], 7), H100, {"n": n}, choices, x=np.ones((3, n), np.float32))
    assert got.tolist() == [7, n, n, n, *[7] * 9]
