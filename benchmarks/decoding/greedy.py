"""Greedy decoding of the same files by Glasswork and by ONNX Runtime, whose cache is passed in and out."""

import json
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from benchmarks.decoding.engines import TOKENS
from benchmarks.models import Feeds
from benchmarks.real_files import session
from examples.decoder import Decoder

WHISPER_PROMPT = [50258, 50259, 50359, 50363]  # transcribe English, without times


class PeerModel:
    """Gives a session of ONNX Runtime the members of `gw.Model` that a `Decoder` uses."""

    def __init__(self, path: Path, threads: int = 1) -> None:
        self.session = session(path, intra_op_num_threads=threads)
        self.inputs, self.outputs = self.session.get_inputs(), self.session.get_outputs()

    def new_state(self) -> Feeds:
        pasts = [port for port in self.inputs if port.name.startswith("past_key_values")]
        # All these models have heads of 64 features, which the builder's files do not say.
        return {port.name: np.zeros((1, port.shape[1], 0, 64), np.float32) for port in pasts}

    def run(self, feeds: Feeds, state: Feeds | None = None) -> Feeds:
        arrays = self.session.run(None, feeds | (state or {}))
        outputs = {port.name: array for port, array in zip(self.outputs, arrays, strict=True)}
        for name in state or ():
            if (present := outputs.pop(name.replace("past_key_values", "present"))).size:
                state[name] = present
        return outputs


def page_tokens(folder: Path) -> list[int]:
    """Returns the tokens of a page of prose, which a language model wrote for this benchmark."""
    text = Path(__file__).with_name("page.txt").read_text(encoding="utf-8")
    return list(Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids)


def perplexity(model: Any, tokens: list[int]) -> float:
    logits = Decoder(model).logits(tokens[:-1]).astype(np.float64)
    return float(np.exp(np.mean(np.logaddexp.reduce(logits, 1) - logits[np.arange(len(logits)), tokens[1:]])))


def greedy(folder: Path, load: Callable[[Path], Any]) -> Callable[[], list[int]]:
    """Returns a function that runs any encoder, and then decodes 64 tokens, even past the end of a text."""
    if (folder / "model.onnx").exists():
        model, prompt = load(folder / "model.onnx"), page_tokens(folder)[:128]
        return lambda: list(islice(Decoder(model).tokens(prompt), TOKENS))
    encoder, decoder = (load(folder / f"{name}.onnx") for name in ("encoder_model", "decoder_model_merged"))
    config, masks = json.loads((folder / "config.json").read_bytes()), {}
    if config["model_type"] == "whisper":
        features = np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32)
        feeds, prompt = {"input_features": features / 4}, WHISPER_PROMPT
    else:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        ids = np.array(
            [
                tokenizer.encode(
                    "translate English to German: " + tokenizer.decode(page_tokens(folder)[:96])
                ).ids
            ]
        )
        feeds, prompt = (
            {"input_ids": ids, "attention_mask": np.ones_like(ids)},
            [config["decoder_start_token_id"]],
        )
        masks = {"encoder_attention_mask": feeds["attention_mask"]}

    def generate() -> list[int]:
        states = encoder.run(feeds)["last_hidden_state"]
        return list(islice(Decoder(decoder, encoder_hidden_states=states, **masks).tokens(prompt), TOKENS))

    return generate
