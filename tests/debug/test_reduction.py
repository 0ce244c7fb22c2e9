import shlex

import numpy as np
import onnx
import pytest

import glasswork as gw
from glasswork.debug.search import parts
from glasswork.debug.search.cutting import Cutter
from glasswork.debug.search.judging import Criterion
from glasswork.errors import InconclusiveError, OptionError
from glasswork.onnx.source import open_model
from tests.support.faults import fuses, network, network_feeds, plant_in_code, plant_negation, plant_rule
from tests.support.onnx_models import assert_close, run_onnxruntime
from tests.support.tiny_models import encoder, encoder_feeds, onnx_model, saved

FEEDS = network_feeds()


@pytest.fixture
def part(tmp_path):
    return tmp_path / "part.onnx"


def read(part):
    model = onnx.load(part)
    onnx.checker.check_model(model, full_check=True)
    return model, dict(np.load(part.with_name("part.inputs.npz")))


def value_in(model, feeds, name):
    """By ONNX Runtime."""
    model.graph.output.insert(0, onnx.ValueInfoProto(name=name))
    return run_onnxruntime(model, feeds)[0]


def test_a_wrong_rule_leaves_one_node_with_the_input_that_it_had(monkeypatch, part):
    plant_rule(monkeypatch)
    found = gw.debug.reduce(network(), FEEDS, output=part)
    assert (found.nodes, found.layers, found.original_nodes) == (1, ["gain2"], 14)
    model, inputs = read(part)
    assert list(inputs) == ["bias2"]
    assert_close([inputs["bias2"]], [value_in(network(), FEEDS, "bias2")])
    np.testing.assert_array_equal(gw.load(part).run(inputs)["gain2"] * 2, run_onnxruntime(model, inputs)[0])


def test_a_wrong_fusion_keeps_the_nodes_that_it_takes(monkeypatch, part):
    plant_negation(monkeypatch, fuses("fc3", "act3"))
    assert gw.debug.reduce(network(), FEEDS, output=part).layers == ["fc3", "small3", "act3"]


def test_the_options_apply_to_each_part(part):
    assert gw.debug.reduce(network(), FEEDS, output=part, weights="float16").layers == ["fc3"]


def test_a_crash_is_not_traded_for_an_earlier_wrong_result(monkeypatch, part):
    plant_rule(monkeypatch)
    plant_in_code(monkeypatch, fuses("fc4"), "segfault")
    found = gw.debug.reduce(network(), FEEDS, output=part)
    assert found.layers == ["fc4"]
    assert "crashed" in found.failure


def test_a_model_that_passes_leaves_no_file(part):
    found = gw.debug.reduce(network(), FEEDS, output=part)
    assert (found.nodes, found.failure, found.runs, list(part.parent.iterdir())) == (0, None, 2, [])


def test_a_command_gets_each_part_and_shapes_become_initialisers(part):
    feeds = encoder_feeds(3, 5)
    found = gw.debug.reduce(encoder(), feeds, output=part, test="test -f {inputs} && ! grep -q Slice {model}")
    model, inputs = read(part)
    assert (found.layers, inputs) == (["placed"], {})
    assert_close(run_onnxruntime(model, {}), [value_in(encoder(), feeds, "placed")])


def test_every_run_of_nodes_is_a_sound_model_that_gives_the_values_of_the_whole(part):
    text = """m (float[n, 6] x) => (float[n, 3] y, float[n, 6] early) {
        early = acme.Slope<rate = 0.25>(x)
        left, right = Split<axis = 1, num_outputs = 2>(early)
        unused = Exp(right)
        half = Constant<value = float {0.5}>()
        low = Clip(left, , half)
        y = Reshape(low, shape)
    }
    <domain: "acme", opset_import: ["": 18]>
    Slope <rate> (a) => (b) { b = LeakyRelu<alpha: float = @rate>(a) }"""
    model = onnx_model(text, shape=[-1, 3])
    feeds = {"x": np.linspace(-3, 3, 12, dtype=np.float32).reshape(2, 6)}
    cutter = Cutter.of_model(open_model(model), feeds, Criterion().oracle)
    assert [call.op for call in cutter.calls] == ["LeakyRelu", "Identity", "Split", "Clip", "Reshape"]
    assert_close(cutter.part(cutter.calls).outputs.values(), run_onnxruntime(model, feeds)[::-1])
    for end in range(1, 6):
        for start in range(end):
            (piece := cutter.part(cutter.calls[start:end])).save(part)
            assert_close(run_onnxruntime(*read(part)), piece.outputs.values())


def test_weights_too_large_for_one_file_go_beside_it(monkeypatch, part):
    monkeypatch.setattr(parts, "_MOST_INLINE_BYTES", 1000)
    monkeypatch.setattr(parts, "_SMALLEST_EXTERNAL", 1000)
    cutter = Cutter.of_model(open_model(network()), FEEDS, Criterion().oracle)
    cutter.part(cutter.calls).save(part)
    assert part.stat().st_size < 3000 < part.with_name("part.onnx.data").stat().st_size
    assert_close(run_onnxruntime(*read(part)), run_onnxruntime(network(), FEEDS))


def test_what_cannot_be_reduced_is_an_error(tmp_path, part):
    model, mark = saved(network(), tmp_path / "m.onnx"), shlex.quote(str(tmp_path / "mark"))
    with pytest.raises(InconclusiveError, match="flaky"):
        gw.debug.reduce(model, FEEDS, output=part, test=f"test -e {mark} || ! cp {{model}} {mark}")
    with pytest.raises(InconclusiveError, match="cannot tell"):
        gw.debug.reduce(model, FEEDS, output=part, test="exit 125 # {model}")
    with pytest.raises(OptionError, match=r"should hold \{model\}"):
        gw.debug.reduce(model, FEEDS, output=part, test="false")
    with pytest.raises(OptionError, match="a file that is read"):
        gw.debug.reduce(model, FEEDS, output=model)
    with pytest.raises(gw.Error, match="Pass `feeds`"):
        gw.debug.reduce(model, output=part)
    assert not part.exists()
