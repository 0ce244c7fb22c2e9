"""Writes text a token at a time, with GPT-2 or SmolLM2 as tensors, or with a language model from ONNX.

python -m examples.generate "Why is the sky blue?"
python -m examples.generate --model gpt2 --temperature 0.8 "The lighthouse keeper"
python -m examples.generate --model smollm2-int4/ "Why is the sky blue?"
"""

import json
import os
import sys
import time
from itertools import islice, takewhile
from pathlib import Path

import click
import numpy as np
from huggingface_hub import hf_hub_download
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import glasswork as gw
from examples.decoder import Decoder, read_beside, read_settings, read_tokenizer
from examples.gpt2 import GPT2
from examples.llama import Llama

CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
# The repository, the architecture, and the form of a prompt.
MODELS = {
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", Llama, CHAT),
    "gpt2": ("openai-community/gpt2", GPT2, "<|endoftext|>{}"),
}


class Generator:
    """Holds one text at a time, of up to `capacity` tokens."""

    def __init__(self, name, capacity=1024):
        repository, architecture, self.template = MODELS[name]
        config = json.loads(Path(hf_hub_download(repository, "config.json")).read_text())
        self.tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
        self.model = architecture(config).load_checkpoint(gw.load_safetensors(f"hf:{repository}"))
        self.ends, self.capacity = {config["eos_token_id"]}, min(capacity, self.model.longest)
        self.caches = self.model.new_caches(self.capacity)

    def encode(self, prompt):
        return self.tokenizer.encode(self.template.format(prompt)).ids

    def tokens(self, prompt, temperature=0.0):
        """Yields the tokens that follow those of the prompt, until the caches are full."""
        tokens, position = np.array([prompt]), 0
        while (end := position + tokens.shape[1]) <= self.capacity:
            tokens, position = self.next_token(tokens, position, temperature).numpy(), end
            yield tokens.item()

    @gw.jit
    def next_token(self, tokens, position, temperature):
        """Has one plan for the prompt, and one for single tokens at any position."""
        logits = self.model(tokens, self.caches, position)
        chosen = gw.random.categorical(logits / temperature) if temperature else gw.argmax(logits, axis=-1)
        return chosen[:, None]


class OnnxGenerator:
    """Runs a folder from ONNX Runtime GenAI's builder or from optimum, or one `.onnx` file in it."""

    def __init__(self, name):
        folder = os.path.dirname(name) if name.endswith(".onnx") else name.rstrip("/")
        is_whole = name.endswith(".onnx") or (folder.startswith("hf:") and folder.count("/") == 1)
        self.model = gw.load(name if is_whole else f"{folder}/model.onnx")
        self.tokenizer = read_tokenizer(folder)
        self.config = {  # A special token is either its text, or a dict with that as its content.
            key: value.get("content", value) if isinstance(value, dict) else value
            for key, value in read_settings(folder, "tokenizer_config.json").items()
        }
        self.template = read_beside(folder, "chat_template.jinja") or self.config.get("chat_template")
        # A chat model may end its turn with another token than the tokenizer's end of text.
        self.ends = {self.tokenizer.token_to_id(str(self.config.get("eos_token")))}
        for settings in (
            read_settings(folder, "generation_config.json"),
            read_settings(folder, "genai_config.json").get("model", {}),
        ):
            self.ends.update(np.ravel(settings.get("eos_token_id", [])))
        self.capacity = self.config.get("model_max_length", sys.maxsize)

    def encode(self, prompt):
        if not self.template:
            return self.tokenizer.encode(prompt).ids
        template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(
            self.template
        )
        turn = {"messages": [{"role": "user", "content": prompt}], "add_generation_prompt": True}
        return self.tokenizer.encode(template.render(self.config | turn), add_special_tokens=False).ids

    def tokens(self, prompt, temperature=0.0):
        random = np.random.default_rng()

        def choose(logits):
            """The greatest logit after Gumbel noise is a draw from their softmax."""
            return np.argmax(
                logits + temperature * random.gumbel(size=logits.shape) if temperature else logits
            )

        return islice(
            Decoder(self.model).tokens(prompt, choose), min(self.capacity - len(prompt) + 1, sys.maxsize)
        )


@click.command(context_settings={"show_default": True})
@click.argument("prompt")
@click.option(
    "--model", default="smollm2", help="smollm2, gpt2, a folder of ONNX, or hf:OWNER/NAME[/FOLDER]."
)
@click.option("--weights", help="How to store float32 weights, as Glasswork's option of this name takes it.")
@click.option("--tokens", "most", type=click.IntRange(min=1), default=128, help="The most to write.")
@click.option("--temperature", type=click.FloatRange(min=0), default=0.0, help="0 takes the likeliest token.")
def main(prompt, model, weights, most, temperature):
    """Answers PROMPT, or continues it if the model is not one for chat."""
    try:
        with gw.options(**{"weights": weights} if weights else {}):
            write(Generator(model) if model in MODELS else OnnxGenerator(model), prompt, most, temperature)
    except gw.Error as error:
        raise click.ClickException(str(error)) from None


def write(generator, prompt, most, temperature):
    start = generator.encode(prompt)
    if not start:
        raise click.UsageError("the prompt is empty")
    if len(start) > generator.capacity:
        raise click.UsageError(f"the prompt has {len(start)} tokens, but only {generator.capacity} fit")
    tokens = takewhile(lambda token: token not in generator.ends, generator.tokens(start, temperature))
    text, times = DecodeStream(), []  # A character may span tokens, so the stream holds its first bytes back.
    for token in islice(tokens, most):
        print(text.step(generator.tokenizer, token) or "", end="", flush=True)
        times.append(time.perf_counter())
    print()
    if len(times) > 3:  # The first three wait for the tracer and the compiler.
        print(f"{(len(times) - 3) / (times[-1] - times[2]):.1f} tokens/s", file=sys.stderr)


if __name__ == "__main__":
    main()
