"""`gw.tune` and the `tune` option, from end to end."""

import json
import shlex
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

import glasswork as gw
from glasswork.cli import execute
from glasswork.compiler import pipeline
from glasswork.engine import database
from glasswork.engine.tactics import read_tactics
from glasswork.errors import InputError, OptionError
from glasswork.ir.choices import Choices
from glasswork.kernel.tactic import encode
from glasswork.tuner import session
from glasswork.tuner.measure import bench, races
from glasswork.tuner.search import higher, kernels
from tests.support.compiled import RUNNABLE
from tests.support.dense import W, assert_dense, dense, dense_feeds
from tests.support.planted import plant
from tests.support.tiny_models import assert_encodes, encoder, encoder_feeds, onnx_model

pytestmark = pytest.mark.usefixtures("cache")
NAIVE = {"block": {"i0": "all"}, "stages": [{}]}


@pytest.fixture(autouse=True)
def short_races(monkeypatch):
    monkeypatch.setattr(races, "_MOST_ROUNDS", 30)


def tactics_in(model):
    return [
        made["tactic"]
        for plan in model.planner.plans
        for made in plan.compiled.choices.values()
        if "tactic" in made
    ]


def tactic_of(source=None, **options):
    model = gw.load(source or dense(), **options)
    assert_dense(model)
    (tactic,) = tactics_in(model)
    return tactic


@pytest.mark.parametrize("search", ["mcts", "beam", "random"])
def test_a_model_follows_the_result_at_once(poor_default, search):
    model = gw.load(dense())
    assert_dense(model)
    before = gw.compile_count()
    tuning = gw.tune(model, dense_feeds(), trials=8, search=search)
    assert (tuning.trials, tuning.rejected) == (8, 0)
    assert tuning.tuned_ms < tuning.default_ms
    assert gw.compile_count() >= before + 8
    assert tactics_in(model) == [tuning.kernels[0].tactic] != [NAIVE]
    assert_dense(model)


def test_later_loads_use_the_database_where_it_applies(poor_default):
    assert tactic_of(threads=1) == NAIVE  # and this plan is now in the cache
    tuned = gw.tune(gw.load(dense(), threads=1), dense_feeds(), trials=6).kernels[0].tactic
    assert tactic_of(threads=1) == tactic_of(dense("renamed"), threads=1) == tuned != NAIVE
    assert tactic_of(threads=1, tuned=False) == tactic_of(threads=2) == NAIVE
    assert tactic_of(threads=1, target=RUNNABLE[1]) == NAIVE


def test_a_tactics_file_goes_before_the_database_and_is_a_start(poor_default, tmp_path):
    gw.tune(gw.load(dense()), dense_feeds(), trials=6)
    forced = {"stages": [{}], "block": {"i1": 2}}
    layers = {"product": {"tactic": forced}}
    (tmp_path / "t.json").write_text(
        json.dumps({"format": "glasswork-tactics", "version": 1, "layers": layers})
    )
    assert tactic_of(tactics=tmp_path / "t.json") == forced
    tuning = gw.tune(model := gw.load(dense(), tactics=tmp_path / "t.json"), dense_feeds(), trials=0)
    assert tuning.tuned_ms < tuning.before_ms
    assert tactics_in(model) != [forced]


def test_ignoring_the_database_leaves_it_alone(poor_default, cache, tmp_path):
    tuning = gw.tune(gw.load(dense(), tuned=False), dense_feeds(), trials=6)
    assert not (cache / "tuning.sqlite").exists()
    tuning.save_tactics(tmp_path / "t.json")
    assert tactic_of(tactics=tmp_path / "t.json") == tuning.kernels[0].tactic != NAIVE


def test_a_read_only_database_is_followed_and_does_not_stop_tuning(poor_default, cache, monkeypatch):
    """SQLite is told to open it so, since permissions do not bind root."""
    tuned = gw.tune(gw.load(dense()), dense_feeds(), trials=6).kernels[0].tactic
    before, connect = (cache / database.FILE).read_bytes(), database._connect
    monkeypatch.setattr(database, "_connect", lambda path, _, patience: connect(path, "ro", patience))
    assert tactic_of() == tuned != NAIVE
    with pytest.warns(gw.GlassworkWarning, match="cannot be written"):
        assert gw.tune(gw.load(dense()), dense_feeds(), trials=2).trials == 2
    assert (cache / database.FILE).read_bytes() == before


def test_several_shapes_and_a_range(poor_default, monkeypatch):
    seen, make_fixture = [], kernels.make_fixture
    monkeypatch.setattr(kernels, "make_fixture", lambda *x: seen.append(x[2]["n"]) or make_fixture(*x))
    model = gw.load(dense(), shapes={"x": "1..127x128"}, strict=True)
    gw.tune(model, trials=5)
    gw.tune(model, [dense_feeds(20), dense_feeds(100)], trials=2)
    assert seen == [64, 20, 100]
    assert tactics_in(model) != [NAIVE]
    for rows in (1, 33, 127):
        assert_dense(model, rows)


@pytest.fixture
def wrong_at_odd_sizes(monkeypatch):
    """At an odd size, all but the naive tactic leave their last task out."""
    draft, run, naive = bench.Bench.draft, bench.Bench._run, set()

    def noting(self, kernel, tactic):
        made = draft(self, kernel, tactic)
        naive.update([made.source] * (encode(tactic) == NAIVE))
        return made

    def faulty(self, made, sizes):
        sound = run(self, made, sizes)
        return sound._replace(tasks=sound.tasks - sum(sizes.values()) % 2 * (made.source not in naive))

    monkeypatch.setattr(bench.Bench, "draft", noting)
    monkeypatch.setattr(bench.Bench, "_run", faulty)
    monkeypatch.setattr(higher, "_MOST_VALUES", 0)


def test_a_winner_that_is_wrong_only_at_other_sizes_is_rejected(poor_default, wrong_at_odd_sizes):
    model = gw.load(dense(), shapes={"x": "1..127x128"})
    with pytest.warns(gw.GlassworkWarning, match=r"result is wrong.*'n': 63"):
        gw.tune(model, dense_feeds(64), trials=5)
    assert tactics_in(model) == [NAIVE]


def test_the_tune_option_checks_other_sizes(poor_default, wrong_at_odd_sizes, few_trials):
    with pytest.warns(gw.GlassworkWarning, match=r"result is wrong.*'n': 63"):
        model = gw.load(dense(), shapes={"x": "1..127x128"}, tune=1)
    assert tactics_in(model) == [NAIVE]


def test_a_jitted_function_is_checked_at_other_sizes(poor_default, wrong_at_odd_sizes):
    function = gw.jit(layer())
    function(dense_feeds(20)["x"])
    with pytest.warns(gw.GlassworkWarning, match=r"result is wrong.*: 63"):
        tuning = gw.tune(function, dense_feeds(64)["x"], trials=5)
    assert tuning.kernels[0].tactic == NAIVE


def test_the_greedy_pass_checks_other_sizes(wrong_at_odd_sizes, monkeypatch):
    monkeypatch.setattr(higher, "_MOST_VALUES", 1)
    monkeypatch.setattr(session, "_FOR_HIGHER_CHOICES", 1)
    monkeypatch.setattr(kernels, "Judge", None)  # No tactic is searched.
    with pytest.warns(gw.GlassworkWarning, match=r"result is wrong.*'n': 63"):
        gw.tune(gw.load(dense(), shapes={"x": "1..127x128"}), dense_feeds(64), trials=1)


def test_a_model_with_gathers_and_several_kernels():
    model, feeds = gw.load(encoder()), encoder_feeds(4, 20)
    tuning = gw.tune(model, feeds, trials=14)
    assert tuning.rejected == 0 and tuning.tuned_ms <= tuning.default_ms
    assert not any(kernel.skipped for kernel in tuning.kernels)
    assert_encodes(model.run(feeds), feeds)


def test_a_winner_that_does_not_hold_in_the_model_is_dropped(poor_default, monkeypatch):
    monkeypatch.setattr(races.Race, "beats", lambda *_, **__: False)
    tuning = gw.tune(gw.load(dense()), dense_feeds(), trials=6)
    assert tuning.tuned_ms == tuning.default_ms
    assert tactic_of() == NAIVE


def test_a_winner_that_changes_the_models_outputs_is_dropped(poor_default, monkeypatch):
    sound = pipeline.print_source
    monkeypatch.setattr(pipeline, "print_source", lambda *x: sound(*x).replace("fadd <", "fsub <"))
    with pytest.warns(gw.GlassworkWarning, match="output 'y' of the whole model is wrong"):
        tuning = gw.tune(gw.load(dense()), dense_feeds(), trials=6)
    assert tuning.rejected
    assert tactic_of() == NAIVE


def test_a_rejected_candidate_is_reported_and_can_be_run(monkeypatch):
    monkeypatch.setattr(higher, "_MOST_VALUES", 0)
    with (
        monkeypatch.context() as patch,
        pytest.warns(gw.GlassworkWarning, match="product was rejected, since it crashes"),
    ):
        plant(patch, lambda number: "segfault" if number == 2 else None)
        tuning = gw.tune(gw.load(dense(), target=RUNNABLE[1]), dense_feeds(), trials=4)
    (rejection,) = tuning.rejections
    monkeypatch.chdir(rejection.folder)
    _, *command = shlex.split((rejection.folder / "report.txt").read_text().splitlines()[-1])
    assert execute([*command, "--save-tactics", "ran.json"]) == 0
    ran, kept = (read_tactics(rejection.folder / name) for name in ("ran.json", "tactics.json"))
    assert (ran.layers, ran.target) == (kept.layers, kept.target)


def test_the_greedy_pass_mends_a_poor_choice_in_all_equal_layers(monkeypatch):
    """By default here, each negation is stored and read again, transposed."""
    graph = "g (float[512, 512] a, float[512, 512] b) => (float[512, 512] y, float[512, 512] z) {"
    graph += "p = Neg(a) \n y = Add(p, a) \n q = Neg(b) \n z = Add(q, b) }"
    switch = Choices.switch
    monkeypatch.setattr(Choices, "switch", lambda self, x, name, _, why: switch(self, x, name, False, why))
    monkeypatch.setattr("glasswork.schedule.layout._natural_order", lambda *_: ((1, 0), "It is a poor one."))
    monkeypatch.setattr(session, "_FOR_HIGHER_CHOICES", 1)
    tuning = gw.tune(gw.load(onnx_model(graph), threads=1), trials=1)
    later = gw.load(onnx_model(graph), shapes={}, threads=1)
    (plan,) = later.planner.plans
    assert plan.compiled.choices == tuning.tactics.layers
    assert plan.compiled.choices["p"] == plan.compiled.choices["q"]
    assert tuning.tuned_ms < tuning.default_ms


def test_ctrl_c_keeps_the_best_so_far(poor_default, monkeypatch):
    judge = kernels.Judge.__call__

    def interrupted(self, tactic):
        if self._outcome.measured == 5:
            raise KeyboardInterrupt
        return judge(self, tactic)

    monkeypatch.setattr(kernels.Judge, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        gw.tune(model := gw.load(dense()), dense_feeds(), budget=600)
    assert tactics_in(model) == [tactic_of()] != [NAIVE]


def interrupt_races(monkeypatch, after, times):
    """Ctrl-C comes in so many races, from the start of the method `after`."""
    left, race, method = [], races.Race.__init__, getattr(session.Session, after)

    def interrupted(self, *arguments):
        if left and left.pop():
            raise KeyboardInterrupt
        race(self, *arguments)

    presses = iter([[True] * times])
    monkeypatch.setattr(races.Race, "__init__", interrupted)
    monkeypatch.setattr(session.Session, after, lambda *x: left.extend(next(presses, [])) or method(*x))


@pytest.mark.parametrize("step", ["_play_off", "_final"])
@pytest.mark.parametrize("times", [1, 2])
def test_only_a_second_ctrl_c_loses_a_result_that_is_being_confirmed(poor_default, monkeypatch, step, times):
    interrupt_races(monkeypatch, step, times)
    with pytest.raises(KeyboardInterrupt):
        gw.tune(gw.load(dense()), dense_feeds(), trials=6)
    assert (tactic_of() == NAIVE) == (times == 2)


def test_the_trees_are_kept_and_drawn(tmp_path):
    tuning = gw.tune(gw.load(dense()), dense_feeds(), trials=6)
    (nodes,) = tuning.trees.values()
    for suffix in ("dot", "svg", "json"):
        tuning.save_trees(tmp_path / f"t.{suffix}")
    assert json.loads((tmp_path / "t.json").read_text())["trees"] == {"product": nodes}
    assert (tmp_path / "t.dot").read_text().count(" -> ") == len(nodes) - 1
    assert len(ElementTree.parse(tmp_path / "t.svg").findall("{*}text")) == len(nodes) + 1
    assert nodes[0]["visits"] == len(nodes) and nodes[0]["on_best_path"]
    with pytest.raises(OptionError, match=r"\.dot, \.svg and \.json"):
        tuning.save_trees(tmp_path / "t.png")


def test_each_plan_keeps_its_tree(monkeypatch):
    monkeypatch.setattr("glasswork.tuner.search.scheduling._LEAST_TRIALS", 0.01)
    monkeypatch.setattr(higher, "_MOST_VALUES", 0)
    tuning = gw.tune(gw.load(dense()), [dense_feeds(64), dense_feeds(63)], trials=6)
    assert list(tuning.trees) == ["product", "product#2"]


def test_a_layers_name_stays_text(tmp_path):
    name = '</text>"];&lt;\\N\x1b'
    tuning = replace(gw.tune(gw.load(dense()), dense_feeds(), trials=0), trees={name: []})
    tuning.save_trees(tmp_path / "t.svg")
    tuning.save_trees(tmp_path / "t.dot")
    assert ElementTree.parse(tmp_path / "t.svg").find("{*}text").text == r'</text>"];&lt;\N\x1b'
    assert r'label="</text>\"];&amp;lt;\\N\\x1b";' in (tmp_path / "t.dot").read_text()


def test_numpys_numbers_will_do():
    numbers = {"budget": np.float32(600), "trials": np.int64(2), "seed": np.int64(1)}
    assert gw.tune(gw.load(dense()), dense_feeds(), **numbers).trials == 2


@pytest.fixture
def few_trials(monkeypatch):
    """The sessions that ran. Each has a number of trials, however slow the machine is."""
    sessions, run = [], session.Session.run
    monkeypatch.setattr(session.Settings, "limits", (600, 6))
    monkeypatch.setattr(session.Session, "run", lambda self, x: sessions.append(self) or run(self, x))
    return sessions


def test_the_tune_option_spends_its_seconds_once(poor_default, few_trials, cache):
    assert tactic_of() == NAIVE
    assert tactic_of(tune=1) == tactic_of(tune=1) == tactic_of() != NAIVE
    (cache / "compiled").rename(cache / "elsewhere")
    tactic_of(tune=1)
    tactic_of(tune=3)
    assert [each._settings.budget for each in few_trials] == [1, 2]


def layer():
    w = gw.asarray(W)
    return lambda x: gw.tanh(x @ w)


def listed(function, capfd, rows=64):
    """Checks the function, and returns what it logs."""
    x = dense_feeds(rows)["x"]
    capfd.readouterr()
    np.testing.assert_allclose(function(x).numpy(), np.tanh(x @ W), atol=1e-5)
    return capfd.readouterr().err


def test_a_jitted_function_is_tuned(poor_default, capfd):
    function = gw.jit(layer(), verbose=2)
    assert '"vector"' not in listed(function, capfd)
    tuning = gw.tune(function, [(dense_feeds(rows)["x"],) for rows in (64, 40)], trials=20)
    assert tuning.tuned_ms < tuning.default_ms
    assert '"vector"' in listed(function, capfd)
    assert '"vector"' in listed(gw.jit(layer(), verbose=2), capfd)


def test_a_jitted_function_takes_the_tune_option(poor_default, few_trials, capfd):
    for _ in range(2):
        assert '"vector"' in listed(gw.jit(layer(), verbose=2, tune=1), capfd)
    assert len(few_trials) == 1


def test_tuning_assigns_nothing():
    total, state = gw.zeros((4, 64)), SimpleNamespace(last=gw.zeros(64), calls=0)

    @gw.jit
    def add(x):
        total[1] = total[1] + x
        state.last, state.calls = state.last + x, state.calls + 1

    for calls in range(3):
        gw.tune(add, np.ones(64, np.float32), trials=1)
        np.testing.assert_array_equal(total.numpy().sum(1), [0, 64 * calls, 0, 0])
        assert (state.last.numpy().sum(), state.calls) == (64 * calls, calls)
        add(np.ones(64, np.float32))


def test_tuning_leaves_a_training_run_as_it_would_have_been():
    def train(tunes):
        gw.random.seed(0)
        net, x = gw.nn.Linear(8, 8), np.ones((4, 8), np.float32)
        optimizer = gw.optim.AdamW(net.parameters(), 0.1)

        @gw.jit
        def step(x):
            loss, gradients = gw.value_and_grad(lambda net: (net(x) * gw.random.normal((4, 8))).sum())(net)
            optimizer.step(gradients)
            return loss

        if tunes:
            gw.tune(step, x, trials=0)
        return [float(step(x)) for _ in range(3)]

    assert train(True) == train(False)


def test_a_change_that_cannot_be_undone_is_made_whole_and_reported():
    seen = {}

    @gw.jit
    def remember(x):
        seen[len(seen)] = x + 1

    with pytest.warns(gw.GlassworkWarning, match="counts as a call"):
        gw.tune(remember, np.ones(4, np.float32), trials=0)
    assert seen[0].numpy().tolist() == [2] * 4


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"budget": -1}, OptionError, "budget"),
        ({"budget": float("nan")}, OptionError, "budget"),
        ({"budget": 10**400}, OptionError, "budget"),
        ({"budget": "60"}, OptionError, "budget"),
        ({"trials": 1.5}, OptionError, "trials"),
        ({"seed": None}, OptionError, "seed"),
        ({"search": "mtcs"}, OptionError, "Did you mean 'mcts'"),
        ({"cluster": ""}, OptionError, "address"),
        ({"feeds": None}, InputError, "the shape of 'x' is open"),
        ({"feeds": {}}, InputError, "no value was given"),
        ({"model": "m.onnx"}, InputError, "was given a str"),
    ],
)
def test_a_bad_request_is_refused(keywords, error, message):
    with pytest.raises(error, match=message):
        gw.tune(**{"model": gw.load(dense()), "feeds": dense_feeds()} | keywords)


def test_the_reference_device_is_refused():
    with pytest.raises(OptionError, match="reference"):
        gw.tune(gw.load(dense(), device="reference"), dense_feeds())
