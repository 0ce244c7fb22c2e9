from dataclasses import replace
from random import Random

import pytest

from glasswork.devices.cpu.targets import find_target
from glasswork.graph.reductions import softmax
from glasswork.ir import ops
from glasswork.ir.op import Op
from glasswork.kernel.tactic import decode, encode
from glasswork.tuner.space import decisions, naive_tactic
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


def test_light_stages_get_no_decisions():
    q, k, v = (given(name, 4, 128, 256) for name in "qkv")
    step = only_step(ops.contract(softmax(ops.contract(q, k, "hid,hjd->hij"), [2]), v, "hij,hjd->hid"))
    names = [decision.name for decision in decisions(step.origin.kernel, find_target("native"), 2, {})]
    searched = {int(name.split()[1]) for name in names if name.startswith("stage")}
    assert searched == {k for k, stage in enumerate(step.kernel.stages) if stage.is_contraction}


def test_a_light_stage_can_lose_a_poor_tile():
    q, k, v = (given(name, 4, 128, 256) for name in "qkv")
    kernel = only_step(
        ops.contract(softmax(ops.contract(q, k, "hid,hjd->hij"), [2]), v, "hij,hjd->hid")
    ).kernel
    naive = naive_tactic(kernel)
    first, light, *rest = naive.stages
    poor = replace(naive, stages=(first, replace(light, tile={"i0": 7}), *rest))
    space = decisions(kernel, find_target("native"), 2, {})
    assert naive in [tactic for decision in space for tactic in decision.options(poor).values()]
