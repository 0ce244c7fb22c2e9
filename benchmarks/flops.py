"""Counts the arithmetic in an ONNX model's Conv, MatMul and Gemm nodes, without Glasswork's help.

A multiply-add is two operations, and the count is the direct algorithm's, whatever an engine really does.
"""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from pathlib import Path

import onnx
import onnxruntime as ort
from onnx import helper

from benchmarks.models import Feeds

Shapes = Mapping[str, Sequence[int]]


def count_flops(file: Path, feeds: Feeds) -> int:
    model = onnx.load(file, load_external_data=False)
    nodes = [node for node in model.graph.node if node.op_type in ("Conv", "MatMul", "Gemm")]
    values = {value for node in nodes for value in (*node.input[:2], node.output[0])}
    shapes = observe_shapes(model, file.parent, feeds, values)
    return sum(2 * prod(shapes[node.output[0]]) * terms_per_output(node, shapes) for node in nodes)


def terms_per_output(node: onnx.NodeProto, shapes: Shapes) -> int:
    left, right = shapes[node.input[0]], shapes[node.input[1]]
    if node.op_type == "Conv":
        return prod(right[1:])  # the channels of one group, times the taps
    transposed = any(attribute.name == "transA" and attribute.i for attribute in node.attribute)
    return left[0] if transposed else left[-1]


def observe_shapes(model: onnx.ModelProto, folder: Path, feeds: Feeds, values: Iterable[str]) -> Shapes:
    """Adds an output for each value's shape, and runs the model: inference gives up on computed shapes."""
    probes = {value: f"shape of {value}" for value in values}
    for value, probe in probes.items():
        model.graph.node.append(helper.make_node("Shape", [value], [probe]))
        model.graph.output.append(helper.make_tensor_value_info(probe, onnx.TensorProto.INT64, [None]))
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    shapes = session.run(list(probes.values()), feeds)
    return {value: shape.tolist() for value, shape in zip(probes, shapes, strict=True)}
