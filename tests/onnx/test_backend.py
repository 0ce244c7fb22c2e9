import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from glasswork.errors import InputError
from glasswork.onnx import backend
from tests.support.onnx_models import assert_close, normal, one_node

X = normal(2, 3)


def test_inputs_and_outputs_go_by_position_or_by_name():
    model, feeds = one_node("Neg", X)
    prepared = backend.prepare(model)
    for inputs in (X, [X], feeds):
        outputs = prepared.run(inputs)
        assert_close([*outputs, outputs["v0"]], [-X, -X])
    with pytest.raises(InputError, match="expected 1 input"):
        prepared.run([X, X])


def test_a_lone_node_has_its_outputs_inferred_or_declared():
    node = helper.make_node("Less", ["a", "b"], ["y"])
    assert_close(backend.run_node(node, [X, -X]), [X < 0])
    assert_close(backend.run_node(node, [X, -X], "reference", [(np.bool_, (2, 3))], opset_version=9), [X < 0])


def test_it_says_what_it_can_run():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("TPU")
    assert backend.is_compatible(one_node("Neg", X)[0])
    assert not backend.is_compatible(one_node("TfIdfVectorizer", X, dtype=np.float32)[0])


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "int4"])
def test_a_node_takes_the_types_that_numpy_lacks(name):
    node = helper.make_node("Cast", ["x"], ["y"], to=1)
    (y,) = backend.run_node(node, [np.array([1, -2, 3], getattr(ml_dtypes, name))], "reference")
    assert y.tolist() == [1, -2, 3]
