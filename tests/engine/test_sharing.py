"""The plans of a model or a function hold one copy of each large weight, whatever their shapes."""

import numpy as np
import pytest

import glasswork as gw
from glasswork.compiler import pipeline
from glasswork.devices.cpu.targets import find_target
from glasswork.ir import ops
from glasswork.ir.choices import Choices
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import symbol
from glasswork.loading import open_source
from glasswork.program.slots import Home
from glasswork.trace.reader import read_trace
from tests.support.compiled import given, graph_of, learned
from tests.support.tiny_models import onnx_model

RANDOM = np.random.default_rng(0)
W = RANDOM.standard_normal((256, 768), np.float32) / 16
DENSE = onnx_model("g (float[b, 256] x) => (float[b, 768] y) { y = MatMul(x, w) }", w=W)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GLASSWORK_CACHE", str(tmp_path / "cache"))


def large_weights(*plans):
    slots = (slot for plan in plans for step in plan.steps for slot in step.slots)
    return {x for x in slots if x.home in (Home.WEIGHT, Home.PREPARED) and x.nbytes >= 64 << 10}


def copies(model):
    return len(large_weights(*(plan.program for plan in model.planner.plans)))


def run_dense(model, *heights):
    for x in (RANDOM.standard_normal((rows, 256), np.float32) for rows in heights):
        np.testing.assert_allclose(model.run({"x": x})["y"], x @ W, atol=1e-4)
    return model


@pytest.mark.parametrize("name", ["x86-64-v3", "x86-64-v4", "armv8-a"])
@pytest.mark.parametrize("first", [1, 2, 3, 7, 100])
def test_a_later_plan_reads_the_panels_of_the_first(name, first):
    held, plans = frozenset(), []
    for rows in (first, symbol("n", 1), 1, 2, 5, 512):
        graph = graph_of(y=ops.contract(given("x", rows, 256), learned("w", 256, 768), "mk,kn->mn"))
        plans.append(pipeline.schedule_graph(graph, find_target(name), gate := Choices(held=held)).plan)
        held |= gate.forms
    assert len(large_weights(*plans)) == 1


def test_a_convolution_keeps_its_algorithm_at_another_size():
    w = RANDOM.standard_normal((64, 64, 3, 3), np.float32) / 24
    proto = onnx_model("g (float[1, 64, h, w] x) => (float[1, 64, ?, ?] y) { y = Conv(x, k) }", k=w)

    def algorithms(model):
        return [plan.compiled.choices["y"]["algorithm"] for plan in model.planner.plans]

    model = gw.load(proto, shapes={"x": "1x64x4x4"})
    assert algorithms(model) == ["direct"]
    feeds = {"x": RANDOM.standard_normal((1, 64, 40, 40), np.float32)}
    want = gw.load(proto, device="reference").run(feeds)["y"]
    np.testing.assert_allclose(model.run(feeds)["y"], want, atol=1e-4)
    assert (algorithms(model), copies(model)) == (["direct", "direct"], 1)
    assert algorithms(gw.load(proto, shapes={"x": "1x64x40x40"})) != ["direct"]


def test_winograd_filters_are_packed_once_however_many_tiles_an_image_has():
    w = np.ones((512, 512, 3, 3), np.float32)
    text = "g (float[1, 512, h, w] x) => (float[1, 512, ?, ?] y) { y = Conv<pads=[1, 1, 1, 1]>(x, k) }"
    source, held, plans = open_source(onnx_model(text, k=w)), frozenset(), []
    for side in (7, 2):
        graph, *_ = source.segment(None, {"x": (1, 512, side, side)}, Assumptions())
        gate = Choices({"y": {"algorithm": "winograd2"}}, held=held)
        plans.append(pipeline.schedule_graph(graph, find_target("x86-64-v4"), gate).plan)
        held |= gate.forms
    assert large_weights(plans[0]) == large_weights(plans[1])


def test_a_variant_is_found_again_and_serves_first_calls_too(monkeypatch):
    assert copies(run_dense(gw.load(DENSE), 2, 50)) == 1
    monkeypatch.delattr(pipeline, "compile_graph")
    assert copies(run_dense(gw.load(DENSE), 2, 50)) == 1
    assert copies(run_dense(gw.load(DENSE, strict=True), 70, 2)) == 1


def test_stored_plans_that_disagree_are_compiled_again_unless_strict():
    for rows in (2, 100):
        gw.load(DENSE, shapes={"x": (rows, 256)})
    assert copies(run_dense(gw.load(DENSE, strict=True), 2, 100)) == 2
    assert copies(run_dense(gw.load(DENSE), 2, 100)) == 1


def test_a_jitted_function_packs_its_weights_once(monkeypatch):
    programs, compile_graph = [], pipeline.compile_graph
    monkeypatch.setattr(
        pipeline, "compile_graph", lambda *a, **k: programs.append(compile_graph(*a, **k)) or programs[-1]
    )
    w = gw.asarray(W)
    dense = gw.jit(lambda x: x @ w)
    for x in (RANDOM.standard_normal((rows, 256), np.float32) for rows in (2, 50)):
        np.testing.assert_allclose(np.asarray(dense(x)), x @ W, atol=1e-4)
    assert (len(programs), len(large_weights(*programs))) == (2, 1)


def test_a_trace_says_which_choices_were_shared_and_holds_what_a_replay_needs(tmp_path):
    model = run_dense(gw.load(DENSE), 2, 50)
    with gw.record(tmp_path / "run.gwtrace"):
        run_dense(model, 50)
    (compilation,) = read_trace(tmp_path / "run.gwtrace").compilations
    (choice,) = (x for x in compilation.choices if x.origin == "shared")
    assert list(compilation.request.tuned.values()) == [choice.value]
