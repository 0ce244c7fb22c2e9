"""Shapes on which a cost model is tempted by a tactic that is several times slower."""

from dataclasses import replace

import pytest

from glasswork.compiler.pipeline import schedule_graph
from glasswork.devices.cpu.targets import find_target
from glasswork.graph.convolution import Sweep, convolve
from glasswork.graph.reductions import softmax
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import evaluate, stride, symbol
from glasswork.ir.op import Op
from glasswork.kernel.backends import lower
from tests.support.compiled import given, graph_of, learned, schedule_for

pytestmark = pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "armv8-a"])
BATCH = symbol("batch")


def contractions(y, target):
    steps = schedule_for(graph_of(y=y), target, Choices(disabled=["winograd"])).plan.steps
    return [step for step in steps if any(stage.is_contraction for stage in step.kernel.stages)]


def axis_named(step, name):
    return next(axis for axis in step.kernel.shared if axis.name == name)


def same_size_convolution(x, outputs):
    weights = learned("w", outputs, x.shape[1], *[3] * (x.rank - 2))
    return convolve(x, weights, None, [Sweep(3, before=1, after=1)] * (x.rank - 2), 1, Assumptions())


@pytest.mark.parametrize("rows", [2, 16, 32, 64, symbol("n")])
def test_few_rows_still_stream_packed_weights_along_the_vector(rows, target):
    (step,) = contractions(ops.contract(given("x", rows, 576), learned("w", 576, 4000), "mk,kn->mn"), target)
    (how,) = step.tactic.stages
    assert axis_named(step, how.vector).extent == 4000
    assert how.pack == (1,)


@pytest.mark.parametrize("size", [1024, 1500, 4096])
def test_a_large_square_runs_along_its_rows_and_its_panels_leave_room_in_l2(size, target):
    (step,) = contractions(ops.contract(given("a", size, size), given("b", size, size), "mk,kn->mn"), target)
    (stage,), (how,) = step.kernel.stages, step.tactic.stages
    assert stride(stage.index, axis_named(step, how.vector)) == 1
    assert 4 * how.split.get("r0", size) * step.tactic.block[how.vector] < find_target(target).l2_bytes // 2


def test_a_batch_that_may_be_one_is_neither_tiled_nor_all_the_parallelism(target):
    y = same_size_convolution(given("x", BATCH, 32, 28, 28), 32)
    (step,) = contractions(ops.permute(y, (0, 2, 3, 1)), target)
    (how,) = step.tactic.stages
    (batch,) = [axis for axis in step.kernel.shared if axis.extent == BATCH]
    assert how.width(batch.name) == 1
    assert evaluate(lower(step.kernel, step.tactic).task.extent, {"batch": 1}) >= 8


def test_small_attention_is_not_vectorised_across_the_batch(target):
    q, k = given("q", BATCH, 64, 7, 32), given("k", BATCH, 64, 7, 32)
    flipped = ops.flip(q, [1])  # keeps the batch an axis of its own
    (step,) = contractions(ops.contract(flipped, k, "bwqd,bwkd->bwqk"), target)
    (batch,) = [axis for axis in step.kernel.shared if axis.extent == BATCH]
    assert step.tactic.stages[0].vector != batch.name


def test_a_window_is_not_copied_out_into_more_scratch_than_the_cache_holds(target):
    (step,) = contractions(same_size_convolution(given("x", 1, 16, 16, 32, 32), 32), target)
    assert lower(step.kernel, step.tactic).scratch_bytes <= 1 << 20


def test_a_gather_along_the_width_of_a_channels_last_value_copies_whole_rows(target):
    image = ops.permute(given("x", 1, 64, 64, 32), (0, 3, 1, 2))
    wide = ops.gather(ops.exp(image), [given("at", 128, dtype=DType.i64)], 3)
    y = ops.reduce(wide, Op.ADD, [0, 1, 2, 3]) + ops.reduce(wide, Op.MAX, [0, 1, 2, 3])
    (step,) = [step for step in schedule_for(graph_of(y=y), target).plan.steps if step.checks]
    channels = axis_named(step, step.tactic.stages[-1].vector)
    assert (channels.extent, stride(step.kernel.stages[-1].index, channels)) == (32, 1)


def test_a_pixel_shuffle_leaves_the_channels_of_its_convolution_whole(target):
    y = ops.reshape(same_size_convolution(given("x", 1, 64, 16, 16), 48), (1, 3, 4, 4, 16, 16))
    (step,) = contractions(ops.permute(y, (0, 1, 4, 2, 5, 3)), target)
    assert 48 in [axis.extent for axis in step.kernel.shared]


@pytest.mark.parametrize("columns", [192, 576, 3072, 50257])
def test_one_row_and_many_rows_share_their_packed_weights(columns, target):
    def packed(rows):
        y = ops.contract(given("x", rows, 576), learned("w", columns, 576), "mk,nk->mn")
        return set(schedule_for(graph_of(y=y), target).prepared)

    assert packed(1) == packed(symbol("n", 2)) != set()


def test_no_two_tasks_pack_the_same_panel_if_the_rows_are_few(target):
    graph = graph_of(y=ops.contract(given("a", 300, 200), given("b", 200, 2048), "mk,kn->mn"))
    (step,) = schedule_graph(graph, replace(find_target(target), cores=2), Choices()).plan.steps
    (how,) = step.tactic.stages
    assert how.pack == (1,)
    assert [step.tactic.block[x.name] for x in step.kernel.shared if x.name != how.vector] == ["all"]


def test_attention_over_many_keys_takes_its_values_in_chunks_that_fit_l1(target):
    def chunks(length):
        q, k, v = (given(name, 2, length, 64) for name in "qkv")
        weights = softmax(ops.contract(q, k, "hqd,hkd->hqk"), [2])
        (step,) = contractions(ops.contract(weights, v, "hqk,hkd->hqd"), target)
        return step.tactic.stages[-1].split

    assert chunks(200) == {}
    assert chunks(4000)["r0"] * 64 * 4 < find_target(target).l1_bytes


def test_a_task_of_a_banded_bottleneck_is_not_enlarged_to_fill_a_tile(target):
    """Its 565 rows leave one over from tiles of six, which six bands would not."""
    x, sweeps = given("x", 1, 16, 112, 112), [Sweep(3, stride=2, after=1)] * 2
    wide = ops.exp(convolve(x, learned("e", 96, 16, 1, 1), None, [Sweep(1)] * 2, 1, Assumptions()))
    (step,) = contractions(convolve(wide, learned("d", 96, 1, 3, 3), None, sweeps, 96, Assumptions()), target)
    for how in step.tactic.stages:
        assert not how.tile.keys() & {axis.name for axis in step.kernel.shared} - {how.vector}
