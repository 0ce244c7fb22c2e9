"""Single kernels beside the machine's limits, and single layers beside the peers."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import inf
from statistics import median

import numpy as np

from benchmarks.ceilings import copy, multiply_add_rate
from benchmarks.engines import OURS
from benchmarks.measure import Bench, Entry, Race, times
from benchmarks.models import Array, Model
from benchmarks.reporting.report import error, milliseconds, speed_table, spread, table
from benchmarks.stats import ratios
from benchmarks.synthetic import Case, convolution, group_norm, matmul, pool
from benchmarks.worker import Round, time_round
from glasswork.devices.cpu.targets import find_target

CEILING_TRIALS = 3  # in each round
# A virtual machine hands idle pages back to its host, and the first few large results of a turn can take
# twenty times as long to get them again. The median has to lie beyond those.
STREAM_CALLS = 11

MATMULS = {f"matmul-{size}": size for size in (256, 384, 512, 777, 1024, 1500, 2048, 3000, 4096)}

ROWS = (32768, 1024)  # 128 MiB
STREAMS = {
    "softmax": Case(("y = Softmax(x)",), {"x": ROWS}),
    "softmax-long-rows": Case(("y = Softmax(x)",), {"x": (640, 50257)}),
    "layer-norm": Case(("y = LayerNormalization(x, w, b)",), {"x": ROWS}, {"w": ROWS[1:], "b": ROWS[1:]}),
    "transpose": Case(("y = Transpose(x)",), {"x": (8192, 4096)}),
    "transpose-odd": Case(("y = Transpose(x)",), {"x": (6001, 5501)}),
    "permute-0213": Case(("y = Transpose <perm=[0, 2, 1, 3]> (x)",), {"x": (64, 512, 16, 64)}),
    "permute-0231": Case(("y = Transpose <perm=[0, 2, 3, 1]> (x)",), {"x": (32, 96, 104, 104)}),
    "chain-gelu": Case(
        ("a = Mul(x, w)", "c = Add(a, b)", "y = Gelu(c)"), {"x": ROWS}, {"w": ROWS[1:], "b": ROWS[1:]}
    ),
    "chain-gate": Case(("a = Sigmoid(x)", "b = Mul(a, x)", "y = Mul(b, z)"), {"x": ROWS, "z": ROWS}),
}

LAYERS = {
    "conv-3x3": convolution((1, 128, 28, 28), 128, 3),
    "conv-1d": convolution((1, 256, 1500), 256, 3),
    "conv-1d-strided": convolution((1, 64, 16000), 128, 7, stride=4),
    "conv-strided": convolution((1, 128, 56, 56), 128, 3, stride=2),
    "conv-strided-1x1": convolution((1, 256, 56, 56), 512, 1, stride=2),
    "conv-grouped": convolution((1, 256, 28, 28), 256, 3, groups=32),
    "conv-depthwise": convolution((1, 144, 56, 56), 144, 3, groups=144),
    "conv-depthwise-7x7": convolution((1, 192, 28, 28), 192, 7, groups=192),
    "conv-dilated": convolution((1, 256, 33, 33), 256, 3, dilation=2),
    "conv-first-7x7": convolution((1, 3, 224, 224), 64, 7, stride=2),
    "conv-first-3x3": convolution((1, 3, 224, 224), 32, 3, stride=2),
    "conv-patches": convolution((1, 3, 224, 224), 768, 16, stride=16, padded=False),
    "max-pool": pool("MaxPool", (1, 64, 112, 112), 3, 2),
    "average-pool": pool("AveragePool", (1, 128, 56, 56), 2, 2),
    "global-pool": Case(("y = GlobalAveragePool(x)",), {"x": (1, 144, 56, 56)}),
    "pool-wide-window": Case(
        ("y = AveragePool <kernel_shape=[256, 256], strides=[256, 256], ceil_mode=1> (x)",),
        {"x": (1, 1280, 7, 7)},
    ),
    "group-norm": group_norm((1, 320, 64, 64), 32),
}


def matmuls(bench: Bench, names: Sequence[str]) -> Iterator[str]:
    """Both operands are inputs, so each call pays for packing. The ceiling is multiply-adds in registers."""
    rows = []
    for name in names:
        flops = 2 * MATMULS[name] ** 3
        race = race_the_ceiling(bench, matmul(MATMULS[name]).prepare(name, bench.folder), flops)
        seconds = {each: median(times(rounds)) for each, rounds in race.items() if rounds}
        peer = min((seconds[each] for each in bench.peers if each in seconds), default=inf)
        rates = [f"{flops / each / 1e9:.0f}" for each in (seconds[OURS], peer, seconds["ceiling"])]
        share = spread(ratios(times(race["ceiling"]), times(race[OURS])), "{:.0%}")
        rows.append([name, milliseconds(race[OURS]), *rates, share, error(race[OURS])])
    yield table(["product", "ms", "GFLOP/s", "faster peer", "ceiling", "share", "error"], rows)


def race_the_ceiling(bench: Bench, model: Model, flops: int) -> Race:
    def ceiling() -> Round:
        seconds = flops / multiply_add_rate(find_target("native"), bench.threads, CEILING_TRIALS)
        return Round(seconds, seconds, bench.threads, 0)

    return bench.race(model, bench.against_peers(), ceiling=ceiling)


def bandwidth(bench: Bench, names: Sequence[str]) -> Iterator[str]:
    """Counts each input and the result once, and compares the rate with that of the C library's copy.

    A copy into a fresh array waits for the system to clear its pages. Glasswork reuses the memory of its
    results, so the copy into a reused buffer is the fairer measure.
    """
    bench.calls = STREAM_CALLS
    rows = []
    for name in names:
        model = STREAMS[name].prepare(name, bench.folder)
        race, result_bytes = race_the_copies(bench, model)
        moved = {OURS: STREAMS[name].input_bytes() + result_bytes} | dict.fromkeys(
            ("fresh", "reused"), 2 * result_bytes
        )
        ours, fresh, reused = (
            [size / seconds for seconds in times(race[each])] for each, size in moved.items()
        )
        rates = [f"{median(each) / 1e9:.1f}" for each in (ours, fresh, reused)]
        shares = [spread(ratios(ours, copied), "{:.0%}") for copied in (fresh, reused)]
        rows.append([name, *rates, *shares, error(race[OURS])])
    header = ["kernel", "GB/s", "fresh copy", "reused copy", "share of fresh", "share of reused", "error"]
    yield table(header, rows)


def race_the_copies(bench: Bench, model: Model) -> tuple[Race, int]:
    """Against copies of as many bytes as the result has, into a fresh array and into a reused one."""
    source = model.expected()
    kept = np.empty_like(source)
    with ThreadPoolExecutor(bench.threads) as threads:

        def turn(destination: Callable[[], Array]) -> Round:
            return time_round(
                lambda: copy(source, destination(), threads, bench.threads), bench.seconds, bench.calls
            )

        fresh, reused = partial(turn, lambda: np.empty_like(source)), partial(turn, lambda: kept)
        return bench.race(model, {OURS: Entry()}, fresh=fresh, reused=reused), source.nbytes


def layers(bench: Bench, names: Sequence[str]) -> Iterator[str]:
    """Inputs and results are channels-first, so a layer pays for layouts that a network would share."""
    models = (LAYERS[name].prepare(name, bench.folder) for name in names)
    yield speed_table({model.name: bench.race(model, bench.against_peers()) for model in models}, "layer")
