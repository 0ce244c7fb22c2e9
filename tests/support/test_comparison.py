import numpy as np
import pytest

from glasswork.support.comparison import Tolerance, compare

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("got", "want", "matches"),
    [
        ([100.019, 0.009], [100, 0], True),
        ([100.021, 0], [100, 0], False),
        ([100, 0.011], [100, 0], False),
        ([1e-30], [0], False),
        ([NAN, INF, -INF], [NAN, INF, -INF], True),
        ([NAN], [1], False),
        ([1], [NAN], False),
        ([INF], [-INF], False),
        ([INF, 2], [INF, 1], False),
        ([1, 1], [1], False),
        ([], [], True),
        (1, 2, False),
    ],
)
def test_the_default_rule(got, want, matches):
    assert (compare(np.array(got, "f4"), np.array(want, "f4"), Tolerance()).problem is None) == matches


def test_half_precision_is_allowed_more_and_integers_nothing():
    assert compare(np.float16([1.004]), np.float16([1]), Tolerance()).problem is None
    assert compare(np.float16([1.1]), np.float16([1]), Tolerance()).problem
    assert compare(np.int64([2**60 + 1]), np.int64([2**60]), Tolerance()).problem


@pytest.mark.parametrize(
    "numbers", [{"rtol": 1e-2}, {"atol": 1e-2}, {"rtol": 1e-3, "atol": 1e-4}, {"atol": 0}]
)
def test_either_tolerance_gives_numpys_rule(numbers):
    rng = np.random.default_rng(0)
    want = rng.standard_normal(200)
    got = want + 10 ** rng.uniform(-9, 0, 200)
    ours = [compare(a, b, Tolerance(**numbers)).problem is None for a, b in zip(got, want, strict=True)]
    assert ours == np.isclose(got, want, **numbers).tolist()


def test_the_errors_that_are_reported():
    result = compare(np.float32([3, 4.5]), np.float32([3, 4]), Tolerance())
    assert (result.max_error, result.relative_l2) == (0.5, 0.1)
