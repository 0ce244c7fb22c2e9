"""A scale gives the size that it does in ONNX Runtime, whichever plan serves the call."""

import numpy as np
import onnxruntime
import pytest

import glasswork as gw
from glasswork.ir.guards import Assumptions
from glasswork.ir.index import evaluate, symbol
from glasswork.onnx.scaled_sizes import scaled_size
from glasswork.program.segments import meant_fraction
from tests.support.tiny_models import onnx_model

# At the first three, the standard and ONNX Runtime agree on one fewer than the fraction gives.
CASES = [(1.3, 90, 116), (1.05, 60, 62), (0.53, 100, 52), (0.7, 10, 7), (1.3, 10, 13), (2 / 3, 9, 6)]
SCALES = [1.3, 1.05, 0.53, 0.7, 1 / 3, 1.5, 147 / 160, 0.5**0.5, 3.99999, 1 / 4096, 4095.5, 1e-30]


def sizes_of(proto, calls):
    model, peer = gw.load(proto, device="reference"), onnxruntime.InferenceSession(proto.SerializeToString())
    for feeds in calls:
        found = model.run(feeds)["y"]
        np.testing.assert_allclose(found, peer.run(None, feeds)[0], 1e-4, 1e-4, strict=True)
        yield found.shape[-1]


def row(n):
    return np.arange(n, dtype=np.float32).reshape(1, 1, 1, n)


@pytest.mark.parametrize(("scale", "extent", "size"), CASES)
def test_a_constant_scale(scale, extent, size):
    text = 'g (float[1, 1, 1, w] x) => (float[1, 1, 1, b] y) { y = Resize<mode="linear">(x, , scales) }'
    proto = onnx_model(text, scales=np.float32([1, 1, 1, scale]))
    for before in ([], [27, 28], [extent + 2, extent + 1]):
        assert [*sizes_of(proto, [{"x": row(n)} for n in (*before, extent)])][-1] == size


def test_scales_from_data():
    text = """g (float[1, 1, 1, w] x, float[4] scales) => (float[1, 1, 1, b] y) {
        y = Resize<mode="linear">(x, , scales)
    }"""
    cases = [*CASES[::-1], *CASES]
    calls = [{"x": row(n), "scales": np.float32([1, 1, 1, scale])} for scale, n, _ in cases]
    assert list(sizes_of(onnx_model(text), calls)) == [size for *_, size in cases]


def test_scales_from_shapes():
    text = """g (float[1, 1, 1, w] x, float[1, 1, 1, a] like) => (float[1, 1, 1, b] y) {
        s = Shape(x)
        t = Shape(like)
        old = Cast<to=1>(s)
        new = Cast<to=1>(t)
        scales = Div(new, old)
        y = Resize<mode="linear">(x, , scales)
    }"""
    calls = [{"x": row(w), "like": row(a)} for w, a in [(8, 9), (10, 7), (100, 53), (90, 117), (13, 25)]]
    assert list(sizes_of(onnx_model(text), calls)) == [9, 7, 52, 116, 25]


@pytest.mark.parametrize("symbols", ["", "n", "pq", "npq"])
def test_every_plan_gives_the_product_in_float32(symbols):
    plans = []
    for scale in SCALES:
        p, q = meant_fraction(float(np.float32(scale))).as_integer_ratio()
        # These lie at the powers of 2, and at or just before whole products.
        extents = [*(int(2**k / scale) + 1 for k in range(0, 22, 3)), *range(q, 10 * q, q), 0, 1, 268_877]
        for n in [n for n in extents if n < 2**22 and n * scale < 2**22]:
            sizes = {"n": n, "p": p, "q": q}
            given = [symbol(name, int(name != "n")) if name in symbols else x for name, x in sizes.items()]
            served = [s for key, s, guards in plans if key == given and all(g.holds(sizes) for g in guards)]
            if not served:
                served = [scaled_size(*given, assume := Assumptions(sizes))]
                plans.append((given, served[0], assume.guards))
            assert {evaluate(x, sizes) for x in served} == {int(np.float32(n) * np.float32(scale))}, sizes
