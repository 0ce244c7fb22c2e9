import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from benchmarks.flops import count_flops


def flops_of(folder, nodes, x_shape, w_shape):
    """With the input's dimensions symbolic, and the weight in a file of its own."""
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None] * len(x_shape))],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.ones(w_shape, np.float32), "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, size_threshold=0)
    return count_flops(folder / "m.onnx", {"x": np.ones(x_shape, np.float32)})


@pytest.mark.parametrize(
    ("op", "attributes", "x_shape", "w_shape", "multiply_adds"),
    [
        ("MatMul", {}, (3, 5), (5, 7), 3 * 5 * 7),
        ("MatMul", {}, (2, 1, 3, 5), (4, 5, 7), 2 * 4 * 3 * 5 * 7),
        ("MatMul", {}, (5,), (5, 7), 5 * 7),
        ("Gemm", {"transB": 1}, (3, 5), (7, 5), 3 * 5 * 7),
        ("Gemm", {"transA": 1}, (5, 3), (5, 7), 3 * 5 * 7),
        ("Gemm", {"transA": 0}, (3, 5), (5, 7), 3 * 5 * 7),
        ("Conv", {}, (2, 3, 8, 8), (5, 3, 3, 3), 2 * 5 * 6 * 6 * 3 * 9),
        ("Conv", {"strides": [2, 2], "pads": [1, 1, 1, 1]}, (1, 3, 8, 8), (5, 3, 3, 3), 5 * 4 * 4 * 3 * 9),
        ("Conv", {"group": 4}, (1, 4, 8, 8), (4, 1, 3, 3), 4 * 6 * 6 * 9),
    ],
)
def test_one_node(tmp_path, op, attributes, x_shape, w_shape, multiply_adds):
    node = helper.make_node(op, ["x", "w"], ["y"], **attributes)
    assert flops_of(tmp_path, [node], x_shape, w_shape) == 2 * multiply_adds


def test_products_add_up_through_computed_shapes_and_nothing_else_counts(tmp_path):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Relu", ["product"], ["positive"]),
        helper.make_node("Shape", ["x"], ["shape"]),
        helper.make_node("Reshape", ["positive", "shape"], ["reshaped"]),
        helper.make_node("MatMul", ["reshaped", "w"], ["y"]),
    ]
    assert flops_of(tmp_path, nodes, (3, 5), (5, 5)) == 2 * (2 * 3 * 5 * 5)
