"""Old opsets and mixes of attributes that the standard's node tests leave out, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto

import glasswork as gw
from glasswork.errors import BoundsError
from glasswork.ir.op import Op
from tests.support.onnx_models import (
    ModelBuilder,
    assert_close,
    floats,
    imported,
    ints,
    normal,
    one_node,
    run_onnxruntime,
    run_reference,
)

IMAGE = normal(2, 6, 7, 10)
LARGEST = 2**63 - 1


def agrees(op, *operands, **attributes):
    model, feeds = one_node(op, *operands, **attributes)
    assert_close(run_reference(model, feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Softmax", [], {}),
        ("LogSoftmax", [], {"axis": 2}),
        ("Clip", [], {"min": -0.25}),
        ("Slice", [], {"starts": [-3, 1], "ends": [100, 3], "axes": [3, 1]}),
        ("Pad", [], {"pads": [0, 0, 2, -1, 0, 1, -3, 2], "value": 1.5}),
        ("ReduceL2", [], {"axes": [1, -1], "keepdims": 0}),
        ("Unsqueeze", [], {"axes": [5, 0]}),
        ("Split", [], {"axis": 1, "split": [1, 5], "outputs": 2}),
        ("Split", [], {"axis": 1, "outputs": 3}),
        ("Dropout", [], {"ratio": 0.5}),
        ("Upsample", [floats(1, 1, 2, 1.5)], {}),
        ("Upsample", [floats(1, 1, 3, 2)], {"mode": "linear"}),
        ("BatchNormalization", [normal(6), normal(6) + 1, -normal(6), normal(6) ** 2], {}),
        ("LRN", [], {"size": 3, "alpha": 0.5}),
        ("PRelu", [normal(6, 1, 1)], {}),
        ("DepthToSpace", [], {"blocksize": 1}),
    ],
)
def test_opset_9(op, operands, attributes):
    agrees(op, IMAGE, *operands, opset=9, **attributes)


@pytest.mark.parametrize(("groups", "channels"), [(1, 4), (2, 2), (3, 6), (6, 6), (6, 18)])
@pytest.mark.parametrize(
    "geometry",
    [
        {"pads": [0, 2, 3, 1], "strides": [1, 3], "dilations": [2, 1]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
        {"auto_pad": "SAME_LOWER", "strides": [3, 1]},
        {"auto_pad": "VALID", "strides": [2, 1]},
    ],
)
def test_conv(groups, channels, geometry):
    agrees("Conv", IMAGE, normal(channels, 6 // groups, 3, 2), normal(channels), group=groups, **geometry)


@pytest.mark.parametrize("space", [(9,), (4, 5, 3)])
def test_one_and_three_spatial_axes(space):
    x, rank = normal(2, 3, *space), len(space)
    geometry = {"strides": [2] * rank, "pads": [1] * rank + [0] * rank}
    agrees("Conv", x, normal(4, 3, *[2] * rank), **geometry)
    agrees("ConvTranspose", x, normal(3, 4, *[3] * rank), **geometry)
    agrees("MaxPool", x, kernel_shape=[2] * rank, **geometry)
    agrees("GlobalAveragePool", x)


@pytest.mark.parametrize(("groups", "channels"), [(1, 4), (2, 3), (6, 1)])
@pytest.mark.parametrize(
    "geometry",
    [
        {},
        {"strides": [4, 2], "output_padding": [3, 0]},
        {"strides": [3, 2], "dilations": [2, 3], "pads": [2, 0, 1, 3], "output_padding": [1, 1]},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 1], "auto_pad": "SAME_LOWER"},
        {"strides": [2, 2], "output_shape": [14, 19]},
    ],
)
def test_conv_transpose(groups, channels, geometry):
    agrees(
        "ConvTranspose", IMAGE, normal(6, channels, 3, 2), normal(groups * channels), group=groups, **geometry
    )


@pytest.mark.parametrize("ceil", [0, 1])
@pytest.mark.parametrize(
    ("size", "stride", "pad"), [(2, 2, 0), (2, 2, 1), (3, 3, 1), (3, 4, 2), (1, 4, 0), (99, 99, 1)]
)
def test_pools(ceil, size, stride, pad):
    ceil |= size > IMAGE.shape[-1]  # Only then is there a window at all.
    geometry = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad, 0, pad, pad]}
    agrees("MaxPool", IMAGE - 9, ceil_mode=ceil, opset=22, **geometry)
    for counted in (0, 1):
        agrees("AveragePool", IMAGE, ceil_mode=ceil, count_include_pad=counted, opset=22, **geometry)


@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("rounding", [None, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_resize(coordinates, rounding):
    mode = {"mode": "nearest", "nearest_mode": rounding} if rounding else {"mode": "linear"}
    for how in ([floats(1, 1, 2, 0.5)], [None, ints(2, 6, 4, 40)], [None, ints(2, 6, 16, 1)]):
        agrees("Resize", IMAGE, None, *how, coordinate_transformation_mode=coordinates, **mode)


def test_resize_takes_a_scale_as_the_fraction_that_was_meant():
    agrees("Resize", IMAGE, None, floats(1, 1, 1.5, 0.7), mode="linear")


def test_resize_in_opsets_10_and_11():
    agrees("Resize", IMAGE, floats(1, 1, 2.5, 0.4), opset=10)
    agrees("Resize", IMAGE, floats(), floats(), ints(2, 6, 9, 5), opset=11, mode="linear")


def test_resize_aligns_corners_by_the_whole_size():
    mode = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    agrees("Resize", IMAGE, None, floats(1, 1, 0.5, 1), **mode)


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_slice_clamps_its_bounds(step):
    builder = ModelBuilder()
    x = builder.input(normal(5))
    starts, ends = [-LARGEST, -9, -2, 0, 3, 5, LARGEST], [-LARGEST, -9, -5, -1, 0, 4, 9]
    pairs = itertools.product(starts, ends)
    model = builder.model(
        *(builder.node("Slice", x, ints(a), ints(b), ints(0), ints(step)) for a, b in pairs)
    )
    assert_close(run_reference(model, builder.feeds), run_onnxruntime(model, builder.feeds))


@pytest.mark.parametrize(
    ("indices", "is_slice"),
    [
        (-1, True),
        ([2], True),
        ([1, 4], True),
        ([[6, 5], [4, 3]], True),
        ([-2, -1, 0], False),
        ([3, 3], False),
    ],
)
def test_evenly_spaced_indices_make_a_slice(indices, is_slice):
    model, feeds = one_node("Gather", IMAGE, np.array(indices, np.int32), axis=2)
    graph = imported(model, feeds)
    assert (Op.GATHER not in graph.ops()) == is_slice
    assert_close(graph.run(feeds), [np.take(IMAGE, indices, 2)])


def test_a_constant_index_out_of_range_names_its_layer():
    with pytest.raises(BoundsError, match="'lookup'"):
        run_reference(*one_node("Gather", IMAGE, ints(7), axis=2, name="lookup"))


def test_gemm_scales_before_it_rounds_to_half():
    a = np.full((1, 4), 200, np.float16)
    (got,) = run_reference(*one_node("Gemm", a, a, np.float16([1]), transB=1, alpha=0.001, beta=2.0))
    assert got.tolist() == [[162]]


def test_a_whole_exponent_of_another_type_stays_a_constant():
    graph = imported(*one_node("Pow", IMAGE, ints(2))).graph
    (power,) = graph.outputs.values()
    assert (power.op, power.inputs[1].op, power.inputs[1].shape) == (Op.POW, Op.CONSTANT, ())


def test_shape_arithmetic_on_integers_rounds_toward_zero():
    builder = ModelBuilder()
    x = builder.input(normal(7))
    quotient = builder.node("Div", builder.node("Neg", builder.node("Shape", x)), ints(2))
    tail = builder.node("Slice", x, quotient, ints(LARGEST))
    model = builder.model(tail, builder.node("Cast", quotient, to=TensorProto.FLOAT))
    assert_close(run_reference(model, builder.feeds), [normal(7)[-3:], floats(-3)])


def test_split_by_more_sizes_than_the_skeleton_keeps():
    sizes, x = np.arange(600) % 3, normal(600)
    model, feeds = one_node("Split", x, sizes, outputs=600, dtype=np.float32)
    got = gw.load(model, device="reference").run(feeds)
    assert_close(list(got.values()), np.split(x, sizes.cumsum()[:-1]))


@pytest.mark.parametrize("shift", ["ReduceMax", "ReduceMin"])
def test_a_log_softmax_that_is_spelt_out_keeps_a_tiny_result(shift):
    builder = ModelBuilder()
    x = builder.input(floats(1, -19))
    shifted = builder.node("Sub", x, builder.node(shift, x))
    y = builder.node("Log", builder.node("ReduceSum", builder.node("Exp", shifted)))
    want = floats(np.exp(-20) if shift == "ReduceMax" else 20)
    assert_close(run_reference(builder.model(y), builder.feeds), [want], 1e-6, 0)


def test_a_float16_softmax_may_sum_to_more_than_float16_holds():
    (got,) = run_reference(*one_node("Softmax", np.zeros(2**17, np.float16)))
    assert set(got.tolist()) == {2.0**-17}


def test_a_float16_softmax_counts_powers_too_small_for_float16():
    (got,) = run_reference(*one_node("Softmax", np.float16([18, *[0] * 2**18])))
    assert got[0] == pytest.approx(1 / (1 + 2**18 * np.exp(-18)), abs=2**-10)
