"""Which values are converted to an input's type, and which are refused."""

import ml_dtypes
import numpy as np
import pytest

from glasswork.engine.feeds import accept
from glasswork.engine.shapes import Inputs
from glasswork.errors import DTypeError
from glasswork.ir.dtype import DType
from glasswork.program.source import Port


def accepted(value, dtype):
    return accept(Inputs("m.onnx", [Port("x", dtype, None)]), "x", value)


@pytest.mark.parametrize(
    ("value", "dtype", "want"),
    [
        (np.array([0.1, -np.inf, np.nan, 1e-60]), DType.f32, [np.float32(0.1), -np.inf, np.nan, 0]),
        (np.array([1.5, 3e38], ml_dtypes.bfloat16), DType.f64, [1.5, float(ml_dtypes.bfloat16(3e38))]),
        (np.array([1.5, 257.0]), DType.bf16, [1.5, 256]),
        (np.array([-7, 2**31 - 1], np.int32), DType.i64, [-7, 2**31 - 1]),
        (np.array([-(2**31), 5]), DType.i32, [-(2**31), 5]),
        (np.array([3.0, -0.0]), DType.i64, [3, 0]),
        (np.array([0, 255], np.uint8), DType.f16, [0, 255]),
        (np.array([True, False]), DType.i64, [1, 0]),
        (np.array([1, 0]), DType.bool, [True, False]),
        (np.arange(6.0).reshape(3, 2).T.astype(">f8"), DType.f32, [[0, 2, 4], [1, 3, 5]]),
        ([[1, 2.5]], DType.f32, [[1, 2.5]]),
        ([], DType.i64, []),
        (7, DType.u8, 7),
    ],
)
def test_a_value_that_keeps_its_meaning_is_converted(value, dtype, want):
    got = accepted(value, dtype)
    assert (got.dtype, got.shape, got.flags.c_contiguous) == (dtype.numpy, np.shape(want), True)
    np.testing.assert_array_equal(got.astype(np.float64), want)


@pytest.mark.parametrize(
    ("value", "dtype", "shown"),
    [
        (np.array([1.0, 1e39]), DType.f32, "1e\\+39"),
        (np.array([7e4], np.float32), DType.f16, "70000"),
        (np.array([1.0, 2.5]), DType.i64, "2.5"),
        (np.array([np.nan]), DType.i64, "nan"),
        (np.array([2.0**63]), DType.i64, "9.2"),
        (np.array([2**31]), DType.i32, "2147483648"),
        (np.array([-1]), DType.u64, "-1"),
        (np.array([2**53 + 1]), DType.f64, "9007199254740993"),
        (np.array([0, 2]), DType.bool, "2"),
        (256, DType.u8, "256"),
    ],
)
def test_a_value_that_would_change_is_named(value, dtype, shown):
    with pytest.raises(DTypeError, match=f"input 'x' .* takes {dtype.value}, which cannot hold .* {shown}"):
        accepted(value, dtype)


@pytest.mark.parametrize("value", [["1"], np.array([1j]), np.array([1], "M8[s]")])
def test_only_real_numbers_are_converted(value):
    with pytest.raises(DTypeError, match="but the model takes float32"):
        accepted(value, DType.f32)


def test_another_librarys_device_array_is_converted():
    class Foreign:
        dtype, shape = np.dtype(np.float32), (2,)

        def to_host(self):
            return np.float32([1, 2])

        def __array__(self, dtype=None, copy=None):
            return self.to_host()

    got = accepted(Foreign(), DType.f32)
    assert (type(got), got.tolist()) == (np.ndarray, [1, 2])
