"""Writes text with GPT-2 or SmolLM2, a token at a time.

python -m examples.generate "Why is the sky blue?"
python -m examples.generate --model gpt2 --temperature 0.8 "The lighthouse keeper"
"""

import json
import sys
import time
from itertools import islice, takewhile
from pathlib import Path

import click
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import glasswork as gw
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
        self.end, self.capacity = config["eos_token_id"], min(capacity, self.model.longest)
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


@click.command(context_settings={"show_default": True})
@click.argument("prompt")
@click.option("--model", type=click.Choice(list(MODELS)), default="smollm2")
@click.option("--tokens", "most", type=click.IntRange(min=1), default=128, help="The most to write.")
@click.option("--temperature", type=click.FloatRange(min=0), default=0.0, help="0 takes the likeliest token.")
def main(prompt, model, most, temperature):
    """Continues PROMPT with GPT-2, or answers it with SmolLM2."""
    generator = Generator(model)
    start = generator.encode(prompt)
    if len(start) > generator.capacity:
        raise click.UsageError(f"the prompt has {len(start)} tokens, but only {generator.capacity} fit")
    tokens = takewhile(lambda token: token != generator.end, generator.tokens(start, temperature))
    text, times = DecodeStream(), []  # A character may span tokens, so the stream holds its first bytes back.
    for token in islice(tokens, most):
        print(text.step(generator.tokenizer, token) or "", end="", flush=True)
        times.append(time.perf_counter())
    print()
    if len(times) > 3:  # The first three wait for the tracer and the compiler.
        print(f"{(len(times) - 3) / (times[-1] - times[2]):.1f} tokens/s", file=sys.stderr)


if __name__ == "__main__":
    main()
