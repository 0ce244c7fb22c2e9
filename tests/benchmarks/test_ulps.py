"""The tests of the maths functions trust this ruler, so it is checked on errors of known size."""

import math

import numpy as np
import pytest

from benchmarks.exact import Truth, erf
from benchmarks.ulps import compile_function, sampled_batches, worst_errors
from glasswork.ir.dtype import DType
from glasswork.ir.op import Op


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_errors_count_floats_and_fractions_of_the_gap_between_them(dtype):
    eps, least = np.finfo(dtype).eps, np.finfo(dtype).smallest_subnormal
    x = np.array([3, 3, 1 + 2 * eps, least], dtype)
    y = np.array([1, 1, 0.25, 1], dtype)  # The fourth root of 1 + 2 eps is half way between two floats.
    got = np.array([3, 3 + 10 * eps, 1, 4 * least], dtype)
    assert Truth(Op.POW, [x, y]).errors(got) == pytest.approx([0, 5, 0.5, 3], abs=1e-6)


def test_a_wrong_nan_infinity_or_sign_is_infinitely_wrong():
    truth = Truth(Op.EXPM1, [np.array([np.nan, 100, -0.0, 1], np.float32)])
    assert truth.errors(np.array([np.nan, np.inf, -0.0, math.e - 1], np.float32)).max() <= 0.5
    assert (truth.errors(np.array([0, 3.4e38, 0.0, np.nan], np.float32)) == np.inf).all()


def test_the_short_cuts_in_erf_lose_nothing():
    x = np.concatenate([np.geomspace(1e-45, 1e38, 1000), -np.linspace(0, 7, 1000), [np.inf, np.nan]])
    np.testing.assert_allclose(erf(x), list(map(math.erf, x)), rtol=1e-15)


def test_each_function_gets_its_own_worst_error():
    tanh = compile_function(Op.TANH, DType.f32, "native")
    batches = list(sampled_batches(Op.TANH, DType.f32))[::200]
    right, skewed = worst_errors(Op.TANH, batches, [tanh, lambda x: tanh(x) * np.float32(1.0001)])
    assert 0.5 < right < 3 < 1000 < skewed
