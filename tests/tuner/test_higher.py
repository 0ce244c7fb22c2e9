"""The greedy pass, on choices that a planted pass over the graph makes."""

import json

import numpy as np
import pytest

import glasswork as gw
from glasswork.compiler import pipeline
from glasswork.engine.tactics import read_tactics
from glasswork.ir import ops
from glasswork.ir.choices import Space
from glasswork.ir.graph import Graph
from glasswork.ir.op import Op
from glasswork.passes.table import GraphPass
from glasswork.support.timing import Ratio
from glasswork.tuner import session
from glasswork.tuner.measure import races
from glasswork.tuner.measure.builds import WHOLE
from glasswork.tuner.search import higher
from tests.support.dense import assert_dense, dense, dense_feeds
from tests.support.tiny_models import onnx_model

pytestmark = pytest.mark.usefixtures("cache")


def detour(y, w, products):
    """The same values as `y`, by way of more kernels."""
    z = y
    for _ in range(products):
        z = ops.contract(z, w, "mk,kn->mn")
    return ops.maximum(y, y - z * z) if products else y


@pytest.fixture
def plant_choice(monkeypatch):
    """`forms` gives, for each value and the default first, what becomes of the output."""

    def plant(name, forms):
        def run(graph, _, choices):
            values, y = list(forms), graph.outputs["y"]
            space = Space(lambda: values[0], lambda random: random.choice(values), str, str)
            w = next(node for node in graph.nodes if node.op is Op.WEIGHT)
            form = forms[choices.choose("y", name, space)]
            return Graph(graph.inputs, {"y": form(y, w)}, graph.layers)

        monkeypatch.setattr(pipeline, "PASSES", (*pipeline.PASSES, GraphPass("planted", run)))

    monkeypatch.setattr(races, "_MOST_ROUNDS", 30)
    monkeypatch.setattr(higher, "_MOST_VALUES", 0)
    monkeypatch.setattr(session, "_FOR_HIGHER_CHOICES", 1)
    return plant


def chosen(name, **options):
    model = gw.load(dense(), threads=1, **options)
    assert_dense(model)
    (plan,) = model.planner.plans
    return plan.compiled.choices["y"][name]


def test_every_named_alternative_is_tried(plant_choice):
    lengths = {"slow": 6, "slower": 8, "slowest": 10, "middling": 3, "quick": 0}
    plant_choice("method", {name: lambda y, w, n=n: detour(y, w, n) for name, n in lengths.items()})
    tuning = gw.tune(gw.load(dense(), threads=1), dense_feeds(), trials=4)
    assert (chosen("method"), chosen("method", tuned=False), tuning.rejected) == ("quick", "slow", 0)


def test_an_alternative_whose_kernels_are_right_and_whose_result_is_not_is_rejected_alone(plant_choice):
    forms = {"slow": lambda y, w: detour(y, w, 8), "wrong": lambda y, _: -y}
    plant_choice("method", forms | {"quick": lambda y, w: detour(y, w, 2)})
    with pytest.warns(gw.GlassworkWarning, match="output 'y' of the whole model is wrong"):
        gw.tune(gw.load(dense(), threads=1), dense_feeds(), trials=2)
    assert chosen("method") == "quick"


def test_a_kernel_that_loses_steps_is_not_reported_as_faster(plant_choice, monkeypatch):
    def a_second_a_step(_, build, keys):
        return np.full(7, float(sum(WHOLE in keys or site.key in keys for site in build.sites)))

    monkeypatch.setattr(races.Race, "_times", a_second_a_step)
    plant_choice("method", {"slow": lambda y, w: detour(y, w, 8), "quick": lambda y, w: detour(y, w, 3)})
    tuning = gw.tune(gw.load(dense(), threads=1), dense_feeds(), trials=1)
    assert tuning.before_ms == tuning.tuned_ms + 5000
    assert [x.before_ms for x in tuning.kernels] == [x.after_ms for x in tuning.kernels]


def test_an_alternative_that_does_not_schedule_is_kept_with_its_choice(plant_choice):
    plant_choice("method", {"plain": lambda y, _: y, "broken": lambda *_: 1 / 0})
    with pytest.warns(gw.GlassworkWarning, match="method = broken does not schedule"):
        (rejection,) = gw.tune(gw.load(dense()), dense_feeds(), trials=1).rejections
    assert read_tactics(rejection.folder / "tactics.json").layers["y"]["method"] == "broken"


@pytest.mark.parametrize(
    "value", [*(pytest.param(f"winograd{n}", marks=pytest.mark.slow) for n in (2, 3)), "winograd4"]
)
def test_winograds_kernels_pass_the_checks_at_any_size(monkeypatch, value):
    """The races are rigged, since it is the way there that is tested."""
    monkeypatch.setattr(higher, "_other_values", lambda q, *_: [value] * (q.name == "algorithm"))
    monkeypatch.setattr(higher, "_LEAST_GAIN", -1e9)
    monkeypatch.setattr(races, "_MOST_ROUNDS", 8)
    monkeypatch.setattr(races.Race, "ratio", lambda *_: Ratio([0.5]))
    monkeypatch.setattr(races.Race, "beats", lambda *_: True)
    random = np.random.default_rng(0)
    w, x = (random.standard_normal(shape, np.float32) for shape in ((8, 8, 3, 3), (2, 8, 9, 9)))
    source = onnx_model("g (float[n, 8, 9, 9] x) => (float[n, 8, 7, 7] y) { y = Conv(x, w) }", w=w)
    tuning = gw.tune(gw.load(source, shapes={"x": "1..4x8x9x9"}), {"x": x}, trials=1)
    later = gw.load(source, shapes={"x": "1..4x8x9x9"})
    (plan,) = later.planner.plans
    assert (
        tuning.rejected,
        [x["algorithm"] for x in plan.compiled.choices.values() if "algorithm" in x],
    ) == (
        0,
        [value],
    )
    want = np.einsum("ncyxij,ocij->noyx", np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3)), w)
    np.testing.assert_allclose(later.run({"x": x})["y"], want, atol=1e-3)


def test_the_storage_of_weights_is_never_changed(plant_choice, tmp_path):
    forms = {"float32": lambda y, w: detour(y, w, 4), "float16": lambda y, w: detour(y, w, 8)}
    plant_choice("weights", forms | {"bfloat16": lambda y, _: y})
    layers = {"y": {"weights": "float16"}}
    file = tmp_path / "t.json"
    file.write_text(json.dumps({"format": "glasswork-tactics", "version": 1, "layers": layers}))
    for options, value in (
        ({}, "float32"),
        ({"tactics": file}, "float16"),
        ({"weights": "float16"}, "float16"),
    ):
        gw.tune(gw.load(dense(), threads=1, **options), dense_feeds(), trials=2).save_tactics(
            tmp_path / "out.json"
        )
        assert json.loads((tmp_path / "out.json").read_text())["layers"]["y"]["weights"] == value
    assert chosen("weights") == "float32"
