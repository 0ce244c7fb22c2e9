"""No order of shapes or of values takes a segment to a third plan, and the results are ONNX Runtime's."""

import numpy as np
import onnxruntime
import pytest

import glasswork as gw
from tests.support.tiny_models import onnx_model

RANDOM = np.random.default_rng(0)
# The batch, the height and the width vary in turn, after they were all equal by chance.
SHAPES = [(1, 8, 8), (1, 9, 9), (2, 9, 9), (2, 9, 20), (2, 15, 20), (5, 31, 10), (1, 10, 30)]


def image(n, h, w):
    return RANDOM.standard_normal((n, 2, h, w), np.float32)


def plans_after(proto, calls):
    """Returns the first input's type in each plan, by segment."""
    model, peer = gw.load(proto), onnxruntime.InferenceSession(proto.SerializeToString())
    for feeds in calls:
        np.testing.assert_allclose(model.run(feeds)["y"], peer.run(None, feeds)[0], 1e-4, 1e-4, strict=True)
    return [[x.graph().inputs[0].shape for x in plans] for plans in model.planner._plans.values()]


def counts(plans):
    return list(map(len, plans))


def resized(arithmetic, **constants):
    text = f"""g (float[n, 2, h, w] x) => (float[n, 2, a, b] y) {{
        front = Shape<end=2>(x)
        s = Shape<start=2>(x)
        f = Cast<to=1>(s)
        {arithmetic}
        i = Cast<to=7>(r)
        sizes = Concat<axis=0>(front, i)
        y = Resize<mode="linear">(x, , , sizes)
    }}"""
    return onnx_model(text, **{name: np.float32(x) for name, x in constants.items()})


@pytest.mark.parametrize(
    ("arithmetic", "k"),
    [
        ("m = Mul(f, k) r = Floor(m)", 0.5),
        ("r = Mul(f, k)", 1.5),
        ("d = Div(f, k) c = Ceil(d) r = Mul(c, k)", 7),
    ],
)
def test_a_size_in_floats_that_integers_can_follow_needs_no_cut(arithmetic, k):
    assert counts(plans_after(resized(arithmetic, k=k), ({"x": image(*x)} for x in SHAPES))) == [2]


@pytest.mark.parametrize(
    ("arithmetic", "k"),
    [
        ("q = Sqrt(f) r = Mul(q, k)", 3),
        ("m = ReduceMax(f) q = Div(k, m) r = Mul(f, q)", 16),
        ("r = Mul(f, k)", 0.53),  # In float32 that takes 100 to 52, and 300 to 158.
    ],
)
def test_any_other_size_in_floats_is_computed_and_handed_on(arithmetic, k):
    calls = ({"x": image(*x)} for x in [*SHAPES, (1, 100, 300)])
    assert counts(plans_after(resized(arithmetic, k=k), calls)) == [2, 1]


def test_scales_from_shapes_need_no_cut():
    text = """g (float[n, 2, h, w] x, float[n, 2, a, b] like) => (float[n, 2, a, b] y) {
        s = Shape(x)
        t = Shape(like)
        old = Cast<to=1>(s)
        new = Cast<to=1>(t)
        scales = Div(new, old)
        r = Resize<mode="linear">(x, , scales)
        y = Add(r, like)
    }"""
    calls = ({"x": image(n, 8, 4 * n), "like": image(n, h, 2 * n * w)} for n, h, w in SHAPES)
    assert counts(plans_after(onnx_model(text), calls)) == [2]


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_scales_from_data_become_symbols_and_channels_do_not(mode):
    text = f"""g (float[n, 2, h, w] x, float[4] scales) => (float[n, 2, a, b] y) {{
        z = Neg(x)
        y = Resize<mode="{mode}", coordinate_transformation_mode="asymmetric">(z, , scales)
    }}"""
    scales = [(2, 2), (1.5, 1.5), (0.5, 2), (2.25, 0.75), (4, 1.25), (0.371, 1.6183), (2, 2), (0.25, 8)]
    shapes = [SHAPES[0], *SHAPES]  # At first only the data varies.
    calls = ({"x": image(*x), "scales": np.float32([1, 1, *s])} for x, s in zip(shapes, scales, strict=True))
    first, second = plans_after(onnx_model(text), calls)
    assert (len(first), len(second)) == (2, 2)
    assert [isinstance(extent, int) for extent in second[1]] == [False, True, False, False]


def test_a_count_from_data_and_then_each_axis_vary():
    text = """g (float[n, 2, h, w] x) => (float[k] y) {
        mask = Greater(x, zero)
        places = NonZero(mask)
        rows = Transpose(places)
        y = GatherND(x, rows)
    }"""
    calls = ({"x": image(*x)} for x in [SHAPES[0], *SHAPES])
    assert counts(plans_after(onnx_model(text, zero=np.float32(0)), calls)) == [2, 2]


@pytest.mark.parametrize(
    "attributes",
    [
        'mode="linear"',
        'mode="cubic"',
        'mode="linear", coordinate_transformation_mode="tf_crop_and_resize"',
        'coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="round_prefer_ceil"',
    ],
)
def test_sizes_from_data_mix_no_samples_and_no_channels(attributes):
    text = f"""g (float[n, 2, h, w] x, int64[4] sizes) => (float[n, 2, a, b] y) {{
        y = Resize<{attributes}>(x, region, , sizes)
    }}"""
    calls = [{"x": image(n, h, w), "sizes": np.int64([n, 2, 2 * h, w + 3])} for n, h, w in SHAPES]
    for feeds in calls:
        feeds["x"][-1, -1] = np.nan
    proto = onnx_model(text, region=np.float32([0, 0, 0.1, 0.2, 1, 1, 0.8, 0.9]))
    assert counts(plans_after(proto, calls)) == [2, 2]


@pytest.mark.parametrize(("start", "step"), [(0, 1), (0.5, 0.25), (3, 2)])
def test_a_range_whose_limit_is_worked_out_in_floats_needs_no_cut(start, step):
    text = """g (float[n] x) => (float[k] y) {
        size = Size(x)
        f = Cast<to=1>(size)
        limit = Mul(f, half)
        y = Range(start, limit, step)
    }"""
    proto = onnx_model(text, half=np.float32(0.5), start=np.float32(start), step=np.float32(step))
    assert counts(plans_after(proto, ({"x": np.ones(n, np.float32)} for n in (8, 9, 11, 13, 100)))) == [2]
