import itertools
import json
import shlex
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import glasswork as gw
from benchmarks.models import prepare
from glasswork.debug.search import mixing, running
from glasswork.debug.subject import Subject
from glasswork.engine.interpreted import ReferencePlanner
from glasswork.engine.tactics import Tactics, read_tactics, write_tactics
from glasswork.errors import InconclusiveError, InputError, OptionError, TacticsError
from glasswork.ir.graph import owner_of
from glasswork.ir.op import Op
from glasswork.ir.pattern import Mul, Scalar
from glasswork.ir.rewrite import rule
from glasswork.kernel import backends
from glasswork.passes import algorithms, rules
from tests.support.faults import (
    fuses,
    is_vectorised,
    network,
    network_feeds,
    plant_in_code,
    plant_negation,
    plant_rule,
)
from tests.support.onnx_models import assert_close, normal, run_onnxruntime
from tests.support.tiny_models import onnx_model, saved

FEEDS = network_feeds()


def bisect(**keywords):
    return gw.debug.bisect(network(), FEEDS, **keywords)


def sites(choices):
    return [(choice.key, choice.name) for choice in choices]


def assert_avoids(tactics, tolerance=1e-4, **options):
    """With the fault still planted, and nothing stale in the file."""
    model = gw.load(network(), tactics=tactics, shapes={"x": FEEDS["x"].shape}, strict=True, **options)
    assert_close(model.run(FEEDS).values(), run_onnxruntime(network(), FEEDS), tolerance, tolerance)


@pytest.fixture
def fix(tmp_path):
    return tmp_path / "fix.json"


def test_a_model_that_passes_has_no_culprit_and_no_fix(fix):
    found = bisect(output=fix)
    assert (found.culprits, found.failure, found.runs) == ([], None, 2)
    assert not fix.exists()


def test_a_wrong_rule_is_found_in_the_one_layer_where_it_is_wrong(monkeypatch, fix):
    plant_rule(monkeypatch)
    found = bisect(output=fix)
    assert found.culprits == ["gain2"]
    assert sites(found.choices) == sites(found.reverted) == [("gain2", "multiply_by_one")]
    assert found.is_minimal
    layers = read_tactics(fix).layers
    assert [layer for layer in layers if "multiply_by_one" in layers[layer]] == ["gain2"]
    assert_avoids(fix)


def test_a_wrong_default_tactic_is_found_from_plain_ones(monkeypatch, fix):
    plant_negation(monkeypatch, is_vectorised("fc2"))
    found = bisect(output=fix)
    assert sites(found.choices) == [("fc2", "tactic")]
    assert found.good_end == mixing.PLAIN.title
    assert read_tactics(fix).layers["fc4"]["tactic"]["stages"][0]["lanes"] > 1
    assert_avoids(fix)


def test_a_wrong_tactic_in_a_file_is_found_between_two_files(monkeypatch, tmp_path, fix):
    plant_negation(monkeypatch, lambda step: step.tactic.stages[0].lanes == 2)
    good, bad = tmp_path / "good.json", tmp_path / "bad.json"
    write_tactics(good, Tactics())
    lanes = {"fc1": 4, "fc2": 8, "fc3": 2, "fc4": 4}
    tactics = {x: {"stages": [{"vector": "r0", "lanes": n}]} for x, n in lanes.items()}
    write_tactics(bad, Tactics({layer: {"tactic": tactic} for layer, tactic in tactics.items()}))
    found = bisect(good=good, bad=bad, output=fix)
    assert [(x.layer, x.name, x.bad) for x in found.choices] == [("fc3", "tactic", tactics["fc3"])]
    assert read_tactics(fix).layers["fc2"]["tactic"] == tactics["fc2"]
    assert_avoids(fix)


def test_two_choices_that_fail_only_together_are_both_found(monkeypatch, fix):
    plant_negation(monkeypatch, fuses("fc3", "small3", "act3"))
    found = bisect(output=fix)
    assert sorted(sites(found.choices)) == [("fc3", "inline"), ("small3", "inline")]
    assert_avoids(fix)


def test_the_one_layer_whose_weights_overflow_float16_is_found(fix):
    found = bisect(weights="float16", output=fix)
    assert [(x.layer, x.name, x.good, x.bad) for x in found.choices] == [
        ("fc3", "weights", "float32", "float16")
    ]
    layers = read_tactics(fix).layers
    assert [layers[f"fc{k}"]["weights"] for k in (1, 2, 3, 4)] == ["float16", "float16", "float32", "float16"]
    assert_avoids(fix, 3e-2, weights="float16")


@pytest.mark.slow
def test_a_culprit_with_a_role_is_reported_under_its_layer(monkeypatch):
    plant_negation(monkeypatch, lambda step: len(step.kernel.stages) > 1 and "act2" in step.layers)
    found = bisect()
    assert found.culprits == ["act2"]
    assert found.choices[0].key.startswith("act2/")


@pytest.mark.slow
def test_the_fix_also_avoids_a_second_fault(monkeypatch, fix):
    plant_rule(monkeypatch)
    plant_negation(monkeypatch, fuses("fc4", "bias4"))
    found = bisect(output=fix)
    assert found.culprits == ["gain2"]
    assert sites(found.reverted) == [("gain2", "multiply_by_one"), ("fc4", "inline")]
    assert_avoids(fix)


@pytest.mark.parametrize(
    ("fault", "words"), [("segfault", "crashed"), pytest.param("bad IR", "Error", marks=pytest.mark.slow)]
)
def test_a_crash_is_a_failing_test(monkeypatch, fault, words):
    plant_in_code(monkeypatch, fuses("fc4", "bias4"), fault)
    found = bisect()
    assert sites(found.choices) == [("fc4", "inline")]
    assert words in found.failure


@pytest.mark.slow
def test_a_hang_is_a_failing_test(monkeypatch):
    plant_in_code(monkeypatch, fuses("fc4", "bias4"), "endless loop")
    found = bisect(timeout=5)
    assert (sites(found.choices), found.failure) == ([("fc4", "inline")], "it did not end within 5 s")


def test_a_rule_that_breaks_the_compilation_is_found(monkeypatch):
    @rule(Mul(rules.x, Scalar(2)))
    def double_negative(x):
        return x < 0

    monkeypatch.setattr(rules, "RULES", (*rules.RULES, double_negative))
    found = bisect()
    assert sites(found.choices) == [("gain2", "double_negative")]
    assert "turned" in found.failure


@pytest.mark.slow
def test_a_default_tactic_that_cannot_be_worked_out_is_found(monkeypatch):
    default = backends._default

    def failing(kernel, target):
        extents = {axis.extent for stage in kernel.stages for axis in (*kernel.shared, *stage.reduced)}
        return 1 / 0 if {40, 56} <= extents else default(kernel, target)

    monkeypatch.setattr(backends, "_default", failing)
    assert sites(bisect().choices) == [("fc2", "tactic")]


@pytest.mark.slow
def test_expected_outputs_stand_in_for_the_reference(monkeypatch):
    (y,) = run_onnxruntime(network(), FEEDS)
    plant_rule(monkeypatch)
    assert bisect(expect={"y": y}, atol=1e-3).culprits == ["gain2"]
    assert bisect(expect={"y": y}, atol=1e3).culprits == []


def test_a_limit_on_the_time_finds_the_slow_choice(monkeypatch, tmp_path):
    """By a clock that counts steps."""

    def clock(call, _):
        (plan,) = call.func.__self__.planner.plans
        return [
            0.001 + 0.002 * sum("fc4" in x.layers and "bias4" not in x.layers for x in plan.program.steps)
        ]

    monkeypatch.setattr(running, "repeat", clock)
    write_tactics(bad := tmp_path / "bad.json", Tactics({"fc1": {"inline": False}, "fc4": {"inline": False}}))
    found = bisect(bad=bad, slower_than=2)
    assert (sites(found.choices), found.failure) == ([("fc4", "inline")], "3.00 ms")


def test_no_run_meets_a_limit_of_a_nanosecond():
    with pytest.raises(InconclusiveError, match=r"good end does not pass.*'bad: [\d.]+ [mu]?s'"):
        bisect(slower_than=1e-6)


def test_a_command_gets_each_file_and_those_tried_are_kept(tmp_path):
    script = "import json, sys; sys.exit(json.load(open(sys.argv[1]))['layers']['fc2']['inline'])"
    found = bisect(test=f"{shlex.join([sys.executable, '-S', '-c', script])} {{tactics}}", keep=tmp_path)
    assert (sites(found.choices), found.failure) == ([("fc2", "inline")], "exit status 1")
    kept = {side: list((tmp_path / side).iterdir()) for side in ("good", "bad")}
    assert len(kept["good"]) + len(kept["bad"]) == found.runs
    for side, files in kept.items():
        assert {json.loads(x.read_text())["layers"]["fc2"]["inline"] for x in files} == {side == "bad"}
    best = gw.debug.diff_tactics(tmp_path).ranked[0]
    assert (best.layers, best.tactics, best.score) == (("fc2",), ("inline = true",), 1)


@pytest.mark.slow
def test_a_command_may_take_the_file_from_the_environment():
    found = bisect(test='grep -q multiply_by_one "$GLASSWORK_TACTICS"')
    assert sites(found.choices) == [("gain1", "multiply_by_one"), ("y", "multiply_by_one")]


def test_a_flaky_test_is_noticed(tmp_path):
    mark = shlex.quote(str(tmp_path / "mark"))
    with pytest.raises(InconclusiveError, match=r"flaky.*bad end.*'bad: exit status 1'.*'good'"):
        bisect(test=f"test -e {mark} || {{ touch {mark}; exit 1; }}")


def test_one_false_alarm_on_the_way_does_not_become_the_answer(tmp_path):
    calls = shlex.quote(str(tmp_path / "calls"))
    with pytest.raises(InconclusiveError, match="flaky"):
        bisect(test=f"echo >> {calls}; case $(wc -l < {calls}) in 1|2|5) exit 1;; esac")


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"test": "echo no such luck; exit 3"}, InconclusiveError, "exit status 3, after 'no such luck'"),
        ({"test": "exit 125"}, InconclusiveError, "cannot tell whether the bad end"),
        ({"test": "true", "slower_than": 3}, OptionError, "different tests"),
        ({"test": "true", "rtol": 1}, OptionError, "no effect"),
        ({"test": " "}, OptionError, "empty"),
        ({"slower_than": -1}, OptionError, "above 0"),
        ({"timeout": float("nan")}, OptionError, "--timeout"),
        ({"expect": {"z": np.zeros(3)}}, InputError, "no output 'z'"),
        ({"device": "reference"}, OptionError, "has none"),
        ({"good": "absent.json"}, FileNotFoundError, "absent.json"),
        ({"output": "absent/fix.json"}, FileNotFoundError, "no folder"),
        ({"output": "."}, OptionError, "this is a folder"),
        ({"keep": 3}, OptionError, "expected a path"),
        ({"atol": -1}, OptionError, "not negative"),
    ],
)
def test_what_cannot_be_bisected_is_an_error(keywords, error, words):
    with pytest.raises(error, match=words):
        bisect(**keywords)


@pytest.mark.slow
def test_one_culprit_among_berts_choices_takes_at_most_thirty_tests(monkeypatch):
    model = prepare("bert").onnx_file
    subject = Subject.of_call(model, None, {})
    graph = ReferencePlanner(subject.source).graph(None, subject.sizes)
    products = [graph.layer(node) for node in graph.nodes if node.op is Op.CONTRACT]
    layer = next(name for name in products if "layer.7.intermediate" in name)
    plant_negation(monkeypatch, lambda step: step.layers[0] == layer and len(step.layers) > 1)
    found = gw.debug.bisect(model)
    assert sites(found.choices) == [(layer, "inline")]
    assert found.runs <= 30


def test_the_fix_never_replaces_the_model(tmp_path):
    with pytest.raises(OptionError, match="a file that is read"):
        gw.debug.bisect(model := saved(network(), tmp_path / "m.onnx"), FEEDS, output=model)


def test_an_end_that_is_not_what_its_file_says_gets_a_warning(tmp_path):
    write_tactics(file := tmp_path / "t.json", Tactics({"fc1": {"inline": True}, "fc9": {"inline": False}}))
    words = r"t\.json: 1 choice cannot be followed, such as fc9: inline"
    with pytest.warns(gw.GlassworkWarning, match=words):
        bisect(bad=file, disable=["inline"])
    with pytest.warns(gw.GlassworkWarning, match=words), pytest.raises(InconclusiveError):
        bisect(good=file, test="false")


def test_another_thread_may_compile_and_run_meanwhile():
    """Each test is a fork, which must inherit no lock that the other thread holds."""
    model, done = gw.load(network()), threading.Event()

    def work():
        for batch in itertools.takewhile(lambda _: not done.is_set(), itertools.count(1)):
            model.run(FEEDS)
            gw.load(network(), shapes={"x": (batch, 24)})

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(work)
        try:
            assert bisect(timeout=60).failure is None
        finally:
            done.set()
    busy.result()


def test_a_malformed_choice_is_an_error_and_no_culprit(tmp_path):
    write_tactics(bad := tmp_path / "bad.json", Tactics({"fc1": {"inline": "yes"}}))
    with pytest.raises(TacticsError, match=r"layer 'fc1'.*true or false"):
        bisect(bad=bad)


@pytest.mark.parametrize(
    ("key", "layer"),
    [
        ("a/b", "a/b"),
        ("a/b/reduce#2", "a/b"),
        ("a/b#2", "a/b#2"),
        ("a/b#3", "a/b"),
        ("a/pad#2#2", "a"),
        ("c/d", "c/d"),
    ],
)
def test_a_derived_name_belongs_to_the_nearest_layer(key, layer):
    assert owner_of(key, {"a", "a/b", "a/b#2"}) == layer


def test_a_wrong_algorithm_is_reported_under_its_convolution(monkeypatch, tmp_path):
    text = """m (float[1, 8, 12, 12] x) => (float[1, 8, 8, 8] conv2) {
        conv1 = Conv(x, w1)
        act = Relu(conv1)
        conv2 = Conv(act, w2)
    }"""
    model = onnx_model(text, w1=normal(8, 8, 3, 3), w2=-normal(8, 8, 3, 3))
    write_tactics(
        bad := tmp_path / "bad.json", Tactics({f"conv{k}": {"algorithm": f"winograd{2 * k}"} for k in (1, 2)})
    )
    winograd = algorithms.winograd

    def scaled(node, tile):
        fast, *rest = (guarded := winograd(node, tile)).inputs
        return guarded.with_inputs([fast * (tile / 2), *rest])

    monkeypatch.setattr(algorithms, "winograd", scaled)
    found = gw.debug.bisect(model, bad=bad)
    assert [(x.layer, x.name, x.good, x.bad) for x in found.choices] == [
        ("conv2", "algorithm", "direct", "winograd4")
    ]
