"""The stand-in for ONNX Runtime's session, beside the real one."""

import subprocess
import sys

import onnxruntime
import pytest

import glasswork as gw
from glasswork.errors import InputError
from glasswork.onnx import InferenceSession
from tests.support.onnx_models import assert_close, normal
from tests.support.onnx_text import parsed

MODEL = parsed("""m (float[batch, 3] x, double[?] z) => (float[batch, 3] y, int64[1] n, seq(double[]) s) {
    y = Tanh(x)
    n = Shape(z)
    s = SequenceConstruct(z)
}""").SerializeToString()
FEEDS = {"x": normal(2, 3), "z": normal(4, dtype="float64")}


def test_it_answers_as_onnxruntime_does():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    ours, theirs = (
        kind(MODEL, options, providers=["CPUExecutionProvider"])
        for kind in (InferenceSession, onnxruntime.InferenceSession)
    )
    for side in ("get_inputs", "get_outputs"):
        got, want = ([(x.name, x.type, x.shape) for x in getattr(each, side)()] for each in (ours, theirs))
        assert got == want
    assert_close(ours.run(["n", "y"], FEEDS), theirs.run(["n", "y"], FEEDS))
    assert_close(ours.run(None, FEEDS)[2], theirs.run(None, FEEDS)[2])
    assert (ours.get_providers(), ours._model.planner.engine.place.threads) == (theirs.get_providers(), 1)


def test_a_provider_that_is_not_there_is_passed_over_with_a_warning():
    providers = [
        "CoreMLExecutionProvider",
        ("CUDAExecutionProvider", {"device_id": 99}),
        "CPUExecutionProvider",
    ]
    with pytest.warns(gw.GlassworkWarning) as caught:
        assert InferenceSession(MODEL, providers=providers).get_providers() == ["CPUExecutionProvider"]
    assert ["CoreML" in str(caught[0].message), "CUDAExecution" in str(caught[1].message)] == [True, True]


def test_an_unknown_output_is_named():
    with pytest.raises(InputError, match=r"there is no output 'logits'\. Its outputs are 'y'"):
        InferenceSession(MODEL, device="reference").run(["logits"], FEEDS)


def test_importing_it_does_not_import_onnx():
    code = "import sys; from glasswork.onnx import InferenceSession; sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
