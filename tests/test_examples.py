"""The examples, and their benchmark. The slow tests download three models."""

import json
import re
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import glasswork as gw
from examples import formula
from examples.gpt2 import GPT2
from examples.llama import Llama
from tests.support.onnx_text import parsed

ROOT = Path(__file__).parents[1]
SMALL = {
    GPT2: {"n_embd": 8, "n_head": 2, "n_layer": 1, "n_positions": 8, "layer_norm_epsilon": 1e-5},
    Llama: {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 4, "num_key_value_heads": 2}
    | {"num_hidden_layers": 1, "max_position_embeddings": 8, "rope_theta": 100, "rms_norm_eps": 1e-5},
}


def run(module, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", module, *arguments], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_formula_and_its_gradient_match_numpy():
    places = np.random.default_rng(0).standard_normal((50, 3))
    assert float(formula.compiled_energy(places)) == pytest.approx(formula.energy(places), rel=1e-12)
    np.testing.assert_allclose(formula.forces(places), formula.forces_by_hand(places), rtol=1e-9)


@pytest.mark.parametrize("architecture", SMALL)
def test_a_text_fed_by_tokens_gives_the_logits_of_the_whole(architecture):
    model, tokens = architecture(SMALL[architecture] | {"vocab_size": 11}), np.array([[3, 1, 4, 1, 5, 9]])
    with gw.options(device="reference"):
        want = model(tokens, model.new_caches(8), 0).numpy()
    feed, caches = gw.jit(model), model.new_caches(8)
    logits = [feed(tokens[:, k : k + 1], caches, k) for k in range(6)]
    np.testing.assert_allclose(logits[-1], want, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "dtype"), [("gpt2", gw.float32), ("smollm2", gw.bfloat16)])
def test_greedy_generation_matches_transformers_and_soon_stops_compiling(name, dtype, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    from examples.generate import MODELS, Generator

    generator = Generator(name)
    prompt = generator.encode("Explain, step by step and at length, why the sky is blue.")
    with gw.options(cache=tmp_path):
        got, counts = zip(
            *((x, gw.compile_count()) for x in islice(generator.tokens(prompt), 64)), strict=True
        )
        # The caches still hold the first text, none of which may be seen.
        again = list(islice(generator.tokens(prompt[:9]), 8))
    peer = AutoModelForCausalLM.from_pretrained(MODELS[name][0], dtype=torch.float32)

    def want(prompt, count):
        ids = torch.tensor([prompt])
        mask = torch.ones_like(ids)  # Or else the end of the user's turn would pass for padding.
        text = peer.generate(
            ids, attention_mask=mask, max_new_tokens=count, do_sample=False, eos_token_id=None
        )
        return text[0, len(prompt) :].tolist()

    assert list(got) == want(prompt, 64)
    assert again == want(prompt[:9], 8)
    assert counts[0] < counts[1] == counts[-1]
    assert {x.dtype for x in generator.model.parameters().values()} == {dtype}


@pytest.mark.slow
def test_sampling_follows_the_seed_and_ends_when_the_caches_are_full():
    from examples.generate import Generator

    generator, texts = Generator("gpt2", capacity=24), []
    prompt = generator.encode("Once")
    for seed in (0, 0, 1):
        gw.random.seed(seed)
        texts.append(list(generator.tokens(prompt, temperature=1.0)))
    assert texts[0] == texts[1] != texts[2]
    assert len(prompt) + len(texts[0]) == 25  # The last token is never fed back.


@pytest.mark.slow
def test_the_command_answers_a_question():
    assert "Paris" in run("examples.generate", "What is the capital of France?", "--tokens", "16")


@pytest.mark.slow
def test_digits_passes_97_percent():
    assert float(re.search(r"([\d.]+)% of 450 held-out", run("examples.digits"))[1]) > 97


@pytest.mark.slow
def test_similarities_match_transformers():
    import torch
    from transformers import AutoModel, AutoTokenizer

    from examples.similarity import REPOSITORY, SENTENCES, similarities

    model, tokenizer = AutoModel.from_pretrained(REPOSITORY), AutoTokenizer.from_pretrained(REPOSITORY)
    with torch.no_grad():  # One at a time, so with no padding.
        means = [
            model(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(1) for text in SENTENCES
        ]
    vectors = torch.nn.functional.normalize(torch.cat(means)).numpy()
    np.testing.assert_allclose(similarities(SENTENCES), vectors @ vectors.T, atol=1e-5)
    assert run("examples.similarity", "One sentence.") == " 1.00  One sentence.\n"


@pytest.mark.slow
def test_the_formula_example_reports_small_differences():
    differences = re.findall(r"relative difference (\S+)", run("examples.formula"))
    assert len(differences) == 2 and max(map(float, differences)) < 1e-4


@pytest.mark.slow
def test_the_benchmark_agrees_with_pytorch_and_prints_its_tables():
    report = run("benchmarks.tensors", "training", "calls", "--rounds", "1")
    assert re.search(r"^\| digits \| [\d.]+ \| [\d.]+ \| [\d.]+x", report, re.MULTILINE)
    assert "## A cached call" in report


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tokenizer_config.json", {"eos_token": {"content": "stop"}}),
        ("generation_config.json", {"eos_token_id": 3}),
        ("genai_config.json", {"model": {"eos_token_id": [9, 3]}}),
    ],
)
def test_a_decoder_from_onnx_stops_at_any_of_its_ends(name, settings, tmp_path, capsys):
    from tokenizers import Tokenizer, models

    from examples import generate

    counting = """g (int64[1, n] input_ids, int64[1, p] past)
        => (float[1, n, 4] logits, int64[1, t] present) {
        present = Concat<axis = 1>(past, input_ids)
        logits = Gather(following, input_ids)
    }"""
    proto = parsed(counting, following=np.roll(np.eye(4, dtype=np.float32), 1, axis=1))
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    words = models.WordLevel({"zero": 0, "one": 1, "two": 2, "stop": 3})
    Tokenizer(words).save(str(tmp_path / "tokenizer.json"))
    (tmp_path / name).write_text(json.dumps(settings))
    with gw.options(device="reference"):
        generate.write(generate.OnnxGenerator(str(tmp_path)), "zero", 8, 0)
    assert capsys.readouterr().out == "one two\n"
