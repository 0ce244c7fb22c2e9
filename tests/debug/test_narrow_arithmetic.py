"""The tools on quantised files, and on the choice of `precision`."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import glasswork as gw
from tests.support.faults import fuses, plant_negation
from tests.support.onnx_models import normal, run_onnxruntime
from tests.support.tiny_models import onnx_model, saved

pytestmark = pytest.mark.slow

GATED = """m (float[8, 128] x, bool deep) => (float[8, 128] y) {{
    fc1 = MatMul(x, w1)
    h = If(deep) <then_branch = a () => (float[8, 128] t) {{ {} \n [act] t = Tanh(p) }},
                  else_branch = b () => (float[8, 128] n) {{ n = Neg(fc1) }}>
    y = MatMul(h, w1)
}}"""
QUANTISED = """q = QuantizeLinear(fc1, step, zero)
    d = DequantizeLinear(q, step, zero)
    [decode] w = DequantizeLinear(codes, step)
    [fc2] p = MatMul(d, w)"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLASSWORK_CACHE", str(tmp_path / "cache"))


def quantised(code):
    model = onnx_model(
        GATED.format(QUANTISED), w1=normal(128, 128) / 12, step=np.float32(0.03), zero=np.uint8(128)
    )
    codes = np.random.default_rng(0).integers(-7, 8, 128 * 128).tolist()
    model.graph.initializer.append(helper.make_tensor("codes", code, (128, 128), codes))
    model.opset_import[0].version, model.ir_version = 21, 10
    return saved(model, "m.onnx")


def values_between(**options):
    """By compilation, from the defaults to these options."""
    feeds = {"x": normal(8, 128), "deep": np.array(True)}
    for name, chosen in (("a", {}), ("b", options)):
        with gw.record(f"{name}.gwtrace"):
            gw.load("m.onnx", **chosen).run(feeds)
    found = gw.debug.diff("a.gwtrace", "b.gwtrace", values=True, model="m.onnx", inputs=feeds)
    return [x["values"] for x in found.to_json()["compilations"]]


@pytest.mark.parametrize("code", [TensorProto.INT8, TensorProto.INT4])
def test_a_fault_in_a_quantised_branch_is_bisected_and_cut_out_with_its_codes(monkeypatch, code):
    model = quantised(code)
    assert gw.debug.bisect(model).failure is None
    plant_negation(monkeypatch, fuses("fc2", "act"))
    assert "fc2" in gw.debug.bisect(model).culprits
    assert {"fc2", "act"} <= set(gw.debug.reduce(model, output="part.onnx").layers)
    gw.debug.reduce(model, output="part.onnx", test="! grep -q decode {model}")
    (codes,) = (x for x in onnx.load("part.onnx").graph.initializer if x.name == "codes")
    assert (codes.data_type, codes.dims) == (code, [128, 128])
    (decoded,) = run_onnxruntime(onnx.load("part.onnx"), {})
    np.testing.assert_allclose(
        decoded.ravel() / 0.03, np.random.default_rng(0).integers(-7, 8, 128 * 128), atol=1e-4
    )


def test_other_tactics_give_a_quantised_model_the_same_values():
    quantised(TensorProto.INT8)
    assert [x["ok"] for x in values_between(disable=["inline", "group"])] == [True, True]


@pytest.mark.filterwarnings("error")
def test_the_one_layer_that_int8_spoils_is_found():
    """Its first input is so large that all the others round to zero, and its first weights are zero."""
    spread, weights = np.ones(128, np.float32), normal(128, 128) / 12
    spread[0], weights[0] = 1e4, 0
    body = "[spread] s = Mul(fc1, gains) \n [fc2] p = MatMul(s, w2)"
    saved(onnx_model(GATED.format(body), w1=normal(128, 128) / 12, w2=weights, gains=spread), "m.onnx")
    found = gw.debug.bisect("m.onnx", precision="int8", output="fix.json")
    assert [(x.layer, x.name, x.bad) for x in found.reverted] == [("fc2", "precision", "int8")]
    assert gw.debug.bisect("m.onnx", tactics="fix.json").failure is None
    first, branch = values_between(precision="int8")
    assert (first["ok"], "fc2" in branch["between"]) == (True, True)
