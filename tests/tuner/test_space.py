from dataclasses import replace
from random import Random

import pytest

from glasswork.compiler.pipeline import schedule_graph
from glasswork.devices.cpu.targets import find_target
from glasswork.graph.convolution import Sweep, convolve
from glasswork.graph.reductions import softmax
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.guards import Assumptions
from glasswork.ir.op import Op
from glasswork.kernel.legality import decode
from glasswork.kernel.tactic import encode
from glasswork.tuner.space.decisions import decisions, naive_tactic
from tests.support.compiled import LEVELS, given, graph_of, learned, schedule_for
from tests.support.random_graphs import random_case

MATMUL = ops.contract(given("x", 128, 768), learned("w", 768, 3072), "mk,kn->mn")


def draws(step, target, sizes, count):
    kernel, random = step.origin.kernel, Random(0)
    space = decisions(kernel, find_target(target), 4, sizes)
    for number in range(count):
        tactic = step.tactic if number % 2 else naive_tactic(kernel)
        for decision in space:
            tactic = random.choice([tactic, *decision.options(tactic).values()])
        yield tactic


def only_step(node, target="native"):
    (step,) = schedule_for(graph_of(y=node), target).plan.steps
    return step


@pytest.mark.parametrize("seed", range(15))
def test_every_point_is_legal_and_can_be_stored(seed):
    case, target = random_case(seed), LEVELS[seed % len(LEVELS)]
    for step in schedule_for(case.graph, target).plan.steps:
        for tactic in draws(step, target, case.sizes, 4) if hasattr(step, "origin") else ():
            assert decode(encode(tactic), step.origin.kernel) == tactic


@pytest.mark.parametrize(("target", "tile"), [("x86-64-v3", (2, 6)), ("x86-64-v4", (3, 8))])
def test_a_product_can_reach_packing_blocking_and_a_wide_tile(target, tile):
    stages = [tactic.stages[0] for tactic in draws(only_step(MATMUL, target), target, {}, 300)]
    tiles = {(how.tile.get("i0", 1), how.tile.get("i1", 1)) for how in stages if how.vector == "i0"}
    assert tile in tiles
    assert max(wide * high for wide, high in tiles) < find_target(target).registers
    assert any(how.pack == (1,) and how.prefetch and how.split for how in stages)


def test_no_point_gives_up_the_chunks_of_a_long_sum():
    for tactic in draws(only_step(ops.reduce(given("x", 3, 10**6), Op.ADD, [1])), "native", {}, 50):
        (how,) = tactic.stages
        assert how.split["r0"] <= 256 * how.width("r0")


def attention(depth):
    q, k, v = (given(name, 4, 128, depth) for name in "qkv")
    return only_step(ops.contract(softmax(ops.contract(q, k, "hid,hjd->hij"), [2]), v, "hij,hjd->hid"))


def options(kernel, name, tactic):
    (decision,) = (x for x in decisions(kernel, find_target("native"), 2, {}) if x.name == name)
    return decision.options(tactic)


def test_light_stages_get_no_decisions():
    step = attention(256)
    names = [decision.name for decision in decisions(step.origin.kernel, find_target("native"), 2, {})]
    searched = {int(name.split()[1]) for name in names if name.startswith("stage")}
    assert searched == {k for k, stage in enumerate(step.kernel.stages) if stage.is_contraction}


def test_a_light_stage_can_lose_a_poor_tile():
    kernel = attention(256).kernel
    naive = naive_tactic(kernel)
    first, light, *rest = naive.stages
    poor = replace(naive, stages=(first, replace(light, tile={"i0": 7}), *rest))
    space = decisions(kernel, find_target("native"), 2, {})
    assert naive in [tactic for decision in space for tactic in decision.options(poor).values()]


def test_stages_that_share_a_vector_axis_change_width_together():
    kernel, random, widths = attention(32).kernel, Random(0), set()
    space = decisions(kernel, find_target("native"), 2, {})
    for _ in range(40):
        tactic = options(kernel, "vectors", naive_tactic(kernel))[axis := kernel.shared[-1].name]
        for decision in space[1:]:
            tactic = random.choice([tactic, *decision.options(tactic).values()])
            (width,) = {how.width(axis) for how in tactic.stages}
        widths.add(width)
    assert len(widths) >= 4


def test_any_one_elementwise_stage_can_fetch_the_rows():
    kernel = attention(256).kernel
    found = options(kernel, "prefetch rows", naive_tactic(kernel)).values()
    hosts = [[k for k, how in enumerate(tactic.stages) if how.prefetch] for tactic in found]
    assert hosts == [[], *([k] for k, stage in enumerate(kernel.stages) if not stage.reduction)]


def test_a_block_can_be_halved_and_doubled():
    kernel = only_step(softmax(given("x", 1000, 64), [1])).kernel
    found = options(kernel, "block i0", replace(naive_tactic(kernel), block={"i0": 10}))
    assert {"5", "20"} <= found.keys()


def test_no_order_is_offered_for_an_axis_that_has_no_loop():
    kernel = only_step(MATMUL).kernel
    naive = naive_tactic(kernel)
    assert not options(kernel, "order", naive)
    assert options(kernel, "order", replace(naive, block={axis.name: 8 for axis in kernel.shared}))


def test_winograds_transforms_get_their_tiles_from_a_naive_start():
    y = convolve(
        given("x", 1, 16, 18, 18), learned("w", 16, 16, 3, 3), None, [Sweep(3)] * 2, 1, Assumptions()
    )
    choices = Choices({"y": {"algorithm": "winograd4"}})
    steps = schedule_graph(graph_of(y=y), target := find_target("native"), choices).plan.steps
    checked = 0
    for step in (step for step in steps if step.origin):
        kernel = step.origin.kernel
        picks = [k for k, stage in enumerate(kernel.stages) if any(x.op is Op.PICK for x in stage.nodes)]
        points = [naive_tactic(kernel)]
        for decision in decisions(kernel, target, 2, {}):
            points += decision.options(points[0]).values() if "vector" in decision.name else ()
        for k in picks:
            default = step.tactic.stages[k]
            assert (default.vector, default.tile) in [(x.stages[k].vector, x.stages[k].tile) for x in points]
            checked += 1
    assert checked >= 2


@pytest.mark.parametrize(
    ("name", "node", "unsuited"),
    [
        ("claim", MATMUL, ops.permute(given("x", 8192, 4096), (1, 0))),
        ("stream", ops.permute(given("x", 8192, 4096), (1, 0)), ops.permute(given("x", 64, 64), (1, 0))),
    ],
)
@pytest.mark.parametrize("target", LEVELS)
def test_a_hint_about_the_results_lines_can_be_switched_where_it_may_help(name, node, unsuited, target):
    step = only_step(node, target)
    (switched,) = options(step.origin.kernel, name, step.tactic).values()
    (restored,) = options(step.origin.kernel, name, switched).values()
    before, between, after = (getattr(x.stages[0], name) for x in (step.tactic, switched, restored))
    assert before == after != between
    other = only_step(unsuited, target)
    assert not options(other.origin.kernel, name, other.tactic)
