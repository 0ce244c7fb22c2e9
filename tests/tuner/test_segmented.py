"""Tuning a model with control flow."""

import numpy as np
import pytest

import glasswork as gw
from glasswork.engine.tactics import read_tactics
from glasswork.errors import UnsupportedError
from glasswork.execute.executable import Executable
from tests.support.onnx_models import normal
from tests.support.onnx_text import parsed

pytestmark = pytest.mark.usefixtures("cache")
LOOP = """m (float[64] x, int64 trips) => (float[64] y) {
    h = Exp(x)
    y = Loop(trips, "", h) <body = b (int64 i, bool c, float[64] v) => (bool d, float[64] u) {
        d = Identity(c)
        u = Tanh(v)
    }>
}"""


def test_a_loops_body_counts_for_each_trip_and_its_tactics_are_saved(monkeypatch, tmp_path):
    run = Executable.run

    def each_step_takes_a_millisecond(self, inputs, sizes, times=None):
        outputs = run(self, inputs, sizes, times)
        if times is not None:
            times[:] = 10**6
        return outputs

    monkeypatch.setattr(Executable, "run", each_step_takes_a_millisecond)
    monkeypatch.setattr("glasswork.tuner.measure.races._MOST_ROUNDS", 7)
    tuning = gw.tune(gw.load(parsed(LOOP)), {"x": normal(64), "trips": np.array(20)}, trials=0)
    times = {kernel.layer.rpartition("/")[2]: kernel.after_ms for kernel in tuning.kernels}
    assert (times["Exp_h"], times["Tanh_u"]) == pytest.approx((1, 20))
    tuning.save_tactics(tmp_path / "t.json")
    assert {kernel.layer for kernel in tuning.kernels} <= read_tactics(tmp_path / "t.json").layers.keys()


def test_a_model_that_takes_a_sequence_is_refused():
    model = gw.load(parsed("m (seq(float[2]) s) => (float[4] y) { y = ConcatFromSequence<axis = 0>(s) }"))
    with pytest.raises(UnsupportedError, match="'s' is a sequence, so the model cannot be tuned"):
        gw.tune(model, {"s": [normal(2), normal(2)]}, trials=1)
