"""Single kernels and layers as small ONNX models, so that they are run and checked as the networks are.

Inputs and weights are seeded. The expected output is ONNX Runtime's, with its optimisations off.
"""

import hashlib
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, parser

from benchmarks.models import Model, prepare

Shape = tuple[int, ...]

OPSET = 20
IR_VERSION = 9


@dataclass(frozen=True)
class Case:
    nodes: tuple[str, ...]  # in ONNX's text form; the last one makes `y`
    inputs: dict[str, Shape]
    weights: dict[str, Shape] = field(default_factory=dict)

    def prepare(self, name: str, folder: Path) -> Model:
        """In a folder named after the definition, so that a changed case never finds old files."""
        digest = hashlib.sha256(repr(self).encode()).hexdigest()[:12]
        return prepare(name, folder / "synthetic" / digest, self.write)

    def write(self, model: Model) -> None:
        import onnxruntime as ort

        random = np.random.default_rng(0)
        feeds = {name: random.standard_normal(shape, np.float32) for name, shape in self.inputs.items()}
        weights = {name: random.standard_normal(shape, np.float32) for name, shape in self.weights.items()}
        graph = helper.make_graph(
            [parser.parse_node(node) for node in self.nodes],
            model.name,
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape) for name, x in feeds.items()],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
            [numpy_helper.from_array(x, name) for name, x in weights.items()],
        )
        proto = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION
        )
        onnx.save(onnx.shape_inference.infer_shapes(proto), model.onnx_file)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = ort.InferenceSession(model.onnx_file, options, providers=["CPUExecutionProvider"])
        np.savez(model.feeds_file, allow_pickle=False, **feeds)
        np.save(model.expected_file, session.run(None, feeds)[0])

    def input_bytes(self) -> int:
        return 4 * sum(map(prod, self.inputs.values()))


def matmul(size: int) -> Case:
    return Case(("y = MatMul(a, b)",), {"a": (size, size), "b": (size, size)})


def convolution(
    x: Shape,
    channels: int,
    taps: int,
    *,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    padded: bool = True,
) -> Case:
    """With a bias and a ReLU."""
    rank, pad = len(x) - 2, dilation * (taps // 2) * padded
    window = f"strides={[stride] * rank}, dilations={[dilation] * rank}, pads={[pad] * 2 * rank}"
    nodes = f"sums = Conv <{window}, group={groups}> (x, w, b)", "y = Relu(sums)"
    return Case(nodes, {"x": x}, {"w": (channels, x[1] // groups, *[taps] * rank), "b": (channels,)})


def pool(operator: str, x: Shape, taps: int, stride: int) -> Case:
    window = f"kernel_shape={[taps] * 2}, strides={[stride] * 2}, pads={[(taps - 1) // 2] * 4}"
    return Case((f"y = {operator} <{window}> (x)",), {"x": x})


def group_norm(x: Shape, groups: int) -> Case:
    """As PyTorch exports it."""
    nodes = (
        f"by_group = Constant <value_ints={[0, groups, -1]}> ()",
        "grouped = Reshape(x, by_group)",
        "normal = InstanceNormalization(grouped, group_scale, group_bias)",
        "shape = Shape(x)",
        "restored = Reshape(normal, shape)",
        "scaled = Mul(restored, scale)",
        "y = Add(scaled, bias)",
    )
    weights = {"group_scale": (groups,), "group_bias": (groups,), "scale": (x[1], 1, 1), "bias": (x[1], 1, 1)}
    return Case(nodes, {"x": x}, weights)


def attention(length: int, heads: int = 12, width: int = 64) -> Case:
    """Spelt out, with an additive mask over the keys."""
    nodes = (
        "keys = Transpose <perm=[0, 1, 3, 2]> (k)",
        "products = MatMul(q, keys)",
        f"scale = Constant <value_float={width**-0.5}> ()",
        "scaled = Mul(products, scale)",
        "scores = Add(scaled, mask)",
        "shares = Softmax(scores)",
        "y = MatMul(shares, v)",
    )
    return Case(nodes, dict.fromkeys("qkv", (1, heads, length, width)) | {"mask": (1, 1, 1, length)})
