"""Where the compiler makes one value of several layers', each tool still names the one at fault."""

import json

import numpy as np
import pytest

import glasswork as gw
from glasswork.cli import execute
from glasswork.engine.tactics import Tactics, write_tactics
from glasswork.passes import merging
from tests.support.faults import fuses, plant_negation
from tests.support.tiny_models import onnx_model, saved


def weights_for(shapes, huge):
    """Those of the layer `huge` overflow float16."""
    random = np.random.default_rng(0)
    scales = {layer: 1e6 if layer == huge else 0.2 for layer in shapes}
    return {f"w{x}": random.standard_normal(shapes[x], np.float32) * scales[x] for x in shapes}


def attention(huge=None):
    """Two blocks. In each, the products `q`, `k` and `v` are merged."""
    block = """
        q{n} = MatMul({x}, wq{n})
        k{n} = MatMul({x}, wk{n})
        v{n} = MatMul({x}, wv{n})
        turned{n} = Transpose(k{n})
        scores{n} = MatMul(q{n}, turned{n})
        soft{n} = Softmax(scores{n})
        y{n} = MatMul(soft{n}, v{n})"""
    body = block.format(n=1, x="x") + block.format(n=2, x="y1")
    shapes = {f"{part}{n}": (16, 16) for n in (1, 2) for part in "qkv"}
    model = onnx_model(f"m (float[6, 16] x) => (float[6, 16] y2) {{ {body} }}", **weights_for(shapes, huge))
    return model, {layer: {"merge": True} for layer in shapes}


def bottleneck(huge=None):
    """Its three convolutions are computed in bands."""
    text = """m (float[1, 4, 8, 8] x) => (float[1, 4, 8, 8] project) {
        expand = Conv(x, wexpand)
        act = Relu(expand)
        depthwise = Conv<group = 16, pads = [1, 1, 1, 1]>(act, wdepthwise)
        project = Conv(depthwise, wproject)
    }"""
    shapes = {"expand": (16, 4, 1, 1), "depthwise": (16, 1, 3, 3), "project": (4, 16, 1, 1)}
    return onnx_model(text, **weights_for(shapes, huge)), {"expand": {"band": True}}


OVERFLOWS = [(attention, "k2"), (attention, "v1"), (bottleneck, "depthwise")]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A cache of its own too, since a plan with a planted fault has the key of a sound one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLASSWORK_CACHE", str(tmp_path / "cache"))
    return tmp_path


@pytest.fixture
def write(folder):
    def write(model, choices):
        saved(model, "m.onnx")
        write_tactics(folder / "t.json", Tactics(choices))

    return write


def first_wrong(capsys, *flags):
    assert execute(["run", "m.onnx", "--tactics", "t.json", "--strict", "--check", "--json", *flags]) == 1
    return json.loads(capsys.readouterr().out)["first_wrong"]


def recorded(name, **options):
    with gw.record(f"{name}.gwtrace"):
        gw.load("m.onnx", shapes={}, tactics="t.json", **options)
    return f"{name}.gwtrace"


@pytest.mark.parametrize(("build", "layer"), OVERFLOWS)
def test_check_names_the_layer_that_overflows(write, capsys, build, layer):
    write(*build(layer))
    wrong = first_wrong(capsys, "--weights", "float16")
    assert (wrong["layer"], wrong["cause"], wrong["is_finite"]) == (layer, "graph", False)


def test_check_names_a_merged_kernel_and_not_its_reader(write, capsys, monkeypatch):
    write(*attention())
    plant_negation(monkeypatch, fuses("q2", "k2", "v2"))
    wrong = first_wrong(capsys)
    assert (wrong["cause"], sorted(wrong["layers"])) == ("kernel", ["k2", "q2", "v2"])


def test_check_sees_a_value_that_lies_inside_its_readers_padding(write, capsys, monkeypatch):
    text = """m (float[1, 4, 6, 6] x) => (float[1, 4, 6, 6] y) {
        first = Conv(x, wfirst)
        second = Conv<pads = [1, 1, 1, 1]>(first, wsecond)
        y = Add(second, first)
    }"""
    model = onnx_model(text, **weights_for({"first": (4, 4, 1, 1), "second": (4, 4, 3, 3)}, None))
    write(model, {"first": {"embed": True}, "second": {"algorithm": "direct"}})
    plant_negation(monkeypatch, fuses("second", "y"))
    assert first_wrong(capsys)["layer"] == "second"


def test_check_names_the_part_that_merging_spoils(write, capsys, monkeypatch):
    write(*attention())
    cut = merging._slice

    def faulty(y, branches, k):
        return cut(y, branches, k) * (2 if branches[k].product.inputs[1].attrs["name"] == "wv1" else 1)

    monkeypatch.setattr(merging, "_slice", faulty)
    wrong = first_wrong(capsys)
    assert (wrong["layer"], wrong["cause"]) == ("v1", "graph")


@pytest.mark.parametrize(("build", "layer"), OVERFLOWS[::2])
def test_values_part_at_the_layer_that_overflows(write, build, layer):
    write(*build(layer))
    found = gw.debug.diff(recorded("a"), recorded("b", weights="float16"), values=True, model="m.onnx")
    assert found.to_json()["compilations"][0]["values"]["layer"] == layer


def test_diff_shows_each_three_products_as_merged(write):
    write(*attention())
    found = gw.debug.diff(recorded("a", disable=["merge"]), recorded("b"))
    steps = found.a.compilations[0].plan.steps
    places = [place for x in found.pairs[0].kernels if x.kind == "merged" for place in x.places]
    layers = sorted(sorted(steps[k].layers[0] for k in place.a) for place in places)
    assert layers == [["k1", "q1", "v1"], ["k2", "q2", "v2"]]


@pytest.mark.slow
@pytest.mark.parametrize(("build", "layer"), OVERFLOWS)
def test_bisect_finds_the_layer_that_overflows(write, build, layer):
    write(*build(layer))
    found = gw.debug.bisect("m.onnx", bad="t.json", weights="float16")
    assert [(x.layer, x.name) for x in found.reverted] == [(layer, "weights")]
