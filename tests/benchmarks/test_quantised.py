import numpy as np
import onnx
import pytest

from benchmarks.models import Model, prepare
from benchmarks.parts.quantised import distance_table, write
from benchmarks.worker import Round
from tests.support.onnx_models import normal, one_node


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "operator"),
    [("int8", "MatMulInteger"), ("qdq", "DequantizeLinear"), ("q4", "MatMulNBits"), ("fp16", "Cast")],
)
def test_a_file_is_made_from_the_float_model_beside_it(tmp_path, kind, operator):
    pytest.importorskip("onnx_ir", reason="needs the 'bench' extra")
    (graph, feeds), source = one_node("MatMul", normal(2, 64), normal(64, 8)), Model("tiny", tmp_path)
    onnx.save(graph, source.onnx_file)
    np.savez(source.feeds_file, **feeds)
    np.save(source.expected_file, normal(2, 64) @ normal(64, 8))
    model = prepare(f"tiny-{kind}", tmp_path, lambda draft: write(tmp_path, draft))
    assert operator in {node.op_type for node in onnx.load(model.onnx_file).graph.node}
    np.testing.assert_array_equal(model.expected(), source.expected())


def test_distance_is_judged_by_the_nearer_peer_that_ran():
    def race(*errors):
        engines = ("glasswork", "onnxruntime", "openvino")
        return {name: [Round(1, 1, 1, x)] if x else [] for name, x in zip(engines, errors, strict=True)}

    near, far = distance_table({"a": race(0.12, 0.1, None), "b": race(0.12, 0.2, 0.06)}).splitlines()[2:]
    assert near.endswith("| fails | 1.20x |")
    assert far.endswith("| 2.00x |")
