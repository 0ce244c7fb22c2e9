"""ONNX files as people have them, against ONNX Runtime. The first run puts them in build/models."""

import numpy as np
import onnx
import pytest

import glasswork as gw
from benchmarks.models import TOLERANCE
from benchmarks.real_files import (
    FILES,
    KOKORO,
    QUANTISED_TOLERANCE,
    greeting,
    measured_tolerances,
    phonemes,
    real_file,
    sentence,
    session,
)
from benchmarks.stats import relative_error

pytestmark = pytest.mark.slow

# A product adds up to 4,096 terms in a row. If they are all equal, each addition rounds the same way.
EQUAL_TERMS_TOLERANCE = 1e-4
# Kokoro takes the sines of angles of up to some 10,000 radians, whose last bit in float32 is 1e-3.
OSCILLATOR_TOLERANCE = 5e-3


def check(path, *calls, tolerance=TOLERANCE):
    model, peer = gw.load(path), session(path)
    for feeds in calls:
        for got, want in zip(model.run(feeds).values(), peer.run(None, feeds), strict=True):
            assert got.shape == want.shape
            assert relative_error(got, want) < tolerance
    return model


@pytest.mark.parametrize("name", [name for name in FILES if name.startswith("light")])
def test_a_light_model(name, tmp_path):
    """Their weights are all alike, so a last softmax would hide any error. What it reads is checked too."""
    files = real_file(name)
    model = onnx.load(files.onnx_file)
    if (last := model.graph.node[-1]).op_type == "Softmax":
        model.graph.output.append(
            onnx.helper.make_tensor_value_info(last.input[0], onnx.TensorProto.FLOAT, None)
        )
    onnx.save(model, tmp_path / "model.onnx")
    feeds = files.feeds()
    loaded = check(tmp_path / "model.onnx", feeds, tolerance=EQUAL_TERMS_TOLERANCE)
    assert relative_error(next(iter(loaded.run(feeds).values())), files.expected()) < TOLERANCE


def test_minilm_as_the_optimiser_leaves_it():
    path = real_file("minilm-optimised").onnx_file
    fused = {node.op_type for node in onnx.load(path).graph.node if node.domain == "com.microsoft"}
    assert fused >= {"Attention", "BiasGelu", "SkipLayerNormalization"}
    check(path, sentence(), sentence(23))


def test_quantised_minilm_is_as_close_to_the_float_model_as_the_peer_is():
    """Two runtimes cannot agree closely on it, so its operators are tested exactly, one by one, elsewhere."""
    files = real_file("minilm-quantised")
    feeds = files.feeds()
    (got,) = check(files.onnx_file, feeds, tolerance=QUANTISED_TOLERANCE).run(feeds).values()
    (exact,) = session(real_file("minilm-optimised").onnx_file).run(None, feeds)
    assert relative_error(got, exact) < 1.2 * relative_error(files.expected(), exact)


def test_a_voice_speaks_texts_of_any_length_without_compiling_again():
    path, calls = real_file("piper").onnx_file, [phonemes(61), phonemes(35)]
    tolerances = measured_tolerances(path, *calls)
    assert min(tolerances) < 2 * TOLERANCE  # so that one of the texts is a strict test
    model, peer = gw.load(path), session(path)
    for feeds, tolerance in zip(calls, tolerances, strict=True):
        assert relative_error(model.run(feeds)["output"], peer.run(None, feeds)[0]) < tolerance
    before = gw.compile_count()
    assert len({model.run(phonemes(n))["output"].size for n in (21, 47, 83)}) == 3
    assert gw.compile_count() == before


def as_points(spectrum):
    """Magnitudes and phases as points of the plane, where a phase of pi is one of -pi."""
    magnitudes, phases = np.split(spectrum, 2, axis=1)
    return magnitudes * np.stack([np.cos(phases), np.sin(phases)])


def test_kokoro_agrees_on_both_sides_of_its_phases():
    files = real_file("kokoro")
    feeds = files.feeds()
    waveform, durations, spectrum = gw.load(files.onnx_file).run(feeds).values()
    assert relative_error(waveform, files.expected()) < TOLERANCE
    assert relative_error(durations, feeds["durations"]) < TOLERANCE
    assert relative_error(as_points(spectrum), as_points(feeds["spectrum"])) < OSCILLATOR_TOLERANCE


def test_kokoro_runs_as_published():
    (waveform,) = gw.load(f"hf:{KOKORO}").run(greeting()).values()
    assert waveform.shape == real_file("kokoro").expected().shape
    assert np.isfinite(waveform).all()


def test_quantised_kokoro_is_as_close_to_the_float_model_as_the_peer_is():
    files = real_file("kokoro-quantised")
    feeds = files.feeds()
    ours, theirs = gw.load(files.onnx_file).run(feeds).values(), session(files.onnx_file).run(None, feeds)
    for got, want, exact in zip(
        ours, theirs, [real_file("kokoro").expected(), feeds["durations"]], strict=False
    ):
        assert relative_error(got, want) < QUANTISED_TOLERANCE
        assert relative_error(got, exact) < 1.2 * relative_error(want, exact)


def test_whisper_decodes_with_its_own_cache():
    files = real_file("whisper-decoder")
    feeds, peer = files.feeds(), session(files.onnx_file)
    calls = [feeds]
    for _ in range(3):
        logits, *cache = peer.run(None, calls[-1])
        past = dict(zip((name for name in feeds if name.startswith("past")), cache, strict=True))
        calls.append(feeds | past | {"input_ids": np.argmax(logits, -1)})
    check(files.onnx_file, *calls)


def test_detr():
    files = real_file("detr")
    check(files.onnx_file, files.feeds())
