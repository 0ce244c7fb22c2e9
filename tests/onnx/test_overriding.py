"""Inputs that have initialisers, and so may be fed or left out."""

import numpy as np
import pytest

import glasswork as gw
from glasswork.errors import DTypeError, InputError, ShapeError
from tests.support.onnx_models import ints, normal
from tests.support.onnx_text import check, parsed

DENSE = """m (float[n, 40] x, float[40, k] w, float gain, int64[2] shape) => (float[] y) {
    product = MatMul(x, w)
    scaled = Mul(product, gain)
    y = Reshape(scaled, shape)
}"""
X, HALF = normal(2, 40), np.array(0.5, np.float32)


def dense():
    return parsed(DENSE, w=normal(40, 6), gain=np.array(2, np.float32), shape=ints(-1, 2))


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_a_fed_value_holds_for_its_call_alone(device):
    fed = [{}, {"gain": HALF}, {"gain": -HALF}, {"w": normal(40, 3)}, {"shape": ints(3, -1)}, {}]
    calls = [{"x": X} | {name: np.asarray(x) for name, x in each.items()} for each in fed]
    model = check(dense(), *calls, device=device)
    assert [port.name for port in model.inputs] == ["x"]
    before = gw.compile_count()
    assert np.allclose(model.run({"x": X, "gain": 6})["y"], 3 * model.run({"x": X})["y"])
    assert gw.compile_count() == before


def test_what_follows_from_a_fed_weight_reaches_later_segments():
    text = """m (float[3] x, float[3] bias) => (float[] y) {
        shift = Neg(bias)
        found = NonZero(x)
        picked = Gather(shift, found)
        y = Add(picked, picked)
    }"""
    x = np.float32([1, 0, 2])
    check(parsed(text, bias=normal(3)), {"x": x}, {"x": x, "bias": np.float32([4, 5, 6])}, {"x": x})


def test_a_fed_value_is_checked_like_any_input():
    model = gw.load(dense(), device="reference")
    with pytest.raises(ShapeError, match=r"input 'w' has shape \(4, 6\), but the model takes \(40, k\)"):
        model.run({"x": X, "w": normal(4, 6)})
    with pytest.raises(DTypeError, match="input 'shape' has type float32"):
        model.run({"x": X, "shape": np.float32([0.5, 1])})
    with pytest.raises(InputError, match="no value was given for input 'x'"):
        model.run({"gain": HALF})
    with pytest.raises(InputError, match="'gain' has an initialiser, which a call with a state"):
        model.run({"gain": HALF}, state=model.new_state({"y": "x"}))


def test_the_initialisers_of_an_old_file_are_constants():
    model = dense()
    model.ir_version = 3
    with pytest.raises(InputError, match="there is no input 'gain'"):
        gw.load(model, device="reference").run({"x": X, "gain": HALF})
