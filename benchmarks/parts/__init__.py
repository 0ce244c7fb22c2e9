"""The parts of the benchmark. docs/performance.md shows some of them, between markers of their names.

A part is a function that measures the cases that it is given, and yields blocks of Markdown.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from benchmarks.measure import Bench
from benchmarks.models import NAMES
from benchmarks.parts import decoding, kernels, max_error, networks, precision, quantised, resources


@dataclass(frozen=True)
class Part:
    measure: Callable[[Bench, Sequence[str]], Iterator[str]]
    cases: Collection[str]
    seconds: float = 0.3  # of each turn
    rounds: int = 5


PARTS = {
    "speed": Part(networks.speed, NAMES, seconds=0.5),
    "others": Part(networks.against_peers, networks.OTHERS),
    "shapes": Part(networks.against_peers, networks.SHAPES),
    "one-thread": Part(networks.one_thread, NAMES),
    "tuned": Part(networks.tuned, NAMES),
    "symbolic": Part(networks.symbolic, networks.LENGTHS),
    "weights": Part(networks.weights, NAMES),
    "quantised": Part(quantised.quantised, quantised.FILES, seconds=0.5),
    "precision": Part(precision.precision, NAMES, seconds=0.5),
    "max-error": Part(max_error.max_error, max_error.CASES, seconds=0.5),
    "decoding": Part(decoding.decoding, decoding.CASES),
    "matmuls": Part(kernels.matmuls, kernels.MATMULS, seconds=0.2),
    "bandwidth": Part(kernels.bandwidth, kernels.STREAMS, seconds=0.1),
    "layers": Part(kernels.layers, kernels.LAYERS, seconds=0.05),
    "sharing": Part(resources.sharing, resources.SHARED, seconds=0.5),
    # Peak memory hardly varies, and starting processes is slow.
    "attention": Part(resources.attention, resources.ATTENTION, rounds=1),
    "startup": Part(resources.startup, NAMES, rounds=3),
}
