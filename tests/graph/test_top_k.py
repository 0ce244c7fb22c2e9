"""The best few of a long row, which are found by blocks, against a stable sort of the whole."""

import numpy as np
import pytest

import glasswork as gw
from glasswork.graph.indexing import top_k
from glasswork.ir import ops
from glasswork.ir.dtype import DType
from glasswork.ir.guards import Assumptions
from glasswork.ir.node import walk
from glasswork.ir.op import Op
from tests.support.onnx_models import ints
from tests.support.onnx_text import parsed


def rows(length, dtype):
    """They have many ties, and the best of one is its last element."""
    random = np.random.default_rng(length)
    x = random.integers(-40, 40, (6, length)).astype(dtype)
    x[1], x[2, -1], x[2, -2] = 7, 100, -100
    if x.dtype.kind == "f":
        x[3, random.integers(length, size=2)] = np.nan
        x[4], x[4, [length // 2, length - 40]] = np.nan, [np.inf, -np.inf]
        x[5] = np.where(x[5] > 0, 0.0, -0.0)
    return x


def sorted_places(x, count, largest):
    """A rank stands for each value, so that it can be negated even if that is NaN."""
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if largest else ranks, axis=1, kind="stable")[:, :count]


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(
    ("length", "dtype", "device"),
    [(20_011, np.float32, "cpu"), (1024, np.float16, "reference"), (777, np.int8, "reference")],
)
def test_ties_and_nans_fall_as_in_a_sort(length, dtype, device, largest):
    x = rows(length, dtype)
    want = sorted_places(x, 3, largest)
    with gw.options(device=device):
        values, places = (y.numpy() for y in gw.top_k(gw.asarray(x.T), 3, axis=0, largest=largest))
    np.testing.assert_array_equal(places.T, want)
    assert values.T.tobytes() == np.take_along_axis(x, want, 1).tobytes()


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_one_plan_serves_rows_of_many_lengths(on_gpu, request):
    text = "g (float[6, n] x) => (float[6, 2] v, int64[6, 2] i) { v, i = TopK(x, k) }"
    device = request.getfixturevalue("gpu") if on_gpu else "cpu"
    model = gw.load(parsed(text, k=ints(2)), shapes={"x": "6x400..4000"}, device=device, strict=True)
    for length in (400, 1024, 3999):
        x = rows(length, np.float32)
        np.testing.assert_array_equal(model.run({"x": x})["i"], sorted_places(x, 2, True))


def test_only_a_small_part_of_a_long_row_is_sorted():
    results = top_k(ops.input_("x", DType.f32, (8, 150_000)), 5, 1, Assumptions())
    assert sum(node.shape[1] for node in walk(results) if node.op is Op.ARGSORT) < 1000
