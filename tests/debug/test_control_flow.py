"""All four tools on models of several segments, and `--compare` on faults of the importer."""

import json
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest

import glasswork as gw
from glasswork.cli import execute
from glasswork.debug.search.cutting import Cutter
from glasswork.debug.search.judging import Criterion
from glasswork.debug.search.opening import open_call
from glasswork.errors import OptionError, StrictError, UnsupportedError
from glasswork.onnx.operators import OPERATORS
from glasswork.onnx.source import open_model
from tests.support.faults import fuses, plant_negation
from tests.support.onnx_models import assert_close, run_onnxruntime
from tests.support.tiny_models import onnx_model, saved


def loop_of(body):
    return f"""h = Loop(trips, , d) <body = b (int64 i, bool go, float[4, 8] s) => (bool on, float[4, 8] g) {{
        on = Identity(go)
        [number] k = Cast<to = 1>(i)
        {body}
    }}>"""


OVERFLOW = "[fc3] e = MatMul({}, w3) \n [small] f = Mul(e, tiny) \n [act3] g = Softsign(f)"
MIDDLES = {
    "if": f"""top = ReduceMax<keepdims = 0>(d)
        positive = Greater(top, zero)
        h = If(positive) <
            then_branch = then () => (float[4, 8] g) {{ {OVERFLOW.format("d")} }},
            else_branch = other () => (float[4, 8] n) {{ [negated] n = Neg(d) }}>""",
    "loop": loop_of(OVERFLOW.format("s")),
    "scan": f"""steps = Expand(d, long)
        h, all = Scan(d, steps) <num_scan_inputs = 1,
            body = b (float[4, 8] s, float[4, 8] item) => (float[4, 8] g, float[4, 8] f) {{
            [mixed] m = Add(s, item)
            {OVERFLOW.format("m")}
        }}>""",
    "data": f"""sums = ReduceSum<keepdims = 0>(d, last)
        positive = Greater(sums, zero)
        rows = Compress<axis = 0>(d, positive)
        {OVERFLOW.format("rows")}
        h = Identity(g)""",
}
KINDS = ["loop", *(pytest.param(x, marks=pytest.mark.slow) for x in ("if", "scan", "data"))]


def model_with(middle):
    """Only `fc3` has weights too large for float16."""
    random = np.random.default_rng(0)
    weights = {f"w{k}": random.standard_normal((8, 8), np.float32) / 4 for k in (1, 3, 4)}
    weights["w3"] *= 1e6
    numbers = {"zero": np.float32(0), "tiny": np.float32(5e-7), "trips": 40, "long": [40, 4, 8], "last": [1]}
    text = f"""net (float[4, 8] x) => (float[rows, 8] y) {{
        fc1 = MatMul(x, w1)
        d = Tanh(fc1)
        {middle}
        y = MatMul(h, w4)
    }}"""
    model = onnx_model(text, **weights, **numbers)
    for node in model.graph.node:
        node.name = "fc3" if "w3" in node.input else node.name
    return model


# Softplus gets only zeros until the 26th trip.
LATE = loop_of("""start = Constant<value_float = 24.0>()
    [late] after = Greater(k, start)
    [scale] on_off = Cast<to = 1>(after)
    [scaled] m = Mul(s, on_off)
    [act] t = Softplus(m)
    [picked] g = Where(after, t, s)""")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A cache of its own, since a plan with a planted fault has the key of a sound one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLASSWORK_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def command(capsys):
    def run(line):
        status = execute([*line.split(), "--json"])
        return status, json.loads(capsys.readouterr().out)

    return run


def plant_in_importer(monkeypatch, op, change):
    sound = OPERATORS[op]
    monkeypatch.setitem(OPERATORS, op, replace(sound, build=lambda *x, **k: change(sound.build(*x, **k))))


def values_of(command, *flags):
    """By compilation, for a model that is recorded with the flags and without."""
    for name, extra in (("a", ""), ("b", " ".join(flags))):
        command(f"compile net.onnx --trace {name}.gwtrace {extra}")
    _, found = command("diff a.gwtrace b.gwtrace --values --model net.onnx")
    assert not any(x["errors"] for x in found["compilations"])
    return [x["values"] for x in found["compilations"]]


@pytest.mark.parametrize("kind", KINDS)
def test_all_four_tools_name_the_layer_that_overflows(command, kind):
    saved(model_with(MIDDLES[kind]), "net.onnx")
    status, found = command("run net.onnx --weights float16 --check")
    assert (status, found["first_wrong"]["layer"], found["first_wrong"]["cause"]) == (1, "fc3", "graph")

    status, found = command(found["next"].removeprefix("glasswork "))
    assert (status, [(x["layer"], x["name"]) for x in found["reverted"]]) == (1, [("fc3", "weights")])
    assert command("compile net.onnx --tactics fixed.json --check --strict")[0] == 0

    status, found = command("reduce net.onnx --weights float16 -o small.onnx")
    assert (status, found["layers"]) == (1, ["fc3"])
    onnx.checker.check_model("small.onnx", full_check=True)
    assert command("run small.onnx --input small.inputs.npz --check --weights float16")[0] == 1

    (wrong,) = (x for x in values_of(command, "--weights float16") if not x["ok"])
    assert "fc3" in wrong["between"]


def test_a_wrong_kernel_is_named_with_the_trip_on_which_it_shows(command, monkeypatch):
    saved(model_with(loop_of("[late] g = Mul(d, k)")), "net.onnx")
    plant_negation(monkeypatch, fuses("late"))
    wrong = command("run net.onnx --check")[1]["first_wrong"]
    assert ("late" in wrong["layers"], wrong["cause"], wrong["trip"]) == (True, "kernel", 2)


def test_a_nan_of_the_models_own_is_traced_back_through_segments(command):
    body = (
        "end = Constant<value_float = 30.0>() \n left = Sub(end, k) \n [root] r = Sqrt(left) \n g = Add(s, r)"
    )
    saved(model_with(loop_of(body)), "net.onnx")
    wrong = command("run net.onnx --check")[1]["first_wrong"]
    assert (wrong["layer"], wrong["cause"], wrong["trip"]) == ("root", "model", 32)


@pytest.mark.parametrize(
    ("take", "layer"),
    [
        ("SequenceAt(grown, one)", "root"),
        pytest.param("SequenceAt(grown, end)", "log", marks=pytest.mark.slow),
        pytest.param("ConcatFromSequence<axis = 0>(grown)", "root", marks=pytest.mark.slow),
        pytest.param("SequenceAt(grown, start)", None, marks=pytest.mark.slow),
    ],
)
def test_a_nan_is_traced_back_through_a_held_sequence(command, take, layer):
    middle = f"""start = Constant<value_int = 0>()
        one = Constant<value_int = 1>()
        end = Constant<value_int = -1>()
        root = Sqrt(d)
        items = SequenceConstruct(d, root)
        grown = Loop(trips, , items) <
            body = b (int64 i, bool go, seq(float[4, 8]) s) => (bool on, seq(float[4, 8]) g) {{
            on = Identity(go)
            [log] l = Log(d)
            g = SequenceInsert(s, l)
        }}>
        h = {take}"""
    saved(model_with(middle), "net.onnx")
    wrong = command("run net.onnx --check")[1].get("first_wrong")
    assert (wrong and wrong["layer"]) == layer


def test_a_layer_that_no_segment_has_is_stale():
    model, feeds = model_with(MIDDLES["if"]), {"x": np.ones((4, 8), np.float32)}
    in_branches = ["fc3:weights=bfloat16", "negated:inline=false"]
    with pytest.warns(gw.GlassworkWarning, match="1 choice cannot be followed.*\n  fc33: weights"):
        gw.load(model, force=[*in_branches, "fc33:weights=bfloat16"]).run(feeds)
    with pytest.raises(StrictError, match="fc33/cast: inline"):
        gw.load(model, force=["fc33/cast:inline=false"], strict=True)


@pytest.mark.parametrize("kind", KINDS)
def test_a_role_that_a_layer_lacks_is_stale_in_any_segment(kind):
    model, feeds = model_with(MIDDLES[kind]), {"x": np.ones((4, 8), np.float32)}
    force = ["fc1/xyz:inline=false", "fc3/xyz:inline=false"]
    force += ["act3/abs:inline=false"] * (kind != "data")  # There, no row reaches that layer.
    with pytest.warns(
        gw.GlassworkWarning, match="2 choices cannot be.*\n  fc1/xyz: inline.*\n  fc3/xyz: inline"
    ):
        gw.load(model, force=force).run(feeds)
    with pytest.raises(StrictError, match="fc3/xyz: inline"):
        gw.load(model, force=force, strict=True).run(feeds)


def test_the_tolerance_allows_for_narrow_weights_in_a_later_segment(command):
    saved(model_with(MIDDLES["if"]), "net.onnx")
    tactics = {"format": "glasswork-tactics", "version": 1, "layers": {"fc3": {"weights": "bfloat16"}}}
    with open("t.json", "w") as file:
        json.dump(tactics, file)
    status, found = command("run net.onnx --tactics t.json --check")
    assert (status, found["check"]["outputs"]["y"]["relative_l2"] > 1e-4) == (0, True)


@pytest.mark.slow
def test_a_command_gets_the_choices_of_every_segment():
    found = gw.debug.bisect(
        model_with(MIDDLES["if"]), weights="float16", test="! grep -A9 '\"fc3\"' {tactics} | grep -q float16"
    )
    assert [(x.layer, x.name) for x in found.choices] == [("fc3", "weights")]


def test_the_other_runtime_finds_a_fault_of_the_importer_that_check_cannot(command, monkeypatch):
    saved(model_with(MIDDLES["if"]), "net.onnx")
    plant_in_importer(monkeypatch, "Softsign", lambda x: x * 2)
    assert command("bisect net.onnx")[0] == 0
    status, found = command("run net.onnx --check --compare onnxruntime")
    assert (status, found["check"]["ok"]) == (1, True)
    status, found = command(found["next"].removeprefix("glasswork "))
    assert (status, found["culprits"], found["choices"]) == (1, ["act3"], [])
    status, found = command("reduce net.onnx --compare onnxruntime -o small.onnx")
    assert (status, found["layers"], found["inside"]) == (1, ["act3"], ["the then branch of h"])


@pytest.mark.slow
def test_the_other_runtime_finds_a_choice_too():
    found = gw.debug.bisect(model_with(MIDDLES["if"]), compare="onnxruntime", weights="float16")
    assert [(x.layer, x.name) for x in found.choices] == [("fc3", "weights")]


@pytest.mark.slow
def test_the_other_runtime_finds_an_importer_that_crashes(monkeypatch):
    plant_in_importer(monkeypatch, "Tanh", lambda x: 1 / 0)
    found = gw.debug.bisect(model_with(MIDDLES["loop"]), compare="onnxruntime")
    assert (found.culprits, "by zero" in found.failure) == (["d"], True)


@pytest.mark.slow
def test_reduce_takes_the_trip_on_which_a_fault_first_shows(monkeypatch):
    plant_in_importer(monkeypatch, "Softplus", lambda x: x * x / np.float32(np.log(2)))
    found = gw.debug.reduce(model_with(LATE), compare="onnxruntime", output="small.onnx")
    assert (found.layers, found.inside) == (["act"], ["trip 26 of h"])


@pytest.mark.slow
def test_an_error_that_adds_up_leaves_the_loop_with_its_fewest_trips(monkeypatch):
    plant_in_importer(monkeypatch, "Neg", lambda x: x * 1.003)
    model = model_with(loop_of("[turn] g = Neg(s)"))
    found = gw.debug.reduce(model, compare="onnxruntime", rtol=0.02, output="small.onnx")
    assert (found.inside, "turn" in found.layers) == (["the first 7 trips of h"], True)
    onnx.checker.check_model("small.onnx", full_check=True)


@pytest.mark.slow
def test_values_part_on_a_late_trip_between_two_versions(command):
    for name, op in (("a", "Softplus"), ("b", "Softsign")):
        saved(model_with(LATE.replace("Softplus", op)), f"{name}.onnx")
        command(f"compile {name}.onnx --trace {name}.gwtrace")
    found = command("diff a.gwtrace b.gwtrace --values --model a.onnx")[1]
    (wrong,) = (x["values"] for x in found["compilations"] if not x["values"]["ok"])
    assert (wrong["trip"], "act" in wrong["between"]) == (26, True)


@pytest.mark.slow
def test_a_segment_that_the_inputs_do_not_reach_is_not_run(command):
    saved(model_with(MIDDLES["if"]), "net.onnx")
    command("compile net.onnx --trace a.gwtrace")
    np.savez("zeros.npz", x=np.zeros((4, 8), np.float32))
    found = command("diff a.gwtrace a.gwtrace --values --model net.onnx --input zeros.npz")[1]
    first, branch = found["compilations"]
    assert first["values"]["ok"]
    assert "does not reach" in branch["errors"]["a"]


NESTED = """items = SplitToSequence<keepdims = 1>(d)
    steps = Expand(d, long)
    picked = SequenceAt(items, one)
    h, all = Scan(d, steps) <num_scan_inputs = 1, scan_input_directions = [1],
        body = b (float[4, 8] s, float[4, 8] item) => (float[4, 8] next, float[4, 8] kept) {
        [moved] m = acme.Slope(s)
        total = ReduceSum<keepdims = 0>(m)
        rising = Greater(total, zero)
        [gate] next = If(rising) <
            then_branch = up () => (float[4, 8] u) {
                half = Constant<value_float = 0.5>()
                u = Sub(m, half)
            },
            else_branch = down () => (float[4, 8] v) { v = Add(m, picked) }>
        kept = Add(next, item)
    }>"""


@pytest.mark.parametrize("peer", [None, "onnxruntime"])
def test_every_part_of_nested_graphs_is_a_sound_model_with_the_values_of_the_run(peer):
    model = model_with("one = Constant<value_int = 1>() \n" + NESTED)
    function = '<domain: "acme", opset_import: ["": 18]> Slope (a) => (b) { b = LeakyRelu(a) }'
    model.functions.append(onnx.parser.parse_function(function))
    feeds = {"x": np.linspace(-1, 2, 32, dtype=np.float32).reshape(4, 8)}
    cutter = Cutter.of_model(open_model(model), feeds, Criterion(peer=peer).oracle)
    assert_close(cutter.part(cutter.calls).outputs.values(), run_onnxruntime(model, feeds))

    def is_late(inner):
        check_parts(inner)
        return "trip 1 " not in inner.path[-1] and not any(f"first {n} " in inner.path[-1] for n in (1, 2))

    def check_parts(inner):
        for part in (inner.part([call]) for call in inner.calls):
            if part.outputs:
                part.save(Path("part.onnx"))
                onnx.checker.check_model("part.onnx", full_check=True)
                assert_close(run_onnxruntime(onnx.load("part.onnx"), part.inputs), part.outputs.values())

    check_parts(cutter)
    for op in ("Scan", "If"):
        cutter = open_call(cutter, next(call for call in cutter.calls if call.op == op), is_late)
    assert cutter.path[0] == "trip 3 of h"
    assert cutter.path[1].endswith("branch of gate")


def test_what_cannot_be_compared_is_an_error(monkeypatch):
    model = model_with(MIDDLES["if"])
    with pytest.raises(OptionError, match="takes onnxruntime"):
        gw.debug.bisect(model, compare="torch")
    with pytest.raises(OptionError, match="different tests"):
        gw.debug.reduce(model, compare="onnxruntime", test="true {model}", output="small.onnx")
    with monkeypatch.context() as patch, pytest.raises(UnsupportedError, match="replace_onnxruntime"):
        patch.setitem(sys.modules, "onnxruntime", import_module("glasswork.onnx"))
        gw.debug.bisect(model, compare="onnxruntime")
    listed = onnx_model("m (float[4] x) => (seq(float) y) { y = SplitToSequence(x) }")
    with pytest.raises(UnsupportedError, match="'y' is a sequence"):
        gw.debug.bisect(listed)
