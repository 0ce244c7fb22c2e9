"""Element types of 8 bits and fewer, in whole models."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto

import glasswork as gw
from glasswork.errors import DTypeError, ModelError, UnsupportedError
from glasswork.support.comparison import Tolerance, compare
from tests.support.onnx_models import ModelBuilder, assert_close, normal, one_node

FLOAT8 = ml_dtypes.float8_e4m3fn


@pytest.mark.parametrize("external", [False, True])
def test_packed_weights_are_read_from_the_file(tmp_path, external):
    codes = (normal(129, 65) * 4).clip(-8, 7).astype(np.int8)
    scales, x, builder = abs(normal(5, 65)), normal(3, 129), ModelBuilder(21)
    weights = builder.node("DequantizeLinear", codes.astype(ml_dtypes.int4), scales, axis=0, block_size=32)
    model = builder.model(builder.node("MatMul", builder.input(x), weights))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=external)
    got = gw.load(tmp_path / "m.onnx").run(builder.feeds)
    assert_close(list(got.values()), [x @ (codes * scales.repeat(32, 0)[:129])], 1e-4, 1e-4)


def test_inputs_and_outputs_have_their_own_type_from_the_cache_too():
    x = (normal(2, 3) * 9).astype(FLOAT8)
    model, feeds = one_node("Transpose", x, opset=21)
    for _ in range(2):
        loaded = gw.load(model)
        assert loaded.inputs[0].dtype == loaded.outputs[0].dtype == FLOAT8
        assert_close(list(loaded.run(feeds).values()), [x.T], 0, 0)
    with pytest.raises(DTypeError, match="takes float8_e4m3fn"):
        loaded.run({"x0": normal(2, 3)})


def test_codes_are_never_taken_for_numbers():
    x = normal(2, 3).astype(FLOAT8)
    with pytest.raises(UnsupportedError, match="Add with float8_e4m3fn"):
        gw.load(one_node("Add", x, x, opset=21, dtype=FLOAT8)[0])
    with pytest.raises(ModelError, match="is float8_e5m2"):
        gw.load(one_node("Cast", x, to=TensorProto.FLOAT8E5M2, opset=21, dtype=np.uint8)[0])


def test_results_can_be_checked():
    x = normal(9).astype(FLOAT8)
    assert compare(x, x.copy(), Tolerance()).problem is None
    assert "9 of 9" in compare(x, -x, Tolerance()).problem
