"""The play-off, on builds whose times in the model are made up."""

from collections import defaultdict
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest

from glasswork.devices.cpu.targets import find_target
from glasswork.engine.options import resolve
from glasswork.ir import ops
from glasswork.support.cache import Cache
from glasswork.tuner.measure import races
from glasswork.tuner.measure.builds import WHOLE, Build, Builder, BuildRun, Call, Case
from glasswork.tuner.measure.races import Race
from glasswork.tuner.search.playoff import play_off
from glasswork.tuner.search.scheduling import room_to_gain
from tests.support.compiled import given, graph_of


def blocked(size):
    return {"stages": [{}], "block": {"i0": size}}


@pytest.fixture
def holder(monkeypatch):
    """Of two kernels. With blocks of 1001 the first is at its best, and with 1002 the second."""
    random, product = (
        np.random.default_rng(0),
        ops.contract(given("a", 64, 64), given("b", 64, 64), "mk,kn->mn"),
    )
    case = Case(graph_of(y=product, z=ops.exp(given("x", 64))), [Call({}, {})], {}, None)
    build = Build(Builder([case], find_target("native"), 1, Cache(None), {}, resolve({})), {})
    factors = dict(zip(build.kernels, ({1001: 0.9, 1002: 1.2}, {1001: 1.2, 1002: 0.9}), strict=True))

    def run(self):
        spell, seconds = random.choice([1, 2]), defaultdict(float)
        for key, site in self.kernels.items():
            factor = factors[key].get(site.step.tactic.block.get("i0"), 1)
            seconds[key] = factor * (spell if random.random() < 0.3 else 1) * random.lognormal(0, 0.03)
        seconds[WHOLE] = sum(seconds.values())
        return BuildRun([], seconds)

    monkeypatch.setattr(Build, "run", run)
    return build


def test_each_kernel_gets_the_finalist_that_is_fastest_in_the_model(holder):
    finalists = {key: [blocked(1001), blocked(1002)] for key in holder.kernels}
    winner, ratios, winners = play_off(holder, finalists, 2, 60, lambda _: True)
    assert list(winner.answers.values()) == list(winners.values()) == [blocked(1001), blocked(1002)]
    medians = [ratio.median for each in ratios.values() for _, ratio in each]
    assert medians == pytest.approx([0.9, 1.2, 1.2, 0.9], rel=0.05)


def test_the_best_on_the_bench_is_dropped_if_it_is_slower_in_the_model(holder):
    first, _ = holder.kernels
    assert play_off(holder, {first: [blocked(1002)]}, 2, 60, lambda _: True).build is holder


def test_a_heat_with_wrong_outputs_does_not_run(holder):
    first, _ = holder.kernels
    assert play_off(holder, {first: [blocked(1001)]}, 2, 60, lambda _: False).build is holder


def race_of(monkeypatch, holder, challenger, factor, others):
    """The challenger's first kernel takes `factor` times as long. The second is long, and noisy."""
    first, second = holder.kernels
    turns = {holder: iter([1.0] * 99), challenger: cycle(others)}

    def run(self):
        seconds = {first: factor if self is challenger else 1, second: 20 * next(turns[self])}
        return BuildRun([], seconds | {WHOLE: sum(seconds.values())})

    monkeypatch.setattr(Build, "run", run)
    monkeypatch.setattr(races, "_MOST_ROUNDS", 30)
    return Race([holder, challenger], 60)


@pytest.mark.parametrize(
    ("factor", "others", "wins"),
    [(0.95, [0.9, 1, 1.1], True), (0.95, [0.91, 1.01, 1.11], False), (1, [0.9, 0.998, 1.1], False)],
    ids=["lost in the whole's noise", "at its neighbours' cost", "luck elsewhere"],
)
def test_a_gain_in_one_kernel_counts_unless_the_whole_is_slower(holder, monkeypatch, factor, others, wins):
    challenger = holder.changed({next(iter(holder.kernels)): blocked(1001)})
    race = race_of(monkeypatch, holder, challenger, factor, others)
    assert race.ratio(challenger, holder).at_most > 1
    assert race.beats(challenger, holder) == wins


def test_a_kernel_that_is_faster_at_a_clear_cost_to_the_whole_is_beaten(holder, monkeypatch):
    """Or else such an answer would stay in the database for good."""
    stored = holder.changed({next(iter(holder.kernels)): blocked(1001)})
    assert race_of(monkeypatch, holder, stored, 0.95, [1.1]).beats(holder, stored)


def test_a_disturbance_in_one_of_a_kernels_steps_does_not_count(monkeypatch):
    graph = graph_of(**{f"y{k}": ops.exp(given(f"x{k}", 64)) for k in range(3)})
    case = Case(graph, [Call({}, {})], {}, None)
    build = Build(Builder([case], find_target("native"), 1, Cache(None), {}, resolve({})), {})
    build.executables = {case: SimpleNamespace(run=lambda _, __, times: np.copyto(times, [10, 900, 20]))}
    (key,) = build.kernels
    assert build.run().seconds[key] == pytest.approx(60e-9)


def test_of_two_equally_long_kernels_the_less_efficient_has_more_room(holder):
    room = room_to_gain(holder, Race([holder], 60))
    by_kind = {site.step.kernel.stages[0].is_contraction: room[key] for key, site in holder.kernels.items()}
    assert 0 < 3 * by_kind[True] < by_kind[False]
