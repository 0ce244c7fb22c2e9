"""The engines that decode SmolLM2 at 4 bits. Each lives in a process of its own, and takes turns.

An engine is a function from a prompt to the greedy tokens that follow it.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from benchmarks.worker import memory, wait_until_idle

TOKENS = 64  # that are timed after each prompt
LONGEST_PART = 1024  # of a prompt that is fed at once, since each token has a row of logits
GGUF = "smollm2-q4_0.gguf"

Generate = Callable[[Sequence[int]], Iterator[int]]


@dataclass(frozen=True)
class Turn:
    prompt_s: float  # to the first token
    token_s: float  # the mean, so that the growth of a buffer counts
    peak_bytes: int  # of the process, so far
    tokens: list[int]


def glasswork(folder: Path, threads: int, **options: Any) -> Generate:
    import glasswork as gw
    from examples.decoder import Decoder

    model = gw.load(folder / "model.onnx", threads=threads, **options)

    def generate(prompt: Sequence[int]) -> Iterator[int]:
        decoder, (*parts, last) = Decoder(model), _parts(prompt)
        for part in parts:
            decoder.logits(part)
        yield from decoder.tokens(last)

    return generate


def genai(folder: Path, threads: int) -> Generate:
    import onnxruntime_genai as og

    og.disable_telemetry_events()
    config = og.Config(str(folder))
    config.overlay(
        f'{{"model": {{"decoder": {{"session_options": {{"intra_op_num_threads": {threads}}}}}}}}}'
    )
    model = og.Model(config)

    def generate(prompt: Sequence[int]) -> Iterator[int]:
        settings, length = og.GeneratorParams(model), len(prompt) + TOKENS + 2
        settings.set_search_options(min_length=length, max_length=length)
        generator = og.Generator(model, settings)
        for part in _parts(prompt):
            generator.append_tokens(part)
        while True:
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    return generate


def llama(folder: Path, threads: int) -> Generate:
    import llama_cpp

    path, room = str(folder.parent / GGUF), 4096 + 4 * TOKENS
    # llama.cpp's own tools use flash attention unasked, and this wrapper does not.
    model = llama_cpp.Llama(
        path, n_ctx=room, n_threads=threads, n_threads_batch=threads, flash_attn=True, verbose=False
    )

    def generate(prompt: Sequence[int]) -> Iterator[int]:
        model.reset()
        while True:
            model.eval(prompt)
            logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (model.n_vocab(),))
            prompt = [int(logits.argmax())]
            yield prompt[0]

    return generate


_loaded: list[Generate] = []  # the one engine of this process


def load(engine: Callable[..., Generate], folder: Path, threads: int, options: dict[str, Any]) -> None:
    _loaded.append(engine(folder, threads, **options))


def take_turn(prompt: Sequence[int]) -> Turn:
    times, tokens = [time.perf_counter()], []
    for token in islice(_loaded[0](prompt), TOKENS + 1):
        times.append(time.perf_counter())
        tokens.append(token)
    first, *others = (after - before for before, after in pairwise(times))
    wait_until_idle()
    return Turn(first, mean(others), memory("VmHWM"), tokens)


def compile_count() -> int:
    import glasswork as gw

    return gw.compile_count()


def _parts(prompt: Sequence[int]) -> list[Sequence[int]]:
    return [prompt[start : start + LONGEST_PART] for start in range(0, len(prompt), LONGEST_PART)]
