"""Records the corpus that `make replay` compiles again: `python -m tools.replay_corpus FILE.gwtrace`.

It has the layers that real networks are made of, for each kind of vector unit, and random graphs for all the
primitives and types that those leave out. Nothing in it is downloaded, and it is the same on every run.
"""

import sys
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import glasswork as gw
from glasswork.compiler.pipeline import compile_graph
from glasswork.debug.recorded import compile_again
from glasswork.devices.cpu.targets import find_target
from glasswork.engine.options import resolve
from glasswork.engine.recording.switch import open_journal
from glasswork.ir.choices import Choices
from glasswork.program.observing import Origin
from glasswork.support.cache import Cache
from glasswork.trace.model import ModelInfo
from glasswork.trace.reader import read_trace
from tests.support.random_graphs import random_case

TARGETS = ("x86-64-v4", "x86-64-v3", "armv8-a")
RANDOM_GRAPHS = 60


def ones(*shape, dtype=np.float32):
    return gw.asarray(np.ones(shape, dtype))


def run_networks():
    """Tensors that a jitted function captures are its weights."""
    table, up, down, gain, shift = ones(1000, 128), ones(128, 512), ones(512, 128), ones(128), ones(128)
    stem, square = ones(32, 3, 7, 7), ones(64, 64, 3, 3)
    widen, taps, narrow = ones(96, 16, 1, 1), ones(96, 1, 3, 3), ones(16, 96, 1, 1)
    cache = gw.nn.KeyValueCache(1, 4, 64, 32)

    def embedding(ids):
        return gw.layer_norm(table[ids], gain, shift)

    def feed_forward(x):
        return x + gw.gelu(x @ up) @ down

    def attention(q, k, v):
        return gw.attention(q, k, v, causal=True)

    def decoding(q, k, v, position):
        return gw.attention(q, *cache.write(k, v, position))

    def image_stem(x):
        return gw.max_pool(gw.relu(gw.conv(x, stem, stride=2, padding=3)), 3, stride=2, padding=1)

    def residual(x):
        return gw.relu(x + gw.conv(x, square, padding=1))

    def bottleneck(x):
        wide = gw.conv(gw.relu(gw.conv(x, widen)), taps, padding=1, groups=96)
        return x + gw.conv(gw.relu(wide), narrow)

    def training(w, x, labels):
        return gw.grad(lambda w: gw.nn.cross_entropy(gw.tanh(x @ w), labels))(w)

    calls = [
        (embedding, ones(2, 50, dtype=np.int64)),
        *((feed_forward, ones(length, 128)) for length in (197, 49)),  # The second length makes it a symbol.
        (attention, *(ones(1, 4, 64, 32) for _ in range(3))),
        *((decoding, *(ones(1, 4, 1, 32) for _ in range(3)), position) for position in (3, 4)),
        (image_stem, ones(1, 3, 64, 64)),
        (residual, ones(1, 64, 28, 28)),
        (bottleneck, ones(1, 16, 28, 28)),
        (training, ones(64, 10), ones(32, 64), ones(32, dtype=np.int64)),
    ]
    jitted = {function: gw.jit(function) for function, *_ in calls}
    for function, *arguments in calls:
        jitted[function](*arguments).numpy()


def main(path):
    options = resolve({})
    cache, targets = Cache(options.cache_folder()), [find_target(name) for name in TARGETS]
    with TemporaryDirectory() as folder:
        with gw.record(native := Path(folder, "native.gwtrace")), gw.options(tuned=False):
            run_networks()
        networks = read_trace(native).compilations
    with gw.record(path):
        for network in networks:
            for target in targets:
                subject = ModelInfo(f"{network.request.subject.name.rpartition('.')[2]}, {target.name}")
                request = replace(network.request, subject=subject, target=target)
                compile_again(replace(network, request=request), cache)
        for seed, target in zip(range(RANDOM_GRAPHS), cycle(targets)):
            case = random_case(seed)
            journal = open_journal(options, Origin(f"random graph {seed}, {target.name}", sizes=case.sizes))
            # Random choices reach the parts of the emitter that no default does.
            choices = Choices(seed=seed if seed % 2 else None)
            compile_graph(case.graph, target, choices, cache, journal=journal)


if __name__ == "__main__":
    main(*sys.argv[1:])
