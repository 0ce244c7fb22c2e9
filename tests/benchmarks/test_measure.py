import numpy as np
import onnx
import pytest
from onnx import parser

from benchmarks.measure import speed
from benchmarks.models import BenchmarkError, Model


@pytest.fixture
def model(tmp_path):
    """Its expected output is twice the true one, which makes the relative error exactly a half."""
    model = Model("negate", tmp_path)
    text = '<ir_version: 8, opset_import: ["": 13]> negate (float[4] x) => (float[4] y) { y = Neg(x) }'
    onnx.save(parser.parse_model(text), model.onnx_file)
    x = np.arange(4, dtype=np.float32)
    np.savez(model.feeds_file, x=x)
    np.save(model.expected_file, -2 * x)
    return model


def test_every_round_runs_the_model_and_checks_its_output(model):
    rounds = speed(model, ["onnxruntime"], threads=1, target="native", rounds=2, seconds=0)["onnxruntime"]
    assert [(run.calls, run.error) for run in rounds] == [(3, 0.5), (3, 0.5)]


def test_an_engine_that_fails_is_named(model):
    model.onnx_file.write_text("not a model")
    with pytest.raises(BenchmarkError, match="ONNX Runtime on negate failed"):
        speed(model, ["onnxruntime"], threads=1, target="native", rounds=1, seconds=0)
