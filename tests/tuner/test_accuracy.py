"""Tuning within an error budget. The clock is made up, so the best mixture is known."""

import itertools
import json
import math
from random import Random

import numpy as np
import pytest

import glasswork as gw
from glasswork.devices.cpu.targets import find_target
from glasswork.engine.tactics import read_tactics
from glasswork.errors import InputError, OptionError, ShapeError
from glasswork.trace.reader import read_trace
from glasswork.tuner.accuracy.knapsack import Knapsack, Offer, cost_of, saving_of
from glasswork.tuner.accuracy.samples import with_margin, worst_distance
from glasswork.tuner.progress import Progress
from glasswork.tuner.search.searches import SEARCHES
from tests.support.residual import (
    BUDGET,
    MIXTURE,
    WEIGHTS,
    WIDTH,
    error_of,
    lossy,
    needs_int16,
    residual,
    samples,
    time_by_arithmetic,
)
from tests.support.tiny_models import onnx_model

pytestmark = [needs_int16, pytest.mark.filterwarnings("error::glasswork.GlassworkWarning")]
EXACT = 1e-6


@pytest.fixture(autouse=True)
def made_up_clock(monkeypatch):
    time_by_arithmetic(monkeypatch)


def tuned(feeds=None, max_error=BUDGET, options=(), **settings):
    model = gw.load(residual(), **{"tuned": False, **dict(options)})
    return model, gw.tune(model, feeds or samples(), trials=0, max_error=max_error, **settings)


def worst(model, feeds):
    return max(error_of(model.run(x)["y"], x["x"]) for x in feeds)


def test_the_loud_layer_is_spared_and_the_file_gives_the_same_model(tmp_path):
    with gw.record(tmp_path / "t.gwtrace"):
        model, tuning = tuned()
    tuning.save_tactics(path := tmp_path / "fast.json")
    assert lossy(read_tactics(path).layers) == MIXTURE
    assert lossy(read_tactics(path).layers, "sums").keys() == {"first", "last"}
    assert tuning.error == pytest.approx(worst(model, samples()), rel=1e-2)
    assert 3e-4 < worst(model, samples(16, start=100)) < BUDGET
    (x,) = samples(1)
    np.testing.assert_array_equal(gw.load(residual(), tactics=path).run(x)["y"], model.run(x)["y"])
    assert tuning.default_ms == pytest.approx(3 * tuning.tuned_ms, rel=1e-2)
    times, errors = zip(*((x["ms"], x["error"]) for x in tuning.frontier), strict=True)
    assert [round(ms) for ms in times] == [12, 6, 4, 3]
    assert errors[0] == 0 < errors[1] < errors[2] == tuning.error < BUDGET < errors[3]
    ranked = [(x.layers, x.is_chosen) for x in tuning.trade.layers if x.setting == "int8"]
    assert ranked == [(("loud",), False), (("last",), True), (("first",), True)]
    assert (tuning.trade.samples, tuning.trade.held_out) == (8, 2)
    assert "chosen  int8 in 2 of 3 layers, else int16" in str(tuning)
    assert read_trace(tmp_path / "t.gwtrace").trades == (tuning.trade,)


def test_a_wide_budget_gives_the_fastest_uniform_setting_of_least_error():
    _, tuning = tuned(max_error=0.5)
    assert lossy(tuning.tactics.layers) == dict.fromkeys(WEIGHTS, "int8")
    assert lossy(tuning.tactics.layers, "weights") == {}


@pytest.mark.parametrize("options", [{}, {"precision": "int8", "weights": "int4"}])
def test_a_budget_that_nothing_lossy_meets_gives_the_float_model(options):
    model, tuning = tuned(max_error=1e-8, options=options)
    assert tuning.error == 0
    assert worst(model, samples()) < EXACT


def test_a_lossy_result_stays_out_of_the_database(cache):
    model = gw.load(residual())
    gw.tune(model, samples(), trials=2, max_error=BUDGET)
    assert worst(model, samples()) > 100 * EXACT
    assert not (cache / "tuning.sqlite").exists()
    gw.tune(model, samples(1), trials=2)
    assert worst(model, samples()) > 100 * EXACT
    assert worst(gw.load(residual()), samples()) < EXACT


def test_tuning_kernels_keeps_the_sums_of_a_file_and_stores_none(tmp_path):
    """The file names the sums that are not this target's default, as one from another machine would."""
    usual, (x,) = gw.load(residual(), precision="int8", tuned=False), samples(1)
    untuned = usual.run(x)["y"]
    gw.tune(usual, [x], trials=0).save_tactics(path := tmp_path / "other.json")
    sums = "int32" if find_target("native").favours_small_bytes else "int16"
    content = json.loads(path.read_text())
    content["layers"] = {name: {"precision": "int8", "sums": sums} for name in WEIGHTS}
    path.write_text(json.dumps(content))
    model = gw.load(residual(), tactics=path)
    before = model.run(x)["y"]
    assert lossy(gw.tune(model, [x], trials=0).tactics.layers, "sums") == dict.fromkeys(WEIGHTS, sums)
    assert np.linalg.norm(model.run(x)["y"] - before) < 0.1 * np.linalg.norm(untuned - before)
    later = gw.load(residual(), precision="int8").run(x)["y"]
    assert np.linalg.norm(later - untuned) < 0.1 * np.linalg.norm(untuned - before)


def test_the_tune_option_makes_no_lossy_choice(cache):
    assert worst(gw.load(residual(), tune=1), samples()) < EXACT


def test_a_held_out_sample_has_the_last_word():
    """The last sample is held out, and it alone has a spike that int8 cannot hold beside the other values."""
    feeds = samples()
    feeds[-1]["x"][:, 0] = 1e3

    def metric(got, want):
        return np.abs(got["y"] - want["y"]).mean()

    model, tuning = tuned(feeds, 0.03, metric=metric)
    exact = gw.load(residual())
    assert 0 < tuning.error == max(metric(model.run(x), exact.run(x)) for x in feeds) <= 0.03
    assert lossy(tuning.tactics.layers) == dict.fromkeys(WEIGHTS, "int16")


def test_samples_of_several_shapes_and_a_shape_that_comes_later():
    model, tuning = tuned([*samples(4), *samples(2, rows=20), *samples(2, rows=50)])
    assert lossy(tuning.tactics.layers) == MIXTURE
    assert 3e-4 < worst(model, samples(1, rows=77)) < BUDGET


def test_few_samples_and_seeded_ones_are_warned_of():
    with pytest.warns(gw.GlassworkWarning, match="only 2 samples"):
        assert tuned(samples(2), 0.5)[1].trade.held_out == 1
    with pytest.warns(gw.GlassworkWarning, match="seeded inputs"):
        gw.tune(gw.load(residual(), shapes={"x": f"32x{WIDTH}"}, tuned=False), trials=0, max_error=0.5)


def test_a_jitted_function_is_tuned_and_assigns_nothing():
    weights, calls = [gw.asarray(w) for w in WEIGHTS.values()], gw.zeros(())

    @gw.jit(tuned=False)
    def function(x):
        calls[...] += 1
        for w in weights:
            x = x + x @ w
        return {"y": x, "name": "residual"}

    tuning = gw.tune(function, [(gw.asarray(x["x"]),) for x in samples()], trials=0, max_error=BUDGET)
    assert float(calls) == 0
    assert sorted(lossy(tuning.tactics.layers).values()) == sorted(MIXTURE.values())
    (x,) = samples(1, start=50)
    assert 3e-4 < error_of(function(gw.asarray(x["x"]))["y"], x["x"]) < BUDGET


@pytest.mark.slow
def test_convolutions_in_a_branch_of_a_model_with_segments():
    graph = """g (float[1, 64, 8, 8] x) => (float[1, 64, 8, 8] y) {
        total = ReduceSum<keepdims = 0>(x)
        is_positive = Greater(total, zero)
        y = If(is_positive) <
            then_branch = t () => (float[1, 64, 8, 8] b) {
                quiet = Conv<pads = [2, 2, 2, 2]>(x, small)
                a = Add(x, quiet)
                b = Conv(a, large)
            },
            else_branch = e () => (float[1, 64, 8, 8] c) { c = Neg(x) }>
    }"""
    random = np.random.default_rng(0)
    small, large = (random.standard_normal((64, 64, n, n), np.float32) / 1000 for n in (5, 1))
    source = onnx_model(graph, zero=np.float32(0), small=small, large=large)
    feeds = [{"x": random.standard_normal((1, 64, 8, 8), np.float32) + 0.1} for _ in range(8)]
    model, exact = gw.load(source, tuned=False), gw.load(source)
    tuning = gw.tune(model, feeds, trials=0, max_error=BUDGET)
    assert sorted(lossy(tuning.tactics.layers).values()) == ["int16", "int8"]
    assert tuning.error == max(worst_distance([model.run(x)["y"]], [exact.run(x)["y"]]) for x in feeds)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"max_error": -1}, OptionError, "error budget should be a number from 0 up"),
        ({"max_error": math.nan}, OptionError, "error budget should be"),
        ({"max_error": "1%"}, OptionError, "error budget should be"),
        ({"max_error": None, "metric": max}, OptionError, "no effect without `max_error`"),
        ({"metric": "cosine"}, OptionError, "should be a function"),
        ({"metric": lambda got, want: 1.0}, InputError, "should be 0 for equal results"),
        (
            {"metric": lambda got, want: got["y"] - want["y"]},
            InputError,
            "one number, but returned a ndarray",
        ),
        ({"feeds": [*samples(1), {"x": np.ones(3, np.float32)}]}, ShapeError, "sample 1: .*'x' has shape"),
        ({"feeds": [{"x": np.full((32, WIDTH), np.nan)}]}, InputError, "sample 0: .*no finite number"),
    ],
)
def test_bad_settings_are_refused(settings, error, message):
    with pytest.raises(error, match=message):
        tuned(**settings)


def test_an_empty_list_of_samples_is_refused():
    with pytest.raises(InputError, match="list of samples is empty"):
        gw.tune(gw.load(residual()), [], max_error=BUDGET)


def test_the_distance_is_the_worst_outputs_and_keeps_what_is_not_finite():
    def distance(*pairs):
        return worst_distance(*([np.array(x) for x in side] for side in zip(*pairs, strict=True)))

    assert distance(([3.0, 4.5], [3.0, 4.0]), ([100.0], [101.0])) == pytest.approx(0.1)
    assert distance(([3.0, 4.5, -np.inf], [3.0, 4.0, -np.inf]), ([0], [0])) == pytest.approx(0.1)
    assert distance((np.uint8([1]), np.uint8([2]))) == 0.5
    for pair in ([1.0, 1.0], [1.0, np.nan]), ([np.nan], [1.0]), ([1.0], [0.0]), ([1.0], [1.0, 1.0]):
        assert distance(pair) == math.inf


def test_the_margin_covers_nearly_all_unseen_samples():
    errors = np.random.default_rng(0).normal(1, 0.1, (400, 2, 16))
    assert np.mean([max(unseen) > with_margin(seen.tolist()) for seen, unseen in errors]) < 0.05
    assert with_margin([1.0]) > with_margin([1.0] * 4) > with_margin([1.0] * 16) > 1


@pytest.mark.parametrize("search", SEARCHES)
def test_the_searches_pack_better_than_the_greedy_order(search):
    offers = [Offer(0, "a", 3, 2), Offer(1, "a", 6, 5), Offer(2, "a", 5.5, 5), Offer(2, "b", 6, 9)]
    assert saving_of(Knapsack(offers, 99, lambda *_: iter(()), Random(0)).pack(10)) == 9
    assert Knapsack(offers, 99, SEARCHES[search], Random(0)).pack(10) == {offers[1], offers[2]}


@pytest.mark.parametrize(
    "measure",
    [lambda x: math.sqrt(4 * cost_of(x)), lambda x: math.sqrt(cost_of(x) / 4), lambda x: 9.0 * (len(x) > 9)],
)
def test_packings_close_in_on_the_limit_when_the_errors_do_not_add_up(measure):
    offers = [Offer(k, "a", 1, 1) for k in range(80)]
    knapsack = Knapsack(offers, 99, lambda *_: iter(()), Random(0))
    best = max(len(basket) for basket, fits in knapsack.packings(4.1, 0, measure) if fits)
    most = next(n for n in itertools.count() if measure(frozenset(offers[: n + 1])) > 4.1)
    assert 0.85 * most <= best <= most


def test_progress_says_how_much_is_left():
    progress = Progress()
    assert "left" not in progress.text()
    progress.limits, progress.trials = (1e6, 10), 4
    assert " s left |" in progress.text()
    assert "), 6 left |" in progress.text()
