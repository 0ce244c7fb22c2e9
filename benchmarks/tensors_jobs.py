"""What `benchmarks.tensors` measures. Each job is set up in a process of its own, and then does rounds.

A job imports its library itself, and answers each round with a dict of figures. Where two libraries do the
same work, `result` is what they must agree on.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.models import ROOT, Array
from benchmarks.worker import Worker, wait_until_idle

Figures = dict[str, Any]
Job = Callable[[], Figures]

PROMPT = "Explain, step by step and at length, why the sky is blue."
TOKENS = 64
TRAINING_STEPS = 200
COMPARED_STEP = 5  # Later on, differences in rounding have grown.
CALLS = 10_000
LOOP_STEPS = 100_000
LOOP_PARTS = 4


class JobWorker(Worker):
    def __init__(self, job: str, threads: int, cache: str) -> None:
        self.title = job
        self.process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.tensors_jobs", job, str(threads)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env=os.environ | {"GLASSWORK_THREADS": str(threads), "GLASSWORK_CACHE": cache},
        )
        self._answer()

    def round(self) -> Figures:
        print(file=self.process.stdin, flush=True)
        return self._answer()


def decode(name: str, threads: int) -> Job:
    from examples.generate import Generator

    generator = Generator(name)
    prompt = generator.encode(PROMPT)
    # A token takes one row from GPT-2's table of positions. That of words is read whole, for the logits.
    weights = [x for path, x in generator.model.parameters().items() if not path.startswith("wpe.")]
    nbytes = sum(x.size * x.dtype.itemsize for x in weights)
    return warmed(lambda: time_tokens(generator.tokens(prompt)) | {"weight_bytes": nbytes})


def decode_in_transformers(name: str, threads: int) -> Job:
    """By a bare loop, which spares it the bookkeeping of `generate`."""
    import torch
    import transformers

    from examples.generate import MODELS

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    repository, _, template = MODELS[name]
    model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(repository)(template.format(PROMPT)).input_ids

    def tokens() -> Iterator[int]:
        last, cache = torch.tensor([prompt]), None
        while True:
            output = model(last, cache=cache, use_cache=True)
            last, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
            yield last.item()

    return warmed(lambda: time_tokens(tokens()))


def time_tokens(tokens: Iterator[int]) -> Figures:
    first = next(tokens)  # which comes of the prompt, and is not decoding
    began = time.perf_counter()
    rest = list(islice(tokens, TOKENS))
    return {"seconds": (time.perf_counter() - began) / len(rest), "result": [first, *rest]}


def train(threads: int) -> Job:
    from examples import digits
    from glasswork import optim

    weights, batches = training_inputs()

    def run() -> Figures:
        model = digits.network().load(weights)
        optimizer = optim.AdamW(model, digits.LEARNING_RATE)
        return time_steps(partial(digits.train_step, model, optimizer), batches)

    return warmed(run)


def train_in_pytorch(threads: int) -> Job:
    import torch
    from torch import nn

    from examples.digits import LEARNING_RATE

    torch.set_num_threads(threads)
    weights, arrays = training_inputs()
    batches = [tuple(map(torch.from_numpy, batch)) for batch in arrays]
    convolutions = nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, padding=1), nn.ReLU()
    model = nn.Sequential(*convolutions, nn.Sequential(nn.MaxPool2d(2), nn.Flatten()), nn.Linear(512, 10))

    def run() -> Figures:
        model.load_state_dict({name: torch.tensor(x) for name, x in weights.items()})
        optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)  # its fastest form

        def step(images: Any, labels: Any) -> Any:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return time_steps(step, batches)

    return warmed(run)


def training_inputs() -> tuple[dict[str, Array], list[tuple[Array, Array]]]:
    """Every round starts from the same weights, and takes the same batches."""
    from examples import digits

    rng = np.random.default_rng(0)
    shapes = {name: x.shape for name, x in digits.network().parameters().items()}
    weights = {name: rng.uniform(-0.1, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}
    images, _, labels, _ = digits.data()
    picks = rng.integers(len(images), size=(TRAINING_STEPS, digits.BATCH))
    return weights, [(images[rows], labels[rows]) for rows in picks]


def time_steps(step: Callable[..., Any], batches: list[Any]) -> Figures:
    times, losses = [], []
    for batch in batches:
        began = time.perf_counter()
        losses.append(float(step(*batch)))
        times.append(time.perf_counter() - began)
    return {"seconds": median(times), "result": losses[COMPARED_STEP]}


def call(threads: int) -> Job:
    import glasswork as gw

    function = gw.jit(lambda x, y: gw.tanh(x * y + 1))
    x, y = gw.realize(gw.random.normal(16), gw.random.normal(16))

    def run() -> Figures:
        began = time.perf_counter()
        for _ in range(CALLS):
            function(x, y)
        return {"seconds": (time.perf_counter() - began) / CALLS}

    return warmed(run)


def loop(kind: str, threads: int) -> Job:
    """Gives the time of a step in each part of the loop, and the memory after each part."""
    import glasswork as gw

    def advance(x: Any) -> Any:
        return x * 0.5 + 1

    step = gw.jit(advance) if kind == "jitted" else advance

    def run() -> Figures:
        x, times, memory = gw.zeros(1024), [], []
        for _ in range(LOOP_PARTS):
            began = time.perf_counter()
            for _ in range(LOOP_STEPS // LOOP_PARTS):
                x = step(x)
                if kind == "read":
                    x.numpy()
            times.append((time.perf_counter() - began) * LOOP_PARTS / LOOP_STEPS)
            memory.append(resident_bytes())
        return {"seconds": times, "bytes": memory, "result": float(x[0])}

    return run


def warmed(job: Job) -> Job:
    job()
    return job


def resident_bytes() -> int:
    found = re.search(r"VmRSS:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024


JOBS: dict[str, Callable[..., Job]] = {
    job.__name__: job for job in (decode, decode_in_transformers, train, train_in_pytorch, call, loop)
}


def serve(title: str, threads: int) -> None:
    """`title` is the name of a job, followed by its arguments."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # so that nothing a library prints can pass for an answer

    def answer(figures: Figures) -> None:
        wait_until_idle()
        print(json.dumps(figures), file=answers, flush=True)

    name, *arguments = title.split()
    job = JOBS[name](*arguments, threads)
    answer({})
    for _ in sys.stdin:
        answer(job())


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):  # the parent gets Ctrl-C too, and reports it
        serve(sys.argv[1], int(sys.argv[2]))
