"""Language and speech models as their tools export them, against ONNX Runtime. They go to build/models."""

import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import glasswork as gw
from benchmarks.decoding.files import decoder_folder
from benchmarks.real_files import real_file, session
from tests.test_examples import run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["smollm2-fp32", "smollm2-optimum", "whisper-tiny", "t5-small"])
def test_64_greedy_tokens_are_onnxruntimes(name):
    from benchmarks.decoding.greedy import PeerModel, greedy

    folder, models = decoder_folder(name), []
    assert (
        greedy(folder, lambda path: models.append(gw.load(path)) or models[-1])()
        == greedy(folder, PeerModel)()
    )
    *_, for_tokens = plans = [plan for each in models[-1].planner._plans.values() for plan in each]
    growing = [x for x in models[-1].inputs if x.name.startswith("past") and ".encoder." not in x.name]
    assert len(plans) == 2 and set(for_tokens.key.donated) == {x.name for x in growing}


@pytest.mark.parametrize("name", ["smollm2-int4", "smollm2-optimum"])
def test_nothing_compiles_after_the_second_token_and_the_perplexity_is_onnxruntimes(name):
    from benchmarks.decoding.greedy import PeerModel, page_tokens, perplexity
    from examples.decoder import Decoder

    folder = decoder_folder(name)
    model, page = gw.load(folder / "model.onnx"), page_tokens(folder)
    decoder = Decoder(model)
    list(islice(decoder.tokens(page[:20]), 2))
    before = gw.compile_count()
    for each, length in ((decoder, 150), (Decoder(model), 1), (Decoder(model), 2)):
        list(islice(each.tokens(page[:length]), 3))
    assert perplexity(model, page) == pytest.approx(
        perplexity(PeerModel(folder / "model.onnx"), page), rel=0.01
    )
    assert gw.compile_count() == before


@pytest.mark.parametrize("is_on_hub", [False, True])
def test_the_example_answers_from_the_builders_folder(is_on_hub, tmp_path, monkeypatch):
    place = folder = decoder_folder("smollm2-int4")
    if is_on_hub:
        place, repository = "hf:some/model/cpu", tmp_path / "models--some--model"
        for path in ("refs", f"snapshots/{'0' * 40}"):
            (repository / path).mkdir(parents=True)
        (repository / "refs/main").write_text("0" * 40)
        (repository / "snapshots" / ("0" * 40) / "cpu").symlink_to(folder)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "Paris" in run(
        "examples.generate", "What is the capital of France?", "--model", place, "--tokens", "16"
    )


def test_whisper_transcribes_what_piper_says(tmp_path):
    from huggingface_hub import hf_hub_download
    from scipy.io import wavfile
    from transformers import WhisperFeatureExtractor

    from examples.transcribe import log_mel, read_audio

    voice = hf_hub_download(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx.json"
    )
    config = json.loads(Path(voice).read_bytes())
    sounds = "^_" + "".join(f"{x}_" for x in "ðə wˈɛðɚ ɪz vˈɛɹi kˈoʊld tədˈeɪ.") + "$"  # noqa: RUF001
    ids = np.array([[config["phoneme_id_map"][x][0] for x in sounds]])
    feeds = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}
    speech = session(real_file("piper").onnx_file).run(None, feeds)[0].ravel()
    wavfile.write(path := tmp_path / "speech.wav", config["audio"]["sample_rate"], np.int16(speech * 32767))

    want = WhisperFeatureExtractor()(read_audio(path), sampling_rate=16_000).input_features
    np.testing.assert_allclose(log_mel(read_audio(path), 80), want, atol=1e-3)
    assert (
        run("examples.transcribe", decoder_folder("whisper-tiny"), path)
        == "The weather is very cold today.\n"
    )
