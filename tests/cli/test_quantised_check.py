"""Comparisons of a quantised model excuse other roundings, and nothing else."""

from unittest.mock import Mock

import numpy as np
import pytest

import glasswork as gw
from glasswork.devices.cpu.targets import find_target
from glasswork.engine.options import Options
from glasswork.ir.guards import Assumptions
from glasswork.ir.op import Op
from glasswork.ir.pattern import Div
from glasswork.ir.rewrite import rule
from glasswork.onnx.source import open_model
from glasswork.passes import rules
from glasswork.support.cache import Cache
from glasswork.tuner.measure.baseline import Baseline, Start
from glasswork.tuner.measure.builds import Build, Builder, Call, Case
from tests.support.faults import plant_negation
from tests.support.onnx_models import normal
from tests.support.tiny_models import onnx_model, saved


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    """A plan with a planted fault has the key of a sound one."""
    monkeypatch.setenv("GLASSWORK_CACHE", str(tmp_path / "cache"))


NET = "q.onnx --input q.npz"


def quantised(x):
    text = """m (float[16, 32] x) => (float[16, 8] y) {
        q1 = QuantizeLinear(x, scale, zero)
        d1 = DequantizeLinear(q1, scale, zero)
        fc1 = MatMul(d1, w1)
        act = Tanh(fc1)
        q2, s2, z2 = DynamicQuantizeLinear(act)
        d2 = DequantizeLinear(q2, s2, z2)
        y = MatMul(d2, w2)
    }"""
    weights = {"w1": normal(32, 24) / 5, "w2": normal(24, 8)}
    saved(onnx_model(text, scale=np.float32(0.03), zero=np.uint8(128), **weights), "q.onnx")
    np.savez("q.npz", x=x)
    return {"x": x}


@pytest.fixture
def near_ties(glasswork):
    """Some inputs lie just under half a step."""
    x = normal(16, 32)
    x[:, 0] = np.float32(0.03) * np.float32(10.49999)
    return quantised(x)


def plant_in_division(monkeypatch, factor):
    """Quotients of the input come out too large by this factor."""

    @rule(Div(rules.x, rules.y))
    def multiply_by_one(x, y):
        return x * (factor / y) if x.op is Op.INPUT else None

    monkeypatch.setattr(rules, "RULES", (multiply_by_one, *rules.RULES))


def test_a_code_on_the_other_side_of_a_tie_is_no_fault(glasswork, near_ties, monkeypatch):
    plant_in_division(monkeypatch, 1 + 2e-6)
    result = glasswork(f"run {NET} --check")
    assert (result.status, "other roundings to codes may move it by" in result.out) == (0, True)
    assert glasswork(f"run {NET} --check --rtol 1e-4 --atol 1e-3").status == 1
    assert glasswork(f"bisect {NET}").status == 0


def test_an_error_of_a_few_percent_is_still_one(glasswork, near_ties, monkeypatch):
    plant_in_division(monkeypatch, 1.05)
    result = glasswork(f"run {NET} --check --json")
    assert (result.status, result.json["first_wrong"]["layer"]) == (1, "q1")
    assert glasswork(f"bisect {NET} --json").json["culprits"] == ["q1"]


def test_a_wrong_kernel_is_blamed_and_not_an_earlier_rounding(glasswork, near_ties, monkeypatch):
    plant_in_division(monkeypatch, 1 + 2e-6)
    plant_negation(monkeypatch, lambda step: "y" in step.layers and step.stored[-1].name == "y")
    wrong = glasswork(f"run {NET} --check --json").json["first_wrong"]
    assert (wrong["layer"], wrong["cause"]) == ("y", "kernel")


def test_the_tuner_keeps_a_build_that_rounds_a_tie_the_other_way(near_ties, monkeypatch):
    source = open_model("q.onnx")
    graph, weights, *_ = source.segment(None, {"x": (16, 32)}, Assumptions())
    case = Case(graph, [Call(near_ties, {})], weights, source)
    builder = Builder([case], find_target("native"), 1, Cache(None), {}, Options())
    baseline = Baseline(builder, Start({}, {}), {}, Mock())
    verdicts = []
    for factor in (1 + 2e-6, 1.05):
        plant_in_division(monkeypatch, factor)
        build = Build(builder, {})
        assert abs(build.run().outputs[0]["y"] - baseline.default.run().outputs[0]["y"]).max() > 0.01
        verdicts.append(baseline.is_right(build))
    assert verdicts == [True, False]


def test_with_no_value_near_a_tie_there_is_no_room(glasswork):
    feeds = quantised(np.zeros((16, 32), np.float32))
    np.savez("y.npz", y=gw.load("q.onnx").run(feeds)["y"] + np.float32(1e-6))
    result = glasswork(f"run {NET} --expect y.npz --json")
    assert (result.status, result.json["expect"]["outputs"]["y"]["slack"]) == (1, 0)
