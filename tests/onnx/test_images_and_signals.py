"""Sampling, pooling by place, and spectra, in forms that the standard's node tests leave out."""

import numpy as np
import pytest

import glasswork as gw
from glasswork.errors import ShapeError
from tests.support.onnx_models import (
    ModelBuilder,
    assert_close,
    floats,
    ints,
    normal,
    one_node,
    run_onnxruntime,
)
from tests.support.onnx_text import check, parsed

IMAGE = normal(2, 3, 9, 12)


def run(model, feeds, device="reference"):
    return list(gw.load(model, device=device).run(feeds).values())


def agrees(op, *operands, **attributes):
    model, feeds = one_node(op, *operands, **attributes)
    assert_close(run(model, feeds), run_onnxruntime(model, feeds), 1e-4, 1e-4)


@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("outside", [0, 1])
def test_cubic_resize(coordinates, outside):
    attributes = {"coordinate_transformation_mode": coordinates, "exclude_outside": outside}
    agrees("Resize", IMAGE, None, None, ints(2, 3, 20, 5), mode="cubic", cubic_coeff_a=-0.5, **attributes)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing(mode):
    agrees("Resize", IMAGE, None, None, ints(2, 3, 14, 5), mode=mode, antialias=1, exclude_outside=1)


def test_antialiasing_follows_a_size_that_varies():
    builder = ModelBuilder()
    x = builder.input(IMAGE, [2, 3, 9, "width"])
    sizes = ints(2, 3, 4, 5)
    model = builder.model(
        builder.node("Resize", x, None, None, sizes, mode="linear", antialias=1, exclude_outside=1)
    )
    compiled = gw.load(model)
    for width in (12, 14, 41, 3):
        feeds = {x: normal(2, 3, 9, width)}
        assert_close(list(compiled.run(feeds).values()), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_crop_that_leaves_the_image(mode):
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    region = floats(0, 0, -0.21, 0.33, 1, 1, 0.87, 1.4)
    agrees("Resize", IMAGE, region, None, ints(2, 3, 6, 7), mode=mode, **attributes)


def test_resized_integers_are_rounded_and_saturate():
    x, sizes = np.uint8([0, 0, 255, 255]), ints(9)
    (exact,) = run_onnxruntime(
        *one_node("Resize", x[None].astype(np.float32), None, None, ints(1, 9), mode="cubic")
    )
    assert exact.min() < -1
    want = exact[0].round().clip(0, 255).astype(np.uint8)
    assert_close(run(*one_node("Resize", x, None, None, sizes, mode="cubic")), [want])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample_far_outside(mode, padding, corners):
    agrees(
        "GridSample", IMAGE, normal(2, 5, 6, 2) * 2, mode=mode, padding_mode=padding, align_corners=corners
    )


@pytest.mark.parametrize("ratio", [0, 3])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(ratio, mode):
    regions = np.float32([[0, 0, 23, 17], [3.3, 4.1, 5, 4.6], [-6, 9, 14, 30]])
    sizes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    agrees("RoiAlign", IMAGE, regions, ints(1, 0, 1), sampling_ratio=ratio, mode=mode, **sizes)


@pytest.mark.parametrize("order", [0, 1])
def test_max_pool_gives_the_first_of_equal_maxima(order):
    geometry = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 1, 0, 0], "dilations": [1, 2]}
    agrees("MaxPool", IMAGE.round() - 9, outputs=2, ceil_mode=1, storage_order=order, **geometry)


@pytest.mark.parametrize("ceil", [0, 1])
@pytest.mark.parametrize(("size", "stride"), [(11, 2), (14, 14), (11, 1), (13, 2)])
def test_a_window_may_be_longer_than_its_axis(ceil, size, stride):
    """The padded axis has 10 elements. The last two cases give no result along it."""
    geometry = {"kernel_shape": [size, 3], "strides": [stride, 3], "pads": [1, 0, 0, 0], "ceil_mode": ceil}
    agrees("MaxPool", IMAGE - 9, **geometry)
    agrees("LpPool", IMAGE, **geometry)
    for opset in (17, 19):
        for counted in (0, 1):
            agrees("AveragePool", IMAGE, count_include_pad=counted, opset=opset, **geometry)


def test_a_window_that_is_two_strides_too_long_is_refused():
    with pytest.raises(ShapeError, match=r"a window of \(13, 1\) does not fit"):
        run(*one_node("MaxPool", IMAGE, kernel_shape=[13, 1], strides=[2, 1]))


def test_a_plan_for_any_length_does_not_serve_an_axis_shorter_than_the_window():
    pool = "y, places = MaxPool<kernel_shape=[5], strides=[3]>(x)"
    model = parsed(f"m (float[1, 2, n] x) => (float[] y, int64[] places) {{ {pool} }}")
    check(model, *({"x": normal(1, 2, n)} for n in (9, 12, 4, 3, 2, 8)), device="cpu")


def test_lp_pool_that_overhangs():
    agrees("LpPool", IMAGE, p=3, kernel_shape=[2, 3], strides=[2, 2], pads=[0, 1, 0, 0], ceil_mode=1)


def test_col2im_adds_where_windows_overlap():
    agrees(
        "Col2Im",
        normal(2, 12, 15),
        ints(6, 7),
        ints(2, 3),
        dilations=[2, 1],
        pads=[1, 0, 1, 0],
        strides=[2, 1],
    )


@pytest.mark.parametrize("length", [1, 67, 257, 400, 2 * 509, 8192, 100_003])
def test_fourier_transforms_of_any_length(length):
    def paired(z):
        return np.stack([z.real, z.imag], -1)

    x = normal(2, length, 2, dtype=np.float64)
    z = x[..., 0] + 1j * x[..., 1]
    assert_close(run(*one_node("DFT", x)), [paired(np.fft.fft(z))], 0, 1e-10)
    assert_close(run(*one_node("DFT", x, inverse=1)), [paired(np.fft.ifft(z))], 0, 1e-10)
    to_real = one_node("DFT", x, np.int64(length + 2), inverse=1, onesided=1)
    assert_close(run(*to_real), [np.fft.irfft(z, length + 2)[..., None]], 0, 1e-10)


@pytest.mark.slow
def test_a_compiled_transform_of_a_prime_length():
    x = normal(3, 4001, 1)
    want = np.fft.rfft(x[..., 0].astype(np.float64))
    got = run(*one_node("DFT", x, onesided=1), "cpu")
    assert_close(got, [np.stack([want.real, want.imag], -1).astype(np.float32)], 1e-6, 1e-6)


@pytest.mark.parametrize("length", [20, 400, 512])
def test_the_lowest_and_highest_frequencies_of_a_real_signal_are_real(length):
    (spectrum,) = run(*one_node("DFT", normal(3, length, 1), onesided=1))
    assert not spectrum[:, [0, -1], 1].any()


def test_a_compiled_spectrogram():
    model, feeds = one_node("STFT", normal(2, 1000, 1), np.int64(160), np.hanning(400).astype(np.float32))
    assert_close(run(model, feeds, "cpu"), run_onnxruntime(model, feeds), 1e-3, 1e-3)


@pytest.mark.parametrize("window", [None, np.hanning(10).astype(np.float32)])
def test_a_real_signal_may_lack_its_last_axis(window):
    agrees("STFT", normal(3, 40), np.int64(5), window, np.int64(10), dtype=np.float32)


def test_determinants_need_pivots_and_may_be_zero():
    x = normal(3, 6, 6, dtype=np.float64)
    x[0, 0, 0], x[1, :, 2] = 0, 0
    assert_close(run(*one_node("Det", x)), [np.linalg.det(x)], 1e-12, 0)
