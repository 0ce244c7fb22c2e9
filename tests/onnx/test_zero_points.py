"""Zero points that are all alike reach the graph as one scalar, wherever the file keeps them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import glasswork as gw
from glasswork.errors import ShapeError
from glasswork.onnx.source import open_model
from tests.support.onnx_models import assert_close, imported, normal, one_node, run_onnxruntime

MANY = 5000  # more than the skeleton keeps, and more than are folded


def codes(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


def dequantised(zeros):
    return one_node("DequantizeLinear", codes(zeros.dtype, 2, zeros.size), normal(zeros.size), zeros)


def quantised(count):
    return one_node("QuantizeLinear", normal(2, count), abs(normal(count)), np.full(count, 7, np.uint8))


def product(count):
    """The weights have 7 bits, since ONNX Runtime saturates on whole bytes where there is no VNNI."""
    weights, zeros = codes(np.int8, 3, count) >> 1, np.zeros(count, np.int8)
    return one_node("MatMulInteger", codes(np.uint8, 2, 3), weights, np.uint8(9), zeros)


def convolution(count):
    x, weights, zeros = codes(np.uint8, 1, 2, 3), codes(np.uint8, count, 2, 1), np.full(count, 128, np.uint8)
    x_range, y_range = (np.float32(1), np.uint8(9)), (np.float32(512), np.uint8(100))
    return one_node("QLinearConv", x, *x_range, weights, np.ones(count, np.float32), zeros, *y_range)


def blocks(count):
    """Three zero points to a row, so that half of each row's last byte is padding."""
    operands = codes(np.uint8, count, 3, 8), normal(count, 3), np.tile(np.uint8([0x77, 0x07]), (count, 1))
    sizes = {"K": 48, "N": count, "block_size": 16, "bits": 4}
    return one_node(
        "MatMulNBits", normal(2, 48), *operands, dtype=np.float32, domain="com.microsoft", **sizes
    )


def four_bits(count):
    """An odd number of them, so that half of the last byte is padding."""
    operands = codes(np.uint8, count + 1), normal(2 * count + 1), np.uint8([0x88] * count + [0x08])
    model, feeds = one_node("DequantizeLinear", operands[1], *operands, opset=21, axis=0, dtype=np.float32)
    del model.graph.node[0].input[0]
    for k in (0, 2):
        narrow = helper.make_tensor(f"w{k}", TensorProto.UINT4, [2 * count + 1], operands[k].tobytes(), True)
        model.graph.initializer[k].CopyFrom(narrow)
    return model, feeds


def saved(model, path, is_external):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(copy, path, save_as_external_data=is_external, location=f"{path.name}.data", size_threshold=0)
    return path


@pytest.mark.parametrize(("count", "is_external"), [(100, False), (100, True), (MANY, False), (MANY, True)])
@pytest.mark.parametrize(
    "make",
    [
        lambda count: dequantised(np.full(count, -3, np.int8)),
        lambda count: dequantised(np.zeros(count, np.int32)),
        quantised,
        product,
        convolution,
        blocks,
        four_bits,
    ],
)
def test_no_graph_reads_zero_points_that_are_all_alike(tmp_path, make, count, is_external):
    model, feeds = make(count)
    graph = imported(saved(model, tmp_path / "model.onnx", is_external), feeds)
    (node,) = model.graph.node
    assert node.input[5 if node.op_type == "QLinearConv" else -1] not in graph.weights
    assert_close(graph.run(feeds), run_onnxruntime(model, feeds), atol=1e-4)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_file_with_other_zero_points_does_not_get_the_same_plan(tmp_path, is_external):
    variants = [np.zeros(MANY, np.uint8), np.full(MANY, 128, np.uint8), np.resize(np.uint8([0, 1]), MANY)]
    variants += [np.uint8(np.arange(MANY) == place) for place in (0, 1500, MANY - 2, MANY - 1)]
    for k, zeros in enumerate(variants):
        (tmp_path / str(k)).mkdir()
        model, feeds = dequantised(zeros)
        got = gw.load(saved(model, tmp_path / str(k) / "model.onnx", is_external)).run(feeds)
        assert_close(list(got.values()), run_onnxruntime(model, feeds))


def test_one_odd_zero_point_is_found_among_millions():
    zeros = np.zeros(3_000_000, np.uint8)
    key = open_model(dequantised(zeros)[0]).key
    zeros[2_500_000] = 1
    assert open_model(dequantised(zeros)[0]).key != key


def test_files_that_differ_only_in_their_codes_share_a_key():
    models = [
        one_node("MatMulInteger", codes(np.uint8, 2, 80), codes(np.int8, 80, 80) + k)[0] for k in (0, 1)
    ]
    assert open_model(models[0]).key == open_model(models[1]).key


def test_equal_zero_points_still_need_the_right_shape():
    model, feeds = one_node("DequantizeLinear", codes(np.uint8, 2, 4), normal(4), np.zeros(3, np.uint8))
    with pytest.raises(ShapeError, match="one value for each place on axis 1"):
        imported(model, feeds)
