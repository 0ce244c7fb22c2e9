"""Operators whose sizes depend on data, against ONNX Runtime and NumPy."""

import numpy as np
import pytest

import glasswork as gw
from glasswork.errors import ShapeError, UnsupportedError
from tests.support.onnx_models import assert_close, floats, ints, normal
from tests.support.onnx_text import check, parsed

NON_ZERO = "m (float[a, b] x) => (int64[2, n] y) { r = Relu(x) y = NonZero(r) }"
COMPRESS = "m (float[a, b] x, bool[c] keep) => (float[] y) { y = Compress<axis=-1>(x, keep) }"
UNIQUE = "m (float[a, b] x) => (float[] y, int64[] i, int64[] j, int64[] n) {{ y, i, j, n = Unique<{}>(x) }}"
SUPPRESS = """m (float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most, float[1] overlap, float[1] least)
    => (int64[k, 3] y) {{ y = NonMaxSuppression<center_point_box={}>(boxes, scores, most, overlap, least)
}}"""
OPERANDS = """m (float[n, 6] x, int64[2] shape, int64[1] start, int64[1] end, int64[1] k, float limit)
    => (float[] y, float[] top, int64[] where, float[] counted) {
    shaped = Reshape(x, shape)
    y = Slice(shaped, start, end)
    top, where = TopK(x, k)
    zero = Constant<value=float{0}>()
    one = Constant<value=float{1}>()
    counted = Range(zero, limit, one)
}"""


def repeats(*shape):
    return {"x": np.round(normal(*shape) / 2) + np.float32(0)}


def detections(batch, classes, count, most, least):
    boxes = np.abs(normal(batch, count, 4)) + np.float32([0, 0, 1, 1])
    scores = {"scores": normal(batch, classes, count), "least": floats(least)}
    return {"boxes": boxes, "most": ints(most), "overlap": floats(0.3), **scores}


def operands(rows, start, k, limit):
    bounds = {
        "start": ints(start),
        "end": ints(2**63 - 1),
        "k": ints(k),
        "limit": np.array(limit, np.float32),
    }
    return {"x": normal(rows, 6), "shape": ints(2 * rows, -1), **bounds}


CASES = {
    "non_zero": (NON_ZERO, [{"x": x} for x in (normal(3, 5), normal(4, 7), -np.ones((4, 7), np.float32))]),
    "compress": (COMPRESS, [{"x": normal(2, 9), "keep": normal(n) > 0} for n in (9, 6)]),
    "unique": (UNIQUE.format("sorted=1"), [repeats(5, 8), repeats(3, 3)]),
    "unique_rows": (UNIQUE.format("sorted=0, axis=0"), [repeats(30, 3)]),
    "suppress": (SUPPRESS.format(0), [detections(2, 3, 30, 2**63 - 1, -0.5), detections(2, 3, 30, 2, 9)]),
    "operands": (OPERANDS, [operands(3, 1, 2, 4), operands(4, -3, 5, 2.5)]),
}
MORE = {
    "no_elements": (NON_ZERO, [{"x": normal(0, 3)}]),
    "unique_columns": (UNIQUE.format("axis=-1"), [repeats(2, 20)]),
    "unique_in_order": (UNIQUE.format("sorted=0"), [repeats(5, 8), repeats(0, 8)]),
    "centres": (
        SUPPRESS.format(1),
        [detections(1, 2, 40, n, 0) for n in (0, 3)] + [detections(1, 1, 0, 3, 0)],
    ),
}


@pytest.mark.parametrize("name", [*CASES, *MORE])
def test_it_agrees_with_onnxruntime(name):
    text, calls = (CASES | MORE)[name]
    check(parsed(text), *calls)


@pytest.mark.parametrize("name", [*CASES, *(pytest.param(name, marks=pytest.mark.slow) for name in MORE)])
def test_compiled(name):
    text, calls = (CASES | MORE)[name]
    check(parsed(text), *calls, device="cpu")


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_on_a_gpu(name, gpu):
    text, calls = CASES[name]
    check(parsed(text), *calls, device=gpu)


def test_unique_takes_all_nans_as_one_value():
    x = floats(np.nan, 2, 0, np.nan, -0.0, 2)
    found = gw.load(parsed(UNIQUE.format("sorted=1")), device="reference").run({"x": x[None]})
    assert_close(found.values(), np.unique(x, return_index=True, return_inverse=True, return_counts=True))


def test_operands_that_do_not_fit_are_named():
    model = gw.load(parsed(OPERANDS), device="reference")
    with pytest.raises(
        ShapeError, match=r"'Reshape_shaped' \(Reshape\): cannot reshape \(3, 6\) to \(4, -1\)"
    ):
        model.run(operands(3, 1, 2, 4) | {"shape": ints(4, -1)})
    endless = parsed("m (float[1] x, int64[n] shape) => (float[] y) { y = Reshape(x, shape) }")
    with pytest.raises(UnsupportedError, match="too much data behind its shape"):
        gw.load(endless, device="reference").run({"x": floats(1), "shape": np.ones(5000, np.int64)})
