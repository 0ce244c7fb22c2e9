"""`glasswork explain`, and the flags that it offers."""

import json
import re
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import glasswork as gw
from glasswork.engine.forcing import force_flag, parse_forced
from glasswork.trace.reader import read_trace
from tests.support.alternatives import (
    assert_all_have_reasons,
    compile_and_explain,
    force_all_alternatives,
    forced_by_command,
)
from tests.support.tiny_models import onnx_model, saved

RELEASED = Path(__file__).parents[1] / "released" / "run.gwtrace"


def weights(**shapes):
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, np.float32) / 8 for name, shape in shapes.items()}


def convolutions():
    graph = """convolutions (float[1, 3, 16, 16] x) => (float[1, 8, 8, 8] y) {
        strided = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, a)
        y = Conv<pads=[1, 1, 1, 1]>(strided, b)
    }"""
    return onnx_model(graph, **weights(a=(8, 3, 3, 3), b=(8, 8, 3, 3)))


def attention():
    graph = """attention (float[8, 16] x) => (float[8, 8] y) {
        q = MatMul(x, a)
        k = MatMul(x, b)
        turned = Transpose(k)
        scores = MatMul(q, turned)
        squared = Pow(scores, two)
        y = Softmax(squared)
    }"""
    return onnx_model(graph, two=np.float32(2), **weights(a=(16, 16), b=(16, 16)))


def looping():
    graph = """looping (float[8, 16] x, int64 trips) => (float[8, 16] y) {
        first = MatMul(x, a)
        y = Loop<body = body (int64 i, bool going, float[8, 16] h) => (bool still, float[8, 16] inner) {
            still = Identity(going)
            inner = MatMul(h, b)
        }>(trips, yes, first)
    }"""
    model = onnx_model(graph, yes=np.bool_(True), **weights(a=(16, 16), b=(16, 16)))
    model.graph.node[1].attribute[0].g.node[1].name = "inner"
    model.graph.node[1].name = "repeat"
    return model


def recorded(path, model, feeds, **options):
    with gw.record(path):
        gw.load(model, **options).run(feeds)
    return path


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    path = tmp_path_factory.mktemp("explained") / "t.gwtrace"
    return recorded(path, convolutions(), {"x": np.ones((1, 3, 16, 16), np.float32)})


def own(result, name):
    assert result.status == 0, result.err
    (found,) = (x for x in result.json["choices"] if (x["layer"], x["name"]) == (result.json["layer"], name))
    return found


@pytest.mark.filterwarnings("ignore::glasswork.GlassworkWarning")
@pytest.mark.parametrize("make", [attention, pytest.param(convolutions, marks=pytest.mark.slow)])
def test_each_choice_has_a_reason_and_alternatives_that_give_right_results(make, tmp_path):
    words, trace = [str(saved(make(), tmp_path / "m.onnx")), "--check"], tmp_path / "t.gwtrace"
    compilation, choices = compile_and_explain(words, trace)
    assert_all_have_reasons(compilation, choices)
    assert force_all_alternatives(choices, partial(forced_by_command, words, trace)) > 20


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::glasswork.GlassworkWarning")
def test_so_does_each_choice_on_a_gpu(gpu, tmp_path):
    words = [str(saved(attention(), tmp_path / "m.onnx")), "--check", "--device", gpu]
    compilation, choices = compile_and_explain(words, tmp_path / "t.gwtrace")
    assert_all_have_reasons(compilation, choices)
    assert force_all_alternatives(choices, partial(forced_by_command, words, tmp_path / "t.gwtrace")) > 20


def test_the_algorithm_with_the_least_estimate_is_the_one_chosen(glasswork, trace):
    choice = own(glasswork(f"explain {trace} y --json"), "algorithm")
    estimates = re.findall(r"(direct|winograd\d) ([\d.]+) us", choice["reason"])
    assert [name for name, _ in estimates] == [choice["value"], *choice["alternatives"]]
    assert len(estimates) == 4
    assert estimates == sorted(estimates, key=lambda pair: float(pair[1]))


def test_a_choice_that_was_not_on_offer_says_why(glasswork, trace):
    choice = own(glasswork(f"explain {trace} strided --json"), "algorithm")
    assert (choice["value"], choice["alternatives"], choice["offered"]) == ("direct", [], False)
    assert "It has stride 2." in choice["reason"]
    assert re.search(
        r"Not on offer\n  algorithm direct\n    It has stride 2", glasswork(f"explain {trace} strid").out
    )


def quantised_convolutions():
    graph = """quantised (uint8[1, 32, 8, 8] codes) => (float[1, 8, 8, 8] y) {
        x = DequantizeLinear(codes, scale)
        first = DequantizeLinear(a, scale)
        wide = Conv<pads=[1, 1, 1, 1]>(x, first)
        rounded = QuantizeLinear(wide, one, middle)
        h = DequantizeLinear(rounded, one, middle)
        second = DequantizeLinear(b, scale)
        y = Conv<pads=[1, 1, 1, 1]>(h, second)
    }"""
    filters = weights(a=(32, 32, 3, 3), b=(8, 32, 3, 3))
    codes = {name: (w * 128).astype(np.int8) for name, w in filters.items()}
    return onnx_model(graph, scale=np.float32(1 / 64), one=np.float32(1), middle=np.uint8(128), **codes)


def test_a_convolution_of_integers_says_whether_it_goes_by_winograd(glasswork):
    saved(quantised_convolutions(), "q.onnx")
    glasswork("compile q.onnx --target x86-64-v3 --trace q.gwtrace")
    wide, narrow = (glasswork(f"explain q.gwtrace {layer} --json") for layer in ("wide", "y"))
    assert wide.json["choices"][0] == (taken := own(wide, "winograd_on_codes"))
    assert (taken["value"], taken["force"]) == (True, ["--force wide:winograd_on_codes=false"])
    assert "16 products in place of 36" in taken["reason"]
    refused = own(narrow, "winograd_on_codes")
    assert (refused["value"], refused["offered"]) == (False, False)
    assert refused["reason"].startswith("It takes 32 channels to 8.")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::glasswork.GlassworkWarning")
def test_each_alternative_in_a_convolution_of_integers_gives_right_results(tmp_path):
    words, trace = (
        [str(saved(quantised_convolutions(), tmp_path / "m.onnx")), "--check"],
        tmp_path / "t.gwtrace",
    )
    _, choices = compile_and_explain(words, trace)
    assert force_all_alternatives(choices, partial(forced_by_command, words, trace)) > 20


def test_the_time_is_that_of_the_layers_steps(glasswork, trace):
    plan, seconds = read_trace(trace).compilations[0].step_seconds()
    want = sum(x for step, x in zip(plan.steps, seconds, strict=True) if "strided" in step.layers)
    assert glasswork(f"explain {trace} strided --json").json["ms"] == pytest.approx(want * 1e3)
    assert want > 0


def test_a_model_is_explained_under_the_flag_that_was_shown(glasswork, trace):
    saved(convolutions(), "c.onnx")
    before = own(glasswork(f"explain {trace} strided --json"), "band")
    assert f"    {before['force'][0]}\n" in glasswork(f"explain {trace} strided").out
    result = glasswork(f"explain c.onnx strided --strict --json {before['force'][0]}")
    after = own(result, "band")
    assert (after["value"], after["origin"]) == (not before["value"], "forced")
    assert after["alternatives"] == [before["value"]]
    assert after["reason"].startswith("This value is forced. The default is")
    assert after["reason"].endswith(before["reason"])
    assert result.json["ms"] > 0


def test_a_layer_in_a_later_segment_is_explained_with_its_trips(glasswork):
    recorded("t.gwtrace", looping(), {"x": np.ones((8, 16), np.float32), "trips": np.int64(50)})
    result = glasswork("explain t.gwtrace inner --json")
    assert own(result, "tactic")["alternatives"]
    assert [x["trips"] for x in result.json["steps"] if not x["at_load"]] == [50]
    assert result.json["ms"] > 0

    loop = glasswork("explain t.gwtrace repeat --json").json
    assert not any({"first", "inner"} & {*x["layers"]} for x in loop["steps"])
    assert [x["trips"] for x in loop["segments"] if "inner" in x["layers"]] == [50]
    assert re.search("a segment begins here: .* in 50 trips", glasswork("explain t.gwtrace repeat").out)


def test_an_option_that_is_not_followed_says_why(glasswork):
    graph = "small (float[4, 2] x) => (float[4, 2] y) { y = MatMul(x, a) }"
    recorded(
        "t.gwtrace",
        onnx_model(graph, **weights(a=(2, 2))),
        {"x": np.ones((4, 2), np.float32)},
        precision="int8",
    )
    choice = own(glasswork("explain t.gwtrace y --json"), "precision")
    assert (choice["value"], choice["alternatives"]) == ("float32", ["int16", "int8"])
    assert choice["reason"].startswith("The option asks for int8, but it would be no faster in int8.")


def test_a_trace_without_reasons_gives_its_choices(glasswork):
    made = next(x for x in read_trace(RELEASED).compilations[0].choices if x.name == "algorithm")
    choice = own(glasswork(f"explain {RELEASED} {made.layer} --json"), "algorithm")
    assert (choice["value"], choice["origin"], choice["alternatives"]) == (made.value, made.origin, [])
    assert "kept no reasons" in glasswork(f"explain {RELEASED} {made.layer}").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explain {trace} stridde", "no layer 'stridde' was compiled. Did you mean 'strided'?"),
        ("explain {trace} ''", "layers have '' in their names"),
        ("explain {trace} y --threads 2", "--threads applies to a model"),
        ("explain head.onnx y --device reference", "the reference device has none"),
        ("compile head.onnx --force y=direct", "option 'force': expected LAYER:CHOICE=VALUE"),
        ("compile head.onnx --force y:layout=[0,", "option 'force': expected LAYER:CHOICE=VALUE"),
        (
            "compile head.onnx --force gone:inline=false --strict",
            "option 'force': 1 choice cannot be followed",
        ),
    ],
)
def test_mistakes_are_named(glasswork, trace, line, message):
    result = glasswork(line.format(trace=trace))
    assert result.status == 2
    assert message in result.err


def test_a_trace_of_nothing_says_so(glasswork):
    with gw.record("empty.gwtrace"):
        pass
    assert "nothing was compiled" in glasswork("explain empty.gwtrace y").err


def test_a_forced_choice_goes_over_a_tactics_file_and_keeps_the_rest(glasswork):
    saved(attention(), "a.onnx")
    layers = {"q": {"merge": False, "weights": "float16"}}
    Path("t.json").write_text(json.dumps({"format": "glasswork-tactics", "version": 1, "layers": layers}))
    result = glasswork("compile a.onnx --tactics t.json --force q:weights=float32 --save-tactics o.json")
    made = json.loads(Path("o.json").read_text())["layers"]["q"]
    assert (result.status, made["merge"], made["weights"]) == (0, False, "float32")


@pytest.mark.parametrize(
    "layer", ["/a/b#2", "it's $(x); `y`", "a:b=c", '"quoted"', "line\nbreak\x1b", "", " é "]
)
@pytest.mark.parametrize("value", [True, "int8", [1, 0], {"stages": [{"tile": {"i0": 2}}]}])
def test_a_flag_survives_a_shell_whatever_the_layers_name(layer, value):
    flag = force_flag(layer, "choice", value)
    word, text = shlex.split(flag)
    assert flag.isprintable()
    assert (word, parse_forced(text)) == ("--force", (layer, "choice", value))
