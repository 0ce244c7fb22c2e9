"""A chain of residual layers of which one is loud, and a clock that knows only their arithmetic."""

import numpy as np
import pytest

from glasswork.devices.cpu.targets import find_target
from glasswork.ir.dtype import DType
from glasswork.tuner.measure import races
from glasswork.tuner.measure.builds import WHOLE, Build
from tests.support.tiny_models import onnx_model

WIDTH = 128
# Rounding a layer to int8 moves its product by 1% or 2%, so only the loud one moves the result much.
GAINS = {"first": 0.02, "loud": 1.0, "last": 0.03}
_random = np.random.default_rng(0)
WEIGHTS = {
    name: _random.standard_normal((WIDTH, WIDTH), np.float32) * np.float32(gain / WIDTH**0.5)
    for name, gain in GAINS.items()
}
BUDGET = 2e-3  # Every layer fits it in int16, and all but the loud one in int8.
MIXTURE = {"first": "int8", "loud": "int16", "last": "int8"}

needs_int16 = pytest.mark.skipif(
    find_target("native").dot_size(DType.i16, DType.i16) == 1, reason="int16 is no faster on this CPU"
)


def residual():
    graph = f"""residual (float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{
        first = MatMul(x, w_first)
        a = Add(x, first)
        loud = MatMul(a, w_loud)
        b = Add(a, loud)
        last = MatMul(b, w_last)
        y = Add(b, last)
    }}"""
    return onnx_model(graph, **{f"w_{name}": w for name, w in WEIGHTS.items()})


def samples(count=8, start=0, rows=32):
    randoms = map(np.random.default_rng, range(start, start + count))
    return [{"x": random.standard_normal((rows, WIDTH), np.float32)} for random in randoms]


def error_of(got, x):
    """Returns the relative L2 distance from NumPy's result."""
    want = np.asarray(x, np.float64)
    for w in WEIGHTS.values():
        want = want + want @ w
    return np.linalg.norm(np.asarray(got) - want) / np.linalg.norm(want)


def lossy(layers, choice="precision"):
    return {layer: made[choice] for layer, made in layers.items() if made.get(choice, "float32") != "float32"}


def time_by_arithmetic(monkeypatch):
    """A product takes a millisecond for each byte of its precision, and nothing else takes time."""

    def time(build, case, call, seconds):
        for site in (x for x in build.sites if x.case is case):
            # The kernel's operands would not tell, since a CPU with no dot product of bytes widens them.
            precision = build.choices[case].made.get(site.step.layers[0], {}).get("precision")
            size = {"int8": 1e-3, "int16": 2e-3}.get(precision, 4e-3)
            is_product = any(x.is_contraction for x in site.step.kernel.stages)
            for key in (site.key, WHOLE):
                seconds[key] += size if is_product else 1e-6
        return build.executables[case].run({name: x.copy() for name, x in call.feeds.items()}, call.sizes)

    monkeypatch.setattr(Build, "_time", time)
    monkeypatch.setattr(races, "_MOST_ROUNDS", races.FEWEST_ROUNDS)
