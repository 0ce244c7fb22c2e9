"""Quantised operators, compiled, and compared exactly."""

import numpy as np
import pytest

import glasswork as gw
from glasswork.errors import ShapeError
from tests.support.onnx_models import ModelBuilder, assert_close, normal, one_node, run_onnxruntime


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def run(model, feeds, **options):
    return list(gw.load(model, **options).run(feeds).values())


def agrees(op, *operands, **attributes):
    model, feeds = one_node(op, *operands, opset=21, **attributes)
    assert_close(run(model, feeds), run_onnxruntime(model, feeds), 0, 0)


@pytest.mark.parametrize(("left", "right"), [(np.uint8, np.int8), (np.int8, np.uint8)])
def test_a_long_product_of_extreme_codes_is_exact(left, right):
    a, b = codes(left, 2, 3, 2501), codes(right, 2501, 9)
    # Sums that are odd, and far past the integers that float32 holds.
    a[0, 0], b[:, 0] = np.iinfo(left).max, np.iinfo(right).max
    a_zero, b_zero = codes(left, 2, 3, 1), codes(right, 9)
    model, feeds = one_node("MatMulInteger", a, b, a_zero, b_zero)
    want = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
    assert_close(run(model, feeds), [want])


def test_weights_in_16_bits_leave_a_product_exact():
    a, b = codes(np.uint8, 5, 96), codes(np.int8, 96, 80)
    assert_close(run(*one_node("MatMulInteger", a, b), weights="bfloat16"), [a.astype(np.int32) @ b])


@pytest.mark.parametrize(("left", "right"), [((7,), (7, 3)), ((2, 7), (7,)), ((7,), (7,))])
def test_vectors_multiply_as_in_numpy(left, right):
    a, b = codes(np.uint8, *left), codes(np.uint8, *right)
    model, feeds = one_node("MatMulInteger", a, b, np.uint8(3), np.uint8(250))
    want = (a.astype(np.int32) - 3) @ (b.astype(np.int32) - 250)
    assert_close(run(model, feeds, device="reference"), [np.asarray(want)])


def test_zero_points_may_not_vary_along_the_sum():
    model, feeds = one_node(
        "MatMulInteger", codes(np.uint8, 4, 4), codes(np.uint8, 4, 4), codes(np.uint8, 1, 4)
    )
    with pytest.raises(ShapeError, match="summed axis"):
        run(model, feeds)


def test_convolutions_pad_with_the_zero_point():
    x, w, geometry = codes(np.uint8, 1, 32, 9, 9), codes(np.uint8, 32, 32, 3, 3), {"pads": [1, 2, 0, 1]}
    agrees("ConvInteger", x, w, np.uint8(77), np.uint8(130), **geometry)
    scales = abs(normal(32)) / 99 + np.float32(0.001)
    operands = [np.float32(0.03), np.uint8(77), w, scales, np.full(32, 130, np.uint8), np.float32(0.4)]
    agrees("QLinearConv", x, *operands, np.uint8(120), codes(np.int16, 32).astype(np.int32), **geometry)


def test_blocks_need_not_fill_their_axis():
    scales, zeros = abs(normal(3, 3)) / 50 + np.float32(0.001), codes(np.int8, 3, 3)
    agrees("QuantizeLinear", normal(3, 20), scales, zeros, block_size=8)
    agrees("DequantizeLinear", codes(np.int8, 3, 20), scales, zeros, block_size=8)


def test_a_dynamically_quantised_layer():
    builder = ModelBuilder()
    a, scale, zero = builder.node("DynamicQuantizeLinear", builder.input(normal(11, 70)), outputs=3)
    sums = builder.node("MatMulInteger", a, codes(np.int8, 70, 24) // 2, zero, np.int8(0))
    model = builder.model(a, scale, zero, sums)
    assert_close(run(model, builder.feeds), run_onnxruntime(model, builder.feeds), 0, 0)
